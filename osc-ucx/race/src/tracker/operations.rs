//! One-sided operations, from their call to their completion.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use call_site::Site;
use smallvec::{SmallVec, smallvec};

use super::Tracker;
use super::window::Window;
use crate::access::{Access, Blocks, Epoch, Kind, Side, Source, hash_of};
use crate::clock::{Clock, Moment, Stamp};
use crate::finding::{Fault, Limit, Party};
use crate::slot::{Slot, Subject};
use crate::threads::Thread;

/// Accumulates of more bytes are taken for data, and not for flags, unless they work on integers wider than a byte.
const LARGEST_FLAGS: u64 = 64;

/// Memory of the origin that an operation reads or writes.
#[derive(Clone, Debug)]
pub struct Buffer {
    /// The address that the call was given.
    pub address: u64,
    /// Its bytes.
    pub blocks: Blocks,
    /// [`Kind::Read`] or [`Kind::Write`].
    pub kind: Kind,
    /// A hash of its contents, if they are not to change before the operation is complete.
    pub digest: Option<u64>,
}

/// A call that moves data.
#[allow(missing_docs)]
pub struct Operation {
    pub window: u64,
    pub call: &'static str,
    pub site: Arc<Site>,
    pub target: u32,
    /// What it does at the target, and to which addresses there.
    pub kind: Kind,
    pub blocks: Blocks,
    pub buffers: SmallVec<[Buffer; 2]>,
    pub has_request: bool,
    pub notifies: bool,
}

/// Names an open operation. Equal operations of a loop share two names, so an epoch of any length takes little memory.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct OperationId {
    target: u32,
    fingerprint: u64,
    /// 0 or 1, or a number of its own for an operation with a request.
    copy: u64,
}

/// An operation that has been recorded.
pub struct Issued {
    /// For the completion of its request.
    pub id: OperationId,
    /// The clock that goes with its notification.
    pub notification: Option<Clock>,
}

struct OpenBuffer {
    buffer: Buffer,
    source: Arc<Source>,
    tag: u64,
}

/// What ends with the local completion of an operation.
pub struct AtOrigin {
    pub start: Moment,
    buffers: SmallVec<[OpenBuffer; 1]>,
    /// An access that only reads the target is over once its result is here.
    reading: Option<OperationId>,
    /// The end of such an access, if a notification has given it one.
    notified: Option<Stamp>,
    polls: SmallVec<[Slot; 2]>,
}

impl AtOrigin {
    pub fn spans(&self) -> impl Iterator<Item = Range<u64>> {
        self.buffers.iter().map(|open| open.buffer.blocks.span())
    }
}

/// An access to a target that has no end yet.
pub struct AtTarget {
    pub source: Arc<Source>,
    pub kind: Kind,
    pub blocks: Blocks,
    pub start: Moment,
}

impl AtTarget {
    pub fn ending(self, end: Stamp) -> Access {
        let Self { source, kind, blocks, start } = self;
        Access { source, kind, blocks, start, end }
    }
}

/// The operations that a call is about.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub enum Targets {
    All,
    One(u32),
    Request(OperationId),
}

impl Targets {
    pub(super) fn ranks(self) -> RangeInclusive<u32> {
        match self {
            Self::All => 0..=u32::MAX,
            Self::One(target) | Self::Request(OperationId { target, .. }) => target..=target,
        }
    }

    fn ids(self) -> RangeInclusive<OperationId> {
        let id = |target: &u32, rest| OperationId { target: *target, fingerprint: rest, copy: rest };
        if let Self::Request(id) = self {
            id..=id
        } else {
            id(self.ranks().start(), 0)..=id(self.ranks().end(), u64::MAX)
        }
    }

    /// Takes the entries that `is_meant` chooses out of a table.
    pub(super) fn take<V>(self, open: &mut BTreeMap<OperationId, V>, is_meant: impl Fn(&V) -> bool) -> Vec<(u32, V)> {
        let ids: SmallVec<[_; 4]> =
            open.range(self.ids()).filter(|(_, value)| is_meant(value)).map(|(id, _)| *id).collect();
        ids.iter().filter_map(|id| Some((id.target, open.remove(id)?))).collect()
    }
}

