//! Pairs the blocks of several layouts in few rectangles.

use crate::memory::Block;
use osc_data::Run;

/// Where the rows of a rectangle lie on one side.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rows {
    /// The address of the first.
    pub start: u64,
    /// From the start of one to the start of the next.
    pub pitch: i64,
}

impl Rows {
    /// The address of a row.
    pub fn row(self, index: usize) -> u64 {
        self.start.wrapping_add_signed(self.pitch.wrapping_mul(index as i64))
    }
}

/// Equally long, evenly spaced rows. Kernels read it as it is.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rectangle {
    /// What is changed.
    pub to: Rows,
    /// What is copied there, or combined with it.
    pub from: Rows,
    /// Where the old values go. It is all zeros unless the action fetches.
    pub fetched: Rows,
    /// The bytes in a row.
    pub width: usize,
    /// How many rows there are.
    pub rows: usize,
}

/// The part of a layout that is not paired yet.
struct Cursor<'a> {
    run: Run,
    /// So many bytes of the run's first block are paired.
    used: usize,
    later: std::slice::Iter<'a, Run>,
}

impl Cursor<'_> {
    fn left_in_block(&mut self) -> Option<usize> {
        while self.run.count == 0 || self.run.len == 0 {
            self.run = *self.later.next()?;
        }
        Some(self.run.len - self.used)
    }

    /// Rows of `width` are either whole blocks, or parts of one.
    fn most_rows(&self, width: usize) -> usize {
        if self.run.len == width { self.run.count } else { (self.run.len - self.used) / width }
    }

    fn take(&mut self, width: usize, rows: usize) -> Rows {
        let (start, is_whole) = ((self.run.offset as u64).wrapping_add(self.used as u64), self.run.len == width);
        let blocks = if is_whole { rows } else { usize::from(self.used + width * rows == self.run.len) };
        self.used = if blocks == 0 { self.used + width * rows } else { 0 };
        self.run.offset = self.run.offset.wrapping_add(self.run.stride.wrapping_mul(blocks as i64));
        self.run.count -= blocks;
        let pitch = if is_whole { self.run.stride } else { width as i64 };
        Rows { start, pitch: if rows == 1 { 0 } else { pitch } }
    }
}

impl Rectangle {
    /// The copies that move the bytes of `from` to `to`, and touch no gap.
    pub fn between(to: &[Block], from: &[Block]) -> Vec<Self> {
        let runs = |blocks: &[Block]| Vec::from_iter(blocks.iter().map(|it| Run::block(it.address as i64, it.bytes)));
        let mut rectangles = Vec::new();
        Self::pair([&runs(to), &runs(from), &[]], &mut rectangles);
        rectangles
    }

    /// Appends the rectangles of the sides `to`, `from` and `fetched`, whose offsets are addresses. The last may be empty.
    pub(super) fn pair(sides: [&[Run]; 3], rectangles: &mut Vec<Self>) {
        let used_sides = if sides[2].is_empty() { 2 } else { 3 };
        let mut cursors = sides.map(|runs| Cursor { run: Run::default(), used: 0, later: runs.iter() });
        let cursors = &mut cursors[..used_sides];
        while let Some(width) = cursors.iter_mut().map(Cursor::left_in_block).min().flatten() {
            let rows = cursors.iter().fold(usize::MAX, |rows, cursor| rows.min(cursor.most_rows(width)));
            let mut take = |side| cursors.get_mut(side).map_or(Rows::default(), |it: &mut Cursor| it.take(width, rows));
            let next = Self { to: take(0), from: take(1), fetched: take(2), width, rows };
            if !rectangles.last_mut().is_some_and(|last| last.extend(&next)) {
                rectangles.push(next);
            }
        }
    }

    /// Takes a single row, if it continues the pattern.
    fn extend(&mut self, next: &Self) -> bool {
        if next.rows != 1 || next.width != self.width {
            return false;
        }
        let (rows, mut sides) = (self.rows, [&mut self.to, &mut self.from, &mut self.fetched]);
        let starts = next.sides().map(|side| side.start);
        if rows == 1 {
            for (side, start) in sides.iter_mut().zip(starts) {
                side.pitch = start.wrapping_sub(side.start) as i64;
            }
        }
        let fits = sides.map(|side| side.row(rows)) == starts;
        self.rows += usize::from(fits);
        fits
    }

    fn sides(&self) -> [Rows; 3] {
        [self.to, self.from, self.fetched]
    }

    /// The same bytes as one row, if the rows follow each other on every side.
    pub fn joined(self) -> Self {
        let has_gaps = self.sides().iter().any(|side| side.start != 0 && side.pitch != self.width as i64);
        if has_gaps { self } else { Self { width: self.bytes(), rows: 1, ..self } }
    }

    /// The bytes on each side.
    pub fn bytes(&self) -> usize {
        self.width * self.rows
    }

    /// Copies the rows with this CPU.
    ///
    /// # Safety
    /// Both sides are valid host memory.
    pub(super) unsafe fn copy_on_host(&self) {
        let Self { to, from, width, rows, .. } = self.joined();
        for row in 0..rows {
            // SAFETY: as the caller promises.
            unsafe { osc_data::copy(to.row(row) as *mut u8, from.row(row) as *const u8, width) };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn addresses(runs: &[Run]) -> impl Iterator<Item = u64> {
        let starts = |run: Run| (0..run.count as i64).map(move |index| (run.offset + index * run.stride) as u64);
        runs.iter().flat_map(move |&run| starts(run).flat_map(move |start| start..start + run.len as u64))
    }

    #[test]
    fn every_byte_goes_to_its_place_in_few_rectangles() {
        let column = |offset, len, stride, count| Run { offset, len, count, stride };
        let (regular, packed) = ([column(1000, 8, 64, 30)], [Run::block(5000, 240)]);
        let others = [
            (vec![Run::block(9000, 240)], 1),
            (vec![column(9000, 8, -16, 30)], 1),
            (Vec::from_iter((0..30).map(|index| Run::block(9000 + 16 * index, 8))), 1),
            (vec![column(9000, 24, 32, 10)], 10),
            (vec![column(9000, 5, 7, 4), Run::block(9500, 0), Run::block(9900, 220)], 8),
        ];
        for (other, most) in others {
            for sides in [[&regular[..], &other, &[]], [&other, &regular, &packed]] {
                let mut rectangles = Vec::new();
                Rectangle::pair(sides, &mut rectangles);
                assert!(rectangles.len() <= most, "{rectangles:?}");
                for (index, runs) in sides.into_iter().enumerate().filter(|(_, runs)| !runs.is_empty()) {
                    let side = |it: Rectangle| (it.sides()[index], it.width, it.rows);
                    let found = rectangles.iter().map(|it| side(it.joined()));
                    let found = found.map(|(side, width, rows)| column(side.start as i64, width, side.pitch, rows));
                    assert!(addresses(&Vec::from_iter(found)).eq(addresses(runs)));
                }
            }
        }
    }
}
