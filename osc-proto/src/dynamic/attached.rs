//! A rank's own regions, and the log in which it publishes them.

use super::log::{Entry, LOCATOR_WORDS, Version, encode_bytes};
use super::map::{KnownRegion, Region, RegionMap};
use crate::memory::SharedWords;
use crate::platform::{Platform, Registration};
use crate::sync::{State, word};
use crate::{Result, error};
use osc_data::Runs;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Release};

const SMALLEST_LOG_WORDS: usize = 512;

#[derive(Default)]
pub(crate) struct Attached {
    regions: RegionMap<Registration>,
    /// How often each base is attached with size zero. These overlap nothing, and nobody can address them.
    empty: BTreeMap<u64, usize>,
    log: Option<SharedWords>,
    version: Version,
}

impl Attached {
    #[inline]
    pub fn cover(&self, at: u64, runs: &impl Runs, known: &mut KnownRegion) -> Option<bool> {
        self.regions.cover(at, runs, known)
    }

    /// Whether `base..end` could be attached.
    pub fn check_free(&self, base: u64, end: u64) -> Result<()> {
        match self.regions.overlapping(base, end).filter(|_| base != end) {
            Some((start, stop)) => Err(error!(Attach, "{base:#x}..{end:#x} overlaps the region {start:#x}..{stop:#x}")),
            None => Ok(()),
        }
    }

    pub fn attach(&mut self, base: u64, end: u64, detail: Registration, at: Publisher<'_>) -> Result<()> {
        self.check_free(base, end)?;
        if base == end {
            *self.empty.entry(base).or_default() += 1;
            return Ok(());
        }
        self.publish(Entry { base, end, on_device: detail.on_device, key: &detail.key }, at)?;
        self.regions.0.insert(base, Region { end, on_device: detail.on_device, detail });
        Ok(())
    }

    /// Returns the registration, for the caller to drop once it holds no lock.
    pub fn detach(&mut self, base: u64, at: Publisher<'_>) -> Result<Option<Registration>> {
        if self.regions.0.contains_key(&base) {
            self.publish(Entry { base, end: 0, on_device: false, key: &[] }, at)?;
            return Ok(self.regions.0.remove(&base).map(|region| region.detail));
        }
        match self.empty.remove(&base) {
            None => return Err(error!(Range, "no attached region starts at {base:#x}")),
            Some(1) => {}
            Some(count) => drop(self.empty.insert(base, count - 1)),
        }
        Ok(None)
    }

    fn publish(&mut self, entry: Entry<&[u8]>, at: Publisher<'_>) -> Result<()> {
        let mut words = Vec::new();
        entry.encode(&mut words);
        if self.version.length() + words.len() > self.log.map_or(0, |log| log.len()) {
            self.rewrite(words.len(), at)?;
        }
        store(&self.log.expect("a rewrite makes a log")[self.version.length()..], &words);
        self.announce(Version::new(self.version.generation(), self.version.length() + words.len()), at.state);
        Ok(())
    }

    /// Leaves at least half of the log free, so that the cost for each change is constant on average.
    fn rewrite(&mut self, spare_words: usize, at: Publisher<'_>) -> Result<()> {
        let (mut words, mut locator) = (Vec::new(), Vec::new());
        for (&base, region) in &self.regions.0 {
            Entry { base, end: region.end, on_device: region.on_device, key: &region.detail.key[..] }
                .encode(&mut words);
        }
        let needed = (2 * (words.len() + spare_words)).max(SMALLEST_LOG_WORDS);
        let log = match self.log.filter(|log| log.len() >= needed) {
            Some(log) => log,
            None if needed > Version::MAX_LENGTH / 2 => return Err(error!(Attach, "the window has too many regions")),
            None => {
                let (log, bytes) = at.platform.allocate_log(needed.next_power_of_two())?;
                encode_bytes(&bytes, &mut locator);
                log
            }
        };
        if locator.len() > LOCATOR_WORDS {
            return Err(error!(Attach, "a remote key of {} bytes is too long", 8 * locator.len()));
        }
        let generation = self.version.generation();
        self.announce(Version::new(generation.wrapping_add(1), 0), at.state);
        store(&at.state.words()[word::LOG_LOCATOR..], &locator);
        store(&log, &words);
        self.log = Some(log);
        self.announce(Version::new(generation.wrapping_add(2), words.len()), at.state);
        Ok(())
    }

    fn announce(&mut self, version: Version, state: State) {
        self.version = version;
        state.words()[word::LOG_VERSION].store(version.0, Release);
    }
}

/// Where a change is published.
#[derive(Clone, Copy)]
pub(crate) struct Publisher<'a> {
    pub state: State,
    pub platform: &'a dyn Platform,
}

fn store(shared: &[AtomicU64], words: &[u64]) {
    shared.iter().zip(words).for_each(|(shared, &word)| shared.store(word, Release));
}
