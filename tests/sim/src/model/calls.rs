//! Synchronisation calls: what each completes, and which errors it may and must report.

use super::Rank;
use crate::cluster::pause;
use crate::coverage::Seen;
use crate::program::Call;
use osc_proto::window::Window;
use osc_proto::{ErrorClass, Result};

/// A bad access that its own call has not refused.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Debt {
    Owed,
    Reported,
}

/// The operations that a call completes: on one target or on all, and at the origin only or at the target too.
struct Scope {
    target: Option<u32>,
    is_local: bool,
}

impl Call {
    /// As the component's entry points do before the ordinary call.
    fn try_short_path(&self, window: &Window) -> bool {
        match *self {
            Self::Lock { target, kind, unchecked: false } => window.try_lock(target, kind),
            Self::Unlock(target) => window.try_unlock(target),
            Self::Flush { target: Some(target), is_local } => window.try_flush(target, !is_local),
            Self::Flush { target: None, is_local } => window.try_flush_all(!is_local),
            _ => false,
        }
    }

    fn scope(&self) -> Option<Scope> {
        match *self {
            Self::Fence { .. } | Self::Complete | Self::UnlockAll => Some(Scope { target: None, is_local: false }),
            Self::Unlock(target) => Some(Scope { target: Some(target), is_local: false }),
            Self::Flush { target, is_local } => Some(Scope { target, is_local }),
            _ => None,
        }
    }
}

impl Rank<'_> {
    pub(super) fn call(&mut self, call: Call) {
        match call {
            Call::Unlock(target) => self.leave(Some(target)),
            Call::UnlockAll => self.leave(None),
            _ => {}
        }
        let outcome = self.invoke(&call);
        let Some(scope) = call.scope() else {
            return outcome.unwrap_or_else(|error| self.fail(format_args!("{call:?} failed: {error}")));
        };
        let window = self.window;
        let covers = |key: (usize, u32)| key.0 == window && scope.target.is_none_or(|target| target == key.1);
        if let Err(error) = outcome {
            Seen::RefusedLater.note();
            let debts = self.debts.iter_mut().filter(|(key, _)| covers(**key));
            let is_due = debts.fold(false, |_, (_, debt)| {
                *debt = Debt::Reported;
                true
            });
            self.demand(is_due && error.class() == ErrorClass::Range, format_args!("{call:?} failed: {error}"));
        }
        if !scope.is_local {
            let is_lost = self.debts.iter().any(|(&key, &debt)| covers(key) && debt == Debt::Owed);
            self.demand(!is_lost, "lost error: an access to memory that is not attached was never reported");
            self.debts.retain(|&key, _| !covers(key));
        }
        self.retire(|operation| covers((operation.window, operation.target)));
    }

    fn invoke(&self, call: &Call) -> Result<()> {
        let (window, base) = (self.window(), self.memory(self.rank).address());
        if call.try_short_path(&window) {
            Seen::ShortCall.note();
            return Ok(());
        }
        match *call {
            Call::Fence { is_last } => window.fence(is_last),
            Call::Post { ref origins, unchecked } => window.post(origins, unchecked),
            Call::Start { ref targets, unchecked } => window.start(targets, unchecked),
            Call::Complete => window.complete(),
            Call::Wait => window.wait_for_origins(),
            Call::TestUntilDone => {
                let mut turns = 0;
                while !window.test_origins()? {
                    pause(self.cluster.turn(turns));
                    turns += 1;
                }
                Ok(())
            }
            Call::Lock { target, kind, unchecked } => window.lock(target, kind, unchecked),
            Call::Unlock(target) => window.unlock(target),
            Call::LockAll { unchecked } => window.lock_all(unchecked),
            Call::UnlockAll => window.unlock_all(),
            Call::Flush { target: Some(target), is_local: false } => window.flush(target),
            Call::Flush { target: Some(target), is_local: true } => window.flush_local(target),
            Call::Flush { target: None, is_local: false } => window.flush_all(),
            Call::Flush { target: None, is_local: true } => window.flush_local_all(),
            Call::Sync => {
                window.sync();
                Ok(())
            }
            Call::Attach(ref region) => window.attach(base + region.start as u64, region.len() as u64),
            Call::Detach(at) => window.detach(base + at as u64),
            Call::Close => window.check_may_close().and_then(|()| window.close()),
        }
    }
}
