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

    /// The same, for blocks so short that stepping from one to the next would set the pace.
    #[inline(always)]
    pub fn for_each_in_fours(self, mut f: impl FnMut(*mut u8, *const u8)) {
        // The compiler would turn offsets that it can see through back into a chain of additions.
        let offsets = |stride: isize| std::hint::black_box([stride, stride.wrapping_mul(2), stride.wrapping_mul(3)]);
        let (to_offsets, from_offsets) = (offsets(self.to_stride), offsets(self.from_stride));
        let (mut to, mut from) = (self.to, self.from);
        for _ in 0..self.count / 4 {
            f(to, from);
            for (to_offset, from_offset) in to_offsets.into_iter().zip(from_offsets) {
                f(to.wrapping_offset(to_offset), from.wrapping_offset(from_offset));
            }
            to = to.wrapping_offset(self.to_stride.wrapping_mul(4));
            from = from.wrapping_offset(self.from_stride.wrapping_mul(4));
        }
        Self { to, from, count: self.count % 4, ..self }.for_each(f);
    }
}
