//! A peer's memory, and the operations on it.

use crate::endpoint::{Action, Endpoint, Key, Operation, State, Worker, request, widen};
use crate::memory::{PackedKey, own};
use crate::worker::callback;
use crate::{AtomicOp, Callback, Completion, Error, Peer, Result, Word};
use ffi_headers::ucx::{UCP_ATOMIC_OP_CSWAP, ucp_atomic_op_t};
use std::ptr;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{
    AtomicBool, AtomicU8, AtomicU64,
    Ordering::{Relaxed, SeqCst},
};

enum Attempt<T> {
    Done,
    Pending(T),
    NoKey,
    NoRoom,
}

/// A peer's registered memory. Addresses are the peer's own, and are checked against the registered range.
///
/// An operation is complete locally when its buffer is free, or its result is in. A blocking call returns then, and
/// calls `idle` while it waits. A put or post has reached the target only after [`Peer::flush`].
///
/// A non-blocking call (`_nb`) waits, and progresses, only at a bound of the [`Config`](crate::Config). If it returns
/// `Ok`, its callback runs once, with no lock held: within the call, or in some thread's progress.
pub struct RemoteMemory {
    id: u64,
    peer: Arc<Peer>,
    key: PackedKey,
    /// The memory was this process's own, and has been dropped.
    is_revoked: Arc<AtomicBool>,
}

