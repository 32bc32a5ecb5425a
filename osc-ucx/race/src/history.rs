//! The completed accesses to a rank's memory, for as long as another may still turn out to race with them.

use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::access::{Access, Source, hash_of};
use crate::clock::{Clock, Moment, Stamp};
use crate::finding::{Fault, Findings, Party};
use crate::intervals::ByKind;
use crate::rules::{Timed, are_exempt};

/// A history of fewer instances is not worth thinning out.
const FEWEST_TO_THIN: usize = 4096;

/// One time that a source has used a block.
struct Instance {
    start: Moment,
    end: Stamp,
    /// How many rounds had begun when it came.
    round: u32,
}

/// The instances of one source, thread and block. Their starts rise, and so do their ends.
struct Series {
    source: Arc<Source>,
    instances: SmallVec<[Instance; 1]>,
}

/// A *round* thins the history out. Between its beginning and its end, every rank delivers the accesses that it has
/// completed, and tells its *floor*: a clock that all its other accesses will start at or after.
#[derive(Default)]
pub struct History {
    series: ByKind<Series>,
    instances: usize,
    left_by_last_round: usize,
    round: u32,
}

impl History {
    /// Compares `access` with the history, and adds it.
    pub fn admit(&mut self, owner: u32, access: &Access, findings: &mut Findings) {
        self.compare(owner, access, findings);
        let tag = hash_of((&access.source, access.start.own.lane, access.end.lane));
        for block in access.blocks.iter() {
            let new = || Series { source: access.source.clone(), instances: SmallVec::new() };
            let instances = &mut self.series.of(access.kind.at(block.start)).get_or_insert(block, tag, new).instances;
            self.instances -= instances.len();
            // An instance that lies within another's time races with nothing that the other does not race with.
            while instances.last().is_some_and(|last| last.start.own.time >= access.start.own.time) {
                instances.pop();
            }
            if instances.last().is_none_or(|last| last.end.time < access.end.time) {
                instances.push(Instance { start: access.start.clone(), end: access.end, round: self.round });
            }
            self.instances += instances.len();
        }
    }

    pub fn compare(&self, owner: u32, access: &Access, findings: &mut Findings) {
        let new = Timed { source: &access.source, start: &access.start, end: access.end };
        for block in access.blocks.iter() {
            let kind = access.kind.at(block.start);
            for (other_kind, bytes, series) in self.series.conflicting(kind, block) {
                if are_exempt((&access.source, kind), (&series.source, other_kind)) {
                    continue;
                }
                let timed = |index: usize| {
                    let Instance { start, end, .. } = &series.instances[index];
                    Timed { source: &series.source, start, end: *end }
                };
                let first_not_before = series.instances.partition_point(|instance| {
                    Timed { source: &series.source, start: &instance.start, end: instance.end }.precedes(new)
                });
                if first_not_before == series.instances.len() || new.precedes(timed(first_not_before)) {
                    continue;
                }
                let old = timed(first_not_before);
                let mut parties = [Party::new(&series.source, other_kind), Party::new(&access.source, kind)];
                let is_issued_first = |one: Timed, other| one.source.side.is_some() && one.starts_before(other);
                let is_new_first = is_issued_first(new, old) && !is_issued_first(old, new);
                if is_new_first {
                    parties.reverse();
                }
                let fault =
                    if is_new_first || is_issued_first(old, new) { Fault::Incomplete } else { Fault::Unordered };
                findings.add(fault, parties, owner, bytes);
            }
        }
    }

    pub fn len(&self) -> usize {
        self.instances
    }

    /// Whether it has doubled since the last round.
    pub fn wants_round(&self) -> bool {
        self.instances >= FEWEST_TO_THIN.max(2 * self.left_by_last_round)
    }

    pub fn begin_round(&mut self) {
        self.round += 1;
    }

    /// `floor` is what the floors of all ranks know. No race is lost by what this drops:
    ///
    /// - What ends below the floor comes before every access that is still to be delivered.
    /// - Those accesses all end after the round began, so none of them comes before an instance that was here by then.
    ///   One that races with such an instance thus races with all later ones, and the last can stand for the others.
    pub fn end_round(&mut self, floor: &Clock) {
        let mut left = 0;
        for entries in self.series.each_kind() {
            entries.retain(|Series { instances, .. }| {
                let ended = instances.partition_point(|instance| floor.knows(instance.end));
                let old = instances.partition_point(|instance| instance.round < self.round);
                instances.drain(..ended.max(old.saturating_sub(1)));
                instances.shrink_to_fit();
                left += instances.len();
                !instances.is_empty()
            });
        }
        self.instances = left;
        self.left_by_last_round = left;
    }

    /// Drops the accesses to memory that has been freed, since its next user is not ordered by anything that is seen.
    pub fn forget(&mut self, range: &Range<u64>) {
        for entries in self.series.each_kind() {
            let found: Vec<_> = entries.overlapping(range.clone()).map(|(block, tag, _)| (block, tag)).collect();
            let removed = found.iter().filter_map(|(block, tag)| entries.remove(block, *tag));
            self.instances -= removed.map(|series| series.instances.len()).sum::<usize>();
        }
    }

    pub fn clear(&mut self) {
        *self = Self { round: self.round, ..Self::default() };
    }
}
