//! The life of one operation, from its start to its callback.

use crate::error::Started;
use crate::link::{Link, notifying};
use crate::operation::{Key, Operation};
use crate::worker::State;
use crate::{Callback, Error, Result};
use ffi_headers::ucx::*;
use std::ffi::c_void;
use std::rc::Rc;
use std::sync::Arc;

pub(crate) struct InFlight {
    operation: Operation,
    key: Rc<Key>,
    stage: Stage,
}

enum Stage {
    /// Still within the call that starts it. UCX may leave the outcome here.
    Starting(ucs_status_t),
    Awaited {
        ticket: u64,
        callback: Option<Callback>,
    },
    /// Its waiters have their answer.
    Concluded,
}

/// An operation whose callback is yet to run.
pub(crate) struct Finished {
    link: Arc<Link>,
    ticket: u64,
    callback: Callback,
    outcome: Result<()>,
}

impl Finished {
    pub fn deliver(self) {
        self.link.worker.common.run_callback(|| (self.callback)(self.outcome));
        self.link.ledger.finish(self.ticket);
        self.link.worker.request_ended();
    }
}

/// Returns a ticket, and takes the callback, unless the operation is over already.
///
/// # Safety
/// The operation's buffer is valid until it is over.
pub(crate) unsafe fn start(
    operation: Operation,
    key: &Rc<Key>,
    state: &State,
    callback: &mut Option<Callback>,
) -> Result<Option<u64>> {
    let link = &key.link;
    let endpoint = link.endpoint(state)?;
    let flight =
        Box::into_raw(Box::new(InFlight { operation, key: key.clone(), stage: Stage::Starting(UCS_INPROGRESS) }));
    // SAFETY: the worker is locked, and the box lives until UCX has completed the operation.
    let ticket = unsafe {
        let started = Operation::issue(&raw mut (*flight).operation, endpoint, key, notifying(Some(ended), flight));
        let status = match (started, &(*flight).stage) {
            (Started::Done, _) => UCS_OK,
            (Started::Failed(status), _) => status,
            (Started::Request(request), &Stage::Starting(status)) if status != UCS_INPROGRESS => {
                ucp_request_free(request);
                status
            }
            (Started::Request(_), _) => UCS_INPROGRESS,
        };
        if status == UCS_INPROGRESS {
            let ticket = link.ledger.take_ticket();
            (*flight).stage = Stage::Awaited { ticket, callback: callback.take() };
            state.flights.borrow_mut().insert(flight);
            link.add_outstanding(state, (!operation.is_write()).into());
            link.worker.request_started();
            Some(ticket)
        } else {
            let flight = Box::from_raw(flight);
            if status != UCS_OK {
                return Err(link.refusal(operation.name(), status));
            }
            flight.operation.store_result();
            None
        }
    };
    if operation.is_write() {
        link.count_write(state);
    }
    Ok(ticket)
}

/// Fails the operations of `link` that `which` picks, without waiting for UCX.
///
/// # Safety
/// UCX will not touch their buffers again: they are atomic operations, or the worker is never progressed again.
pub(crate) unsafe fn give_up(link: &Link, state: &State, which: impl Fn(&Operation) -> bool) {
    let error = link.health.get_or_init(|| Error::Closed);
    state.flights.borrow_mut().retain(|&flight| {
        // SAFETY: a listed flight is alive, and the worker is locked.
        let flight = unsafe { &mut *flight };
        let keep = !(std::ptr::eq(&*flight.key.link, link) && which(&flight.operation));
        if !keep {
            flight.conclude(state, Err(error.clone()));
        }
        keep
    });
}

impl InFlight {
    fn conclude(&mut self, state: &State, outcome: Result<()>) {
        let Stage::Awaited { ticket, callback } = std::mem::replace(&mut self.stage, Stage::Concluded) else { return };
        let link = &self.key.link;
        if outcome.is_ok() {
            // SAFETY: the buffer is valid until the ticket is finished.
            unsafe { self.operation.store_result() };
        }
        link.add_outstanding(state, -i64::from(!self.operation.is_write()));
        match callback {
            Some(callback) => {
                state.finished.borrow_mut().push(Finished { link: link.clone(), ticket, callback, outcome });
                link.worker.request_started();
            }
            None => link.ledger.finish(ticket),
        }
    }
}

unsafe extern "C" fn ended(request: *mut c_void, status: ucs_status_t, flight: *mut c_void) {
    let pointer = flight.cast::<InFlight>();
    // SAFETY: the box of `start` and its request come back once, with the worker locked.
    let mut flight = unsafe {
        if let Stage::Starting(outcome) = &mut (*pointer).stage {
            *outcome = status;
            return;
        }
        ucp_request_free(request);
        Box::from_raw(pointer)
    };
    let key = flight.key.clone();
    let state = key.link.worker.lock();
    state.flights.borrow_mut().remove(&pointer);
    flight.conclude(&state, key.link.report(flight.operation.name(), status));
    key.link.worker.request_ended();
}
