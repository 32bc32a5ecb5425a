//! Which epoch is open: on the window, and towards each target.

use super::{Link, Window};
use crate::platform::Cause;
use crate::sync::{LockKind, Signal};
use crate::{Habit, Result, error};
use std::marker::PhantomData;
use std::sync::atomic::{AtomicU8, Ordering::*};

/// Set in every state that admits an operation at once, so that the fast path tests one bit.
const OPEN: u8 = 1;

macro_rules! states {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $value:expr,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(u8)]
        pub(super) enum $name { Closed = 0, $($(#[$variant_doc])* $variant = $value,)+ }

        impl Cell<$name> {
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
    /// The window's access epoch. It is `Closed` while single targets are locked.
    Mode {
        Start = 2,
        Fence = 2 | OPEN,
        LockAll = 4 | OPEN,
        LockAllUnchecked = 6 | OPEN,
    }
}

states! {
    Access {
        /// A thread is taking the lock.
        Locking = 2,
        AwaitsPost = 4,
        Shared = 2 | OPEN,
        Exclusive = 4 | OPEN,
        Unchecked = 6 | OPEN,
        Started = 8 | OPEN,
    }
}

/// When an operation may go.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Admission {
    Now,
    /// After [`Window::open_access`].
    AfterOpening,
    /// Now, by tolerance.
    OutsideEpoch,
}

pub(super) struct Cell<T>(AtomicU8, PhantomData<T>);

impl<T> Default for Cell<T> {
    fn default() -> Self {
        Self(AtomicU8::new(0), PhantomData)
    }
}

impl Cell<Access> {
    /// Goes from `Closed` to `Locking`, if no other thread does.
    #[inline(always)]
    pub fn claim(&self) -> bool {
        self.0.compare_exchange(Access::Closed as u8, Access::Locking as u8, Acquire, Acquire).is_ok()
    }
}

impl Access {
    #[inline(always)]
    pub fn of(kind: LockKind) -> Self {
        if kind == LockKind::Shared { Self::Shared } else { Self::Exclusive }
    }

    #[inline(always)]
    pub fn lock(self) -> Option<LockKind> {
        match self {
            Self::Shared => Some(LockKind::Shared),
            Self::Exclusive => Some(LockKind::Exclusive),
            _ => None,
        }
    }
}

impl Window {
    /// For a link that `lock_all` locks at once.
    #[inline(always)]
    pub(super) fn is_open(&self, link: &Link) -> bool {
        (self.mode.0.load(Relaxed) | link.access.0.load(Acquire)) & OPEN != 0
    }

    /// Whether `lock` or `lock_all` covers the target.
    #[inline(always)]
    pub(super) fn is_locked(&self, link: &Link) -> bool {
        self.passive_epochs.load(Relaxed) != 0 && self.is_open(link)
    }

    pub(super) fn is_in_lock_all(&self) -> bool {
        matches!(self.mode.get(), Mode::LockAll | Mode::LockAllUnchecked)
    }

    #[inline]
    pub(super) fn check_epoch(&self, link: &Link) -> Result<Admission> {
        match (link.access.get(), self.mode.get()) {
            (access, _) if access as u8 & OPEN != 0 => Ok(Admission::Now),
            (_, Mode::Fence | Mode::LockAllUnchecked) => Ok(Admission::Now),
            (Access::AwaitsPost, _) | (_, Mode::LockAll) => Ok(Admission::AfterOpening),
            _ => self
                .excuse(Habit::AccessOutsideEpoch, || error!(Sync, "no access epoch to this target is open"))
                .map(|()| Admission::OutsideEpoch),
        }
    }

    /// Does what an epoch has put off until its first operation on a target.
    #[inline(never)]
    pub(super) fn open_access(&self, link: &Link) -> Result<()> {
        if self.mode.get() == Mode::LockAll {
            return self.lock_for_lock_all(link);
        }
        let posts = || self.inbox.exposure.state.count(Signal::Post, link.rank);
        self.wait(Cause::Post, Some(link.rank), || posts() != link.posts.load(Relaxed));
        link.access.set(Access::Started);
        Ok(())
    }

    /// Refuses unless the access epoch is none or a fence, which any other epoch may follow.
    #[inline]
    pub(super) fn check_no_access_epoch(&self) -> Result<()> {
        self.check_no_group_epoch()?;
        match self.passive_epochs.load(Relaxed) {
            0 => Ok(()),
            locks => Err(error!(Sync, "{locks} targets are still locked")),
        }
    }

    #[inline]
    pub(super) fn check_no_group_epoch(&self) -> Result<()> {
        match self.mode.get() {
            Mode::Closed | Mode::Fence => Ok(()),
            Mode::Start => Err(error!(Sync, "the epoch of MPI_Win_start is still open")),
            Mode::LockAll | Mode::LockAllUnchecked => Err(error!(Sync, "the epoch of MPI_Win_lock_all is still open")),
        }
    }
}
