//! Evenly spaced blocks at two places in memory.

/// `count` pairs of blocks, each side with its own distance from one block to the next.
#[derive(Clone, Copy)]
pub(crate) struct Blocks {
    pub to: *mut u8,
    pub to_stride: isize,
    pub from: *const u8,
    pub from_stride: isize,
    pub len: usize,
    pub count: usize,
}

impl Blocks {
    #[inline(always)]
    pub fn for_each(self, mut f: impl FnMut(*mut u8, *const u8)) {
        let (mut to, mut from) = (self.to, self.from);
        for _ in 0..self.count {
            f(to, from);
            to = to.wrapping_offset(self.to_stride);
            from = from.wrapping_offset(self.from_stride);
        }
    }
}
