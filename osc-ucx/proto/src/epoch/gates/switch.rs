//! A rank that waits at a shut gate tries to switch the window's phase, so that the gate opens.
//!
//! One rank at a time tries. It shuts the other side's gates, and waits until the ranks that have passed them have
//! left. On the way to the readers' phase it then puts the guard back into each lock that lacks it, in ascending order,
//! and waits for that lock's writer. On the way to the writers' phase it evicts the ranks that have leases. If a wait
//! lasts too long, it opens the other side's gates again, because a rank that it waits for may depend on one that it has
//! shut out.

use super::eviction;
use super::gate::{CHANGE_BITS, CHANGES, Gate, Side};
use super::pace::Pace;
use crate::Result;
use crate::epoch::targets::Targets;
use crate::memory::Atomic;
use crate::sync::word::{LOCK, SWITCH};
use crate::sync::{GUARD, WRITER, hold_back_ns};
use std::collections::VecDeque;

/// An entry is the wait of a rank that has arrived at a shut gate.
pub(super) struct Entry<'a> {
    gate: Gate<'a>,
    /// The gate had opened or shut this often when the rank arrived.
    changes: u64,
    switch: Option<Switch<'a>>,
    pace: Pace,
}

impl<'a> Entry<'a> {
    /// Counts the caller as arrived. Returns None if the gate is open, since there is then nothing to wait for.
    #[inline]
    pub fn arrive(gate: Gate<'a>) -> Result<Option<Self>> {
        let changes = gate.arrive()?;
        Ok((!gate.side.is_open_after(changes)).then(|| Self { gate, changes, switch: None, pace: Pace::default() }))
    }

    /// Takes one step of the wait. The caller must go on until this returns true, since it may have shut gates for a
    /// switch.
    pub fn has_passed(&mut self) -> Result<bool> {
        if !self.pace.is_due(self.gate.targets.origin.wire().now(), 0) {
            return Ok(false);
        }
        if self.switch.is_none() {
            if self.gate.changes()? != self.changes {
                return Ok(true);
            }
            let Some(switch_word) = SwitchWord::take(Gate::of_writers(self.gate.targets)?)? else { return Ok(false) };
            // Another rank may have switched since the look at the gate.
            if switch_word.changes(self.gate.side) != self.changes {
                return switch_word.put_back().map(|()| true);
            }
            self.switch = Some(Switch::begin(switch_word, self.gate.side)?);
        }
        let Some(has_switched) = self.switch.as_mut().map_or(Ok(None), Switch::poll)? else { return Ok(false) };
        self.switch = None;
        Ok(has_switched)
    }
}

/// Tries once to switch to the readers' phase, if their gates are still shut after so many `changes`. It gives up
/// wherever it would have to wait.
pub(super) fn try_for_readers(targets: &Targets, changes: u64) -> Result<()> {
    let Some(switch_word) = SwitchWord::take(Gate::of_writers(targets)?)? else { return Ok(()) };
    if switch_word.changes(Side::Readers) != changes {
        return switch_word.put_back();
    }
    Switch { patience_ns: 0, ..Switch::begin(switch_word, Side::Readers)? }.poll().map(drop)
}

/// Returns the ranks whose bits are set in such words of their leaders, in ascending order.
fn listed_ranks<'a>(targets: &Targets, words: impl Iterator<Item = (u32, usize, &'a [u32])>) -> Result<Vec<u32>> {
    let mut listed = Vec::new();
    for (leader, word, ranks) in words {
        let bits = targets.link(leader)?.route.lock_words().load(&targets.origin, word)?;
        listed.extend((0..ranks.len()).filter(|bit| bits >> bit & 1 != 0).map(|bit| ranks[bit]));
    }
    listed.sort_unstable();
    Ok(listed)
}

/// This is a copy of rank 0's word `SWITCH`. The word is also a lock: only the rank that has taken it may switch the
/// phase.
struct SwitchWord<'a> {
    root: Gate<'a>,
    /// The readers' gates and the writers' gate have opened or shut this often.
    changes: [u64; 2],
    /// This many tries have failed since the last switch.
    failures: u64,
}

impl<'a> SwitchWord<'a> {
    const TAKEN: u64 = 1 << 63;
    const FAILURES_SHIFT: u32 = 2 * CHANGE_BITS;

    /// Takes the word. Returns None while another rank has it.
    fn take(root: Gate<'a>) -> Result<Option<Self>> {
        let word = root.words.change(&root.targets.origin, SWITCH, Atomic::Or, Self::TAKEN)?;
        let changes = [word & CHANGES, word >> CHANGE_BITS & CHANGES];
        Ok((word & Self::TAKEN == 0).then_some(Self { root, changes, failures: word >> Self::FAILURES_SHIFT }))
    }

