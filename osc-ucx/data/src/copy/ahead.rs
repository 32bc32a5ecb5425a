//! Copies of many blocks that lie far apart. The processor cannot guess the next one, and would wait for each in turn.

use super::Blocks;

const LINE: usize = 64;
/// Within a longer block, the processor's own prefetcher takes over.
const MOST_BYTES: usize = 1024;
const DEPTH: usize = 4;

/// Asks for each block's memory a few blocks before it copies it.
pub(crate) struct CopyAhead {
    waiting: [Option<Blocks>; DEPTH],
    next: usize,
}

impl CopyAhead {
    pub fn new() -> Self {
        Self { waiting: [None; DEPTH], next: 0 }
    }

    /// `far` is the side of `blocks` that is not packed.
    ///
    /// # Safety
    /// As for [`Blocks::copy`], until [`finish`](Self::finish) returns.
    #[inline(always)]
    pub unsafe fn push(&mut self, blocks: Blocks, far: *const u8) {
        let skew = far.addr() % LINE;
        (0..skew + blocks.len.min(MOST_BYTES))
            .step_by(LINE)
            .for_each(|at| prefetch(far.wrapping_add(at).wrapping_sub(skew)));
        if let Some(oldest) = self.waiting[self.next % DEPTH].replace(blocks) {
            // SAFETY: the caller has vouched for it.
            unsafe { oldest.copy() };
        }
        self.next += 1;
    }

    pub fn finish(self) {
        // SAFETY: the caller of `push` has vouched for each.
        self.waiting.into_iter().flatten().for_each(|blocks| unsafe { blocks.copy() });
    }
}

#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables, reason = "stable Rust has no prefetch there"))]
fn prefetch(address: *const u8) {
    // SAFETY: a prefetch never faults.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
}
