//! What the checker knows of one use of memory.

use std::borrow::Cow;
use std::hash::{BuildHasher, Hash};
use std::ops::{Deref, Range};
use std::sync::Arc;

use call_site::Site;
use osc_data::{Element, Layout, Op, Runs};
use rustc_hash::FxBuildHasher;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::clock::{Moment, Stamp};

/// A hash that is the same on every rank.
pub fn hash_of(value: impl Hash) -> u64 {
    FxBuildHasher.hash_one(value)
}

/// Ranges of addresses, in rising order, with gaps between them.
#[derive(Clone, Debug, Default, Deserialize, Hash, PartialEq, Serialize)]
pub struct Blocks(SmallVec<[Range<u64>; 1]>);

impl Blocks {
    /// The bytes of `count` items at `address`, or only the first `limit` of them.
    pub fn of(layout: &Layout, count: usize, address: u64, limit: usize) -> Self {
        let Some((bytes, _)) = layout.measure(count) else { return Self::default() };
        let mut blocks = SmallVec::new();
        layout.slice(count, 0, bytes.min(limit)).for_each(|run| {
            let offsets = (0..run.count as i64).map(|index| run.offset.wrapping_add(index.wrapping_mul(run.stride)));
            let starts = offsets.map(|offset| address.wrapping_add_signed(offset));
            blocks.extend(starts.map(|start| start..start.saturating_add(run.len as u64)));
        });
        Self::merged(blocks)
    }

    fn merged(mut blocks: SmallVec<[Range<u64>; 1]>) -> Self {
        blocks.retain(|block| !block.is_empty());
        blocks.sort_unstable_by_key(|block| block.start);
        blocks.dedup_by(|next, kept| {
            let touches = next.start <= kept.end;
            if touches {
                kept.end = kept.end.max(next.end);
            }
            touches
        });
        Self(blocks)
    }

    /// From the first byte to the last.
    pub fn span(&self) -> Range<u64> {
        self.first().zip(self.last()).map_or(0..0, |(first, last)| first.start..last.end)
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.iter().map(|block| block.end - block.start).sum()
    }

    pub(crate) fn overlaps(&self, range: &Range<u64>) -> bool {
        self.get(self.partition_point(|block| block.end <= range.start)).is_some_and(|block| block.start < range.end)
    }

    /// Whether this is one aligned or unaligned word, as a flag is.
    pub fn is_word(&self) -> bool {
        self.len() == 1 && self.bytes() <= 8
    }
}

impl FromIterator<Range<u64>> for Blocks {
    fn from_iter<I: IntoIterator<Item = Range<u64>>>(blocks: I) -> Self {
        Self::merged(blocks.into_iter().collect())
    }
}

impl From<Range<u64>> for Blocks {
    fn from(block: Range<u64>) -> Self {
        std::iter::once(block).collect()
    }
}

impl Deref for Blocks {
    type Target = [Range<u64>];

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

/// What an access does to its bytes.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Hash, PartialEq, Serialize)]
pub enum Kind {
    /// The program reads them, or a call that is not one-sided does.
    Load,
    /// The same for writing.
    Store,
    /// A one-sided operation reads them.
    Read,
    /// A one-sided operation writes them.
    Write,
    /// One of the accumulate calls works on them.
    Atomic {
        /// The code of the [`Element`].
        element: u8,
        /// The code of the [`Op`].
        op: u8,
        /// The distance of the elements from an aligned address.
        phase: u8,
    },
}

impl Kind {
    /// An accumulate. Compare-and-swap counts as `Op::Replace`.
    pub fn atomic(element: Element, op: Op) -> Self {
        Self::Atomic { element: element.code(), op: op.code(), phase: 0 }
    }

    pub(crate) fn element(self) -> Option<Element> {
        if let Self::Atomic { element, .. } = self { Element::from_code(element) } else { None }
    }

    pub(crate) fn op(self) -> Option<Op> {
        if let Self::Atomic { op, .. } = self { Op::from_code(op) } else { None }
    }

    /// The kind of the block that starts at `address`.
    pub(crate) fn at(self, address: u64) -> Self {
        let (Self::Atomic { element, op, .. }, Some(known)) = (self, self.element()) else { return self };
        Self::Atomic { element, op, phase: (address % known.extent() as u64) as u8 }
    }

    pub(crate) fn writes(self) -> bool {
        !matches!(self, Self::Load | Self::Read) && self.op() != Some(Op::NoOp)
    }

    pub(crate) fn is_one_sided(self) -> bool {
        !matches!(self, Self::Load | Self::Store)
    }
}

/// How the origin of an operation has opened its access epoch.
#[derive(Clone, Copy, Debug, Deserialize, Hash, PartialEq, Serialize)]
pub enum Epoch {
    Fence,
    Start,
    Lock,
}

/// A window lock on the owner that was held during an access.
#[derive(Clone, Copy, Debug, Deserialize, Hash, PartialEq, Serialize)]
pub struct Guard {
    pub window: u64,
    pub is_exclusive: bool,
}

/// The one-sided operation that an access is a side of.
#[derive(Clone, Debug, Deserialize, Hash, Serialize)]
pub struct Side {
    pub window: Arc<str>,
    pub epoch: Epoch,
    pub is_buffer: bool,
    /// The address of the buffer, or of the target's part of the window.
    pub base: u64,
}

/// Who makes an access, and how. A loop makes many accesses from one source.
#[derive(Clone, Debug, Deserialize, Hash, Serialize)]
pub struct Source {
    pub rank: u32,
    /// An MPI call, or "a load" and the like.
    pub call: Cow<'static, str>,
    pub site: Arc<Site>,
    pub side: Option<Side>,
    pub guards: SmallVec<[Guard; 1]>,
    /// It changes one word that other ranks may poll.
    pub sets_flag: bool,
    /// It is a load that seems to wait for a flag, which MPI allows beside the flag's change.
    pub is_poll: bool,
    /// Its rank has polled this very word before.
    pub follows_poll: bool,
}

#[derive(Clone, Debug)]
pub struct Access {
    pub source: Arc<Source>,
    pub kind: Kind,
    pub blocks: Blocks,
    pub start: Moment,
    pub end: Stamp,
}
