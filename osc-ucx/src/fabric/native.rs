//! Native put, get and atomics, and the keys that they need.

use super::ucx_error;
use crate::progress::Waiter;
use crate::setup::{collective, first_failure};
use common_ucx::{AtomicOp, MapOptions, Memory, Peer, Pool, RemoteMemory, Word};
use ompi_host::Comm;
use osc_proto::Result;
use osc_proto::platform::{Atomic, Cause, NativeAccess, NativeFlush, NativeMemory, NativePeer, Waiting};
use std::sync::Arc;

/// # Safety
/// The range stays valid until the result is dropped.
pub unsafe fn register(pool: &Pool, start: *mut u8, bytes: usize) -> Result<Memory> {
    // SAFETY: as the caller promises.
    unsafe { pool.map(start, bytes, MapOptions::default()) }.map_err(ucx_error)
}

/// This rank's registrations for a window, and every rank's packed keys.
pub struct Keys {
    _own: Vec<Memory>,
    packed: Vec<u8>,
    /// Where each rank's state key and data key end.
    ends: Vec<[u32; 2]>,
}

impl Keys {
    /// Collective. `own` holds the state's registration, then the data's if there is any.
    pub fn exchange(comm: Comm, own: Result<Vec<Memory>>) -> Result<Self> {
        let key = |index: usize| own.as_ref().ok().and_then(|own| own.get(index)).map_or(&[][..], Memory::packed_key);
        let (mut ends, keys) =
            (collective(comm.allgather(&[0, 1].map(|index| key(index).len() as u32)))?, [key(0), key(1)].concat());
        let own = first_failure(own, ends.iter().map(|&[state, _]| state == 0))?;
        let lengths: Vec<_> = ends.iter().map(|&[state, data]| (state + data) as usize).collect();
        let packed = collective(comm.allgatherv(&keys, &lengths))?;
        let mut end = 0;
        for length in ends.as_flattened_mut() {
            end += *length;
            *length = end;
        }
        Ok(Self { _own: own, packed, ends })
    }

    pub fn access(&self, native: Native) -> Result<NativeAccess> {
        let rank = native.rank as usize;
        let start = rank.checked_sub(1).map_or(0, |before| self.ends[before][1] as usize);
        let [middle, end] = self.ends[rank].map(|end| end as usize);
        let data = (middle != end).then(|| native.open(&self.packed[middle..end])).transpose()?;
        let (state_address, state) = native.open_at(&self.packed[start..middle])?;
        Ok(NativeAccess { peer: Box::new(native), data, state, state_address })
    }
}

/// One rank of a window.
#[derive(Clone)]
pub struct Native {
    pub peer: Arc<Peer>,
    pub rank: u32,
    pub waiter: Arc<Waiter>,
}

impl Native {
    /// The memory of a packed key, and its first address.
    pub fn open_at(&self, key: &[u8]) -> Result<(u64, Arc<dyn NativeMemory>)> {
        let memory = RemoteMemory::new(self.peer.clone(), key).map_err(ucx_error)?;
        Ok((memory.address(), Arc::new(Remote { memory, owner: self.clone() })))
    }

    fn blocking<T>(&self, call: impl FnOnce(&mut dyn FnMut()) -> common_ucx::Result<T>) -> Result<T> {
        let mut waiting = Waiting::new(Cause::Completion, Some(self.rank));
        let outcome = call(&mut || self.waiter.relax(&mut waiting));
        self.waiter.waited(&waiting);
        outcome.map_err(ucx_error)
    }
}

impl NativePeer for Native {
    fn open(&self, key: &[u8]) -> Result<Arc<dyn NativeMemory>> {
        Ok(self.open_at(key)?.1)
    }

    fn is_busy(&self) -> bool {
        !matches!(self.peer.flush().poll(), Ok(true))
    }

    fn flush(&self) -> Result<Option<NativeFlush>> {
        let mut flush = self.peer.flush();
        Ok(if flush.poll().map_err(ucx_error)? {
            None
        } else {
            Some(Box::new(move || flush.poll().map_err(ucx_error)))
        })
    }
}

struct Remote {
    memory: RemoteMemory,
    owner: Native,
}

impl Remote {
    fn atomic_word<T: Word>(&self, address: u64, atomic: Atomic, operand: u64, narrow: fn(u64) -> T) -> Result<T> {
        self.owner.blocking(|idle| {
            let op = match atomic {
                Atomic::SwapIfEqual(expected) => {
                    return self.memory.compare_swap(narrow(expected), narrow(operand), address, idle);
                }
                Atomic::Add => AtomicOp::Add,
                Atomic::And => AtomicOp::And,
                Atomic::Or => AtomicOp::Or,
                Atomic::Xor => AtomicOp::Xor,
                Atomic::Swap => AtomicOp::Swap,
            };
            self.memory.fetch(op, narrow(operand), address, idle)
        })
    }
}

impl NativeMemory for Remote {
    unsafe fn put(&self, address: u64, from: *const u8, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.memory.put_nb(from, bytes, address, None) }.map(drop).map_err(ucx_error)
    }

    unsafe fn get(&self, address: u64, to: *mut u8, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.memory.get_nb(to, bytes, address, None) }.map(drop).map_err(ucx_error)
    }

    fn atomic(&self, address: u64, bytes: usize, atomic: Atomic, operand: u64) -> Result<u64> {
        match bytes {
            4 => self.atomic_word(address, atomic, operand, |word| word as u32).map(u64::from),
            _ => self.atomic_word(address, atomic, operand, |word| word),
        }
    }

    fn settle(&self) -> Result<()> {
        self.owner.blocking(|idle| self.owner.peer.flush().wait(idle))
    }
}
