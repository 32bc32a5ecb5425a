//! Copies and reductions through runs, against byte-by-byte models.
#![allow(unsafe_code)]

mod model;

use std::ptr::null_mut;

use model::{elements, noise, offsets_of, span_of, specs};
use osc_data::{Element, Layout, Op, Reduction, Run, Runs, copy, gather, reduce, scatter};
use proptest::prelude::*;

const GUARD: usize = 40;

/// Memory around some runs, and where each of their bytes lies in it.
struct Arena {
    memory: Vec<u8>,
    origin: isize,
    places: Vec<usize>,
}

impl Arena {
    fn around(runs: &impl Runs) -> Self {
        let offsets = offsets_of(runs);
        let span = span_of(&offsets);
        let origin = GUARD as i64 - span.start;
        let places = offsets.iter().map(|offset| (origin + offset) as usize).collect();
        Self { memory: noise(1, (span.end - span.start) as usize + 2 * GUARD), origin: origin as isize, places }
    }

    fn base(&mut self) -> *mut u8 {
        self.memory.as_mut_ptr().wrapping_offset(self.origin)
    }

    fn packed(&self) -> Vec<u8> {
        self.places.iter().map(|&place| self.memory[place]).collect()
    }

    fn with(&self, packed: &[u8]) -> Vec<u8> {
        let mut memory = self.memory.clone();
        self.places.iter().zip(packed).for_each(|(&place, &byte)| memory[place] = byte);
        memory
    }

    fn overlaps(&self) -> bool {
        self.places.iter().collect::<std::collections::HashSet<_>>().len() != self.places.len()
    }
}

fn check_copies(runs: &impl Runs) {
    let mut arena = Arena::around(runs);
    let (mut packed, source) = (vec![0; runs.bytes() + GUARD], noise(2, runs.bytes()));
    let expected = ([arena.packed(), vec![0; GUARD]].concat(), arena.with(&source));
    // SAFETY: the arena covers the runs, and both buffers their bytes.
    unsafe {
        gather(arena.base(), runs, packed.as_mut_ptr());
        scatter(arena.base(), runs, source.as_ptr());
    }
    assert_eq!(packed, expected.0);
    assert!(arena.overlaps() || arena.memory == expected.1);
}

/// The runs need not hold whole elements, as those of a hostile peer would not.
fn check_reductions(runs: &impl Runs, element: Element) {
    if Arena::around(runs).overlaps() {
        return;
    }
    let bytes = runs.bytes();
    let source: Vec<_> = noise(2, bytes + GUARD).into_iter().map(|byte| byte & 0xbf).collect();
    let reductions = [Op::Sum, Op::Lxor, Op::MaxLoc, Op::Replace, Op::NoOp].map(|op| Reduction::new(op, element));
    for reduction in reductions.into_iter().flatten() {
        for (fetch, in_place) in [(false, false), (true, false), (true, true)] {
            let mut arena = Arena::around(runs);
            let (old, mut new, mut result) = (arena.packed(), arena.packed(), source.clone());
            let expected;
            // SAFETY: the arena covers the runs, and every buffer their bytes.
            unsafe {
                reduction.apply(new.as_mut_ptr(), source.as_ptr(), bytes - bytes % element.size());
                expected = arena.with(&new);
                let result = if fetch { result.as_mut_ptr() } else { null_mut() };
                reduce(arena.base(), runs, reduction, if in_place { result } else { source.as_ptr() }, result);
            }
            assert!(arena.memory == expected, "{reduction:?}");
            assert!(!fetch || result == [&old, &source[bytes..]].concat(), "result of {reduction:?}");
        }
    }
}

#[test]
fn blocks_that_lie_far_apart_all_arrive() {
    // Every count of blocks that can still be waiting at the end, in whole items and in a cut.
    for blocks in 40..45 {
        let places = (0..blocks).map(|index| (index as i64 * 37 % 47 * 200_001, 70 + index * 31));
        let layout = Layout::of(Element::U8).hindexed(places).unwrap();
        for slice in [layout.slice(2, 0, 2 * layout.size()), layout.slice(1, 5, 300)] {
            assert!(slice.is_strewn());
            check_copies(&slice);
        }
    }
}

proptest! {
    #[test]
    fn layouts_move_their_bytes_and_no_others(spec in specs(elements()), count in 0..3usize, element in elements()) {
        let layout = spec.build().layout;
        let slice = layout.slice(count, 0, layout.size() * count);
        check_copies(&slice);
        check_reductions(&slice, layout.element().unwrap_or(element));
    }

    #[test]
    fn so_do_single_runs(
        element in elements(),
        (elements, extra) in (prop_oneof![1..5usize, 1..150usize], prop_oneof![3 => Just(0), 1 => 0..9usize]),
        (count, gap, backwards) in (1..20usize, 0..40usize, any::<bool>()),
    ) {
        let len = elements * element.size() + extra;
        let run = Run { offset: -5, len, count, stride: (len + gap) as i64 * if backwards { -1 } else { 1 } };
        prop_assert_eq!(run.span(), span_of(&offsets_of(&run)));
        check_copies(&run);
        check_reductions(&run, element);
    }
}

#[test]
fn every_block_length_is_copied() {
    for len in (1..300).chain([511, 512, 513, 2047, 2048, 2049, 5000]) {
        check_copies(&Run { offset: 3, len, count: 9, stride: len as i64 + 5 });
    }
}

#[test]
fn padded_pairs_keep_their_padding() {
    for element in Element::ALL.into_iter().filter(|element| element.size() != element.extent()) {
        check_reductions(&Layout::of(element).slice(9, 0, 9 * element.size()), element);
    }
}

#[test]
fn a_null_base_takes_absolute_addresses() {
    let mut values = [1u32, 2, 3, 4];
    let run = Run { offset: values.as_mut_ptr().expose_provenance() as i64, len: 4, count: 2, stride: 8 };
    let sum = Reduction::new(Op::Sum, Element::U32).unwrap();
    // SAFETY: the run lies within `values`.
    unsafe { reduce(null_mut(), &run, sum, [10u32, 20].as_ptr().cast(), null_mut()) };
    assert_eq!(values, [11, 2, 23, 4]);
}

#[test]
fn long_copies_are_exact_at_any_alignment() {
    let source = noise(4, (8 << 20) + 300);
    let lengths = (2040..2200).chain([8192, 600_001, (8 << 20) + 77]);
    for (bytes, skew) in lengths.flat_map(|bytes| [0, 1, 32, 63].map(|skew| (bytes, skew))) {
        let mut memory = vec![0; bytes + 4096];
        let start = 17 * skew;
        // SAFETY: both ranges lie within their vectors.
        unsafe { copy(memory.as_mut_ptr().add(start), source.as_ptr().add(skew), bytes) };
        assert!(memory[start..][..bytes] == source[skew..][..bytes], "{bytes} bytes");
        assert!(memory[..start].iter().chain(&memory[start + bytes..]).all(|&byte| byte == 0), "{bytes} bytes");
    }
}

#[test]
fn copy_is_a_memmove() {
    for bytes in (0..70).chain([8192, 100_000]) {
        for to in 0..80 {
            let mut memory = noise(3, bytes + 80);
            let mut expected = memory.clone();
            expected.copy_within(40..40 + bytes, to);
            let start = memory.as_mut_ptr();
            // SAFETY: both ranges lie within `memory`.
            unsafe { copy(start.add(to), start.add(40), bytes) };
            assert!(memory == expected, "{bytes} bytes from 40 to {to}");
        }
    }
}
