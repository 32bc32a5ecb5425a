//! Turns two lists of blocks into few copies.

use osc_proto::memory::Block;

/// The driver takes no longer step from row to row.
const LARGEST_PITCH: u64 = i32::MAX as u64;

/// `rows` blocks of `width` bytes. On each side, a row starts that side's pitch after the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rectangle {
    pub to: u64,
    pub from: u64,
    pub width: usize,
    pub rows: usize,
    pub to_pitch: u64,
    pub from_pitch: u64,
}

impl Rectangle {
    /// Where a row goes, and where it comes from.
    pub fn row(&self, index: usize) -> (u64, u64) {
        (self.to + index as u64 * self.to_pitch, self.from + index as u64 * self.from_pitch)
    }

    /// Takes one more row, if it continues the pattern.
    fn extend(&mut self, to: u64, from: u64, width: usize) -> bool {
        let pitches = (to.wrapping_sub(self.to), from.wrapping_sub(self.from));
        let is_pitch = |pitch| (width as u64..=LARGEST_PITCH).contains(&pitch);
        if self.rows == 1 && width == self.width && is_pitch(pitches.0) && is_pitch(pitches.1) {
            (self.to_pitch, self.from_pitch) = pitches;
        }
        let fits = width == self.width && self.to_pitch != 0 && self.row(self.rows) == (to, from);
        self.rows += usize::from(fits);
        fits
    }
}

/// The copies that move the bytes of `from` to `to`, and touch no gap.
pub fn plan(to: &[Block], from: &[Block]) -> Vec<Rectangle> {
    let mut rectangles: Vec<Rectangle> = Vec::new();
    let (mut sources, mut source) = (from.iter().copied(), Block { address: 0, bytes: 0 });
    for mut target in to.iter().copied() {
        while target.bytes != 0 {
            while source.bytes == 0 {
                source = sources.next().expect("both sides hold the same number of bytes");
            }
            let (to, from, width) = (target.address, source.address, target.bytes.min(source.bytes));
            if !rectangles.last_mut().is_some_and(|last| last.extend(to, from, width)) {
                rectangles.push(Rectangle { to, from, width, rows: 1, to_pitch: 0, from_pitch: 0 });
            }
            for block in [&mut target, &mut source] {
                *block = Block { address: block.address + width as u64, bytes: block.bytes - width };
            }
        }
    }
    rectangles
}

#[cfg(test)]
mod tests {
    use super::*;

    fn column(first: u64, bytes: usize, stride: i64, count: i64) -> Vec<Block> {
        (0..count).map(|index| Block { address: first.wrapping_add_signed(index * stride), bytes }).collect()
    }

    fn addresses(blocks: &[Block]) -> impl Iterator<Item = u64> {
        blocks.iter().flat_map(|block| block.address..block.address + block.bytes as u64)
    }

    #[test]
    fn every_byte_goes_to_its_place_in_few_copies() {
        let regular = column(1000, 8, 64, 30);
        let others = [
            (column(9000, 240, 0, 1), 1),
            (column(9000, 8, 16, 30), 1),
            (column(9000, 8, -16, 30), 30),
            (column(9000, 8, 1 << 31, 30), 30),
            (column(9000, 24, 32, 10), 10),
            ([column(9000, 5, 7, 4), column(9500, 0, 0, 1), column(9900, 220, 0, 1)].concat(), 8),
        ];
        for (other, most) in others {
            for (to, from) in [(&regular, &other), (&other, &regular)] {
                let rectangles = plan(to, from);
                let rows = rectangles.iter().flat_map(|copy| (0..copy.rows).map(|index| (copy.row(index), copy.width)));
                let moved = rows.flat_map(|((to, from), width)| (0..width as u64).map(move |at| (to + at, from + at)));
                assert!(moved.eq(addresses(to).zip(addresses(from))));
                assert!(rectangles.len() <= most, "{rectangles:?}");
            }
        }
    }
}
