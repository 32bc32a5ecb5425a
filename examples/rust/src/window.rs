//! A safe window of 64-bit words. rsmpi has no one-sided interface, so this uses its raw bindings.

use std::{
    ffi::{CStr, c_int},
    ptr::{self, from_mut, from_ref},
};

use mpi::{Rank, ffi, raw::AsRaw, topology::SimpleCommunicator, traits::CommunicatorCollectives};

/// One word of one rank.
#[derive(Clone, Copy)]
pub struct Address {
    pub rank: Rank,
    pub word: usize,
}

/// Every rank may access every word for as long as this lives. Each method completes its operation before it returns.
/// MPI's default error handler ends the job on any error, so no status is checked.
pub struct Window(ffi::MPI_Win);

impl Window {
    /// Collective, as is dropping it. Every word starts at zero.
    pub fn new(world: &SimpleCommunicator, words: usize) -> Self {
        let mut base: *mut u64 = ptr::null_mut();
        let (bytes, unit) = (size_of::<u64>() * words, size_of::<u64>() as c_int);
        // SAFETY: MPI fills in `base` with `words` words, which no other rank touches before the barrier.
        unsafe {
            let (mut handle, info) = (ffi::RSMPI_WIN_NULL, ffi::RSMPI_INFO_NULL);
            ffi::MPI_Win_allocate(bytes as _, unit, info, world.as_raw(), from_mut(&mut base).cast(), &mut handle);
            ffi::MPI_Win_lock_all(0, handle);
            base.write_bytes(0, words);
            ffi::MPI_Win_sync(handle);
            world.barrier();
            Self(handle)
        }
    }

    /// The version of osc-ucx, if that is what serves this window.
    pub fn osc_ucx_version(&self) -> Option<String> {
        let (mut text, mut found) = ([0; 64], 0);
        // SAFETY: MPI writes at most the given length, and then a terminator, into `text`.
        unsafe {
            let mut info = ffi::RSMPI_INFO_NULL;
            ffi::MPI_Win_get_info(self.0, &mut info);
            let key = c"osc_ucx_version".as_ptr();
            ffi::MPI_Info_get(info, key, text.len() as c_int - 1, text.as_mut_ptr(), &mut found);
            ffi::MPI_Info_free(&mut info);
            (found != 0).then(|| CStr::from_ptr(text.as_ptr()).to_string_lossy().into_owned())
        }
    }

    /// Stores `new` if the word holds `expected`, and returns what it held.
    pub fn compare_and_swap(&self, at: Address, expected: u64, new: u64) -> u64 {
        let mut old = 0_u64;
        let (new, expected, result) = (from_ref(&new).cast(), from_ref(&expected).cast(), from_mut(&mut old).cast());
        // SAFETY: the three buffers outlive the flush, which completes the operation.
        unsafe {
            ffi::MPI_Compare_and_swap(new, expected, result, ffi::RSMPI_UINT64_T, at.rank, at.word as _, self.0);
            ffi::MPI_Win_flush(at.rank, self.0);
        }
        old
    }

    pub fn add(&self, at: Address, amount: u64) {
        // SAFETY: `amount` outlives the flush, which completes the operation.
        unsafe {
            let (word, sum) = (ffi::RSMPI_UINT64_T, ffi::RSMPI_SUM);
            ffi::MPI_Accumulate(from_ref(&amount).cast(), 1, word, at.rank, at.word as _, 1, word, sum, self.0);
            ffi::MPI_Win_flush(at.rank, self.0);
        }
    }

    /// Reads `N` words in a row. It is not atomic against updates.
    pub fn get<const N: usize>(&self, at: Address) -> [u64; N] {
        let mut words = [0; N];
        // SAFETY: `words` has room for `N` words and outlives the flush, which completes the operation.
        unsafe {
            let (word, count) = (ffi::RSMPI_UINT64_T, N as c_int);
            ffi::MPI_Get(words.as_mut_ptr().cast(), count, word, at.rank, at.word as _, count, word, self.0);
            ffi::MPI_Win_flush(at.rank, self.0);
        }
        words
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and inside the epoch that `new` opened.
        unsafe {
            ffi::MPI_Win_unlock_all(self.0);
            ffi::MPI_Win_free(&mut self.0);
        }
    }
}
