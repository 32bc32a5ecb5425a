//! Which ranges of this process's file are in use. The file ends with the highest one, and so shrinks with them.
//!
//! A small range keeps its pages for the next window. A larger one gives them back, so that the next window's first
//! touch places them; up to a few megabytes, it still keeps its place in the file and its mapping.

use super::capacity;
use super::file::SharedFile;
use super::gaps::Gaps;
use osc_proto::memory::Area;
use osc_proto::{Result, Tuning};
use std::collections::{BTreeMap, BTreeSet};

/// Small ranges come in this many sizes for each doubling, so that a kept one is likely to fit again.
const SIZES_PER_DOUBLING: usize = 4;

/// The size that serves for `bytes`: a multiple of `unit`, and one of few unless it is over `largest_kept`.
pub fn size_class(bytes: usize, unit: usize, largest_kept: usize) -> usize {
    let step = if bytes <= largest_kept { (1 << bytes.max(1).ilog2()) / SIZES_PER_DOUBLING } else { 0 };
    bytes.max(1).next_multiple_of(step.max(unit))
}

/// A range of the file that is in use, and its mapping.
pub struct Lease {
    pub offset: u64,
    pub view: Area,
    /// How many of its first bytes may not be zero.
    pub dirty_bytes: usize,
}

#[derive(Default)]
pub struct Ranges {
    file_bytes: u64,
    /// What is neither leased nor kept.
    gaps: Gaps,
    leased_bytes: u64,
    kept: BTreeMap<u64, Lease>,
    /// The size and offset of each kept range.
    kept_by_size: BTreeSet<(u64, u64)>,
    kept_bytes: u64,
    /// The most that those may take. Asking costs a system call, so it is asked only when a new range is mapped.
    kept_limit: u64,
}

impl Ranges {
    /// None if the file would grow past `eighths` of the file size limit.
    pub fn lease(&mut self, file: &SharedFile, bytes: usize, eighths: u64) -> Result<Option<Lease>> {
        let bytes = size_class(bytes, rustix::param::page_size(), Tuning::SMALL_WINDOW_BYTES) as u64;
        let kept = self.kept_by_size.range((bytes, 0)..=(bytes, u64::MAX)).next().map(|&(_, offset)| offset);
        let mut lease = match kept {
            Some(offset) => Ok(self.take_kept(offset)),
            None => self.lease_unused(file, bytes, eighths),
        };
        // Kept ranges must not be what stands in the way.
        if !matches!(lease, Ok(Some(_))) && !self.kept.is_empty() {
            self.discard_kept_while(file, |_, _| true);
            lease = self.lease_unused(file, bytes, eighths);
        }
        self.leased_bytes += if matches!(lease, Ok(Some(_))) { bytes } else { 0 };
        lease
    }

    /// Ends a lease, whose memory nobody uses any more.
    pub fn give_back(&mut self, file: &SharedFile, mut lease: Lease, may_keep: bool) {
        let bytes = lease.view.bytes();
        self.leased_bytes -= bytes;
        if may_keep && bytes <= Tuning::LARGEST_KEPT_MAPPING_BYTES as u64 {
            if bytes > Tuning::SMALL_WINDOW_BYTES as u64 {
                // SAFETY: a lease is of whole pages, and this one has ended.
                unsafe { file.discard(lease.offset, &lease.view) };
                lease.dirty_bytes = 0;
            }
            self.kept_bytes += bytes;
            self.kept_by_size.insert((bytes, lease.offset));
            self.kept.insert(lease.offset, lease);
        } else {
            self.discard(file, lease);
        }
        // One that lies far above what is live would hold the file at its peak size.

        self.discard_kept_while(file, |this, offset| {
            this.kept_bytes > this.kept_limit || offset > 2 * this.leased_bytes + Tuning::KEPT_BYTES
        });
    }

    fn lease_unused(&mut self, file: &SharedFile, bytes: u64, eighths: u64) -> Result<Option<Lease>> {
        let Some(range) = self.gaps.find(bytes) else { return Ok(None) };
        let limit = || capacity::file_size_limit() / 8 * eighths;
        if range.end > self.file_bytes && range.end > limit() {
            return Ok(None);
        }
        let view = file.view(range.start, bytes as usize)?;
        if range.end > self.file_bytes {
            let file_bytes = range.end.next_multiple_of(Tuning::FILE_STEP_BYTES).min(limit());
            file.grow(file_bytes)?;
            self.file_bytes = file_bytes;
        }
        self.gaps.take(range.clone());
        self.kept_limit = capacity::kept_bytes();
        Ok(Some(Lease { offset: range.start, view, dirty_bytes: 0 }))
    }

    fn take_kept(&mut self, offset: u64) -> Option<Lease> {
        let lease = self.kept.remove(&offset)?;
        self.kept_by_size.remove(&(lease.view.bytes(), offset));
        self.kept_bytes -= lease.view.bytes();
        Some(lease)
    }

    /// From the highest down.
    fn discard_kept_while(&mut self, file: &SharedFile, is_surplus: impl Fn(&Self, u64) -> bool) {
        while let Some(offset) = self.kept.keys().next_back().copied().filter(|&offset| is_surplus(self, offset))
            && let Some(lease) = self.take_kept(offset)
        {
            self.discard(file, lease);
        }
    }

    fn discard(&mut self, file: &SharedFile, lease: Lease) {
        // SAFETY: a lease is of whole pages, and this one has ended.
        unsafe { file.discard(lease.offset, &lease.view) };
        self.gaps.give_back(lease.offset..lease.offset + lease.view.bytes());
        let needed = self.gaps.end().next_multiple_of(Tuning::FILE_STEP_BYTES);
        if needed < self.file_bytes && file.shrink(needed) {
            self.file_bytes = needed;
        }
    }
}
