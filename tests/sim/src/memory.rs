//! Memory that the protocol reaches by address, and the model by offset.

use osc_proto::channel::Ring;
use osc_proto::memory::{Area, Backing, Buffer, Place, SharedWords};
use std::ops::Range;
use std::ptr::NonNull;

/// Fills memory that nothing may use any more.
const POISON: u8 = 0xEE;

/// Zeroed and aligned for words. The simulator keeps every `Memory` until its run is over, so that a late access
/// shows as a wrong value instead of a crash.
pub struct Memory {
    words: NonNull<[u64]>,
    bytes: usize,
    is_on_device: bool,
}

impl Memory {
    pub fn zeroed(bytes: usize) -> Self {
        Self { words: NonNull::from(vec![0; bytes.div_ceil(8)].leak()), bytes, is_on_device: false }
    }

    /// Says whether the protocol is told that only a GPU reaches it.
    pub fn on_device(mut self, is_on_device: bool) -> Self {
        self.is_on_device = is_on_device;
        self
    }

    pub fn holding(bytes: &[u8]) -> Self {
        let memory = Self::zeroed(bytes.len());
        memory.write(0, bytes);
        memory
    }

    pub fn address(&self) -> u64 {
        self.words.as_ptr().cast::<u8>() as u64
    }

    pub fn len(&self) -> usize {
        self.bytes
    }

    /// The offset of `bytes` at `address`, if all of them lie here.
    pub fn offset_of(&self, address: u64, bytes: usize) -> Option<usize> {
        address.checked_sub(self.address()).map(|at| at as usize).filter(|at| at + bytes <= self.bytes)
    }

    pub fn pointer(&self, at: usize, bytes: usize) -> *mut u8 {
        assert!(at + bytes <= self.bytes);
        (self.address() + at as u64) as *mut u8
    }

    pub fn read(&self, range: Range<usize>) -> Vec<u8> {
        // SAFETY: `pointer` checks the range, and only this thread uses the memory.
        unsafe { std::slice::from_raw_parts(self.pointer(range.start, range.len()), range.len()) }.to_vec()
    }

    pub fn contents(&self) -> Vec<u8> {
        self.read(0..self.bytes)
    }

    pub fn write(&self, at: usize, bytes: &[u8]) {
        // SAFETY: as in `read`.
        unsafe { self.pointer(at, bytes.len()).copy_from(bytes.as_ptr(), bytes.len()) }
    }

    pub fn poison(&self) {
        self.write(0, &vec![POISON; self.bytes]);
    }

    pub fn is_poisoned(&self) -> bool {
        self.contents() == vec![POISON; self.bytes]
    }

    pub fn area(&self) -> Area {
        let backing = if self.is_on_device { Backing::Device } else { Backing::Private };
        // SAFETY: the memory outlives the run.
        unsafe { Area::new(self.pointer(0, 0), self.bytes, backing, None) }
    }

    /// An area that is not the program's.
    pub fn owned_area(&self) -> Area {
        // SAFETY: as in `area`, so any owner will do.
        unsafe { Area::new(self.pointer(0, 0), self.bytes, Backing::Private, Some(std::sync::Arc::new(()))) }
    }

    pub fn words(&self) -> SharedWords {
        self.owned_area().words()
    }

    /// A view of the ring that this memory holds.
    pub fn ring(&self) -> Ring {
        // SAFETY: a process makes such memory for one ring and one sender.
        unsafe { Ring::new(self.words()) }
    }

    /// The `bytes` at `place`, which is relative to the start of this memory.
    pub fn buffer(&self, place: &Place, bytes: usize) -> Buffer {
        let span = osc_data::Runs::span(&place.piece(0, bytes));
        assert!(place.at as i64 + span.start >= 0 && place.at as i64 + span.end <= self.bytes as i64);
        // SAFETY: the range was just checked, and the memory outlives the run.
        unsafe { Buffer::new(Place { at: self.address() + place.at, typed: place.typed.clone() }, bytes) }
            .on_device(self.is_on_device && bytes != 0)
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: `zeroed` leaked this allocation, whose capacity is its length.
        drop(unsafe { Box::from_raw(self.words.as_ptr()) });
    }
}

/// A little-endian integer of up to eight bytes.
pub fn integer(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
}
