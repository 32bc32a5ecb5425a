//! Random layouts, each beside a naive model: the offset of every packed byte.
#![allow(dead_code, reason = "each test binary uses a part")]

use osc_data::{Builder, Element, Layout, Runs};
use proptest::collection::vec;
use proptest::prelude::*;

#[derive(Clone, Debug)]
pub enum Spec {
    Element(Element),
    Repeated { item: Box<Spec>, count: usize, stride: Option<i64> },
    Resized { item: Box<Spec>, extent: i64 },
    Indexed { item: Box<Spec>, blocks: Vec<(i64, usize)> },
    Struct(Vec<(i64, usize, Spec)>),
}

pub struct Model {
    pub layout: Layout,
    item: Vec<i64>,
}

impl Model {
    pub fn offsets(&self, count: usize) -> Vec<i64> {
        self.placed(0, count, self.layout.extent())
    }

    fn placed(&self, at: i64, count: usize, stride: i64) -> Vec<i64> {
        (0..count as i64).flat_map(|index| self.item.iter().map(move |offset| at + index * stride + offset)).collect()
    }
}

impl Spec {
    pub fn build(&self) -> Model {
        match self {
            Self::Element(Element::ShortInt) => {
                Model { layout: Layout::of(Element::ShortInt), item: vec![0, 1, 4, 5, 6, 7] }
            }
            Self::Element(element) => {
                Model { layout: Layout::of(*element), item: (0..element.size() as i64).collect() }
            }
            Self::Repeated { item, count, stride } => {
                let item = item.build();
                let stride = stride.unwrap_or(item.layout.extent());
                Model { layout: item.layout.repeated(*count, stride).unwrap(), item: item.placed(0, *count, stride) }
            }
            Self::Resized { item, extent } => {
                let Model { layout, item } = item.build();
                Model { layout: layout.resized(0, *extent).unwrap(), item }
            }
            Self::Indexed { item, blocks } => {
                let item = item.build();
                let extent = item.layout.extent();
                let offsets = blocks.iter().flat_map(|&(index, count)| item.placed(index * extent, count, extent));
                Model { layout: item.layout.indexed(blocks.iter().copied()).unwrap(), item: offsets.collect() }
            }
            Self::Struct(members) => {
                let (mut builder, mut item) = (Builder::default(), Vec::new());
                for (at, count, member) in members {
                    let member = member.build();
                    builder.push(*at, *count, &member.layout).unwrap();
                    item.extend(member.placed(*at, *count, member.layout.extent()));
                }
                Model { layout: builder.finish().unwrap(), item }
            }
        }
    }
}

/// Numbers of items, a few of them more than are walked in one batch.
pub fn counts() -> impl Strategy<Value = usize> {
    prop_oneof![10 => 0..4usize, 1 => 60..140usize]
}

pub fn elements() -> impl Strategy<Value = Element> {
    proptest::sample::select(Element::ALL.to_vec())
}

/// Displacements are often multiples of 4 and small, so that blocks meet and patterns form.
pub fn specs(leaves: impl Strategy<Value = Element> + 'static) -> impl Strategy<Value = Spec> {
    leaves.prop_map(Spec::Element).prop_recursive(4, 16, 3, |spec| {
        let item = || spec.clone().prop_map(Box::new);
        let bytes = || prop_oneof![(-4..12i64).prop_map(|words| words * 4), -300..300i64];
        let counts = || prop_oneof![4 => Just(1), 1 => 0..4usize];
        prop_oneof![
            (item(), 0..6usize, proptest::option::of(bytes())).prop_map(|(item, count, stride)| Spec::Repeated {
                item,
                count,
                stride
            }),
            (item(), bytes()).prop_map(|(item, extent)| Spec::Resized { item, extent }),
            (item(), vec((-3..6i64, counts()), 0..8)).prop_map(|(item, blocks)| Spec::Indexed { item, blocks }),
            vec((bytes(), counts(), spec.clone()), 0..7).prop_map(Spec::Struct),
        ]
    })
}

/// Also checks that the unordered walk agrees.
pub fn offsets_of(runs: &impl Runs) -> Vec<i64> {
    let mut offsets = Vec::new();
    runs.for_each(|run| {
        assert!(run.len != 0 && run.count != 0, "{run:?} is empty");
        for index in 0..run.count as i64 {
            let start = run.offset.wrapping_add(index.wrapping_mul(run.stride));
            offsets.extend(start..start + run.len as i64);
        }
    });
    assert_eq!(offsets.len(), runs.bytes());
    let mut placed = vec![None; offsets.len()];
    runs.for_each_placed(|run, packed| {
        assert!(run.len.is_multiple_of(runs.grain()));
        for (index, byte) in (0..run.count).flat_map(|index| (0..run.len).map(move |byte| (index, byte))) {
            let offset = run.offset.wrapping_add((index as i64).wrapping_mul(run.stride)) + byte as i64;
            assert_eq!(placed[packed.offset + index * packed.stride + byte].replace(offset), None);
        }
    });
    assert!(placed.into_iter().eq(offsets.iter().copied().map(Some)), "the two walks differ");
    offsets
}

pub fn span_of(offsets: &[i64]) -> std::ops::Range<i64> {
    offsets.iter().min().zip(offsets.iter().max()).map_or(0..0, |(&first, &last)| first..last + 1)
}

/// Bytes with no pattern, the same for the same seed.
pub fn noise(seed: u64, len: usize) -> Vec<u8> {
    let next =
        |state: &u64| Some(state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407));
    std::iter::successors(Some(seed), next).skip(1).take(len).map(|state| (state >> 56) as u8).collect()
}
