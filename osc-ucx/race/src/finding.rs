//! What the checker has found or could not check, in the user's words.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use call_site::Site;
use osc_data::{Element, Op};
use rustc_hash::FxHashSet;

use crate::access::{Epoch, Kind, Side, Source, hash_of};
use crate::rules::have_same_elements;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// The first access was started before the second, but not completed.
    Incomplete,
    /// Nothing puts either before the other.
    Unordered,
    /// The second access has freed the buffer of the first.
    Freed,
    /// The buffer of the first has changed by the time of the second, which is the call that completes it.
    Changed,
}

#[derive(Clone, Debug)]
pub struct Party {
    pub source: Arc<Source>,
    pub kind: Kind,
}

/// A fault of the program.
#[derive(Clone, Debug)]
pub struct Finding {
    fault: Fault,
    parties: [Party; 2],
    owner: u32,
    bytes: Range<u64>,
}

impl Party {
    pub fn new(source: &Arc<Source>, kind: Kind) -> Self {
        Self { source: source.clone(), kind }
    }
}

/// What one rank has to tell. Each pair of places makes one finding.
#[derive(Default)]
pub struct Findings {
    pub new: Vec<Finding>,
    pub new_limits: Vec<Limit>,
    limits: FxHashSet<Limit>,
    pairs: FxHashSet<u64>,
    /// The operations whose buffers are in a finding.
    buffers: FxHashSet<Arc<Site>>,
}

impl Findings {
    pub fn admit(&mut self, limit: Limit) {
        if self.limits.insert(limit.clone()) {
            self.new_limits.push(limit);
        }
    }

    pub fn add(&mut self, fault: Fault, parties: [Party; 2], owner: u32, bytes: Range<u64>) {
        let poll = parties.iter().find(|party| party.source.is_poll);
        if let Some(poll) = poll.filter(|_| parties.iter().any(|party| party.source.sets_flag)) {
            return self.admit(Limit::Poll(poll.source.site.clone()));
        }
        let finding = Finding { fault, parties, owner, bytes };
        // A change says less than the access that has made it, where that is known.
        let is_explained = fault == Fault::Changed && self.buffers.contains(finding.sites()[0]);
        if !is_explained && self.pairs.insert(finding.identity()) {
            self.buffers
                .extend(finding.sides().filter(|(_, side)| side.is_buffer).map(|(source, _)| source.site.clone()));
            self.new.push(finding);
        }
    }
}

impl Finding {
    /// The places of the two accesses.
    pub fn sites(&self) -> [&Site; 2] {
        self.parties.each_ref().map(|party| &*party.source.site)
    }

    /// The same for all findings between the same two places, on any rank.
    pub fn identity(&self) -> u64 {
        let [one, other] = self.sites();
        hash_of((one.min(other), one.max(other)))
    }

    fn sides(&self) -> impl Iterator<Item = (&Source, &Side)> {
        self.parties.iter().filter_map(|party| Some((&*party.source, party.source.side.as_ref()?)))
    }

    fn write_subject(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some((source, side)) = self.sides().min_by_key(|(_, side)| side.is_buffer) else { return Ok(()) };
        let Side { window, base, .. } = side;
        let [from, to] = [self.bytes.start, self.bytes.end].map(|address| address.wrapping_sub(*base) as i64);
        match side.is_buffer {
            true => {
                write!(out, "bytes {from}..{to} of a buffer of {} on rank {}, for {window}", source.call, source.rank)
            }
            false if *base == 0 => write!(out, "bytes {from:#x}..{to:#x} of rank {} in {window}", self.owner),
            false => write!(out, "bytes {from}..{to} of rank {} in {window}", self.owner),
        }
    }

