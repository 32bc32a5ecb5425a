//! Two ranks whose windows lie between forbidden bytes. AddressSanitizer reports a read of those as well as a write.

#[path = "../../../osc-ucx/proto/tests/pair/mod.rs"]
pub mod pair;

use osc_proto::epoch::Completion;
use osc_proto::memory::SharedWords;
use pair::{MARGIN_BYTES, Pair, Setup, WINDOW_BYTES};
use std::ops::{Deref, Range};
use std::sync::atomic::Ordering::Relaxed;

/// The part of a dynamic window's memory that is not attached.
const HOLE: Range<usize> = 1024..2048;

unsafe extern "C" {
    fn __asan_poison_memory_region(first: u64, bytes: usize);
    fn __asan_unpoison_memory_region(first: u64, bytes: usize);
}

/// When dropped, checks that the forbidden bytes are still zero.
pub struct Guarded {
    pair: Pair,
    forbidden: Vec<(u64, usize)>,
}

impl Guarded {
    /// Rank 0 has an epoch open to rank 1.
    pub fn new(setup: Setup) -> Self {
        let mut this = Self { pair: Pair::new(setup), forbidden: Vec::new() };
        for base in [0, 1].map(|rank| this.ends[rank].base()) {
            this.forbid(base - MARGIN_BYTES as u64, MARGIN_BYTES);
            this.forbid(base + WINDOW_BYTES as u64, MARGIN_BYTES);
        }
        if setup.is_dynamic {
            let base = this.ends[1].base();
            for region in [0..HOLE.start, HOLE.end..HOLE.end + 64, HOLE.end + 64..WINDOW_BYTES] {
                this.windows[1].attach(this.ends[1].window().part(region.start as u64, region.len() as u64)).unwrap();
            }
            this.forbid(base + HOLE.start as u64, HOLE.len());
        }
        this.windows[0].passive().lock_all(true).unwrap();
        this
    }

    /// The bytes lie in an end's memory, and are aligned to a word.
    pub fn forbid(&mut self, first: u64, bytes: usize) {
        let is_inside = |memory: SharedWords| {
            let all = memory.as_ptr_range();
            all.start as u64 <= first && first + bytes as u64 <= all.end as u64
        };
        assert!(self.ends.iter().any(|end| is_inside(end.memory.words())));
        self.forbidden.push((first, bytes));
        // SAFETY: the range was just checked.
        unsafe { __asan_poison_memory_region(first, bytes) }
    }

    /// Issues gets of these sizes, each into the start of its own quarter of the origin's window, and sends them.
    /// The rest of that window is forbidden.
    pub fn start_gets(&mut self, sizes: [u8; 4], displacement: i64) -> Vec<Completion> {
        const QUARTER: usize = WINDOW_BYTES / 4;
        let start = |(index, size): (usize, u8)| {
            let (at, bytes) = (index * QUARTER, 8 * (usize::from(size) % (QUARTER / 8)));
            self.forbid(self.ends[0].base() + (at + bytes) as u64, QUARTER - bytes);
            let mut get = self.ends[0].operation(osc_proto::Action::Get, at, bytes);
            self.windows[0].issue(1, displacement, &mut get).unwrap();
            self.windows[0].flushes().request(1).unwrap()
        };
        sizes.into_iter().enumerate().filter_map(start).collect()
    }
}

impl Deref for Guarded {
    type Target = Pair;

    fn deref(&self) -> &Pair {
        &self.pair
    }
}

impl Drop for Guarded {
    fn drop(&mut self) {
        for &(first, bytes) in &self.forbidden {
            // SAFETY: `forbid` has checked the range, and the pair is still alive.
            let found = unsafe {
                __asan_unpoison_memory_region(first, bytes);
                std::slice::from_raw_parts(first as *const u8, bytes)
            };
            assert!(found == &[0; MARGIN_BYTES][..bytes], "bytes outside the window were written");
        }
    }
}

/// Overwrites single bytes of shared memory, each given by its position.
pub fn damage(words: &SharedWords, changes: &[(u16, u8)]) {
    for &(at, byte) in changes {
        let word = &words[usize::from(at) / 8 % words.len()];
        let mut bytes = word.load(Relaxed).to_ne_bytes();
        bytes[usize::from(at) % 8] = byte;
        word.store(u64::from_ne_bytes(bytes), Relaxed);
    }
}
