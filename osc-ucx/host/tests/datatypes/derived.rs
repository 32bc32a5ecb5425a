//! Every constructor, against `MPI_Pack`.

use ffi_headers::mpi::{self, MPI_Datatype};
use ompi_host::datatype::DatatypeError;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

use crate::host::{self, assert_packs_alike, create, handle};

#[derive(Clone, Debug)]
enum Spec {
    Named(&'static str),
    Struct(Vec<(isize, i32, Spec)>),
    Of(Constructor, Box<Spec>),
}

#[derive(Clone, Debug)]
enum Constructor {
    Dup,
    Contiguous(i32),
    Resized(isize, isize),
    Vector {
        count: i32,
        block: i32,
        stride: i32,
        in_bytes: bool,
    },
    Indexed {
        blocks: Vec<(i32, i32)>,
        same_length: Option<i32>,
        in_bytes: bool,
    },
    /// For each dimension: the items before, in and after the subarray.
    Subarray {
        dimensions: Vec<(i32, i32, i32)>,
        order: i32,
    },
    /// For each dimension: its size, distribution, block and processes.
    Darray {
        dimensions: Vec<(i32, i32, Option<i32>, i32)>,
        order: i32,
        rank: i32,
    },
}

impl Spec {
    fn create(&self, created: &mut Vec<MPI_Datatype>) -> MPI_Datatype {
        let datatype = match self {
            Self::Named(name) => return handle(name),
            Self::Of(constructor, child) => constructor.create(child.create(created)),
            Self::Struct(members) => {
                let member = |(at, length, member): &(isize, i32, Spec)| {
                    let member = member.create(created);
                    // An empty member can widen the extent, which `MPI_Pack` then ignores.
                    (*at, if host::size(member) == 0 { 0 } else { *length }, member)
                };
                host::structure(&members.iter().map(member).collect::<Vec<_>>())
            }
        };
        created.push(datatype);
        datatype
    }
}

impl Constructor {
    fn create(&self, child: MPI_Datatype) -> MPI_Datatype {
        match *self {
            Self::Dup => create!(PMPI_Type_dup(child)),
            Self::Contiguous(count) => create!(PMPI_Type_contiguous(count, child)),
            Self::Resized(lower, extent) => create!(PMPI_Type_create_resized(child, lower, extent)),
            Self::Vector { count, block, stride, in_bytes: true } => {
                create!(PMPI_Type_create_hvector(count, block, stride as isize * 6, child))
            }
            Self::Vector { count, block, stride, .. } => create!(PMPI_Type_vector(count, block, stride, child)),
            Self::Indexed { ref blocks, same_length, in_bytes } => indexed(blocks, same_length, in_bytes, child),
            Self::Subarray { ref dimensions, order } => {
                let (sizes, lengths, starts): (Vec<_>, Vec<_>, Vec<_>) = dimensions
                    .iter()
                    .map(|&(before, length, after)| (before + length + after, length, before))
                    .collect();
                let count = sizes.len() as i32;
                create!(PMPI_Type_create_subarray(
                    count,
                    sizes.as_ptr(),
                    lengths.as_ptr(),
                    starts.as_ptr(),
                    order,
                    child
                ))
            }
            // The host refuses to distribute nothing.
            Self::Darray { .. } if host::size(child) == 0 => Self::Dup.create(child),
            Self::Darray { ref dimensions, order, rank } => darray(dimensions, order, rank, child),
        }
    }
}

fn indexed(blocks: &[(i32, i32)], same_length: Option<i32>, in_bytes: bool, child: MPI_Datatype) -> MPI_Datatype {
    let (indices, lengths): (Vec<_>, Vec<_>) = blocks.iter().copied().unzip();
    let places: Vec<_> = indices.iter().map(|&index| index as isize * 6).collect();
    let count = blocks.len() as i32;
    match (same_length, in_bytes) {
        (None, false) => create!(PMPI_Type_indexed(count, lengths.as_ptr(), indices.as_ptr(), child)),
        (None, true) => create!(PMPI_Type_create_hindexed(count, lengths.as_ptr(), places.as_ptr(), child)),
        (Some(length), false) => create!(PMPI_Type_create_indexed_block(count, length, indices.as_ptr(), child)),
        (Some(length), true) => create!(PMPI_Type_create_hindexed_block(count, length, places.as_ptr(), child)),
    }
}

fn darray(dimensions: &[(i32, i32, Option<i32>, i32)], order: i32, rank: i32, child: MPI_Datatype) -> MPI_Datatype {
    let legal = |&(size, distribution, block, processes): &(i32, i32, Option<i32>, i32)| {
        let least = if distribution == mpi::MPI_DISTRIBUTE_BLOCK { (size - 1) / processes } else { 0 };
        let block = block.map_or(mpi::MPI_DISTRIBUTE_DFLT_DARG, |block| least + block);
        (size, distribution, block, if distribution == mpi::MPI_DISTRIBUTE_NONE { 1 } else { processes })
    };
    let (sizes, distributions, blocks, grid): (Vec<_>, Vec<_>, Vec<_>, Vec<_>) = dimensions.iter().map(legal).collect();
    let (processes, count) = (grid.iter().product(), sizes.len() as i32);
    let [sizes, distributions, blocks, grid] = [&sizes, &distributions, &blocks, &grid].map(|column| column.as_ptr());
    create!(PMPI_Type_create_darray(
        processes,
        rank % processes,
        count,
        sizes,
        distributions,
        blocks,
        grid,
        order,
        child
    ))
}

fn lengths() -> impl Strategy<Value = i32> {
    prop_oneof![1 => Just(0), 12 => 1..4]
}

fn constructors() -> impl Strategy<Value = Constructor> {
    use proptest::option::of as maybe;
    prop_oneof![
        Just(Constructor::Dup),
        lengths().prop_map(Constructor::Contiguous),
        (-20..20isize, -10..40isize).prop_map(|(lower, extent)| Constructor::Resized(lower, extent * 2)),
        (lengths(), lengths(), -5..8, any::<bool>()).prop_map(|(count, block, stride, in_bytes)| Constructor::Vector {
            count,
            block,
            stride,
            in_bytes
        }),
        (vec((-6..12, lengths()), 1..6), maybe(lengths()), any::<bool>())
            .prop_map(|(blocks, same_length, in_bytes)| Constructor::Indexed { blocks, same_length, in_bytes }),
        (vec((0..3, 1..4, 0..2), 1..4), 0..2)
            .prop_map(|(dimensions, order)| Constructor::Subarray { dimensions, order }),
        (vec((1..9, 0..3, maybe(1..4), 1..4), 1..3), 0..2, 0..9)
            .prop_map(|(dimensions, order, rank)| Constructor::Darray { dimensions, order, rank }),
    ]
}

/// No complex types: with a negative stride that is no multiple of their size, Open MPI 5.0 packs the wrong bytes.
fn specs() -> impl Strategy<Value = Spec> {
    let names = vec!["short", "int", "double", "short_int", "double_int", "long_int", "2int"];
    proptest::sample::select(names).prop_map(Spec::Named).prop_recursive(3, 64, 2, |spec| {
        prop_oneof![
            5 => (constructors(), spec.clone()).prop_map(|(constructor, child)| Spec::Of(constructor, Box::new(child))),
            1 => vec((-60..200isize, lengths(), spec), 1..5).prop_map(Spec::Struct),
        ]
    })
}

pub fn random_types_pack_alike() {
    // A fixed seed, because a rare type could meet a fault of the host's.
    let config = Config { failure_persistence: None, cases: 2000, ..Config::default() };
    let mut runner = TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::XorShift));
    let outcome = runner.run(&(specs(), 0..4usize), |(spec, count)| {
        let mut created = Vec::new();
        assert_packs_alike(spec.create(&mut created), count);
        created.into_iter().for_each(host::free);
        Ok(())
    });
    outcome.unwrap();
}