    fn put_back(&self) -> Result<()> {
        let word = self.changes[0] | self.changes[1] << CHANGE_BITS | self.failures << Self::FAILURES_SHIFT;
        self.root.words.change(&self.root.targets.origin, SWITCH, Atomic::Swap, word & !Self::TAKEN).map(drop)
    }

    fn changes(&self, side: Side) -> u64 {
        self.changes[side as usize]
    }

    /// Opens or shuts all gates of a side. Returns each with its arrivals so far.
    fn toggle(&mut self, side: Side) -> Result<Vec<(Gate<'a>, u64)>> {
        let changes = self.changes(side);
        self.changes[side as usize] = (changes + 1) & CHANGES;
        let gates = Gate::all_of(self.root.targets, side)?;
        gates.into_iter().map(|gate| Ok((gate, gate.toggle(changes)?))).collect()
    }
}

/// A task is one step of a switch.
#[derive(Clone, Copy)]
enum SwitchTask<'a> {
    /// Wait until this many ranks have left the gate.
    Drain(Gate<'a>, u64),
    /// Find the ranks whose locks may lack their guards.
    ListUnguarded,
    /// Put the guard into the lock of this rank, and wait for its writer.
    Guard(u32),
    /// Revoke the lease of each rank that is listed as having one.
    RevokeLeases,
    /// Wait until this rank has left an `MPI_Win_lock_all` that it began under its lease.
    Unlist(u32),
}

/// A `Switch` is one try to change the window to the phase of `side`.
struct Switch<'a> {
    switch_word: SwitchWord<'a>,
    side: Side,
    tasks: VecDeque<SwitchTask<'a>>,
    /// A task may wait for this long.
    patience_ns: u64,
    /// The try is given up at this time. The deadline is set when the current task first has to wait.
    deadline: Option<u64>,
}

impl<'a> Switch<'a> {
    fn begin(mut switch_word: SwitchWord<'a>, side: Side) -> Result<Self> {
        let shut = switch_word.toggle(side.other())?;
        let mut tasks: VecDeque<_> =
            shut.into_iter().map(|(gate, arrivals)| SwitchTask::Drain(gate, arrivals)).collect();
        tasks.push_back(if side == Side::Readers { SwitchTask::ListUnguarded } else { SwitchTask::RevokeLeases });
        let patience_ns = hold_back_ns(switch_word.failures);
        Ok(Self { switch_word, side, tasks, patience_ns, deadline: None })
    }

    /// Returns None until the try is over, and then whether it has succeeded.
    fn poll(&mut self) -> Result<Option<bool>> {
        while let Some(&task) = self.tasks.front() {
            if !self.perform(task)? {
                let now = self.switch_word.root.targets.origin.wire().now();
                let deadline = *self.deadline.get_or_insert(now + self.patience_ns);
                return if now < deadline { Ok(None) } else { self.end(false).map(Some) };
            }
            self.tasks.pop_front();
            self.deadline = None;
        }
        self.end(true).map(Some)
    }

    /// Does a task. Returns false if the task has to wait.
    fn perform(&mut self, task: SwitchTask<'a>) -> Result<bool> {
        let targets = self.switch_word.root.targets;
        let origin = &targets.origin;
        let groups = &targets.lock_groups;
        let words_of = |rank| targets.link(rank).map(|link| link.route.lock_words());
        match task {
            SwitchTask::Drain(gate, arrivals) => return gate.have_left(arrivals),
            SwitchTask::ListUnguarded => {
                self.tasks.extend(listed_ranks(targets, groups.unguarded_words())?.into_iter().map(SwitchTask::Guard));
            }
            SwitchTask::RevokeLeases => {
                for holder in listed_ranks(targets, groups.leased_words())? {
                    eviction::revoke(targets, holder)?;
                    self.tasks.push_back(SwitchTask::Unlist(holder));
                }
            }
            SwitchTask::Unlist(holder) => return eviction::try_unlist(targets, holder),
            SwitchTask::Guard(rank) => {
                if words_of(rank)?.change(origin, LOCK, Atomic::Or, GUARD)? & WRITER != 0 {
                    return Ok(false);
                }
                let (word, bit) = groups.unguarded_bit(rank);
                words_of(groups.leader_of(rank))?.change(origin, word, Atomic::And, !bit)?;
            }
        }
        Ok(true)
    }

    fn end(&mut self, has_switched: bool) -> Result<bool> {
        self.switch_word.toggle(if has_switched { self.side } else { self.side.other() })?;
        self.switch_word.failures = if has_switched { 0 } else { self.switch_word.failures + 1 };
        self.switch_word.put_back().map(|()| has_switched)
    }
}
