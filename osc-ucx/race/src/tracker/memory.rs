//! Accesses that a rank makes to memory of its own process.

use std::ops::Range;
use std::sync::Arc;

use call_site::Site;
use smallvec::SmallVec;

use super::Tracker;
use crate::access::{Access, Blocks, Kind, Source};
use crate::finding::{Fault, Party};
use crate::threads::Thread;

/// The open buffers that one block is compared with. A program that exceeds this has been told of its fault already.
const MOST_COMPARISONS: usize = 64;
const MOST_POLLED_WORDS: usize = 1 << 14;

/// Window memory in this process.
pub struct Region {
    pub target: u32,
    /// What to add to an address to get that in the owner's process.
    pub shift: u64,
}

/// Loads or stores of one instruction, or a buffer of a call that is not one-sided.
#[allow(missing_docs)]
pub struct Touch {
    pub call: &'static str,
    pub site: Arc<Site>,
    pub kind: Kind,
    pub blocks: Blocks,
    /// It is a load that seems to wait for a flag.
    pub is_poll: bool,
}

/// The buffer of a nonblocking message or collective.
#[derive(Clone)]
pub struct Reservation {
    kind: Kind,
    blocks: Blocks,
    tag: u64,
}

impl Tracker {
    /// Whether an access within `span` may matter.
    pub fn watches(&self, span: &Range<u64>) -> bool {
        self.threads.are_several()
            || self.has_open_buffer(span)
            || self.regions.overlapping(span.clone()).next().is_some()
    }

    /// Whether an operation that is not complete has a buffer within `span`.
    pub fn has_open_buffer(&self, span: &Range<u64>) -> bool {
        self.open_buffers.conflicting(Kind::Store, span).next().is_some()
    }

    /// The thread has made this access since its clock last changed.
    pub fn touch(&mut self, thread: Thread, Touch { call, site, kind, blocks, is_poll }: Touch) {
        let source = Arc::new(Source { is_poll, ..self.local_source(call, site) });
        self.compare_with_open_buffers(Fault::Incomplete, &source, kind, &blocks);
        if is_poll {
            self.note_poll((self.rank, blocks.span().start));
        }
        let now = self.threads.now_mut(thread);
        let start = now.clone();
        let end = now.tick();
        self.place(thread, Access { source, kind, blocks, start, end });
    }

    /// A nonblocking call that is not one-sided may use this buffer at any time, until it is released.
    pub fn reserve(&mut self, Touch { call, site, kind, blocks, .. }: Touch) -> Reservation {
        let source = Arc::new(self.local_source(call, site));
        self.compare_with_open_buffers(Fault::Incomplete, &source, kind, &blocks);
        self.deeds += 1;
        let open = self.open_buffers.of(kind);
        blocks.iter().for_each(|block| _ = open.get_or_insert(block, self.deeds, || source.clone()));
        Reservation { kind, blocks, tag: self.deeds }
    }

    /// That call is complete.
    pub fn release(&mut self, Reservation { kind, blocks, tag }: Reservation) {
        let open = self.open_buffers.of(kind);
        blocks.iter().for_each(|block| _ = open.remove(block, tag));
    }

    /// Whether this rank has a window.
    pub fn has_windows(&self) -> bool {
        !self.windows.is_empty()
    }

    /// Memory is being freed. `site` is needed only if it [has an open buffer](Self::has_open_buffer).
    pub fn free(&mut self, range: &Range<u64>, call: &'static str, site: Option<Arc<Site>>) {
        if let Some(site) = site {
            let source = Arc::new(self.local_source(call, site));
            self.compare_with_open_buffers(Fault::Freed, &source, Kind::Store, &range.clone().into());
            for open in self.open_buffers.each_kind() {
                let freed: Vec<_> = open.overlapping(range.clone()).map(|(block, tag, _)| (block, tag)).collect();
                freed.iter().for_each(|(block, tag)| _ = open.remove(block, *tag));
            }
        }
        self.private.forget(range);
    }

    pub(super) fn local_source(&self, call: &'static str, site: Arc<Site>) -> Source {
        let guards = SmallVec::new();
        Source {
            rank: self.rank,
            call: call.into(),
            site,
            side: None,
            guards,
            sets_flag: false,
            is_poll: false,
            follows_poll: false,
        }
    }

    pub(super) fn note_poll(&mut self, word: (u32, u64)) {
        if self.polled.len() >= MOST_POLLED_WORDS {
            self.polled.clear();
        }
        self.polled.insert(word);
    }

    pub(super) fn compare_with_open_buffers(
        &mut self,
        fault: Fault,
        source: &Arc<Source>,
        kind: Kind,
        blocks: &Blocks,
    ) {
        for block in blocks.iter() {
            for (open_kind, bytes, open) in self.open_buffers.conflicting(kind, block).take(MOST_COMPARISONS) {
                self.findings.add(fault, [Party::new(open, open_kind), Party::new(source, kind)], self.rank, bytes);
            }
        }
    }

    /// Hands a completed access to the owners of its memory.
    pub(super) fn place(&mut self, thread: Thread, mut access: Access) {
        let (mut is_exposed, mut own_guards, mut to_neighbours) = (false, SmallVec::new(), Vec::new());
        let regions =
            self.regions.overlapping(access.blocks.span()).filter(|(range, ..)| access.blocks.overlaps(range));
        for (range, id, region) in regions {
            let window = &self.windows[&id];
            let guard = window.locks.guard(id, region.target);
            if region.target == window.own {
                is_exposed = true;
                own_guards.extend(guard);
                continue;
            }
            let shift = |address: u64| address.clamp(range.start, range.end).wrapping_add(region.shift);
            let blocks = access.blocks.iter().map(|block| shift(block.start)..shift(block.end)).collect();
            let source = Arc::new(Source { guards: guard.into_iter().collect(), ..Source::clone(&access.source) });
            let owner = window.members[region.target as usize].rank;
            to_neighbours.push((owner, Access { source, blocks, start: access.start.clone(), ..access }));
        }
        self.deeds += u64::from(access.source.side.is_none() && (is_exposed || !to_neighbours.is_empty()));
        to_neighbours.into_iter().for_each(|(owner, access)| self.deliver(owner, access));
        if !is_exposed {
            return self.keep_private(thread, &access);
        }
        let follows_poll = access.blocks.is_word() && self.polled.contains(&(self.rank, access.blocks.span().start));
        if follows_poll || !own_guards.is_empty() {
            let source = Arc::make_mut(&mut access.source);
            source.guards = own_guards;
            source.follows_poll = follows_poll;
        }
        self.deliver(self.rank, access);
    }
}
