//! MPI's rules on which accesses to the same bytes may happen at once.

use osc_data::Op;

use crate::access::{Kind, Source};
use crate::clock::{Moment, Stamp};

/// Whether accesses of these kinds need an order. Loads and stores among themselves are left to other tools.
pub fn may_conflict(one: Kind, other: Kind) -> bool {
    let is_relevant = (one.is_one_sided() || other.is_one_sided()) && (one.writes() || other.writes());
    let ops = [one.op(), other.op()];
    is_relevant && !(have_same_elements(one, other) && (ops[0] == ops[1] || ops.contains(&Some(Op::NoOp))))
}

/// Whether both are accumulates, on elements of one type at the same places.
pub fn have_same_elements(one: Kind, other: Kind) -> bool {
    let elements = |kind| if let Kind::Atomic { element, phase, .. } = kind { Some((element, phase)) } else { None };
    elements(one).is_some() && elements(one) == elements(other)
}

/// Whether the two may be unordered although their kinds conflict.
pub fn are_exempt((one, one_kind): (&Source, Kind), (other, other_kind): (&Source, Kind)) -> bool {
    if one.rank == other.rank {
        // MPI applies the accumulates of one origin in their order.
        return have_same_elements(one_kind, other_kind);
    }
    one.guards.iter().any(|held| {
        other.guards.iter().any(|theirs| held.window == theirs.window && (held.is_exclusive || theirs.is_exclusive))
    })
}

/// One access, as far as its order matters.
#[derive(Clone, Copy)]
pub struct Timed<'a> {
    pub source: &'a Source,
    pub start: &'a Moment,
    pub end: Stamp,
}

impl Timed<'_> {
    /// A rank that has seen a flag change knows that the change is done, even before its origin does.
    pub fn precedes(self, later: Self) -> bool {
        later.start.knows(self.end) || (self.source.sets_flag && later.source.follows_poll && self.starts_before(later))
    }

    pub fn starts_before(self, later: Self) -> bool {
        later.start.knows(self.start.own)
    }
}
