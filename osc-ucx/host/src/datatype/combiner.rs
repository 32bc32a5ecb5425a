//! The layout that each of MPI's constructors makes of its arguments. Bounds are left to the host.

use std::ffi::c_int;

use ffi_headers::mpi;
use osc_data::{Builder, Layout, LayoutError};

use super::DatatypeError;
use super::query::Contents;

/// Whether any data of child `index` is in the type.
pub fn uses_child(contents: &Contents, index: usize) -> bool {
    contents.combiner != mpi::MPI_COMBINER_STRUCT || contents.numbers[1 + index] != 0
}

pub fn combine(contents: &Contents, children: &[Layout]) -> Result<Layout, DatatypeError> {
    let numbers = &contents.numbers[..];
    let unknown = DatatypeError::Combiner(contents.combiner);
    let child = children.first().ok_or(unknown)?;
    let lengths = || numbers[1..][..count(numbers[0])].iter().map(|&length| count(length));
    let from = |skip: usize| numbers[skip..].iter().copied();
    let placed = || from(1 + count(numbers[0]));
    Ok(match contents.combiner {
        mpi::MPI_COMBINER_DUP | mpi::MPI_COMBINER_RESIZED => child.clone(),
        mpi::MPI_COMBINER_CONTIGUOUS => child.contiguous(count(numbers[0]))?,
        mpi::MPI_COMBINER_VECTOR => child.vector(count(numbers[0]), count(numbers[1]), numbers[2])?,
        mpi::MPI_COMBINER_HVECTOR => child.contiguous(count(numbers[1]))?.repeated(count(numbers[0]), numbers[2])?,
        mpi::MPI_COMBINER_INDEXED => child.indexed(placed().zip(lengths()))?,
        mpi::MPI_COMBINER_INDEXED_BLOCK => child.indexed(from(2).map(|index| (index, count(numbers[1]))))?,
        mpi::MPI_COMBINER_HINDEXED => child.hindexed(placed().zip(lengths()))?,
        mpi::MPI_COMBINER_HINDEXED_BLOCK => child.hindexed(from(2).map(|at| (at, count(numbers[1]))))?,
        mpi::MPI_COMBINER_STRUCT => {
            pieces(placed().zip(lengths()).zip(children).map(|((at, length), child)| (at, length, child)))?
        }
        mpi::MPI_COMBINER_SUBARRAY => subarray(numbers, child)?,
        mpi::MPI_COMBINER_DARRAY => darray(numbers, child)?,
        _ => return Err(unknown),
    })
}

/// A negative count gets this far only with the host's checks off, and means nothing.
fn count(value: i64) -> usize {
    value.max(0) as usize
}

fn pieces<'a>(mut pieces: impl Iterator<Item = (i64, usize, &'a Layout)>) -> Result<Layout, LayoutError> {
    let mut builder = Builder::default();
    pieces.try_for_each(|(displacement, count, layout)| builder.push(displacement, count, layout))?;
    builder.finish()
}

/// Builds an array from its fastest dimension outwards. `select` picks among the items of one dimension.
fn array(
    element: &Layout,
    sizes: &[i64],
    order: i64,
    select: impl Fn(usize, &Layout) -> Result<Layout, LayoutError>,
) -> Result<Layout, LayoutError> {
    (0..sizes.len()).try_fold(element.clone(), |item, step| {
        let dimension = if order == mpi::MPI_ORDER_C.into() { sizes.len() - 1 - step } else { step };
        select(dimension, &item)?.resized(0, item.displacement(sizes[dimension])?)
    })
}

fn subarray(numbers: &[i64], element: &Layout) -> Result<Layout, LayoutError> {
    let dimensions = count(numbers[0]);
    let [sizes, lengths, starts] = [0, 1, 2].map(|column| &numbers[1 + column * dimensions..][..dimensions]);
    array(element, sizes, numbers[1 + 3 * dimensions], |dimension, item| {
        item.contiguous(count(lengths[dimension]))?.shifted(item.displacement(starts[dimension])?)
    })
}

fn darray(numbers: &[i64], element: &Layout) -> Result<Layout, LayoutError> {
    let (rank, dimensions) = (numbers[1], count(numbers[2]));
    let [sizes, distributions, blocks, grid] =
        [0, 1, 2, 3].map(|column| &numbers[3 + column * dimensions..][..dimensions]);
    let order = numbers[3 + 4 * dimensions];
    array(element, sizes, order, |dimension, item| {
        let (size, processes) = (sizes[dimension], grid[dimension].max(1));
        // The grid is row-major whatever the array's order.
        let place = grid[dimension + 1..].iter().fold(rank, |rank, &across| rank / across.max(1)) % processes;
        let block = match (distributions[dimension] as c_int, blocks[dimension] as c_int) {
            (mpi::MPI_DISTRIBUTE_NONE, _) if order != mpi::MPI_ORDER_C.into() => return item.contiguous(size as usize),
            (mpi::MPI_DISTRIBUTE_CYCLIC, mpi::MPI_DISTRIBUTE_DFLT_DARG) => 1,
            (mpi::MPI_DISTRIBUTE_NONE, _) | (_, mpi::MPI_DISTRIBUTE_DFLT_DARG) => (size - 1) / processes + 1,
            (_, block) => block.into(),
        };
        block_cyclic(item, size, block.max(1), place, processes)
    })
}

/// The share of process `place` when `size` items are dealt out in blocks. A block distribution is a single round.
fn block_cyclic(item: &Layout, size: i64, block: i64, place: i64, processes: i64) -> Result<Layout, LayoutError> {
    let round = processes.checked_mul(block).filter(|round| size.checked_add(*round).is_some());
    let round = round.ok_or(LayoutError::Overflow)?;
    let first = place * block;
    let whole_blocks = (size - first + round - block).max(0) / round;
    let rest = first + whole_blocks * round;
    let whole = item.vector(whole_blocks as usize, block as usize, round)?;
    let last = (item.displacement(rest.min(size))?, (size - rest).max(0) as usize, item);
    pieces([(item.displacement(first.min(size))?, 1, &whole), last].into_iter())
}