/// How far a call completes operations.
#[derive(Clone, Copy, PartialEq)]
pub enum Level {
    /// At the origin, as far as the caller is known to come after them.
    Local,
    /// The same at the target.
    Remote,
    /// At the target, whichever thread has made them.
    Epoch,
}

/// What is left to do after a completion.
#[derive(Default)]
pub struct Completed {
    /// The slots whose clocks the thread is to learn.
    pub slots: Vec<Slot>,
    buffers: Vec<OpenBuffer>,
}

impl Completed {
    /// Keeps only the buffers whose contents now have another hash, and tells whether there are any.
    pub fn keep_changed(&mut self, digest: impl Fn(&Blocks) -> Option<u64>) -> bool {
        self.buffers.retain(|open| digest(&open.buffer.blocks) != open.buffer.digest);
        !self.buffers.is_empty()
    }
}

impl Operation {
    fn is_on_flags(&self) -> bool {
        let is_wide_integer = |element: osc_data::Element| element.is_integer() && element.size() > 1;
        let bytes = self.blocks.bytes();
        bytes > 0 && self.kind.element().is_some_and(|element| bytes <= LARGEST_FLAGS || is_wide_integer(element))
    }

    /// The address of the one element that an accumulate works on.
    fn word(&self) -> Option<u64> {
        let is_one = self.kind.element()?.size() as u64 == self.blocks.bytes();
        is_one.then(|| self.blocks.span().start)
    }

    /// What another rank can learn by seeing this operation's effect.
    fn signals(&self) -> SmallVec<[Subject; 2]> {
        match self.kind.writes() {
            true if self.is_on_flags() => {
                smallvec![self.word().map_or(Subject::Array, Subject::Word), Subject::AnyFlag]
            }
            true if self.blocks.is_word() => smallvec![Subject::AnyFlag],
            _ => SmallVec::new(),
        }
    }

    fn fetches(&self) -> bool {
        self.buffers.iter().any(|buffer| buffer.kind == Kind::Write)
    }

    /// Whose effects its result can show.
    fn polls(&self) -> SmallVec<[Subject; 2]> {
        match self.word() {
            _ if !self.fetches() || !self.is_on_flags() => SmallVec::new(),
            Some(address) => smallvec![Subject::Word(address), Subject::Array],
            None => smallvec![Subject::AnyFlag],
        }
    }
}

impl Window {
    pub fn epoch(&self, target: u32) -> Epoch {
        match self.locks.covers(target) {
            true => Epoch::Lock,
            false if self.is_started => Epoch::Start,
            false => Epoch::Fence,
        }
    }
}

/// Keeps a second of two equal entries, since they may race with each other, but no third.
fn free_copy<V>(open: &BTreeMap<OperationId, V>, target: u32, fingerprint: u64) -> Option<OperationId> {
    (0..2).map(|copy| OperationId { target, fingerprint, copy }).find(|id| !open.contains_key(id))
}

impl Tracker {
    /// Comes before the MPI call. Returns the operation's start, which the caller must first leave in the slots.
    pub fn begin(&mut self, thread: Thread, operation: &Operation) -> (Moment, SmallVec<[Slot; 2]>) {
        self.threads.now_mut(thread).tick();
        let window = self.windows.get(&operation.window).filter(|window| window.locks.covers(operation.target));
        let slots = window.map(|window| {
            let rank = window.members[operation.target as usize].rank;
            operation.signals().iter().map(|subject| subject.slot(operation.window, rank)).collect()
        });
        (self.threads.now(thread).clone(), slots.unwrap_or_default())
    }

