//! Put, get and atomic operations, as UCX takes them.

use crate::ffi::{Started, version};
use crate::{Capabilities, host_pages};
use ffi_headers::ucx::*;
use std::ptr;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};

/// How an atomic operation combines its operand with the word at the target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum AtomicOp {
    /// Adds, and wraps on overflow.
    Add = UCP_ATOMIC_OP_ADD,
    /// Bitwise and.
    And = UCP_ATOMIC_OP_AND,
    /// Bitwise or.
    Or = UCP_ATOMIC_OP_OR,
    /// Bitwise exclusive or.
    Xor = UCP_ATOMIC_OP_XOR,
    /// Replaces the word.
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
    /// With a null `result` it fetches nothing. Compare-and-swap compares with `operand` and stores `swap`.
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

impl Operation {
    /// Whether only a flush tells that it has reached the target.
    pub fn is_write(&self) -> bool {
        match self.action {
            Action::Put(_) => true,
            Action::Get(_) => false,
            Action::Atomic { result, .. } => result.is_null(),
        }
    }

    pub fn is_atomic(&self) -> bool {
        matches!(self.action, Action::Atomic { .. })
    }

    /// UCX fetches into `swap`, which is aligned host memory; the caller's result need not be aligned.
    ///
    /// # Safety
    /// The operation's buffer is still valid.
    pub unsafe fn store_result(&self) {
        if let (Action::Atomic { swap, result, .. }, false) = (self.action, self.is_write()) {
            // SAFETY: the caller's promise; `len` is 4 or 8.
            unsafe { ptr::copy_nonoverlapping(swap.to_ne_bytes().as_ptr(), result, self.len) }
        }
    }

    /// Hands the operation to UCX. `lanes` says what the endpoint's transports are, and is seldom called.
    ///
    /// # Safety
    /// The worker is locked, and `key` belongs to the endpoint and covers the target.
    /// The operation stays in place, and its buffer valid, until UCX has completed it.
    #[inline(always)]
    pub unsafe fn issue<'a>(
        this: *mut Self,
        endpoint: ucp_ep_h,
        key: ucp_rkey_h,
        lanes: impl FnOnce() -> Option<&'a Capabilities>,
        mut params: ucp_request_param_t,
    ) -> Started {
        // SAFETY: the caller's promise.
        unsafe {
            if let Some(word) = (*this).word_for_own_fetch(key, lanes) {
                (*this).fetch_bits(word);
                return Started::Done;
            }
            let Self { address, len, .. } = *this;
            let is_on_host = match (*this).action {
                Action::Put(source) => host_pages::holds(source as u64),
                Action::Get(into) => host_pages::holds(into as u64),
                Action::Atomic { .. } => true,
            };
            // Beside a GPU, UCX would look the buffer up, or ask the driver.
            if is_on_host {
                params.op_attr_mask |= UCP_OP_ATTR_FIELD_MEMORY_TYPE;
                params.memory_type = UCS_MEMORY_TYPE_HOST;
            }
            match &mut (*this).action {
                Action::Put(source) => ucp_put_nbx(endpoint, source.cast(), len, address, key, &params),
                Action::Get(into) => ucp_get_nbx(endpoint, into.cast(), len, address, key, &params),
                Action::Atomic { opcode, operand, swap, result } => {
                    params.op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE;
                    params.datatype = (len as u64) << UCP_DATATYPE_SHIFT | u64::from(UCP_DATATYPE_CONTIG);
                    // UCX has no swap without a result.
                    if !result.is_null() || *opcode == UCP_ATOMIC_OP_SWAP {
                        params.op_attr_mask |= UCP_OP_ATTR_FIELD_REPLY_BUFFER;
                        params.reply_buffer = ptr::from_mut(swap).cast();
                    } else {
                        // Else UCX calls a queued post done, while it still needs the key.
                        params.op_attr_mask |= UCP_OP_ATTR_FLAG_NO_IMM_CMPL;
                    }
                    ucp_atomic_op_nbx(endpoint, *opcode, ptr::from_ref(operand).cast(), 1, address, key, &params)
                }
            }
            .into()
        }
    }

    /// Debian 12's UCX 1.13 is miscompiled: on shared memory and `self`, a fetching and, or or xor ignores its operand.
    /// UCX would use this CPU's instruction there, so we can do the same, if this returns where.
    ///
    /// # Safety
    /// `key` is live, and its memory holds the operation's target.
    unsafe fn word_for_own_fetch<'a>(
        &self,
        key: ucp_rkey_h,
        lanes: impl FnOnce() -> Option<&'a Capabilities>,
    ) -> Option<*mut u8> {
        let Action::Atomic { opcode: UCP_ATOMIC_OP_AND | UCP_ATOMIC_OP_OR | UCP_ATOMIC_OP_XOR, .. } = self.action
        else {
            return None;
        };
        if self.is_write() || version() >= (1, 16, 0) {
            return None;
        }
        let lanes = lanes().filter(|lanes| !lanes.hardware_atomics)?;
        let mut word = self.address as *mut _;
        // SAFETY: the caller's promise.
        let mapped =
            lanes.transports.starts_with("self/") || unsafe { ucp_rkey_ptr(key, self.address, &mut word) } == UCS_OK;
        mapped.then_some(word.cast())
    }

    /// # Safety
    /// `word` is the operation's target, mapped here.
    unsafe fn fetch_bits(&mut self, word: *mut u8) {
        let Action::Atomic { opcode, operand, swap, .. } = &mut self.action else { return };
        macro_rules! fetch {
            ($atomic:ty, $word:ty) => {{
                // SAFETY: the caller's promise; the target is aligned.
                let word = unsafe { <$atomic>::from_ptr(word.cast()) };
                // SAFETY: the operand begins with a word.
                let value = unsafe { *ptr::from_ref(operand).cast::<$word>() };
                widen(match *opcode {
                    UCP_ATOMIC_OP_AND => word.fetch_and(value, SeqCst),
                    UCP_ATOMIC_OP_OR => word.fetch_or(value, SeqCst),
                    _ => word.fetch_xor(value, SeqCst),
                })
            }};
        }
        *swap = if self.len == 4 { fetch!(AtomicU32, u32) } else { fetch!(AtomicU64, u64) };
    }

    pub fn name(&self) -> &'static str {
        match self.action {
            Action::Put(_) => "put",
            Action::Get(_) => "get",
            Action::Atomic { .. } => "atomic operation",
        }
    }
}
