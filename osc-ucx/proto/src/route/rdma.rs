//! The rdma route: native put and get, which need no CPU at the target.
//!
//! In the nic domain, everything else is native too. In the cpu domain, the target's CPU takes locks, reduces, and
//! unpacks finely scattered data, so those go by messages.

use super::atomics::Atomics;
use super::interface::{Flush, Grant, Route, Shortcut};
use super::message::MessageRoute;
use super::native::NativeTarget;
use super::origin::Origin;
use crate::channel::Level;
use crate::counters::Counter;
use crate::format::{Flags, Header};
use crate::memory::{Checked, NativeSpace, Place};
use crate::sync::{LockKind, Signal};
use crate::{Operation, Result, Tuning};
use osc_data::Runs;
use std::sync::Arc;

pub(super) struct RdmaRoute {
    pub native: Arc<NativeTarget>,
    pub messages: MessageRoute,
    /// None in the cpu domain.
    pub atomics: Option<Atomics>,
}

fn is_finely_scattered(origin: &Origin, place: &Place, operation: &Operation) -> bool {
    place.typed.is_some() && {
        let bytes = operation.range.len().min(Tuning::SAMPLE_BYTES);
        let mut blocks = 0;
        place.piece(operation.range.start, bytes).for_each(|run| blocks += run.count);
        blocks > 1 && bytes < blocks.saturating_mul(origin.wire().tuning().native_block_bytes)
    }
}

impl Route for RdmaRoute {
    fn shortcut(&self) -> Shortcut {
        Shortcut::default()
    }

    fn issue(&self, origin: &Origin, operation: &Operation) -> Result<()> {
        let is_fine = |place| is_finely_scattered(origin, place, operation);
        let needs_cpu =
            operation.action.is_atomic() || is_fine(operation.source.place()) || is_fine(operation.result.place());
        if self.atomics.is_none() && (needs_cpu || is_fine(&operation.target)) {
            return self.messages.issue(origin, operation);
        }
        self.native.check(origin, operation)?;
        let (space, base) = (NativeSpace(&*self.native), self.native.address);
        match self.atomics.as_ref().filter(|_| needs_cpu) {
            Some(atomics) => {
                let target = Checked::remote(&space, base.wrapping_add(operation.target.at), operation.piece());
                atomics.apply(origin, &target, operation)
            }
            None => space.start(operation, base),
        }?;
        origin.count((Counter::RdmaOperations, Counter::RdmaBytes), operation.range.len());
        Ok(())
    }

    fn check_attached(&self, origin: &Origin, operation: &Operation) -> Result<()> {
        self.native.check(origin, operation).map(drop)
    }

    fn takes_device_buffers(&self, operation: &Operation) -> bool {
        operation.is_contiguous() && !operation.action.is_atomic()
    }

    fn begin_flush(&self, level: Level) -> Result<Option<Flush>> {
        let (messages, native) = (self.messages.begin_flush(level)?, self.native.access.peer.flush()?);
        Ok((messages.is_some() || native.is_some()).then(|| Flush { native, ..messages.unwrap_or_default() }))
    }

    fn is_complete(&self, flush: &mut Flush) -> Result<bool> {
        if let Some(poll) = &mut flush.native {
            if !poll()? {
                return Ok(false);
            }
            flush.native = None;
        }
        self.messages.is_complete(flush)
    }

    fn take_fault(&self) -> Result<()> {
        self.messages.take_fault()
    }

    fn is_busy(&self) -> bool {
        self.messages.is_busy() || self.native.access.peer.is_busy()
    }

    fn receive_reply(&self, origin: &Origin, header: Header, body: &[u8]) -> bool {
        self.messages.receive_reply(origin, header, body)
    }

    fn lock(&self, origin: &Origin, kind: LockKind) -> Result<Grant> {
        match &self.atomics {
            Some(atomics) => atomics.lock(origin, kind)?,
            // Native operations do not queue behind the request.
            None => self
                .messages
                .lock(origin, kind)
                .and_then(|_| <dyn Route>::flush(self, origin, self.native.rank, Level::Remote))?,
        }
        Ok(Grant::Held)
    }

    fn unlock(&self, origin: &Origin, kind: LockKind) -> Result<bool> {
        match &self.atomics {
            Some(atomics) => atomics.unlock(kind).map(|()| false),
            None => self.messages.unlock(origin, kind),
        }
    }

    fn signal(&self, origin: &Origin, signal: Signal) {
        self.messages.signal(origin, signal);
    }

    fn level_before_signal(&self) -> Level {
        Level::Remote
    }

    fn signal_behind_operations(&self, origin: &Origin, signal: Flags) {
        self.messages.signal_behind_operations(origin, signal);
    }

    fn await_signals_sent(&self, origin: &Origin) {
        self.messages.await_signals_sent(origin);
    }
}
