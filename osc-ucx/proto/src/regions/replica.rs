//! An origin's copy of a target's regions.

use crate::format::log::{Change, LOCATOR_WORDS, Version, decode_bytes};
use crate::memory::{Backing, Block, KnownRegion, NativeMemory, ReadWords, RegionMap};
use crate::sync::{State, word};
use crate::transport::NativePeer;
use crate::{Result, error};
use osc_data::Runs;
use std::sync::atomic::{AtomicU64, Ordering::*};
use std::sync::{Arc, OnceLock};

const WORDS_AT_ONCE: usize = 1 << 16;

/// What a replica needs besides the target's state region.
pub(crate) trait LogSource {
    /// The target, for messages.
    fn rank(&self) -> u32;
    /// Opens the log that the target has described by `locator`.
    fn open(&self, locator: &[u8]) -> Result<Box<dyn ReadWords>>;
    /// The backing of a region that is no device's.
    fn backing_at(&self, address: u64, has_key: bool) -> Backing;
}

struct Key {
    packed: Vec<u8>,
    opened: OnceLock<Arc<dyn NativeMemory>>,
}

/// The region of a replica's last look-up, and the version of the log that it belongs to.
#[derive(Default)]
pub(crate) struct RecentRegion {
    version: AtomicU64,
    base: AtomicU64,
    end: AtomicU64,
}

impl RecentRegion {
    /// Only for a window that one thread uses at a time: the three words do not change as one.
    #[inline]
    pub fn holds(&self, state: &State, at: u64, runs: &impl Runs) -> bool {
        state.words()[word::LOG_VERSION].load(Acquire) == self.version.load(Relaxed)
            && KnownRegion::would_hold(self.base.load(Relaxed)..self.end.load(Relaxed), at, runs)
    }
}

#[derive(Default)]
pub(crate) struct Replica {
    regions: RegionMap<Key>,
    log: Option<Box<dyn ReadWords>>,
    version: Version,
    is_complete: bool,
}

impl Replica {
    /// Whether the last [`Self::refresh`] has caught up.
    pub fn is_complete(&self) -> bool {
        self.is_complete
    }

    #[inline]
    pub fn cover(&self, at: u64, runs: &impl Runs, recent: &RecentRegion) -> Option<Backing> {
        let (backing, single) = self.regions.cover(at, runs)?;
        let single = single.unwrap_or_default();
        recent.version.store(self.version.0, Relaxed);
        recent.base.store(single.start, Relaxed);
        recent.end.store(single.end, Relaxed);
        Some(backing)
    }

    /// The first part of `block` that lies in one region, and that region's memory.
    pub fn open(&self, block: Block, peer: &dyn NativePeer) -> Result<(usize, Arc<dyn NativeMemory>)> {
        let region = self.regions.containing(block.address);
        let region = region.ok_or_else(|| error!(Range, "{:#x} was detached during the operation", block.address))?;
        let memory = match region.detail.opened.get() {
            Some(memory) => memory,
            None => {
                let memory = peer.open(&region.detail.packed)?;
                region.detail.opened.get_or_init(|| memory)
            }
        };
        Ok(((block.bytes as u64).min(region.end - block.address) as usize, memory.clone()))
    }

    /// Catches up with the target. Returns false if the target was rewriting its log: try again.
    #[inline]
    pub fn refresh(&mut self, state: &impl ReadWords, source: &dyn LogSource) -> Result<bool> {
        self.is_complete = false;
        let latest = read_version(state)?;
        self.is_complete = latest == self.version || self.replay(latest, state, source)?;
        Ok(self.is_complete)
    }

    #[cold]
    fn replay(&mut self, latest: Version, state: &dyn ReadWords, source: &dyn LogSource) -> Result<bool> {
        let corrupt = || error!(Other, "the region log of rank {} is malformed", source.rank());
        let is_intact = || Ok(read_version(state)?.generation() == latest.generation());
        if latest.generation() % 2 == 1 {
            return Ok(false);
        }
        if latest.generation() != self.version.generation() {
            let mut locator = [0; LOCATOR_WORDS];
            state.read(word::LOG_LOCATOR, &mut locator)?;
            if !is_intact()? {
                return Ok(false);
            }
            self.log = Some(source.open(&decode_bytes(&mut &locator[..]).ok_or_else(corrupt)?)?);
        }
        let first = if latest.generation() == self.version.generation() { self.version.length() } else { 0 };
        let length = latest.length().checked_sub(first).ok_or_else(corrupt)?;
        let mut words = Vec::new();
        // In pieces, so that a false length fails at the log's real end, before it has cost memory.
        for done in (0..length).step_by(WORDS_AT_ONCE) {
            words.resize(length.min(done + WORDS_AT_ONCE), 0);
            self.log.as_ref().ok_or_else(corrupt)?.read(first + done, &mut words[done..])?;
        }
        if !is_intact()? {
            return Ok(false);
        }
        if first == 0 {
            self.regions = RegionMap::default();
        }
        let mut rest = &words[..];
        while !rest.is_empty() {
            let Change { base, end, on_device, key } = Change::decode(&mut rest).ok_or_else(corrupt)?;
            let has_key = !key.is_empty();
            let detail = Key { packed: key, opened: OnceLock::new() };
            match end {
                0 => drop(self.regions.remove(base)),
                _ if on_device => self.regions.insert(base..end, Backing::Device, detail),
                _ => self.regions.insert(base..end, source.backing_at(base, has_key), detail),
            }
        }
        self.version = latest;
        Ok(true)
    }
}

#[inline]
fn read_version(state: &(impl ReadWords + ?Sized)) -> Result<Version> {
    let mut version = [0];
    state.read(word::LOG_VERSION, &mut version)?;
    Ok(Version(version[0]))
}
