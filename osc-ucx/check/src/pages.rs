//! A quick test, with no lock, of whether memory may ever have been a window or the buffer of an operation.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const PAGE_BITS: u32 = 12;
const WORDS: usize = 1 << 15;

/// One bit for each page. Pages that are 8 GiB apart share it.
static MARKS: [AtomicU64; WORDS] = [const { AtomicU64::new(0) }; WORDS];

fn bits(range: &Range<u64>) -> impl Iterator<Item = (&'static AtomicU64, u64)> {
    let pages = range.start >> PAGE_BITS..range.end.div_ceil(1 << PAGE_BITS);
    pages.take(WORDS * 64).map(|page| (&MARKS[(page / 64) as usize % WORDS], 1 << (page % 64)))
}

pub fn mark(range: &Range<u64>) {
    for (word, bit) in bits(range).filter(|(word, bit)| word.load(Relaxed) & bit == 0) {
        word.fetch_or(bit, Relaxed);
    }
}

#[inline]
pub fn may_matter(range: &Range<u64>) -> bool {
    bits(range).any(|(word, bit)| word.load(Relaxed) & bit != 0)
}