    /// Comes after the MPI call, if that has succeeded.
    pub fn issue(&mut self, operation: Operation, start: Moment) -> Option<Issued> {
        let (id, target) = (operation.window, operation.target);
        let window = self.windows.get_mut(&id)?;
        let member = window.members[target as usize];
        let epoch = window.epoch(target);
        self.operations += 1;
        self.deeds += 1;
        window.locks.note_operation(target, operation.kind.writes(), operation.fetches());

        let word = operation.word().map(|address| (member.rank, address));
        let source = |is_buffer, base| Source {
            rank: self.rank,
            call: operation.call.into(),
            site: operation.site.clone(),
            side: Some(Side { window: window.label.clone(), epoch, is_buffer, base }),
            guards: SmallVec::new(),
            sets_flag: false,
            is_poll: false,
            follows_poll: false,
        };
        let buffer_sources: SmallVec<[_; 2]> =
            operation.buffers.iter().map(|buffer| Arc::new(source(true, buffer.address))).collect();
        let source = Arc::new(Source {
            guards: window.locks.guard(id, target).into_iter().collect(),
            sets_flag: epoch == Epoch::Lock && !operation.signals().is_empty() && operation.blocks.is_word(),
            follows_poll: word.is_some_and(|word| self.polled.contains(&word)),
            ..source(false, member.base)
        });
        let polls = operation.polls().into_iter().filter(|_| epoch == Epoch::Lock);
        let polls: SmallVec<_> = polls.map(|subject| subject.slot(id, member.rank)).collect();
        let Operation { kind, blocks, buffers, has_request, notifies, .. } = operation;

        let own_id = has_request.then_some(OperationId { target, fingerprint: 0, copy: self.operations + 1 });
        let origin = hash_of((&source.site, &source.call, start.own.lane));
        let fingerprint = hash_of((origin, &source, kind, &blocks));
        // Only a read ends with the request.
        let at_target = own_id.filter(|_| !kind.writes()).or_else(|| free_copy(&window.at_target, target, fingerprint));
        let access = AtTarget { source, kind, blocks, start: start.clone() };
        let mut reading = None;
        let notified = notifies.then(|| self.threads.next_notification());
        let mut ended = Vec::new();
        if let Some(end) = notified {
            ended = Targets::One(target)
                .take(&mut window.at_target, |open| open.kind.writes() && start.knows(open.start.own));
            ended.push((target, access));
            window.notified.insert(target, end);
        } else if let Some(at_target) = at_target {
            window.at_target.insert(at_target, access);
            reading = Some(at_target).filter(|_| !kind.writes() && epoch != Epoch::Start);
        }

        // At the origin, puts from one buffer are equal wherever they go.
        let is_only_sent = kind.writes() && polls.is_empty();
        let fingerprint = buffers
            .iter()
            .fold(if is_only_sent { origin } else { fingerprint }, |hash, buffer| hash_of((hash, &buffer.blocks)));
        let at_origin = own_id.or_else(|| free_copy(&window.at_origin, target, fingerprint));
        if let Some(word) = word.filter(|_| !polls.is_empty()) {
            self.note_poll(word);
        }
        if let Some(end) = notified {
            ended.into_iter().for_each(|(_, access)| self.deliver(member.rank, access.ending(end)));
        }
        let notification = notified.map(|end| {
            let mut clock = start.clock();
            clock.raise(end);
            clock
        });
        let buffers = self.check_buffers(buffers, buffer_sources);
        // A third equal operation is dropped, unless it is a read that none of the others would end.
        let spare_id = reading.map(|_| OperationId { target, fingerprint: 1, copy: self.operations + 1 });
        let id_at_origin = at_origin.or(spare_id);
        if let Some(key) = id_at_origin {
            for OpenBuffer { buffer, source, tag } in &buffers {
                let open = self.open_buffers.of(buffer.kind);
                buffer.blocks.iter().for_each(|block| _ = open.get_or_insert(block, *tag, || source.clone()));
            }
            self.unfinished += 1;
            let notified = notified.filter(|_| !kind.writes());
            self.windows.get_mut(&id)?.at_origin.insert(key, AtOrigin { start, buffers, reading, notified, polls });
        }
        Some(Issued { id: id_at_origin.unwrap_or(OperationId { target, fingerprint, copy: 0 }), notification })
    }

    /// Compares the buffers of a new operation with those that are in use.
    fn check_buffers(
        &mut self,
        buffers: SmallVec<[Buffer; 2]>,
        sources: SmallVec<[Arc<Source>; 2]>,
    ) -> SmallVec<[OpenBuffer; 1]> {
        let result = buffers.iter().find(|buffer| buffer.kind == Kind::Write).map(|buffer| buffer.blocks.clone());
        // Programs often let compare-and-swap overwrite the value that it compares with.
        let is_also_result = |buffer: &Buffer| {
            buffer.kind == Kind::Read
                && result.as_ref().is_some_and(|result| buffer.blocks.iter().any(|block| result.overlaps(block)))
        };
        let mut open = SmallVec::new();
        for (index, (buffer, source)) in (0..).zip(buffers.into_iter().zip(sources)) {
            if !is_also_result(&buffer) {
                self.compare_with_open_buffers(Fault::Incomplete, &source, buffer.kind, &buffer.blocks);
                open.push(OpenBuffer { buffer, source, tag: self.operations * 4 + index });
            }
        }
        open
    }

