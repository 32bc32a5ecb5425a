//! Layouts and their slices against the naive model, and their limits.

mod model;

use model::{counts, elements, offsets_of, span_of, specs};
use osc_data::{Builder, Element, Layout, LayoutError, MAX_DEPTH, Run, Runs};
use proptest::prelude::*;
use proptest::sample::Index;

proptest! {
    #[test]
    fn any_slice_matches_the_model(spec in specs(elements()), count in counts(), from: Index, len: Index) {
        let model = spec.build();
        let offsets = model.offsets(count);
        prop_assert_eq!(model.layout.measure(count), Some((offsets.len(), span_of(&offsets))));
        prop_assert_eq!(&offsets_of(&model.layout.slice(count, 0, offsets.len())), &offsets);
        let from = from.index(offsets.len() + 1);
        let len = len.index(offsets.len() - from + 1);
        prop_assert_eq!(offsets_of(&model.layout.slice(count, from, len)), &offsets[from..from + len]);
    }

    #[test]
    fn a_block_is_consecutive(spec in specs(elements()), count in 0..4usize) {
        let model = spec.build();
        if let Some(start) = model.layout.as_block(count) {
            let offsets = model.offsets(count);
            prop_assert_eq!((start..).take(offsets.len()).collect::<Vec<_>>(), offsets);
        }
    }
}

fn runs(layout: &Layout) -> Vec<Run> {
    let mut runs = Vec::new();
    layout.slice(1, 0, layout.size()).for_each(|run| runs.push(run));
    runs
}

fn structure(members: &[(i64, &Layout)]) -> Result<Layout, LayoutError> {
    let mut builder = Builder::default();
    members.iter().try_for_each(|&(at, member)| builder.push(at, 1, member))?;
    builder.finish()
}

#[test]
fn regular_types_become_one_run() {
    let double = Layout::of(Element::F64);
    let strided = [Run { offset: 0, len: 8, count: 1000, stride: 16 }];
    assert_eq!(runs(&double.vector(1000, 1, 2).unwrap()), strided);
    assert_eq!(runs(&double.indexed((0..1000).map(|index| (2 * index, 1))).unwrap()), strided);
    assert_eq!(runs(&double.vector(10, 1, 2).unwrap().repeated(100, 160).unwrap()), strided);
    assert_eq!(double.vector(10, 3, 3).unwrap().as_block(7), Some(0));
    assert_eq!(double.indexed([(2, 1), (3, 4)]).unwrap().as_block(7), Some(16));
    assert_eq!(Layout::of(Element::DoubleInt).as_block(2), None);
}

#[test]
fn the_element_is_known_only_if_it_is_the_only_one() {
    let (int, float, empty) = (Layout::of(Element::I32), Layout::of(Element::F32), Layout::default());
    assert_eq!(structure(&[(0, &empty), (0, &int), (8, &int)]).unwrap().element(), Some(Element::I32));
    assert_eq!(structure(&[(0, &int), (4, &float), (8, &int)]).unwrap().element(), None);
    assert_eq!(int.contiguous(0).unwrap().element(), None);
}

#[test]
fn a_terabyte_of_blocks_is_sought_at_once() {
    let layout = Layout::of(Element::F64).vector(1 << 20, 1, 2).unwrap().repeated(1 << 20, 1 << 25).unwrap();
    let last = ((1 << 20) - 1) * ((1 << 25) + 16);
    assert_eq!(offsets_of(&layout.slice(1, layout.size() - 2, 2)), [last + 6, last + 7]);
}

#[test]
fn a_shared_child_is_not_expanded() {
    let mut layout = Layout::of(Element::U8);
    for level in 0..50 {
        layout = structure(&[(0, &layout), ((2 << level) + 1, &layout)]).unwrap();
    }
    assert_eq!(layout.size(), 1 << 50);
    assert_eq!(offsets_of(&layout.slice(1, layout.size() - 1, 1)), [(1 << 51) - 2 + 50]);
}

#[test]
fn overflow_is_refused() {
    let double = Layout::of(Element::F64);
    assert_eq!(double.contiguous(1 << 60).unwrap_err(), LayoutError::Overflow);
    assert_eq!(double.repeated(3, i64::MAX / 2).unwrap_err(), LayoutError::Overflow);
    assert_eq!(double.repeated(4, i64::MIN / 2).unwrap_err(), LayoutError::Overflow);
    assert_eq!(structure(&[(i64::MAX - 4, &double)]).unwrap_err(), LayoutError::Overflow);
    assert_eq!(double.measure(usize::MAX), None);
    assert_eq!(double.resized(0, 1 << 62).unwrap().measure(3), None);
}

#[test]
fn chains_that_add_no_loop_do_not_count_as_nesting() {
    let byte = Layout::of(Element::U8);
    let mut layout = byte.clone();
    for index in 1..2000 {
        layout = structure(&[(0, &layout.contiguous(1).unwrap()), (index * index + 1, &byte)]).unwrap();
    }
    let expected: Vec<_> = std::iter::once(0).chain((1..2000).map(|index| index * index + 1)).collect();
    assert_eq!(offsets_of(&layout.slice(1, 0, 2000)), expected);
}

#[test]
fn nesting_past_the_limit_is_refused() {
    // Each level hides the one below behind another deep member, which is the one that gets flattened.
    let byte = Layout::of(Element::U8);
    let wrap = |first: &Layout, inner: &Layout| {
        structure(&[(0, first), (3, inner), (7, &byte), (17, &byte), (31, &byte), (51, &byte)])
    };
    let deep = (0..20).fold(byte.clone(), |inner, _| wrap(&byte, &inner).unwrap());
    let nest = |levels| (0..levels).try_fold(deep.clone(), |inner, _| wrap(&deep, &inner));
    assert!(nest(MAX_DEPTH - 20).is_ok());
    assert_eq!(nest(MAX_DEPTH).unwrap_err(), LayoutError::TooDeep);
}
