//! Starts one put, get or atomic operation, and accounts for its end.

use crate::error::{Started, check};
use crate::link::{Link, notifying};
use crate::worker::State;
use crate::{Callback, Result};
use ffi_headers::ucx::*;
use std::ffi::c_void;
use std::ptr;
use std::rc::Rc;
use std::sync::Arc;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum AtomicOp {
    /// Wraps on overflow.
    Add = UCP_ATOMIC_OP_ADD,
    And = UCP_ATOMIC_OP_AND,
    Or = UCP_ATOMIC_OP_OR,
    Xor = UCP_ATOMIC_OP_XOR,
    Swap = UCP_ATOMIC_OP_SWAP,
}

/// What atomic operations work on: `u32` or `u64`.
pub trait Word: Copy + Default + Send + sealed::Sealed {}
impl Word for u32 {}
impl Word for u64 {}

mod sealed {
    pub trait Sealed {}
    impl Sealed for u32 {}
    impl Sealed for u64 {}
}

/// A word's bytes at the start of a `u64`, on either byte order.
pub(crate) fn widen<T: Word>(word: T) -> u64 {
    let mut wide = 0;
    // SAFETY: a word is no larger, and no more aligned, than a `u64`.
    unsafe { ptr::from_mut(&mut wide).cast::<T>().write(word) };
    wide
}

#[derive(Clone, Copy)]
pub(crate) enum Action {
    Put(*const u8),
    Get(*mut u8),
    /// Posts if `result` is null. Compare-and-swap compares with `operand` and stores `swap`.
    Atomic {
        opcode: ucp_atomic_op_t,
        operand: u64,
        swap: u64,
        result: *mut u8,
    },
}

#[derive(Clone, Copy)]
pub(crate) struct Operation {
    pub action: Action,
    pub address: u64,
    pub len: usize,
}

/// A remote key, unpacked for one endpoint. Operations in flight share it, so it outlasts them.
pub(crate) struct Key {
    handle: ucp_rkey_h,
    pub link: Arc<Link>,
}

impl Key {
    pub fn unpack(link: &Arc<Link>, state: &State, packed: &[u8]) -> Result<Rc<Self>> {
        let (endpoint, mut handle) = (link.endpoint(state)?, ptr::null_mut());
        // SAFETY: a live endpoint of a locked worker, and a key as UCX packed it.
        check("ep_rkey_unpack", unsafe { ucp_ep_rkey_unpack(endpoint, packed.as_ptr().cast(), &mut handle) })?;
        Ok(Rc::new(Self { handle, link: link.clone() }))
    }
}

impl Drop for Key {
    fn drop(&mut self) {
        // SAFETY: keys are dropped with their worker locked, before it is destroyed.
        unsafe { ucp_rkey_destroy(self.handle) }
    }
}

struct InFlight {
    operation: Operation,
    key: Rc<Key>,
    ticket: u64,
    callback: Option<Callback>,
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

impl Operation {
    /// Whether only a flush tells that it has reached the target.
    fn is_write(&self) -> bool {
        match self.action {
            Action::Put(_) => true,
            Action::Get(_) => false,
            Action::Atomic { result, .. } => result.is_null(),
        }
    }

    /// Returns a ticket, and takes the callback, unless the operation is over already.
    ///
    /// # Safety
    /// The operation's buffer is valid until it is over.
    pub unsafe fn start(self, key: &Rc<Key>, state: &State, callback: &mut Option<Callback>) -> Result<Option<u64>> {
        let link = &key.link;
        let endpoint = link.endpoint(state)?;
        let flight = Box::into_raw(Box::new(InFlight { operation: self, key: key.clone(), ticket: 0, callback: None }));
        // SAFETY: the worker is locked. The box lives until the callback, which cannot run before the next progress.
        let ticket = unsafe {
            match issue(endpoint, flight) {
                Started::Request(_) => {
                    ((*flight).ticket, (*flight).callback) = (link.ledger.take_ticket(), callback.take());
                    link.add_outstanding(state, (!self.is_write()).into());
                    link.worker.request_started();
                    Some((*flight).ticket)
                }
                Started::Done => {
                    Box::from_raw(flight).operation.store_result();
                    None
                }
                Started::Failed(status) => {
                    drop(Box::from_raw(flight));
                    return Err(link.refusal(self.name(), status));
                }
            }
        };
        if self.is_write() {
            link.count_write(state);
        }
        Ok(ticket)
    }

    /// UCX fetches into `swap`, which is aligned host memory; the caller's result need not be aligned.
    ///
    /// # Safety
    /// As for [`Self::start`].
    unsafe fn store_result(&self) {
        if let (Action::Atomic { swap, result, .. }, false) = (self.action, self.is_write()) {
            // SAFETY: the caller's promise; `len` is 4 or 8.
            unsafe { ptr::copy_nonoverlapping(swap.to_ne_bytes().as_ptr(), result, self.len) }
        }
    }

    fn name(&self) -> &'static str {
        match self.action {
            Action::Put(_) => "put",
            Action::Get(_) => "get",
            Action::Atomic { .. } => "atomic operation",
        }
    }
}

/// # Safety
/// As for [`Operation::start`]; `flight` stays in place until the operation is over.
unsafe fn issue(endpoint: ucp_ep_h, flight: *mut InFlight) -> Started {
    let mut params = notifying(Some(operation_ended), flight);
    // SAFETY: the caller's promise.
    unsafe {
        let key: &Key = &(*flight).key;
        let (Operation { address, len, .. }, key) = ((*flight).operation, key.handle);
        match &mut (*flight).operation.action {
            Action::Put(source) => ucp_put_nbx(endpoint, source.cast(), len, address, key, &params),
            Action::Get(into) => ucp_get_nbx(endpoint, into.cast(), len, address, key, &params),
            Action::Atomic { opcode, operand, swap, result } => {
                params.op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE;
                params.datatype = (len as u64) << UCP_DATATYPE_SHIFT | u64::from(UCP_DATATYPE_CONTIG);
                // UCX has no swap without a result.
                if !result.is_null() || *opcode == UCP_ATOMIC_OP_SWAP {
                    params.op_attr_mask |= UCP_OP_ATTR_FIELD_REPLY_BUFFER;
                    params.reply_buffer = ptr::from_mut(swap).cast();
                }
                ucp_atomic_op_nbx(endpoint, *opcode, ptr::from_ref(operand).cast(), 1, address, key, &params)
            }
        }
        .into()
    }
}

unsafe extern "C" fn operation_ended(request: *mut c_void, status: ucs_status_t, flight: *mut c_void) {
    // SAFETY: the box of `start` and its request come back once, with the worker locked.
    let InFlight { operation, key, ticket, callback } = *unsafe {
        ucp_request_free(request);
        Box::from_raw(flight.cast::<InFlight>())
    };
    let (link, state) = (&key.link, key.link.worker.lock());
    // SAFETY: the buffer is valid until the ticket is finished.
    let outcome = link.report(operation.name(), status).inspect(|()| unsafe { operation.store_result() });
    link.add_outstanding(&state, -i64::from(!operation.is_write()));
    if let Some(callback) = callback {
        state.finished.borrow_mut().push(Finished { link: link.clone(), ticket, callback, outcome });
    } else {
        link.ledger.finish(ticket);
        link.worker.request_ended();
    }
}
