//! Any layout description that parses walks exactly the bytes and the span that it claims. Range checks rest on that.
#![no_main]

use osc_data::{Runs, Shape};

const MOST_BYTES: usize = 1 << 16;

libfuzzer_sys::fuzz_target!(|description: &[u8]| {
    let Some(shape) = Shape::parse(description).ok().filter(|shape| (1..=MOST_BYTES).contains(&shape.bytes())) else {
        return;
    };
    let (mut bytes, mut start, mut end) = (0, i128::MAX, i128::MIN);
    shape.for_each(|run| {
        assert!(run.len != 0 && run.count != 0);
        let first = i128::from(run.offset);
        let last = first + i128::from(run.stride) * (run.count as i128 - 1);
        (start, end) = (start.min(first).min(last), end.max(first.max(last) + run.len as i128));
        bytes += run.len * run.count;
    });
    assert_eq!((bytes, start, end), (shape.bytes(), shape.span().start.into(), shape.span().end.into()));
});