    /// The calls that would have completed the first access.
    fn completion(&self) -> &'static str {
        let Some((_, side)) = self.sides().next() else { return "its completion" };
        let kind = self.parties.iter().find(|party| party.source.side.is_some()).map(|party| party.kind);
        match side.epoch {
            Epoch::Fence => "MPI_Win_fence",
            Epoch::Start if side.is_buffer => "MPI_Win_complete",
            Epoch::Start => "MPI_Win_complete and the target's MPI_Win_wait",
            Epoch::Lock if side.is_buffer || !kind.is_some_and(Kind::writes) => {
                "MPI_Win_flush_local, an unlock or the wait for its request"
            }
            Epoch::Lock => "MPI_Win_flush or an unlock (a local flush or a request does not complete it at the target)",
        }
    }

    fn write_missing(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [first, second] = self.parties.each_ref().map(|party| &party.source);
        let completion = self.completion();
        let epoch = self.sides().next().map(|(_, side)| side.epoch);
        match (self.fault, epoch) {
            (Fault::Changed, _) => write!(out, "{completion}, before the buffer is changed"),
            (Fault::Freed, _) => write!(out, "{completion}, before the buffer is freed"),
            (Fault::Incomplete, _) if first.side.is_none() => {
                write!(out, "the wait for {}, between the two", first.call)
            }
            (Fault::Incomplete, _) if first.rank == second.rank => write!(out, "{completion}, between the two"),
            (Fault::Incomplete, _) => {
                write!(out, "{completion}, before rank {} lets rank {} go on", first.rank, second.rank)
            }
            (Fault::Unordered, _) if first.rank == second.rank => {
                write!(out, "a synchronisation of the two threads, after the first access is complete")
            }
            (Fault::Unordered, Some(Epoch::Fence)) => write!(out, "MPI_Win_fence between the two"),
            (Fault::Unordered, Some(Epoch::Start)) => write!(out, "MPI_Win_wait or MPI_Win_post between the two"),
            (Fault::Unordered, _) => write!(
                out,
                "a message, collective, flag or notification after one is complete and before the other starts, \
                 or exclusive locks around both"
            ),
        }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [first, second] = &self.parties;
        let are_accumulates = first.kind.element().is_some() && second.kind.element().is_some();
        out.write_str(match self.fault {
            Fault::Freed => "buffer freed too early: ",
            Fault::Changed => "buffer changed too early: ",
            _ if have_same_elements(first.kind, second.kind) => "accumulates with different operations on ",
            _ if are_accumulates && first.kind.element() == second.kind.element() => "misaligned accumulates on ",
            _ if are_accumulates => "accumulates of different types on ",
            _ => "race on ",
        })?;
        self.write_subject(out)?;
        let deeds = match self.fault {
            Fault::Freed => [deed(first.kind), "frees them".into()],
            Fault::Changed => [deed(first.kind), "completes that, and finds that something has changed them,".into()],
            _ => [deed(first.kind), deed(second.kind)],
        };
        for (Party { source, .. }, deed) in self.parties.iter().zip(deeds) {
            write!(out, "\n    rank {}: {} {deed} at {}", source.rank, source.call, source.site)?;
        }
        out.write_str("\n    missing: ")?;
        if are_accumulates {
            out.write_str("the same elements and operation in both, or else ")?;
        }
        self.write_missing(out)?;
        write!(out, "\n    suppression: {} & {}", first.source.site.short(), second.source.site.short())
    }
}

fn deed(kind: Kind) -> String {
    let (Some(element), Some(op)) = (kind.element(), kind.op()) else {
        return if kind.writes() { "writes them" } else { "reads them" }.into();
    };
    let class = match element {
        Element::U8 | Element::U16 | Element::U32 | Element::U64 => "unsigned integers",
        _ if element.is_integer() => "integers",
        _ if element.is_floating() => "floating-point values",
        _ => "values",
    };
    let verb = match op {
        Op::NoOp => "fetches them".into(),
        Op::Replace => "replaces them".into(),
        _ => format!("applies MPI_{} to them", format!("{op:?}").to_uppercase()),
    };
    format!("{verb} as {}-byte {class}", element.size())
}

/// Something that the checker cannot see in this run.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
#[allow(missing_docs, reason = "the text of each says what it is")]
pub enum Limit {
    Overflow,
    SharedLanes,
    Poll(Arc<Site>),
    LocalCompletion(Arc<Site>),
    UnreadableBuffer,
    ResultBuffers,
    Datatype,
    Streams,
    OtherJob,
    MissingClock,
    UnknownRequest,
    ManyTasks,
    SharedWindow,
    LargeVectors,
}

impl fmt::Display for Limit {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Overflow => "some accesses, since ranks went on for too long without synchronising or calling MPI",
            Self::SharedLanes => "the order among some threads, since a rank has more than 16",
            Self::Poll(site) => return write!(out, "the load at {site}, which is taken for the polling of a flag"),
            Self::LocalCompletion(site) => {
                return write!(
                    out,
                    "whether the target loads what the operation at {site} writes. It is complete only at its \
                     origin when that enters a collective: a local flush or a request is no MPI_Win_flush"
                );
            }
            Self::UnreadableBuffer => "changes to buffers that the CPU cannot read, such as a GPU's",
            Self::ResultBuffers => {
                "changes to the buffers of gets and fetches, since osc_ucx_synchronous is not in effect"
            }
            Self::Datatype => "operations whose datatype cannot be decoded, or mixes types in an accumulate",
            Self::Streams => "windows with stream calls. Findings that involve the order of a stream may be false",
            Self::OtherJob => {
                "windows and messages shared with another job. Findings that rest on their order may be false"
            }
            Self::MissingClock => {
                "the order given by a message or notification whose sending was not seen. Findings may be false"
            }
            Self::UnknownRequest => {
                "the order given by persistent collectives and partitioned messages. Findings may be false"
            }
            Self::SharedWindow => {
                "loads against stores of other ranks in shared windows, where no operation is involved"
            }
            Self::LargeVectors => {
                "the order given by MPI_Allgatherv_c and the other collectives with arrays of large counts"
            }
            Self::ManyTasks => "the order among threads, since the program has too many kinds of OpenMP task",
        })
    }
}
