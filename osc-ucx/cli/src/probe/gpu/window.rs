//! A window of two ranks on their GPUs. Each operation goes to the other rank.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

use anyhow::{Result, ensure};

use super::driver::{DeviceWords, Gpu};
use crate::probe::mpi::{Handle, Mpi, call};

const LOCK_SHARED: c_int = 2;

/// The start of the component's table in `osc_ucx_gpu.h`.
#[repr(C)]
struct StreamCalls {
    post: unsafe extern "C" fn(Handle, Handle, *mut c_void) -> c_int,
    start: unsafe extern "C" fn(Handle, Handle) -> c_int,
    complete: unsafe extern "C" fn(Handle, *mut c_void) -> c_int,
    wait: unsafe extern "C" fn(Handle, *mut c_void) -> c_int,
}

#[derive(Clone, Copy)]
pub enum Verb {
    Put,
    Get,
    Add,
}

pub struct DeviceWindow<'a> {
    mpi: &'a Mpi,
    handle: Handle,
    other: c_int,
    /// It holds the other rank.
    group: Handle,
    calls: &'static StreamCalls,
}

impl<'a> DeviceWindow<'a> {
    pub fn create(mpi: &'a Mpi, memory: DeviceWords) -> Result<Self> {
        let (other, mut handle, mut all, mut group) =
            (1 - mpi.rank as c_int, null_mut(), null_mut::<c_void>(), null_mut());
        // SAFETY: the arguments match MPI's declarations, the memory is never freed, and the component stays loaded.
        unsafe {
            call!(mpi, "MPI_Win_create", memory.address, 8 * memory.words, 8, mpi.no_info, mpi.world, &raw mut handle);
            call!(mpi, "MPI_Comm_group", mpi.world, &raw mut all);
            call!(mpi, "MPI_Group_incl", all, 1, &raw const other, &raw mut group);
            let calls = libc::dlsym(libc::RTLD_DEFAULT, c"osc_ucx_gpu_1".as_ptr()).cast::<StreamCalls>();
            ensure!(!calls.is_null(), "the osc-ucx that is loaded has no stream calls");
            Ok(Self { mpi, handle, other, group, calls: &*calls })
        }
    }

    /// Moves the buffer in so many pieces, from or to the start of the other rank's window.
    fn issue(&self, verb: Verb, buffer: DeviceWords, pieces: usize) -> Result<()> {
        let (&Self { mpi, handle, other, .. }, words) = (self, buffer.words / pieces);
        // The pieces come in a scattered order, as the rows of a sparse matrix would.
        for first in (0..pieces).map(|index| index * 7919 % pieces * words) {
            let (own, count, int64) = (buffer.address.wrapping_add(first), words as c_int, mpi.int64);
            // SAFETY: the arguments match MPI's declarations, and the buffer is never freed.
            unsafe {
                match verb {
                    Verb::Put => call!(mpi, "MPI_Put", own, count, int64, other, first, count, int64, handle),
                    Verb::Get => call!(mpi, "MPI_Get", own, count, int64, other, first, count, int64, handle),
                    Verb::Add => {
                        call!(mpi, "MPI_Accumulate", own, count, int64, other, first, count, int64, mpi.sum, handle)
                    }
                }
            }
        }
        Ok(())
    }

    pub fn in_lock(&self, verb: Verb, buffer: DeviceWords, pieces: usize) -> Result<()> {
        // SAFETY: the arguments match MPI's declarations.
        unsafe {
            call!(self.mpi, "MPI_Win_lock", LOCK_SHARED, self.other, 0, self.handle);
            self.issue(verb, buffer, pieces)?;
            call!(self.mpi, "MPI_Win_unlock", self.other, self.handle);
        }
        Ok(())
    }

    /// Both ranks put in an epoch of post and start, which is on the GPU's stream if there is one.
    pub fn in_epoch(&self, source: DeviceWords, on_stream_of: Option<&Gpu>) -> Result<()> {
        let Self { mpi, handle, group, calls, .. } = *self;
        // SAFETY: the arguments match the declarations of MPI and of the component, and the stream is never destroyed.
        unsafe {
            if let Some(&Gpu { stream, .. }) = on_stream_of {
                ensure!(
                    (calls.post)(handle, group, stream) == 0 && (calls.start)(handle, group) == 0,
                    "no epoch opens"
                );
                self.issue(Verb::Put, source, 1)?;
                ensure!((calls.complete)(handle, stream) == 0 && (calls.wait)(handle, stream) == 0, "no epoch ends");
                return Ok(());
            }
            call!(mpi, "MPI_Win_post", group, 0, handle);
            call!(mpi, "MPI_Win_start", group, 0, handle);
            self.issue(Verb::Put, source, 1)?;
            call!(mpi, "MPI_Win_complete", handle);
            call!(mpi, "MPI_Win_wait", handle);
        }
        Ok(())
    }

    pub fn free(mut self) -> Result<()> {
        // SAFETY: the argument matches MPI's declaration.
        unsafe { call!(self.mpi, "MPI_Win_free", &raw mut self.handle) };
        Ok(())
    }
}
