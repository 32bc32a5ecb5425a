//! All that the choice of a protocol depends on.

use crate::memory::{Backing, Place};
use crate::{Action, Operation, Tuning};
use osc_data::Runs;

/// What an operation's epoch lets a route take for granted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Epoch {
    /// Other ranks may use the target too, and the target may never enter MPI.
    Shared,
    /// No other rank uses the target.
    Exclusive,
    /// The target will wait for this rank's `MPI_Win_complete`.
    Start,
    /// The target will enter a fence before the operation has to be complete.
    Fence,
}

impl Epoch {
    #[inline(always)]
    pub fn ends_with_signal(self) -> bool {
        matches!(self, Self::Start | Self::Fence)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Put,
    Get,
    /// An accumulate-class operation with `MPI_NO_OP`.
    AtomicRead,
    AtomicWrite,
}

/// Where the caller's buffers lie.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Buffers {
    Host,
    Device,
    /// They lie in device memory that the network transport can read and write.
    DeviceForAdapters,
}

/// How finely one side of an operation is scattered.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Grain {
    Block,
    /// Each block is long enough for an RDMA operation of its own, or nobody has measured them.
    Coarse,
    /// The blocks are too short for that.
    Fine,
    /// The blocks are fine, and lie so close that one get had better read the gaps too.
    Dense,
}

impl Grain {
    #[inline(always)]
    fn unmeasured(place: &Place) -> Self {
        if place.typed.is_none() { Self::Block } else { Self::Coarse }
    }

    /// Judges one side of `operation` by its first bytes. An RDMA operation pays for a block of `worthwhile` bytes.
    fn measured(place: &Place, operation: &Operation, worthwhile: usize) -> Self {
        if place.typed.is_none() {
            return Self::Block;
        }
        let sample = place.piece(operation.range.start, operation.range.len().min(Tuning::SAMPLE_BYTES));
        let mut blocks = 0;
        sample.for_each(|run| blocks += run.count);
        let enough = blocks.saturating_mul(worthwhile);
        let gaps = (sample.span().end.abs_diff(sample.span().start) as usize).saturating_sub(sample.bytes());
        match blocks > 1 && sample.bytes() < enough {
            false => Self::Coarse,
            true if gaps < enough => Self::Dense,
            true => Self::Fine,
        }
    }

    #[inline(always)]
    pub fn is_fine(self) -> bool {
        self >= Self::Fine
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Facts {
    pub kind: Kind,
    pub bytes: usize,
    pub has_result: bool,
    pub is_notified: bool,
    pub epoch: Epoch,
    pub buffers: Buffers,
    /// The memory behind the target.
    pub backing: Backing,
    pub target: Grain,
    /// The finer of the caller's buffers.
    pub origin: Grain,
    /// All ranks change this target's integers of 4 or 8 bytes by the adapter's atomics. See `Plan::uses_intrinsics`.
    pub has_adapter_integers: bool,
    /// That is so, and the elements are such integers.
    pub is_on_adapter_integers: bool,
    /// The target has lately answered offers in time.
    pub is_target_attentive: bool,
    /// One GPU of the origin can do all of the operation.
    pub suits_a_gpu: bool,
}

impl Facts {
    /// The facts that cost nothing to find. A route that has an adapter adds the others.
    #[inline(always)]
    pub fn of(operation: &Operation, epoch: Epoch, backing: Backing) -> Self {
        let action = operation.action;
        Self {
            kind: match action {
                Action::Put => Kind::Put,
                Action::Get => Kind::Get,
                _ if action.writes() => Kind::AtomicWrite,
                _ => Kind::AtomicRead,
            },
            bytes: operation.range.len(),
            has_result: action.result_bytes(1) != 0,
            is_notified: operation.counter.is_some(),
            epoch,
            buffers: if operation.has_device_buffer() { Buffers::Device } else { Buffers::Host },
            backing,
            target: Grain::unmeasured(&operation.target),
            origin: Grain::unmeasured(operation.source.place()).max(Grain::unmeasured(operation.result.place())),
            is_on_adapter_integers: false,
            has_adapter_integers: false,
            is_target_attentive: false,
            suits_a_gpu: false,
        }
    }

    /// Adds that the target's integers belong to the adapter's atomics, if they do.
    #[inline(always)]
    pub fn with_integers(self, operation: &Operation, has_adapter_integers: bool) -> Self {
        let has_atomics = |element: osc_data::Element| element.is_integer() && matches!(element.size(), 4 | 8);
        let is_on_adapter_integers = has_adapter_integers && operation.action.element().is_some_and(has_atomics);
        Self { has_adapter_integers, is_on_adapter_integers, ..self }
    }

    /// Adds how finely the data is scattered. An RDMA operation pays for a block of `worthwhile` bytes.
    pub fn with_grain(self, operation: &Operation, worthwhile: usize) -> Self {
        let grain = |place| Grain::measured(place, operation, worthwhile);
        let origin = grain(operation.source.place()).max(grain(operation.result.place()));
        Self { target: grain(&operation.target), origin, ..self }
    }

    #[inline(always)]
    pub(super) fn is_atomic(&self) -> bool {
        matches!(self.kind, Kind::AtomicRead | Kind::AtomicWrite)
    }

    #[inline(always)]
    pub(super) fn is_small_put(&self) -> bool {
        self.kind == Kind::Put && self.bytes <= Tuning::RIDING_BYTES
    }

    /// Says whether a target that waits inside MPI should copy a part of the operation.
    #[inline(always)]
    pub fn is_worth_sharing(&self) -> bool {
        let is_one_block = self.target == Grain::Block && self.origin == Grain::Block;
        self.bytes >= Tuning::SHARED_COPY_BYTES && is_one_block && !self.is_atomic() && self.backing < Backing::Driver
    }

    /// An adapter's atomics exclude only each other, so this depends on neither the reduction nor the count.
    #[inline(always)]
    pub(super) fn needs_adapter_atomics(&self) -> bool {
        self.is_on_adapter_integers && self.backing < Backing::Driver
    }
}
