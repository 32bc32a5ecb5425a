//! Synchronisation calls: what each completes, and which errors it may and must report.

use super::rank::{Debt, Rank};
use crate::cluster::pause;
use crate::coverage::Seen;
use crate::program::Call;
use osc_proto::sync::LockKind;
use osc_proto::window::Window;
use osc_proto::{ErrorClass, Result};

/// The operations that a call completes: on one target or on all, and at the origin only or at the target too.
struct Scope {
    target: Option<u32>,
    is_local: bool,
}

impl Call {
    /// As the component's entry points do before the ordinary call.
    fn try_short_path(&self, window: &Window) -> bool {
        match *self {
            Self::Lock { target, kind, unchecked: false } => window.fast().lock(target, kind),
            Self::Unlock(target) => window.fast().unlock(target),
            Self::LockAll { unchecked: false } => window.fast().lock_all(),
            Self::UnlockAll => window.fast().unlock_all(),
            Self::Flush { target: Some(target), is_local } => window.fast().flush(target, !is_local),
            Self::Flush { target: None, is_local } => window.fast().flush_all(!is_local),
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
        match call {
            _ if self.cluster.specs[self.window].has_lazy_locks => {}
            Call::Lock { target, kind, unchecked: false } => self.enter(target, kind),
            Call::LockAll { unchecked: false } => {
                (0..self.cluster.machine.ranks()).for_each(|target| self.enter(target, LockKind::Shared));
            }
            _ => {}
        }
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
        // The shortest path may have left a slot of the lease in use, which a writer must be able to find.
        if matches!(call, Call::Lock { kind: LockKind::Shared, .. } | Call::Unlock(_)) && self.cluster.chance(50) {
            pause(self.cluster.turn(12));
        }
        match *call {
            Call::Fence { is_last } => window.barrier().fence(is_last),
            Call::Post { ref origins, unchecked } => window.active().post(origins, unchecked),
            Call::Start { ref targets, unchecked } => window.active().start(targets, unchecked),
            Call::Complete => window.active().complete(),
            Call::Wait => window.active().wait(),
            Call::TestUntilDone => {
                let mut turns = 0;
                while !window.active().test()? {
                    pause(self.cluster.turn(turns));
                    turns += 1;
                }
                Ok(())
            }
            Call::Lock { target, kind, unchecked } => window.passive().lock(target, kind, unchecked),
            Call::Unlock(target) => window.passive().unlock(target),
            Call::LockAll { unchecked } => window.passive().lock_all(unchecked),
            Call::UnlockAll => window.passive().unlock_all(),
            Call::Flush { target: Some(target), is_local: false } => window.flushes().one(target, true),
            Call::Flush { target: Some(target), is_local: true } => window.flushes().one(target, false),
            Call::Flush { target: None, is_local: false } => window.flushes().all(true),
            Call::Flush { target: None, is_local: true } => window.flushes().all(false),
            Call::Sync => {
                window.flushes().sync();
                Ok(())
            }
            Call::Attach(ref region) => {
                window.attach(self.memory(self.rank).area().part(region.start as u64, region.len() as u64))
            }
            Call::Detach(at) => window.detach(base + at as u64),
            Call::SetCounters(count) => window.set_counters(count, || ()),
            Call::Close => window.barrier().check_may_close().and_then(|()| window.barrier().close(|| ())),
        }
    }
}
