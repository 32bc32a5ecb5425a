//! The wire form: what is described is what is parsed, and what is parsed is safe.

mod model;

use model::{Spec, counts, elements, noise, offsets_of, span_of, specs};
use osc_data::{Builder, Element, Layout, MIN_DESCRIPTION, Runs, Shape, ShapeError};
use proptest::collection::vec;
use proptest::prelude::*;

/// Describes all of `count` items, piece by piece, and returns the offsets that the target would see.
fn through_the_wire(layout: &Layout, count: usize, max_bytes: usize, granule: usize) -> Vec<i64> {
    let mut offsets = Vec::new();
    while offsets.len() < layout.size() * count {
        let mut out = vec![0xee];
        let covered = layout.describe(count, offsets.len(), max_bytes, granule, MIN_DESCRIPTION, &mut out);
        assert!(covered != 0 && covered <= max_bytes && covered.is_multiple_of(granule), "{covered} bytes covered");
        assert!(out[0] == 0xee && out.len() <= 1 + MIN_DESCRIPTION);
        let shape = Shape::parse(&out[1..]).unwrap();
        let piece = offsets_of(&shape);
        assert_eq!((piece.len(), shape.span()), (covered, span_of(&piece)));
        offsets.extend(piece);
    }
    offsets
}

fn description(layout: &Layout) -> Vec<u8> {
    let mut out = Vec::new();
    assert_eq!(layout.describe(1, 0, usize::MAX, 1, usize::MAX, &mut out), layout.size());
    out
}

fn check_untrusted(bytes: &[u8]) {
    if let Some(shape) = Shape::parse(bytes).ok().filter(|shape| shape.bytes() < 1 << 14) {
        assert_eq!(shape.span(), span_of(&offsets_of(&shape)));
    }
}

proptest! {
    #[test]
    fn pieces_add_up_to_the_layout(spec in specs(elements()), count in counts(), max_bytes in 1..30_000usize) {
        let model = spec.build();
        prop_assert_eq!(through_the_wire(&model.layout, count, max_bytes, 1), model.offsets(count));
    }

    #[test]
    fn a_full_budget_ends_between_elements(
        element in prop_oneof![Just(Element::ShortInt), elements()],
        blocks in vec((-100_000..100_000i64, 1..3usize), 100..500),
        count in 1..4usize,
        max_bytes in 32..40_000usize,
    ) {
        let model = Spec::Indexed { item: Box::new(Spec::Element(element)), blocks }.build();
        prop_assert_eq!(through_the_wire(&model.layout, count, max_bytes, element.size()), model.offsets(count));
    }

    #[test]
    fn arbitrary_bytes_are_refused_or_stay_in_their_span(bytes in vec(prop_oneof![4 => 0..12u8, 1 => any::<u8>()], 0..16)) {
        check_untrusted(&bytes);
    }

    #[test]
    fn so_do_damaged_descriptions(spec in specs(elements()), at: proptest::sample::Index, value: u8) {
        let mut bytes = description(&spec.build().layout);
        bytes.push(4);
        let at = at.index(bytes.len());
        bytes[at] = value;
        (at..=bytes.len()).take(40).for_each(|len| check_untrusted(&bytes[..len]));
        check_untrusted(&bytes[..bytes.len() - 1]);
    }
}

#[test]
fn loops_are_described_by_their_depth() {
    let double = Layout::of(Element::F64);
    let cube = double.vector(500, 100, 1000).unwrap().repeated(500, 8_000_000).unwrap();
    assert!(description(&cube).len() <= 24);
    let mut record = Builder::default();
    record.push(0, 1, &Layout::of(Element::U8)).unwrap();
    record.push(8, 3, &double).unwrap();
    assert!(description(&record.finish().unwrap().vector(1 << 30, 1, 2).unwrap()).len() <= 20);
}

#[test]
fn irregular_blocks_take_a_few_bytes_each() {
    let blocks = noise(1, 10_000).into_iter().zip(0..).map(|(jitter, index)| (index * 300 + i64::from(jitter), 1));
    assert!(description(&Layout::of(Element::F64).indexed(blocks).unwrap()).len() <= 31_000);
}

#[test]
fn descriptions_that_could_waste_time_or_overflow_are_refused() {
    let largest = [0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x01];
    let highest_offset = [&[0xfe], &largest[1..]].concat();
    let cases: [(&str, Vec<u8>, ShapeError); 11] = [
        ("empty block", vec![0, 0], ShapeError::Malformed),
        ("no blocks", vec![5, 0, 0, 0], ShapeError::Malformed),
        ("empty loop", vec![2, 0, 100, 0, 3], ShapeError::Malformed),
        ("loop of one", vec![6, 0, 1, 0, 4, 0, 3], ShapeError::Malformed),
        ("open loop", vec![6, 0, 2, 0, 4, 0], ShapeError::Malformed),
        ("wrong body size", vec![10, 0, 2, 0, 4, 0, 3], ShapeError::Malformed),
        ("stray end", vec![4, 0, 3], ShapeError::Malformed),
        ("endless nesting", [2, 0, 2, 0].repeat(1 << 20), ShapeError::Malformed),
        ("huge count", [&[5, 0][..], &largest, &[0]].concat(), ShapeError::Overflow),
        ("huge offset", [&[4][..], &highest_offset].concat(), ShapeError::Overflow),
        ("huge stride", [&[5, 0, 3][..], &largest].concat(), ShapeError::Overflow),
    ];
    for (name, bytes, error) in cases {
        assert_eq!(Shape::parse(&bytes).unwrap_err(), error, "{name}");
    }
}
