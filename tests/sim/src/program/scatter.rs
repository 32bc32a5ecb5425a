//! Random datatypes, each as a real layout and as a naive list of blocks.

use super::pick;
use fastrand::Rng;
use osc_data::{Element, Layout};
use osc_proto::memory::Place;
use std::ops::Range;
use std::sync::Arc;

const MOST_BLOCKS: usize = 2000;

pub struct Scatter {
    /// In packed order, within `0..span`.
    pub blocks: Vec<Range<usize>>,
    pub span: usize,
    place: Place,
}

impl Scatter {
    pub fn contiguous(bytes: usize) -> Self {
        Self { blocks: std::iter::once(0..bytes).collect(), span: bytes, place: Place::default() }
    }

    /// `items` elements within `room` bytes.
    pub fn random(rng: &mut Rng, element: Element, items: usize, room: usize) -> Self {
        let derived = match rng.u8(..5) {
            0 => Self::vector(rng, element, items),
            1 => Self::indexed(rng, element, items),
            _ => None,
        };
        derived.filter(|scatter| scatter.span <= room).unwrap_or_else(|| Self::contiguous(items * element.size()))
    }

    fn vector(rng: &mut Rng, element: Element, items: usize) -> Option<Self> {
        let block = Some(pick(rng, [1, 1, 2, 3, 16, items / 4, items / 2]))
            .filter(|&block| block != 0 && items.is_multiple_of(block) && items / block <= MOST_BLOCKS)?;
        let (count, size) = (items / block, element.size());
        let (bytes, stride) = (block * size, (block + rng.usize(1..=block.min(8))) * size);
        let mut blocks: Vec<_> = (0..count).map(|index| index * stride..index * stride + bytes).collect();
        let (span, item) = (blocks[count - 1].end, Layout::of(element).contiguous(block).ok()?);
        let place = match rng.u8(..3) {
            0 => Place::typed(0, Arc::new(item.resized(0, stride as i64).ok()?), count),
            1 => Place::typed(0, Arc::new(item.repeated(count, stride as i64).ok()?), 1),
            _ => {
                blocks.reverse();
                Place::typed(blocks[0].start as u64, Arc::new(item.repeated(count, -(stride as i64)).ok()?), 1)
            }
        };
        Some(Self { blocks, span, place })
    }

    fn indexed(rng: &mut Rng, element: Element, items: usize) -> Option<Self> {
        let longest = (2 * items).div_ceil(pick(rng, [2, 5, 40, MOST_BLOCKS]));
        let (mut blocks, mut left, mut end) = (Vec::new(), items, 0);
        while left != 0 {
            let (start, length) = (end + rng.usize(..2), rng.usize(1..=longest.min(left)));
            blocks.push((start as i64, length));
            (left, end) = (left - length, start + length);
        }
        rng.shuffle(&mut blocks);
        let (layout, size) = (Layout::of(element).indexed(blocks.iter().copied()).ok()?, element.size());
        let in_bytes = |&(start, length): &(i64, usize)| start as usize * size..(start as usize + length) * size;
        let place = Place::typed(0, Arc::new(layout), 1);
        Some(Self { blocks: blocks.iter().map(in_bytes).collect(), span: end * size, place })
    }

    /// With the span starting at `at`.
    pub fn place(&self, at: usize) -> Place {
        Place { at: self.place.at + at as u64, typed: self.place.typed.clone() }
    }

    pub fn pack(&self, memory: &[u8]) -> Vec<u8> {
        self.blocks.iter().map(|block| &memory[block.clone()]).collect::<Vec<_>>().concat()
    }

    pub fn unpack(&self, mut packed: &[u8], memory: &mut [u8]) {
        for block in &self.blocks {
            memory[block.clone()].copy_from_slice(packed.split_off(..block.len()).expect("the sizes agree"));
        }
    }
}
