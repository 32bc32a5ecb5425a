//! These states say which epoch is open on a window, and which towards each target.

use crate::sync::LockKind;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicU8, Ordering::*};

/// This bit is set in every state that admits an operation at once, so that the fast path tests only one bit.
const OPEN: u8 = 1;
/// This bit is set in every state of an open passive-target epoch.
const PASSIVE: u8 = 1 << 7;

macro_rules! states {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $value:expr,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(u8)]
        pub(crate) enum $name { Closed = 0, $($(#[$variant_doc])* $variant = $value,)+ }

        impl AtomicState<$name> {
            #[inline(always)]
            pub fn get(&self) -> $name {
                match self.0.load(Acquire) {
                    $(code if code == $value => $name::$variant,)+
                    _ => $name::Closed,
                }
            }

            #[inline(always)]
            pub fn is(&self, state: $name) -> bool {
                self.0.load(Acquire) == state as u8
            }

            #[inline(always)]
            pub fn set(&self, state: $name) {
                self.0.store(state as u8, Release);
            }
        }
    };
}

states! {
    /// The mode is the window's access epoch. It is `Closed` while only single targets are locked.
    Mode {
        Start = 2,
        /// `MPI_Win_start` has had `MPIX_MODE_STREAM`.
        StartOnStream = 4,
        /// That epoch is closed, but its stream may not have got there. This keeps locks off the fast path.
        ClosedOnStream = 6,
        Fence = 2 | OPEN,
        /// `MPI_Win_lock_all` is open in a window without gates, where it locks each target by itself.
        LockEach = 4 | OPEN | PASSIVE,
        LockAllUnchecked = 6 | OPEN | PASSIVE,
        /// `MPI_Win_lock_all` has passed its gate.
        LockAll = 8 | OPEN | PASSIVE,
        /// `MPI_Win_lock_all` is held under the rank's lease.
        LockAllLeased = 10 | OPEN | PASSIVE,
    }
}

states! {
    /// The access is the epoch towards one target.
    Access {
        /// A thread is taking the lock.
        Locking = 2,
        AwaitsPost = 4,
        /// The fast path has found the lease revoked, and has left its slot to the ordinary call that follows.
        BackingOut = 6,
        /// Operations are recorded until `MPIX_Win_complete_stream`.
        OnStream = 8,
        Shared = 2 | OPEN | PASSIVE,
        Exclusive = 4 | OPEN | PASSIVE,
        Unchecked = 6 | OPEN | PASSIVE,
        Started = 8 | OPEN,
        /// The lock is exclusive, and its unlock also leaves the writers' gate.
        ExclusiveInsideGate = 10 | OPEN | PASSIVE,
        /// The lock is shared, and held under the rank's lease.
        Leased = 12 | OPEN | PASSIVE,
    }
}

pub(crate) struct AtomicState<T>(AtomicU8, PhantomData<T>);

impl<T> Default for AtomicState<T> {
    fn default() -> Self {
        Self(AtomicU8::new(0), PhantomData)
    }
}

impl<T> AtomicState<T> {
    #[inline(always)]
    pub fn is_passive(&self) -> bool {
        self.0.load(Acquire) & PASSIVE != 0
    }
}

impl AtomicState<Access> {
    /// Returns whether this state or the window's mode admits an operation at once. It is also true while a lazy
    /// `MPI_Win_lock_all` has yet to lock the target.
    #[inline(always)]
    pub fn is_open(&self, mode: &AtomicState<Mode>) -> bool {
        (mode.0.load(Relaxed) | self.0.load(Acquire)) & OPEN != 0
    }

    /// Returns whether this state or the window's mode is that of a passive-target epoch.
    #[inline(always)]
    pub fn is_locked(&self, mode: &AtomicState<Mode>) -> bool {
        (mode.0.load(Relaxed) | self.0.load(Acquire)) & PASSIVE != 0
    }

    /// Changes `Closed` to `Locking`. Returns false if the state is another, as when a second thread was quicker.
    #[inline(always)]
    pub fn claim(&self) -> bool {
        self.replace(Access::Closed, Access::Locking)
    }

    /// Changes the state if it is `expected`, and returns whether it was.
    #[inline(always)]
    pub fn replace(&self, expected: Access, state: Access) -> bool {
        self.0.compare_exchange(expected as u8, state as u8, AcqRel, Acquire).is_ok()
    }
}

impl Access {
    #[inline(always)]
    pub fn is_open(self) -> bool {
        self as u8 & OPEN != 0
    }

    #[inline(always)]
    pub fn of(kind: LockKind) -> Self {
        if kind == LockKind::Shared { Self::Shared } else { Self::Exclusive }
    }

    #[inline(always)]
    pub fn lock(self) -> Option<LockKind> {
        match self {
            Self::Shared => Some(LockKind::Shared),
            Self::Exclusive | Self::ExclusiveInsideGate => Some(LockKind::Exclusive),
            _ => None,
        }
    }
}
