//! The memory of `MPI_Alloc_mem`, for a program that asks for shared memory. Neighbours can map a window over it.
//!
//! A *slab* is a range of this process's shared file, cut into blocks of one size. A large block has a slab to itself.

use super::arena::{Allocation, Arena};
use super::capacity;
use super::ranges::size_class;
use osc_proto::Tuning;
use parking_lot::Mutex;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::LazyLock;

/// A cache line, so that ranks which work on different blocks share none.
const SMALLEST_BLOCK_BYTES: usize = 64;
/// Larger blocks would waste too much of a slab.
const FEWEST_BLOCKS: usize = 8;

struct Slab {
    memory: Allocation,
    block_bytes: usize,
    blocks: usize,
    /// The addresses of its free blocks.
    free: Vec<u64>,
}

#[derive(Default)]
pub struct Slabs {
    by_address: BTreeMap<u64, Slab>,
    /// The block size and address of each slab that has a free block.
    with_room: BTreeSet<(usize, u64)>,
    /// The slabs that are wholly free, oldest first. They spare the next allocation its page faults.
    idle: VecDeque<u64>,
    idle_bytes: u64,
    /// The most that those may take.
    idle_limit: u64,
}

pub static SLABS: LazyLock<Mutex<Slabs>> = LazyLock::new(Mutex::default);

impl Slabs {
    /// The address of a block, or None if the caller must find memory elsewhere.
    pub fn take(&mut self, bytes: usize, alignment: usize) -> Option<u64> {
        // Slabs start on a page, so a block is aligned as its size is.
        if !alignment.is_power_of_two() || alignment > rustix::param::page_size() || bytes > isize::MAX as usize {
            return None;
        }
        let block_bytes = size_class(bytes, alignment.max(SMALLEST_BLOCK_BYTES), Tuning::KEPT_BYTES as usize);
        let address = match self.with_room.range((block_bytes, 0)..=(block_bytes, u64::MAX)).next() {
            Some(&(_, address)) => address,
            None => self.add(block_bytes)?,
        };
        let slab = self.by_address.get_mut(&address)?;
        if slab.free.len() == slab.blocks
            && let Some(index) = self.idle.iter().rposition(|&idle| idle == address)
        {
            self.idle.remove(index);
            self.idle_bytes -= slab.memory.area.bytes();
        }
        if slab.free.len() == 1 {
            self.with_room.remove(&(block_bytes, address));
        }
        slab.free.pop()
    }

    fn add(&mut self, block_bytes: usize) -> Option<u64> {
        let blocks = Some(Tuning::SLAB_BYTES / block_bytes).filter(|&blocks| blocks >= FEWEST_BLOCKS).unwrap_or(1);
        let memory = Arena::open(None).ok()?.allocate_slab(blocks * block_bytes)?;
        let address = memory.area.address();
        let free = (0..blocks).rev().map(|index| address + (index * block_bytes) as u64).collect();
        self.by_address.insert(address, Slab { memory, block_bytes, blocks, free });
        self.with_room.insert((block_bytes, address));
        self.idle_limit = capacity::kept_bytes();
        Some(address)
    }

    /// `block` is from [`Self::take`], and is given back once.
    pub fn give_back(&mut self, block: u64) {
        let Some((&address, slab)) = self.by_address.range_mut(..=block).next_back() else { return };
        if slab.free.is_empty() {
            self.with_room.insert((slab.block_bytes, address));
        }
        slab.free.push(block);
        if slab.free.len() < slab.blocks {
            return;
        }
        self.idle_bytes += slab.memory.area.bytes();
        if slab.memory.area.bytes() > self.idle_limit {
            self.idle.push_front(address)
        } else {
            self.idle.push_back(address)
        }
        while self.idle_bytes > self.idle_limit
            && let Some((address, slab)) =
                self.idle.pop_front().and_then(|oldest| self.by_address.remove_entry(&oldest))
        {
            self.with_room.remove(&(slab.block_bytes, address));
            self.idle_bytes -= slab.memory.area.bytes();
        }
    }
}
