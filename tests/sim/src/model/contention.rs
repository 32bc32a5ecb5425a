//! What ranks contend for: counters that show atomicity, and a record that shows exclusion.

use super::rank::{Contested, Expected, Rank};
use crate::cluster::{now, pause};
use crate::coverage::Seen;
use crate::memory::integer;
use crate::program::{Access, COUNTERS, Call, Count, Visit};
use osc_data::{Element, Op, Reduction};
use osc_proto::Action;
use osc_proto::policy::{Domain, RouteKind};
use osc_proto::sync::LockKind;

/// A request that one rival overtakes this often is starving.
const MOST_OVERTAKES: u32 = 2000;
/// How long a rival reader keeps its lock in the hope that another joins it.
const HANDOVER_NS: u64 = 400_000;

fn reduction(op: Op) -> Reduction {
    Reduction::new(op, Element::U64).expect("integers have this operation")
}

impl<'a> Rank<'a> {
    fn contested(&self, target: u32) -> &'a Contested {
        &self.model.contested[self.window][target as usize]
    }

    pub(super) fn count(&mut self, target: u32, how: Count, counters: usize) {
        let (ones, guess) = (1u64.to_le_bytes().repeat(counters), integer(&self.memory(target).read(0..8)));
        let (action, source, expected) = match how {
            Count::Accumulate => (Action::Accumulate(reduction(Op::Sum)), ones, Expected::Tickets),
            Count::Fetch => (Action::Fetch(reduction(Op::Sum)), ones, Expected::Tickets),
            Count::CompareSwap => {
                let source = [(guess + 1).to_le_bytes(), guess.to_le_bytes()].concat();
                (Action::CompareSwap(Element::U64), source, Expected::TicketIf(guess))
            }
        };
        if matches!(expected, Expected::Tickets) {
            self.contested(target).increments.borrow_mut().push(counters);
        }
        self.issue(Access::plain(target, action, 0, 8 * counters, source), expected);
        if self.cluster.chance(50) {
            self.count_slowly(target);
        }
    }

    /// An increment on a mapped target by a CPU that loses its core halfway. The one before it has opened the epoch.
    fn count_slowly(&self, target: u32) {
        let (window, spec) = (self.window(), self.cluster.specs[self.window]);
        let is_mapped =
            matches!(self.cluster.machine.route(spec, self.rank, target), RouteKind::Own | RouteKind::Mapped);
        let (site, domain) = (self.cluster.site(self.window, target), window.plan().domain);
        let has_stripes = site.exclusion.has_stripes();
        if site.exclusion.has_atomic_integers() {
            Seen::AtomicIntegers.note();
        }
        let has_two_kinds_of_takers = domain == Domain::Mixed || domain == Domain::Cpu && has_stripes;
        if !is_mapped || !has_two_kinds_of_takers || window.plan().uses_intrinsics(spec.bytes as u64) {
            return;
        }
        let state = site.state();
        let locked_bytes = if self.cluster.chance(80) { 8 } else { 8 + self.cluster.below(spec.bytes as u64 - 8) };
        let Some(_guard) = state.try_lock_span(0..locked_bytes) else { return };
        if has_stripes { Seen::StalledInStripe } else { Seen::StalledHolder }.note();
        let seen = self.memory(target).read(0..8);
        pause(self.cluster.turn(15));
        self.memory(target).write(0, &(integer(&seen) + 1).to_le_bytes());
        self.contested(target).increments.borrow_mut().push(1);
        self.take_tickets(target, &seen);
    }

    /// Of a long run of counters, the first and the last stand for the rest.
    pub(super) fn take_tickets(&self, target: u32, fetched: &[u8]) {
        let mut tickets = self.contested(target).tickets.borrow_mut();
        let mut values = fetched.chunks(8).map(integer).enumerate();
        for ticket in [values.next(), values.next_back()].into_iter().flatten() {
            self.demand(tickets.insert(ticket), format_args!("atomicity: two increments fetched {}", ticket.1));
        }
    }

    pub(super) fn take_ticket_if(&self, target: u32, compared: u64, fetched: &[u8]) {
        if integer(fetched) == compared {
            self.contested(target).increments.borrow_mut().push(1);
            self.take_tickets(target, fetched);
        }
    }

    /// Follows the close, when every rank has finished with this one.
    pub(super) fn check_totals(&self) {
        let (contested, memory) = (self.contested(self.rank), self.memory(self.rank));
        let mut totals = [0; COUNTERS];
        contested.increments.borrow().iter().for_each(|&covered| totals[..covered].iter_mut().for_each(|n| *n += 1));
        let is_exact = memory.read(0..8 * COUNTERS).chunks(8).map(integer).eq(totals);
        let were_held = contested.tickets.borrow().iter().all(|&(counter, value)| value < totals[counter]);
        self.demand(is_exact && were_held, "atomicity: the counters do not add up");
        self.check_record(self.rank, contested.version.get(), &memory.read(self.model.maps[self.window].record()));
    }

    pub(super) fn check_record(&self, target: u32, oldest: u64, record: &[u8]) {
        let version = integer(&record[..8]);
        let is_whole = record[8..] == record[..record.len() - 8];
        let is_current = (oldest..=self.contested(target).version.get()).contains(&version);
        self.demand(is_whole && is_current, "exclusion: the record under the lock is torn or stale");
    }

    pub(super) fn visit(&mut self, target: u32, kind: LockKind, how: Visit) {
        let (contested, record) = (self.contested(target), self.model.maps[self.window].record());
        let access = |action, source| Access::plain(target, action, record.start, record.len(), source);
        let next_version = || {
            contested.version.update(|version| version + 1);
            contested.version.get().to_le_bytes().repeat(record.len() / 8)
        };
        match how {
            Visit::Read => self.issue(access(Action::Get, Vec::new()), Expected::Record(contested.version.get())),
            Visit::Blind => (0..2).for_each(|_| self.flip_record(target, record.start)),
            Visit::Local => {
                self.enter(target, kind);
                if kind == LockKind::Exclusive {
                    self.memory(target).write(record.start, &next_version());
                }
            }
            Visit::Flushed => {
                self.visit(target, kind, Visit::Read);
                self.call(Call::Flush { target: Some(target), is_local: false });
                self.enter(target, kind);
                if kind == LockKind::Exclusive {
                    self.access(access(Action::Put, next_version()));
                }
            }
        }
    }

    fn flip_record(&mut self, target: u32, at: usize) {
        self.access(Access::plain(target, Action::Accumulate(reduction(Op::Bxor)), at, 8, vec![0xFF; 8]));
        self.call(Call::Sync);
        pause(self.cluster.turn(12));
    }

    /// From here until its unlock begins, the rank may rely on holding the lock.
    pub(super) fn enter(&mut self, target: u32, kind: LockKind) {
        if self.held.contains_key(&(self.window, target)) {
            return;
        }
        Seen::LockedVisit.note();
        let contested = self.contested(target);
        let is_alone = !contested.has_writer.get() && (kind == LockKind::Shared || contested.readers.get() == 0);
        self.demand(
            is_alone,
            format_args!("exclusion: a lock ({kind:?}) was granted beside one that it conflicts with"),
        );
        let record = self.memory(target).read(self.model.maps[self.window].record());
        self.check_record(target, contested.version.get(), &record);
        match kind {
            LockKind::Shared => contested.readers.update(|readers| readers + 1),
            LockKind::Exclusive => contested.has_writer.set(true),
        }
        contested.grants.update(|grants| grants + 1);
        self.held.insert((self.window, target), kind);
    }

    pub(super) fn leave(&mut self, only: Option<u32>) {
        for target in only.map_or(0..self.cluster.machine.ranks(), |target| target..target + 1) {
            match self.held.remove(&(self.window, target)) {
                Some(LockKind::Shared) => self.contested(target).readers.update(|readers| readers - 1),
                Some(LockKind::Exclusive) => self.contested(target).has_writer.set(false),
                None => {}
            }
        }
    }

    /// Readers hand the lock from one to the next, so that it is never free unless the protocol makes it so.
    pub(super) fn besiege(&mut self, target: u32, lock: Option<LockKind>, until: u32) {
        let (kind, (begin, end)) = (lock.unwrap_or(LockKind::Shared), Call::epoch(target, lock));
        Seen::Siege.note();
        let (reliefs, grants) = (&self.model.reliefs[self.window], &self.contested(target).grants);
        let longest_hold = if kind == LockKind::Shared { HANDOVER_NS } else { HANDOVER_NS / 20 };
        for _ in 0..MOST_OVERTAKES {
            if reliefs.get() >= until {
                return;
            }
            self.call(begin.clone());
            self.call(Call::Flush { target: Some(target), is_local: false });
            self.enter(target, kind);
            let (own_grant, since) = (grants.get(), now());
            let has_successor = || grants.get() > own_grant && now() > since + longest_hold / 10;
            self.serve_until(|| has_successor() || now() > since + longest_hold);
            self.call(end.clone());
        }
        self.fail(format_args!("starvation: a request was overtaken by {MOST_OVERTAKES} locks ({kind:?})"));
    }
}
