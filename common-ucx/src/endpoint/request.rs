//! The life of one put, get or atomic operation, from its start to its callback.

use super::operation::Operation;
use super::ucp::{Endpoint, Finished, InFlight, Key, Stage, State, Tables};
use crate::ffi::{Started, notifying};
use crate::{Callback, Error, Result};
use ffi_headers::ucx::*;
use std::ffi::c_void;
use std::rc::Rc;

impl Finished {
    pub fn deliver(self) {
        self.endpoint.worker.common.run_callback(|| (self.callback)(self.outcome));
        self.endpoint.counters.finish(self.ticket);
        self.endpoint.worker.request_ended();
    }
}

/// Returns a ticket, and takes the callback, unless the operation is over already.
///
/// # Safety
/// The operation's buffer is valid until it is over. `key` covers its target, and `state` is that of the key's worker.
#[inline(always)]
pub(crate) unsafe fn start(
    operation: Operation,
    key: &Rc<Key>,
    state: &State,
    callback: &mut Option<Callback>,
) -> Result<Option<u64>> {
    let endpoint = &key.endpoint;
    let ep = endpoint.handle(state)?;
    let stage = Stage::Starting(UCS_INPROGRESS);
    let pending = state.tables.spare_operations.place(InFlight { operation, key: key.clone(), stage, position: 0 });
    let lanes = || endpoint.capabilities().ok();
    // SAFETY: the worker is locked, and the operation stays in place until UCX has completed the operation.
    let ticket = unsafe {
        let started =
            Operation::issue(&raw mut (*pending).operation, ep, key.handle(), lanes, notifying(Some(ended), pending));
        let status = match (started, &(*pending).stage) {
            (Started::Done, _) => UCS_OK,
            (Started::Failed(status), _) => status,
            (Started::Request(request), &Stage::Starting(status)) if status != UCS_INPROGRESS => {
                ucp_request_free(request);
                status
            }
            (Started::Request(_), _) => UCS_INPROGRESS,
        };
        if status == UCS_INPROGRESS {
            let ticket = endpoint.counters.take_ticket();
            (*pending).stage = Stage::Awaited { ticket, callback: callback.take() };
            let mut in_flight = state.tables.in_flight.borrow_mut();
            (*pending).position = in_flight.len();
            in_flight.push(pending);
            endpoint.add_outstanding(state, (!operation.is_write()).into());
            endpoint.worker.request_started();
            Some(ticket)
        } else {
            let pending = state.tables.spare_operations.take(pending);
            if status != UCS_OK {
                return Err(endpoint.start_error(operation.name(), status));
            }
            pending.operation.store_result();
            None
        }
    };
    if operation.is_write() {
        endpoint.count_write(state);
    }
    Ok(ticket)
}

/// Fails the operations of `endpoint` that `which` picks, without waiting for UCX.
///
/// # Safety
/// UCX will not touch their buffers again: they are atomic operations, or the worker is never progressed again.
pub(crate) unsafe fn fail_pending(endpoint: &Endpoint, state: &State, which: impl Fn(&Operation) -> bool) {
    let error = endpoint.failure.get_or_init(|| Error::Closed);
    let listed = state.tables.in_flight.borrow().clone();
    for pending in listed {
        // SAFETY: a listed operation is alive, and the worker is locked.
        let pending = unsafe { &mut *pending };
        if std::ptr::eq(&*pending.key.endpoint, endpoint) && which(&pending.operation) {
            pending.conclude(state, Err(error.clone()));
        }
    }
}

impl Tables {
    fn unlist(&self, position: usize) {
        let mut in_flight = self.in_flight.borrow_mut();
        in_flight.swap_remove(position);
        if let Some(&moved) = in_flight.get(position) {
            // SAFETY: a listed operation is alive, and the worker is locked.
            unsafe { (*moved).position = position };
        }
    }
}

impl InFlight {
    #[inline]
    fn conclude(&mut self, state: &State, outcome: Result<()>) {
        let Stage::Awaited { ticket, callback } = std::mem::replace(&mut self.stage, Stage::Concluded) else { return };
        let endpoint = &self.key.endpoint;
        state.tables.unlist(self.position);
        if outcome.is_ok() {
            // SAFETY: the buffer is valid until the ticket is finished.
            unsafe { self.operation.store_result() };
        }
        endpoint.add_outstanding(state, -i64::from(!self.operation.is_write()));
        match callback {
            Some(callback) => {
                state.tables.finished.borrow_mut().push(Finished {
                    endpoint: endpoint.clone(),
                    ticket,
                    callback,
                    outcome,
                });
                endpoint.worker.request_started();
            }
            None => endpoint.counters.finish(ticket),
        }
    }
}

unsafe extern "C" fn ended(request: *mut c_void, status: ucs_status_t, pending: *mut c_void) {
    let pending = pending.cast::<InFlight>();
    // SAFETY: the operation of `start` and its request come back once, with the worker locked.
    unsafe {
        if let Stage::Starting(outcome) = &mut (*pending).stage {
            *outcome = status;
            return;
        }
        ucp_request_free(request);
        let key = (*pending).key.clone();
        let state = key.endpoint.worker.lock();
        let outcome = key.endpoint.report((*pending).operation.name(), status);
        (*pending).conclude(&state, outcome);
        drop(state.tables.spare_operations.take(pending));
        key.endpoint.worker.request_ended();
    }
}