pub fn markers_set_the_extent() {
    let marked = host::structure(&[(-8, 1, handle("lb")), (4, 2, handle("int")), (40, 1, handle("ub"))]);
    let layout = host::layout(marked).unwrap();
    assert_eq!((layout.extent(), layout.element()), (48, Some(osc_data::Element::I32)));
    assert_packs_alike(marked, 3);
    host::free(marked);
}

/// The type that `levels` uses of `wrap` make of a byte.
fn nested(levels: usize, wrap: impl Fn(usize, MPI_Datatype) -> MPI_Datatype) -> MPI_Datatype {
    (0..levels).fold(create!(PMPI_Type_dup(handle("byte"))), |child, level| {
        let parent = wrap(level, child);
        host::free(child);
        parent
    })
}

pub fn long_chains_collapse() {
    let links = [Constructor::Dup, Constructor::Contiguous(1), Constructor::Resized(0, 3)];
    let chain = nested(3000, |level, child| links[level % 3].create(child));
    let grown = nested(500, |level, child| {
        host::structure(&[(0, 1, child), ((level * level + 2) as isize, 1, handle("byte"))])
    });
    for datatype in [chain, grown] {
        assert_packs_alike(datatype, 2);
        host::free(datatype);
    }
}

pub fn exponential_types_are_refused() {
    let doubled = |levels| nested(levels, |level, child| host::structure(&[(0, 1, child), (1 << level, 1, child)]));
    let unused = nested(60, |_, child| host::structure(&[(0, 1, child), (0, 0, child)]));
    let (small, huge) = (doubled(10), doubled(30));
    assert_packs_alike(small, 1);
    assert_packs_alike(unused, 1);
    assert_eq!(host::layout(huge).unwrap_err(), DatatypeError::TooManyConstructors);
    [small, unused, huge].into_iter().for_each(host::free);
}
