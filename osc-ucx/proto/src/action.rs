//! What an operation does to its target.

use float_env::{Environment, Guard};
use osc_data::{Element, Op, Reduction};

/// Every `match` on this names all cases, so that the compiler lists the places that a new one must reach.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Action {
    /// `MPI_Put`.
    Put,
    /// `MPI_Get`.
    Get,
    /// `MPI_Accumulate`.
    Accumulate(Reduction),
    /// `MPI_Get_accumulate` and `MPI_Fetch_and_op`.
    Fetch(Reduction),
    /// `MPI_Compare_and_swap`. The source holds the new value, then the one to compare with.
    CompareSwap(Element),
}

impl Action {
    /// The type of which it changes each element atomically. None for a put or a get, which move plain bytes.
    #[inline(always)]
    pub fn element(self) -> Option<Element> {
        match self {
            Self::Put | Self::Get => None,
            Self::Accumulate(reduction) | Self::Fetch(reduction) => Some(reduction.element()),
            Self::CompareSwap(element) => Some(element),
        }
    }

    /// Whether it runs under the target's accumulate lock.
    #[inline(always)]
    pub fn is_atomic(self) -> bool {
        self.element().is_some()
    }

    /// Whether its elements are integers or logicals of 4 or 8 bytes, which a CPU can change by atomics.
    #[inline(always)]
    pub(crate) fn is_on_atomic_type(self) -> bool {
        use Element::*;
        matches!(self.element(), Some(I32 | U32 | I64 | U64 | Bool32 | Bool64))
    }

    /// The calling thread's floating-point environment, if the result depends on it.
    #[inline(always)]
    pub(crate) fn current_environment(self) -> Environment {
        if self.is_floating() { Environment::current() } else { Environment::default() }
    }

    /// Makes the calling thread compute in `environment`, if the result depends on it.
    #[inline]
    pub(crate) fn enter(self, environment: Environment) -> Option<Guard> {
        self.is_floating().then(|| environment.enter())
    }

    #[inline(always)]
    fn is_floating(self) -> bool {
        match self {
            Self::Put | Self::Get | Self::CompareSwap(_) => false,
            Self::Accumulate(reduction) | Self::Fetch(reduction) => reduction.element().is_floating(),
        }
    }

    /// Whether it needs what the target holds.
    pub(crate) fn reads(self) -> bool {
        match self {
            Self::Put => false,
            Self::Accumulate(reduction) => reduction.op() != Op::Replace,
            Self::Get | Self::Fetch(_) | Self::CompareSwap(_) => true,
        }
    }

    /// Whether it may change the target.
    pub(crate) fn writes(self) -> bool {
        self.source_bytes(1) != 0
    }

    /// The bytes that the origin supplies for `bytes` of the target.
    #[inline(always)]
    pub fn source_bytes(self, bytes: usize) -> usize {
        match self {
            Self::Get => 0,
            Self::Fetch(reduction) | Self::Accumulate(reduction) if reduction.op() == Op::NoOp => 0,
            Self::Put | Self::Fetch(_) | Self::Accumulate(_) => bytes,
            Self::CompareSwap(_) => bytes.saturating_mul(2),
        }
    }

    /// The bytes that the origin receives for `bytes` of the target.
    #[inline(always)]
    pub fn result_bytes(self, bytes: usize) -> usize {
        match self {
            Self::Put | Self::Accumulate(_) => 0,
            Self::Get | Self::Fetch(_) | Self::CompareSwap(_) => bytes,
        }
    }

    /// How many of `left` bytes go into a piece of at most `limit`.
    #[inline(always)]
    pub(crate) fn piece_bytes(self, left: usize, limit: usize) -> usize {
        if left <= limit { left } else { limit - limit % self.granule() }
    }

    /// An operation may be cut only at multiples of this.
    #[inline(always)]
    pub fn granule(self) -> usize {
        self.element().map_or(1, Element::size)
    }
}
