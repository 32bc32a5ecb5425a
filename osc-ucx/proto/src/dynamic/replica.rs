//! An origin's copy of a target's regions.

use super::log::{Entry, LOCATOR_WORDS, Version, decode_bytes};
use super::map::{KnownRegion, Region, RegionMap};
use crate::memory::Block;
use crate::platform::{NativeMemory, NativePeer, Platform, ReadWords};
use crate::sync::{State, word};
use crate::{Result, error};
use osc_data::Runs;
use std::sync::atomic::{AtomicU64, Ordering::*};
use std::sync::{Arc, OnceLock};

const WORDS_AT_ONCE: usize = 1 << 16;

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
            && KnownRegion(self.base.load(Relaxed)..self.end.load(Relaxed)).holds(at, runs)
    }
}

#[derive(Default)]
pub(crate) struct Replica {
    regions: RegionMap<Key>,
    log: Option<Box<dyn ReadWords>>,
    version: Version,
}

impl Replica {
    #[inline]
    pub fn cover(&self, at: u64, runs: &impl Runs, recent: &RecentRegion) -> Option<bool> {
        let mut known = KnownRegion::default();
        let on_device = self.regions.cover(at, runs, &mut known);
        recent.version.store(self.version.0, Relaxed);
        recent.base.store(known.0.start, Relaxed);
        recent.end.store(known.0.end, Relaxed);
        on_device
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
    pub fn refresh(&mut self, state: &impl ReadWords, platform: &dyn Platform, rank: u32) -> Result<bool> {
        let latest = read_version(state)?;
        if latest == self.version { Ok(true) } else { self.replay(latest, state, platform, rank) }
    }

    #[cold]
    fn replay(&mut self, latest: Version, state: &dyn ReadWords, platform: &dyn Platform, rank: u32) -> Result<bool> {
        let corrupt = || error!(Other, "the region log of rank {rank} is malformed");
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
            self.log = Some(platform.open_log(rank, &decode_bytes(&mut &locator[..]).ok_or_else(corrupt)?)?);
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
            self.regions.0.clear();
        }
        let mut rest = &words[..];
        while !rest.is_empty() {
            let Entry { base, end, on_device, key } = Entry::decode(&mut rest).ok_or_else(corrupt)?;
            let detail = Key { packed: key, opened: OnceLock::new() };
            match end {
                0 => self.regions.0.remove(&base),
                _ => self
                    .regions
                    .0
                    .insert(base, Region { end, on_device: on_device || platform.is_hidden(rank, base), detail }),
            };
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