    /// A call has completed operations.
    pub fn complete(&mut self, thread: Thread, id: u64, targets: Targets, level: Level) -> Completed {
        let mut completed = Completed::default();
        let Some(window) = self.windows.get_mut(&id) else { return completed };
        let now = self.threads.now_mut(thread);
        let is_meant =
            |start: &Moment| level == Level::Epoch || matches!(targets, Targets::Request(_)) || now.knows(start.own);
        let operations = targets.take(&mut window.at_origin, |open| is_meant(&open.start));
        self.unfinished -= operations.len();
        let mut accesses = Vec::new();
        if level != Level::Local {
            accesses = targets.take(&mut window.at_target, |open| is_meant(&open.start));
            while let Some((&target, &stamp)) = window.notified.range(targets.ranks()).next() {
                now.learn_stamp(stamp);
                window.notified.remove(&target);
            }
        }
        if !matches!(targets, Targets::Request(_)) {
            window.completions.iter().for_each(|&stamp| now.learn_stamp(stamp));
        }
        if operations.is_empty() && accesses.is_empty() {
            return completed;
        }
        let end = now.tick();
        window.completions.retain(|stamp| stamp.lane != end.lane);
        window.completions.push(end);
        for (target, operation) in &operations {
            accesses.extend(operation.reading.and_then(|id| Some((*target, window.at_target.remove(&id)?))));
            operation.notified.into_iter().for_each(|stamp| now.learn_stamp(stamp));
            completed.slots.extend(&operation.polls);
            completed.slots.extend(window.locks.take_news(id, *target, window.members[*target as usize].rank));
        }
        completed.slots.sort_unstable();
        completed.slots.dedup();
        accesses.iter_mut().for_each(|(target, _)| *target = window.members[*target as usize].rank);
        for (owner, access) in accesses {
            self.deliver(owner, access.ending(end));
        }
        for (_, AtOrigin { start, buffers, .. }) in operations {
            for open in buffers {
                self.close_buffer(open, &start, end, thread, &mut completed);
            }
        }
        completed
    }

    fn close_buffer(
        &mut self,
        open: OpenBuffer,
        start: &Moment,
        end: Stamp,
        thread: Thread,
        completed: &mut Completed,
    ) {
        let OpenBuffer { buffer, source, tag } = &open;
        let table = self.open_buffers.of(buffer.kind);
        // Blocks are missing if they have been freed.
        let left: Blocks = buffer.blocks.iter().filter(|block| table.remove(block, *tag).is_some()).cloned().collect();
        let is_whole = left == buffer.blocks;
        self.place(
            thread,
            Access { source: source.clone(), kind: buffer.kind, blocks: left, start: start.clone(), end },
        );
        if is_whole && buffer.digest.is_some() {
            completed.buffers.push(open);
        }
    }

    /// A collective begins in a program whose loads are unseen. It may be meant to publish a write that it cannot.
    pub fn doubt_local_completions(&mut self) {
        let completed_locally = self.windows.values().filter(|window| window.at_origin.is_empty());
        let sites: Vec<_> = completed_locally
            .filter_map(|window| Some(window.at_target.values().next()?.source.site.clone()))
            .collect();
        sites.into_iter().for_each(|site| self.admit(Limit::LocalCompletion(site)));
    }

    /// `call` has completed operations whose buffers have changed since they began.
    pub fn report_changes(&mut self, completed: Completed, call: &'static str, site: Arc<Site>) {
        let completion = Party::new(&Arc::new(self.local_source(call, site)), Kind::Load);
        for OpenBuffer { buffer, source, .. } in completed.buffers {
            let parties = [Party::new(&source, buffer.kind), completion.clone()];
            self.findings.add(Fault::Changed, parties, self.rank, buffer.blocks.span());
        }
    }
}