impl RemoteMemory {
    /// Takes the peer's [`Memory::packed_key`](crate::Memory::packed_key). Each worker unpacks it on first use.
    ///
    /// A key to this process's own memory is refused once that is dropped, here and in every later operation. Otherwise
    /// the key is trusted, as UCX trusts it. Its checksum finds damage, but not a forged key, one of another peer, or
    /// one whose memory another process has dropped. With such a key an operation may touch other memory of the peer.
    pub fn new(peer: Arc<Peer>, packed_key: &[u8]) -> Result<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let key = PackedKey::decode(packed_key)?;
        let memory = Self { id: NEXT_ID.fetch_add(1, Relaxed), peer, key, is_revoked: Arc::default() };
        if memory.key.process == own::process() {
            own::watch(packed_key, memory.as_user())?;
        }
        Ok(memory)
    }

    /// What happens when the memory is this process's own, and is dropped.
    fn as_user(&self) -> own::User {
        let id = self.id;
        let peer = Arc::downgrade(&self.peer);
        let finish = move |allocation| {
            let Some(peer) = peer.upgrade() else { return };
            forget_keys(&peer, id);
            // A put that has returned may not have landed yet.
            if let Some(allocation) = allocation {
                peer.workers.keep_until(peer.flush(), allocation);
            }
        };
        own::User {
            peer: Arc::as_ptr(&self.peer).addr(),
            is_revoked: self.is_revoked.clone(),
            finish: Box::new(finish),
        }
    }

    /// The process that holds the memory.
    pub fn peer(&self) -> &Arc<Peer> {
        &self.peer
    }

    /// The peer's address of the first byte.
    pub fn address(&self) -> u64 {
        self.key.address
    }

    /// The size in bytes.
    pub fn len(&self) -> usize {
        self.key.len as usize
    }

    /// Whether the size is 0.
    pub fn is_empty(&self) -> bool {
        self.key.len == 0
    }

    /// Whether it is a device's memory, which the peer's CPU cannot load and store.
    pub fn is_on_device(&self) -> bool {
        self.key.is_on_device
    }

    /// Whether the peer's adapter may write it with PCIe's relaxed ordering, so that a put passes one that was flushed.
    pub fn has_relaxed_order(&self) -> bool {
        self.key.has_relaxed_order
    }

    /// Writes `data` at `address`.
    pub fn put(&self, data: &[u8], address: u64, idle: &mut dyn FnMut()) -> Result<()> {
        // SAFETY: `data` is borrowed until the operation is over.
        unsafe { self.run(Operation { action: Action::Put(data.as_ptr()), address, len: data.len() }, idle) }
    }

    /// Fills `into` from `address`.
    pub fn get(&self, into: &mut [u8], address: u64, idle: &mut dyn FnMut()) -> Result<()> {
        // SAFETY: `into` is borrowed until the operation is over.
        unsafe { self.run(Operation { action: Action::Get(into.as_mut_ptr()), address, len: into.len() }, idle) }
    }

    /// Applies `op` atomically to the aligned word at `address`, and fetches nothing.
    pub fn post<T: Word>(&self, op: AtomicOp, value: T, address: u64, idle: &mut dyn FnMut()) -> Result<()> {
        // SAFETY: there is no buffer.
        unsafe { self.run(atomic(op as _, value, value, address, ptr::null_mut())?, idle) }
    }

    /// As [`Self::post`], and returns the value before the operation.
    pub fn fetch<T: Word>(&self, op: AtomicOp, value: T, address: u64, idle: &mut dyn FnMut()) -> Result<T> {
        self.run_fetch(op as _, value, value, address, idle)
    }

    /// Stores `new` if the word is `expected`, and returns the value before.
    pub fn compare_swap<T: Word>(&self, expected: T, new: T, address: u64, idle: &mut dyn FnMut()) -> Result<T> {
        self.run_fetch(UCP_ATOMIC_OP_CSWAP, expected, new, address, idle)
    }

    /// Starts a [`Self::put`].
    ///
    /// # Safety
    /// `data`, in host or device memory, is valid and unchanged until local completion.
    pub unsafe fn put_nb(
        &self,
        data: *const u8,
        len: usize,
        address: u64,
        done: Option<Callback>,
    ) -> Result<Completion> {
        // SAFETY: the caller's promise.
        unsafe { self.start(Operation { action: Action::Put(data), address, len }, done, &mut std::thread::yield_now) }
    }

    /// Starts a [`Self::get`].
    ///
    /// # Safety
    /// `into`, in host or device memory, is valid and left alone until local completion.
    pub unsafe fn get_nb(&self, into: *mut u8, len: usize, address: u64, done: Option<Callback>) -> Result<Completion> {
        // SAFETY: the caller's promise.
        unsafe { self.start(Operation { action: Action::Get(into), address, len }, done, &mut std::thread::yield_now) }
    }

    /// As [`Self::put_nb`], for a caller that will flush the peer, and so needs no [`Completion`] of this put alone.
    ///
    /// # Safety
    /// `data`, in host or device memory, is valid and unchanged until a flush of the peer is over.
    #[inline]
    pub unsafe fn put_nbi(&self, data: *const u8, len: usize, address: u64) -> Result<()> {
        let operation = Operation { action: Action::Put(data), address, len };
        // SAFETY: the caller's promise.
        unsafe { self.start_with(operation, None, &mut std::thread::yield_now, |_, _| ()) }
    }

    /// As [`Self::put_nbi`], for a get.
    ///
    /// # Safety
    /// `into`, in host or device memory, is valid and left alone until a flush of the peer is over.
    #[inline]
    pub unsafe fn get_nbi(&self, into: *mut u8, len: usize, address: u64) -> Result<()> {
        let operation = Operation { action: Action::Get(into), address, len };
        // SAFETY: the caller's promise.
        unsafe { self.start_with(operation, None, &mut std::thread::yield_now, |_, _| ()) }
    }

    /// Starts a [`Self::post`].
    pub fn post_nb<T: Word>(&self, op: AtomicOp, value: T, address: u64, done: Option<Callback>) -> Result<Completion> {
        // SAFETY: there is no buffer.
        unsafe { self.fetch_nb(op, value, address, ptr::null_mut(), done) }
    }

    /// Starts a [`Self::fetch`], which leaves its result in `old`.
    ///
    /// # Safety
    /// `old`, in host memory of any alignment, is valid and left alone until local completion.
    pub unsafe fn fetch_nb<T: Word>(
        &self,
        op: AtomicOp,
        value: T,
        address: u64,
        old: *mut T,
        done: Option<Callback>,
    ) -> Result<Completion> {
        // SAFETY: the caller's promise.
        unsafe { self.start(atomic(op as _, value, value, address, old)?, done, &mut std::thread::yield_now) }
    }

    /// Starts a [`Self::compare_swap`], which leaves its result in `old`.
    ///
    /// # Safety
    /// As for [`Self::fetch_nb`].
    pub unsafe fn compare_swap_nb<T: Word>(
        &self,
        expected: T,
        new: T,
        address: u64,
        old: *mut T,
        done: Option<Callback>,
    ) -> Result<Completion> {
        let operation = atomic(UCP_ATOMIC_OP_CSWAP, expected, new, address, old)?;
        // SAFETY: the caller's promise.
        unsafe { self.start(operation, done, &mut std::thread::yield_now) }
    }

    /// Starts to read the byte at `address` behind the flushed puts of every thread, and discards it.
    ///
    /// A flush ends when an adapter has the data, which may not be in memory yet. No read passes a write of its own
    /// adapter, so after this call and one more flush it is. With several adapters that takes a pool from
    /// [`Pool::ordered`](crate::Pool::ordered), and UCX then waits in this call until it has read through each.
    pub fn read_back_nb(&self, address: u64) -> Result<()> {
        self.key.check_range(address, 1)?;
        self.peer.ordinary_endpoints().try_for_each(|endpoint| {
            self.unpack_once(&endpoint.worker)?;
            let byte = Arc::new(AtomicU8::new(0));
            let operation = Operation { action: Action::Get(byte.as_ptr()), address, len: 1 };
            let mut keep_byte: Option<Callback> = Some(Box::new(|_| drop(byte)));
            // Held from the fence to the get, which is then the operation that the fence orders.
            let state = endpoint.worker.lock();
            let key = self.key_in(&state, false).ok_or(Error::Closed)?;
            endpoint.worker.fence()?;
            // SAFETY: the callback keeps the byte until the get is over.
            unsafe { request::start(operation, &key, &state, &mut keep_byte) }.map(drop)
        })
    }

    #[inline]
    fn key_in(&self, state: &State, is_atomic: bool) -> Option<Rc<Key>> {
        state.tables.keys.borrow().get(&self.id).and_then(|keys| keys[usize::from(is_atomic)].clone())
    }

    fn unpack_once(&self, worker: &Arc<Worker>) -> Result<()> {
        let is_unpacked = self.key_in(&worker.lock(), false).is_some();
        if is_unpacked { Ok(()) } else { self.unpack(worker, false) }
    }

    fn run_fetch<T: Word>(&self, opcode: u32, operand: T, swap: T, address: u64, idle: &mut dyn FnMut()) -> Result<T> {
        let mut old = T::default();
        // SAFETY: `old` outlives the operation.
        unsafe { self.run(atomic(opcode, operand, swap, address, &raw mut old)?, idle) }?;
        Ok(old)
    }

    /// # Safety
    /// The operation's buffer is valid during the call.
    unsafe fn run(&self, operation: Operation, idle: &mut dyn FnMut()) -> Result<()> {
        /// Keeps a panic in `idle` from freeing a buffer that UCX still uses.
        struct Drain(Completion);
        impl Drop for Drain {
            fn drop(&mut self) {
                while self.0.poll() == Ok(false) {}
            }
        }
        callback::may_wait()?;
        // SAFETY: the operation is over before this function ends, by return or by panic.
        let mut pending = Drain(unsafe { self.start(operation, None, idle) }?);
        while !pending.0.poll()? {
            idle();
        }
        Ok(())
    }

    /// # Safety
    /// The operation's buffer is valid until local completion.
    unsafe fn start(&self, operation: Operation, done: Option<Callback>, idle: &mut dyn FnMut()) -> Result<Completion> {
        let completion = |endpoint: &Arc<Endpoint>, ticket| Completion::of_ticket(endpoint.clone(), ticket);
        // SAFETY: the caller's promise.
        unsafe { self.start_with(operation, done, idle, completion) }
    }

    /// `pending` makes the result from the endpoint and the ticket, unless the operation is over already.
    ///
    /// # Safety
    /// As for [`Self::start`].
    #[inline(always)]
    unsafe fn start_with<T: Default>(
        &self,
        operation: Operation,
        mut done: Option<Callback>,
        idle: &mut dyn FnMut(),
        pending: impl Fn(&Arc<Endpoint>, u64) -> T,
    ) -> Result<T> {
        self.key.check_range(operation.address, operation.len)?;
        let workers = &self.peer.workers;
        if operation.len > 0 {
            loop {
                // SAFETY: the caller's promise.
                match workers.with_current(|worker| unsafe { self.attempt(worker, operation, &mut done, &pending) })? {
                    Attempt::Done => break,
                    Attempt::Pending(result) => return Ok(result),
                    // The address look-up is the user's code, so it runs unlocked.
                    Attempt::NoKey => self.unpack(&workers.current()?, operation.is_atomic())?,
                    Attempt::NoRoom if workers.current()?.progress_with_service() == 0 => idle(),
                    Attempt::NoRoom => {}
                }
            }
        }
        if let Some(done) = done {
            workers.common.run_callback(|| done(Ok(())));
        }
        Ok(T::default())
    }

    /// # Safety
    /// As for [`Self::start`].
    #[inline(always)]
    unsafe fn attempt<T>(
        &self,
        worker: &Worker,
        operation: Operation,
        done: &mut Option<Callback>,
        pending: impl Fn(&Arc<Endpoint>, u64) -> T,
    ) -> Result<Attempt<T>> {
        let state = worker.lock();
        let Some(key) = self.key_in(&state, operation.is_atomic()) else { return Ok(Attempt::NoKey) };
        if !has_room(&key, &state)? {
            return Ok(Attempt::NoRoom);
        }
        // SAFETY: the caller's promise.
        let ticket = unsafe { request::start(operation, &key, &state, done) }?;
        Ok(ticket.map_or(Attempt::Done, |ticket| Attempt::Pending(pending(&key.endpoint, ticket))))
    }

    #[cold]
    fn unpack(&self, worker: &Arc<Worker>, atomic: bool) -> Result<()> {
        let endpoint = if atomic { self.peer.endpoint_for_atomics(worker) } else { self.peer.endpoint(worker) }?;
        let state = worker.lock();
        // The worker's lock orders this against `forget_keys`, so no operation but the first has to look.
        if self.is_revoked.load(SeqCst) {
            return Err(own::GONE);
        }
        let mut all = state.tables.keys.borrow_mut();
        let keys = all.entry(self.id).or_default();
        let same = keys.iter().flatten().find(|key| Arc::ptr_eq(&key.endpoint, endpoint)).cloned();
        // SAFETY: the checksum has shown the key to be as UCX packed it.
        let unpack = || unsafe { Key::unpack(endpoint, &state, &self.key.ucx) };
        keys[usize::from(atomic)] = Some(same.map_or_else(unpack, Ok)?);
        Ok(())
    }
}

/// A callback cannot wait, so it may exceed the bounds. At a bound, flushes or reads are always under way.
#[inline]
fn has_room(key: &Rc<Key>, state: &State) -> Result<bool> {
    key.endpoint.handle(state)?;
    Ok(!key.endpoint.is_full(state) || callback::inside())
}

fn atomic<T: Word>(opcode: ucp_atomic_op_t, operand: T, swap: T, address: u64, old: *mut T) -> Result<Operation> {
    let len = size_of::<T>();
    if !address.is_multiple_of(len as u64) {
        return Err(Error::Invalid("an atomic operation needs an aligned address"));
    }
    let action = Action::Atomic { opcode, operand: widen(operand), swap: widen(swap), result: old.cast() };
    Ok(Operation { action, address, len })
}

fn forget_keys(peer: &Peer, id: u64) {
    for endpoint in peer.endpoints() {
        endpoint.worker.lock().tables.keys.borrow_mut().remove(&id);
    }
}

impl Drop for RemoteMemory {
    fn drop(&mut self) {
        forget_keys(&self.peer, self.id);
    }
}
