//! The windows of a rank.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::Tracker;
use super::epochs::Locks;
use super::memory::Region;
use super::operations::{AtOrigin, AtTarget, OperationId};
use crate::clock::{Moment, Stamp};

/// One rank of a window.
#[derive(Clone, Copy, Debug)]
pub struct Member {
    /// Its rank in the job.
    pub rank: u32,
    /// The address of its part, in its own process.
    pub base: u64,
    /// Its displacement unit.
    pub unit: u64,
}

pub struct Window {
    /// As a finding calls it.
    pub label: Arc<str>,
    pub members: Vec<Member>,
    pub own: u32,
    pub is_shared: bool,
    /// Its memory in this process, by the address at which that starts.
    pub memory: FxHashMap<u64, Range<u64>>,
    pub locks: Locks,
    pub is_started: bool,
    /// The moment of the post, while the window is exposed.
    pub posted: Option<Moment>,
    pub at_origin: BTreeMap<OperationId, AtOrigin>,
    pub at_target: BTreeMap<OperationId, AtTarget>,
    /// For each target, the last notification that no flush has completed.
    pub notified: BTreeMap<u32, Stamp>,
    /// The last completion by each thread. A flush that finds its work done by another thread comes after that.
    pub completions: Vec<Stamp>,
}

impl Tracker {
    /// A window has been made. This rank is its member number `own`.
    pub fn open_window(&mut self, id: u64, label: String, members: Vec<Member>, own: u32, is_shared: bool) {
        self.partners.extend(members.iter().map(|member| member.rank).filter(|&rank| rank != self.rank));
        let window = Window {
            label: label.into(),
            members,
            own,
            is_shared,
            memory: FxHashMap::default(),
            locks: Locks::default(),
            is_started: false,
            posted: None,
            at_origin: BTreeMap::new(),
            at_target: BTreeMap::new(),
            notified: BTreeMap::new(),
            completions: Vec::new(),
        };
        self.windows.insert(id, window);
    }

    /// Gives a window the name by which findings call it.
    pub fn label_window(&mut self, id: u64, label: String) {
        if let Some(window) = self.windows.get_mut(&id) {
            window.label = label.into();
        }
    }

    /// Memory of this process belongs to `target`: its part of the window, or a region that it has attached.
    pub fn add_memory(&mut self, id: u64, target: u32, range: Range<u64>) {
        let Some(window) = self.windows.get_mut(&id).filter(|_| !range.is_empty()) else { return };
        let shift =
            if target == window.own { 0 } else { window.members[target as usize].base.wrapping_sub(range.start) };
        self.regions.get_or_insert(&range, id, || Region { target, shift });
        window.memory.insert(range.start, range);
    }

    /// The region at `start` has been detached.
    pub fn remove_memory(&mut self, id: u64, start: u64) {
        if let Some(range) = self.windows.get_mut(&id).and_then(|window| window.memory.remove(&start)) {
            self.regions.remove(&range, id);
        }
    }

    /// A window has been freed, after its operations were completed. Its history stays, for accesses that are on their
    /// way.
    pub fn close_window(&mut self, id: u64) {
        for range in self.windows.remove(&id).iter().flat_map(|window| window.memory.values()) {
            self.regions.remove(range, id);
        }
    }

    /// The windows that are open.
    pub fn window_ids(&self) -> Vec<u64> {
        self.windows.keys().copied().collect()
    }
}
