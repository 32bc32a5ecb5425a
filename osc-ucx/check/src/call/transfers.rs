//! One-sided operations, and their notifications.

use std::ffi::c_int;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;

use osc_race::{Blocks, Buffer, Kind, Level, Limit, Operation, Targets};
use smallvec::SmallVec;

use super::memory::Data;
use super::requests::Active;
use super::windows::Window;
use super::{Call, lock};
use crate::digest::digest;
use crate::mail::{Counter, Mail};
use crate::mpi::{MPI_SUCCESS, Op, Type, Win};
use crate::pages;

/// What an operation does, with its buffers.
#[derive(Clone, Copy)]
pub enum Action {
    Put(Data),
    Get(Data),
    Accumulate(Data, Op),
    GetAccumulate { source: Data, result: Data, op: Op },
    CompareAndSwap { new: Data, expected: Data, result: Data },
}

#[derive(Clone, Copy)]
pub struct Transfer {
    pub action: Action,
    pub rank: c_int,
    pub displacement: i64,
    pub count: i64,
    pub datatype: Type,
    pub win: Win,
    pub has_request: bool,
    pub counter: Option<c_int>,
}

/// The operation of an accumulate, the sources and the result.
type Parts = (Option<osc_data::Op>, [Option<Data>; 2], Option<Data>);

impl Action {
    /// `None` if MPI will refuse the operation.
    fn parts(self) -> Option<Parts> {
        Some(match self {
            Self::Put(source) => (None, [Some(source), None], None),
            Self::Get(result) => (None, [None; 2], Some(result)),
            Self::Accumulate(source, op) => (Some(op.decode()?), [Some(source), None], None),
            Self::GetAccumulate { source, result, op } => {
                (Some(op.decode()?), [(op != Op::no_op()).then_some(source), None], Some(result))
            }
            Self::CompareAndSwap { new, expected, result } => {
                (Some(osc_data::Op::Replace), [Some(new), Some(expected)], Some(result))
            }
        })
    }
}

impl Window {
    fn counter(&self, number: c_int) -> Counter {
        Counter { window: self.id, generation: self.counter_generation.load(Relaxed), number }
    }
}

impl Call {
    /// Runs `call`, which makes the operation. Also returns what its request is to be followed as.
    pub fn transfer(&self, transfer: Transfer, call: impl FnOnce() -> c_int) -> (c_int, Option<Active>) {
        let window = self.window(transfer.win).filter(|window| !window.has_stream_calls.load(Relaxed));
        let Some((mut operation, window)) = window.and_then(|window| Some((self.describe(&window, transfer)?, window)))
        else {
            return (call(), None);
        };
        let (start, slots) = self.tracker().begin(self.thread, &operation);
        if !slots.is_empty() {
            self.checker.board.raise(&slots, &start.clock());
        }
        let code = call();
        if code != MPI_SUCCESS {
            return (code, None);
        }
        operation.buffers.iter_mut().for_each(|buffer| self.watch(&window, buffer));
        let target = window.rank_of(operation.target);
        let Some(issued) = self.tracker().issue(operation, start) else { return (code, None) };
        if let Some((clock, number)) = issued.notification.zip(transfer.counter) {
            self.checker.mailbox().send(target, &Mail::Notification(window.counter(number), clock));
        }
        (code, transfer.has_request.then_some(Active::Operation { window: window.id, id: issued.id }))
    }

    fn describe(&self, window: &Window, transfer: Transfer) -> Option<Operation> {
        let target = window.target(transfer.rank)?;
        let (op, sources, result) = transfer.action.parts()?;
        let member = window.members[target as usize];
        let address = member.base.wrapping_add((transfer.displacement as u64).wrapping_mul(member.unit));
        // The address is set apart, since any number may be one here, even that of MPI_IN_PLACE.
        let memory = Data::new(0, transfer.count, transfer.datatype).memory().map(|memory| memory.at(address));
        let plain = if sources[0].is_some() { Kind::Write } else { Kind::Read };
        let known = memory.and_then(|memory| {
            let kind = op.map_or(Some(plain), |op| Some(Kind::atomic(memory.layout.element()?, op)));
            kind.or((memory.layout.size() == 0).then_some(plain)).map(|kind| (kind, memory.blocks()))
        });
        if known.is_none() && transfer.count > 0 {
            self.tracker().admit(Limit::Datatype);
        }
        let (kind, blocks) = known.unwrap_or((plain, Blocks::default()));
        let roles = sources.map(|source| (source, Kind::Read)).into_iter().chain([(result, Kind::Write)]);
        let buffers = roles.filter_map(|(data, kind)| {
            let memory = data?.memory()?;
            Some(Buffer { address: memory.address, blocks: memory.blocks(), kind, digest: None })
        });
        let buffers: SmallVec<_> = buffers.collect();
        let (call, site, has_request, notifies) =
            (self.name, self.site(), transfer.has_request, transfer.counter.is_some());
        Some(Operation { window: window.id, call, site, target, kind, blocks, buffers, has_request, notifies })
    }

    fn watch(&self, window: &Window, buffer: &mut Buffer) {
        buffer.blocks.iter().for_each(pages::mark);
        if buffer.kind == Kind::Write && !window.is_synchronous {
            return self.tracker().admit(Limit::ResultBuffers);
        }
        buffer.digest = digest(&buffer.blocks);
        if buffer.digest.is_none() {
            self.tracker().admit(Limit::UnreadableBuffer);
        }
    }

    /// This call has completed operations.
    pub(super) fn complete(&self, window: u64, targets: Targets, level: Level) {
        // One thread's flush can complete another's operation. That thread must not go on before all of this is done.
        static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
        let alone = self.checker.is_threaded.then(|| lock(&ONE_AT_A_TIME));
        let mut completed = self.tracker().complete(self.thread, window, targets, level);
        self.learn_slots(&completed.slots);
        let has_changes = completed.keep_changed(digest);
        drop(alone);
        if has_changes {
            let site = self.site();
            self.tracker().report_changes(completed, self.name, site);
        }
    }

    /// A window has new counters. Collective.
    pub fn set_counters(&self, win: Win) {
        let Some(window) = self.window(win) else { return };
        window.counter_generation.fetch_add(1, Relaxed);
        self.barrier(&window);
    }

    /// The counter, and how many notifications it has had in all when it shows `value`.
    pub fn counter_total(&self, win: Win, number: c_int, value: i64) -> Option<(Counter, u64)> {
        let counter = self.window(win).filter(|window| !window.has_stream_calls.load(Relaxed))?.counter(number);
        let reset = self.checker.mailbox().counters.get(&counter).map_or(0, |notifications| notifications.reset);
        Some((counter, reset + u64::try_from(value).ok()?))
    }

    /// The program knows that a counter has had `total` notifications.
    pub fn cover_notifications(&self, counter: Counter, total: u64) {
        let clocks = self.expect_mail(|mailbox| mailbox.counters.entry(counter).or_default().cover(total));
        clocks.iter().flatten().for_each(|clock| self.learn(clock));
    }

    /// A reset has taken `value` from a counter.
    pub fn note_reset(&self, win: Win, number: c_int, value: i64) {
        let Some(counter) = self.window(win).map(|window| window.counter(number)) else { return };
        self.checker.mailbox().counters.entry(counter).or_default().reset += value as u64;
        if let Some((counter, total)) = self.counter_total(win, number, 0) {
            self.cover_notifications(counter, total);
        }
    }
}
