//! The MPI calls of the probes, looked up at run time. All data is 64-bit integers, or bytes in collectives.

use std::ffi::{CStr, c_int, c_void};
use std::path::Path;
use std::ptr::{self, null_mut};
use std::slice;
use std::sync::atomic::AtomicI64;

use anyhow::{Result, bail};
use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub(super) type Handle = *mut c_void;

const LOCK_EXCLUSIVE: c_int = 1;
const MODE_NOCHECK: c_int = 1;
const ANY_SOURCE: c_int = -1;
const IGNORED_STATUS: *mut c_void = null_mut();
/// No less than any of MPI's limits on the length of a name or message.
const TEXT_BYTES: usize = 1024;

/// Calls an MPI function whose parameters have the types of the arguments, and returns early if it fails.
macro_rules! call {
    ($mpi:expr, $name:literal $(, $argument:expr)*) => {{
        // A look-up for each call would show in the latencies.
        static ADDRESS: std::sync::OnceLock<Option<usize>> = std::sync::OnceLock::new();
        let Some(address) = *ADDRESS.get_or_init(|| $mpi.address($name)) else { anyhow::bail!("libmpi has no {}", $name) };
        let function = std::mem::transmute::<usize, unsafe extern "C" fn($(call!(@type $argument)),*) -> c_int>(address);
        $mpi.check($name, function($($argument),*))?
    }};
    (@type $argument:expr) => { _ };
}
pub(super) use call;

/// A process has one.
pub struct Mpi {
    library: &'static Library,
    pub(super) world: Handle,
    alone: Handle,
    byte: Handle,
    pub(super) int64: Handle,
    pub(super) sum: Handle,
    pub(super) no_info: Handle,
    errors_return: Handle,
    pub rank: usize,
    pub ranks: usize,
}

/// A window of 64-bit integers. Its operations need an open epoch, and are complete at the target on return.
pub struct Window<'a> {
    mpi: &'a Mpi,
    handle: Handle,
    base: *mut i64,
    words: usize,
}

/// A barrier that this rank has entered.
pub struct Barrier<'a> {
    mpi: &'a Mpi,
    request: Handle,
}

/// Loads the component as the Python package does, so that a probe gets what a Python program gets.
unsafe fn join(libmpi: &Path, component: &Path) -> Result<()> {
    // SAFETY: the files are UCX and this project's library, whose function has this signature. Both stay loaded.
    unsafe {
        std::mem::forget(Library::new(libmpi.with_file_name("libucp.so.0")));
        let library = Box::leak(Box::new(Library::new(component)?));
        let reason = library.get::<unsafe extern "C" fn() -> *const std::ffi::c_char>(b"osc_ucx_join")?();
        anyhow::ensure!(reason.is_null(), "{}", CStr::from_ptr(reason).to_string_lossy());
    }
    Ok(())
}

impl Mpi {
    pub fn init(libmpi: &Path) -> Result<Self> {
        // SAFETY: the file is Open MPI's library, a predefined handle is the address of a symbol, and the arguments
        // match MPI's declarations.
        unsafe {
            let library = &*Box::leak(Box::new(Library::open(Some(libmpi), RTLD_NOW | RTLD_GLOBAL)?));
            let handle = |name: &str| library.get::<Handle>(name.as_bytes()).map(|symbol| symbol.into_raw());
            let mpi = Self {
                library,
                world: handle("ompi_mpi_comm_world")?,
                alone: handle("ompi_mpi_comm_self")?,
                byte: handle("ompi_mpi_byte")?,
                int64: handle("ompi_mpi_int64_t")?,
                sum: handle("ompi_mpi_op_sum")?,
                no_info: handle("ompi_mpi_info_null")?,
                errors_return: handle("ompi_mpi_errors_return")?,
                rank: 0,
                ranks: 0,
            };
            if let Some(component) = crate::python::component() {
                join(libmpi, &component)?;
            }
            let (mut rank, mut ranks): (c_int, c_int) = (0, 0);
            call!(mpi, "MPI_Init", null_mut::<c_int>(), null_mut::<c_void>());
            call!(mpi, "MPI_Comm_set_errhandler", mpi.alone, mpi.errors_return);
            call!(mpi, "MPI_Comm_rank", mpi.world, &raw mut rank);
            call!(mpi, "MPI_Comm_size", mpi.world, &raw mut ranks);
            Ok(Self { rank: rank as usize, ranks: ranks as usize, ..mpi })
        }
    }

    pub(super) fn address(&self, name: &str) -> Option<usize> {
        // SAFETY: only the symbol's address is taken.
        unsafe { self.library.get::<Handle>(name.as_bytes()) }.ok().map(|symbol| symbol.into_raw() as usize)
    }

    pub(super) fn check(&self, name: &str, code: c_int) -> Result<()> {
        if code == 0 {
            return Ok(());
        }
        let (mut message, mut length) = ([0u8; TEXT_BYTES], 0);
        // SAFETY: the arguments match MPI's declaration, and the buffer exceeds MPI_MAX_ERROR_STRING.
        unsafe { call!(self, "MPI_Error_string", code, message.as_mut_ptr(), &raw mut length) };
        bail!("{name} failed: {}", text(&message)?)
    }

    pub fn library_version(&self) -> Result<String> {
        let (mut version, mut length) = ([0u8; TEXT_BYTES], 0);
        // SAFETY: the arguments match MPI's declaration, and the buffer exceeds MPI_MAX_LIBRARY_VERSION_STRING.
        unsafe { call!(self, "MPI_Get_library_version", version.as_mut_ptr(), &raw mut length) };
        text(&version)
    }

    pub fn barrier(&self) -> Result<()> {
        // SAFETY: the argument matches MPI's declaration.
        unsafe { call!(self, "MPI_Barrier", self.world) };
        Ok(())
    }

    pub fn enter_barrier(&self) -> Result<Barrier<'_>> {
        let mut request = null_mut();
        // SAFETY: the arguments match MPI's declaration.
        unsafe { call!(self, "MPI_Ibarrier", self.world, &raw mut request) };
        Ok(Barrier { mpi: self, request })
    }

    pub fn progress(&self) -> Result<()> {
        let mut found = 0;
        // SAFETY: the arguments match MPI's declaration.
        unsafe { call!(self, "MPI_Iprobe", ANY_SOURCE, 0, self.world, &raw mut found, IGNORED_STATUS) };
        Ok(())
    }

    /// Every rank's value, by rank.
    pub fn gather<T: Serialize + DeserializeOwned>(&self, own: &T) -> Result<Vec<T>> {
        let mut json = serde_json::to_vec(own)?;
        let lengths = self.gather_bytes(&(json.len() as u32).to_be_bytes())?;
        let longest = lengths.as_chunks().0.iter().map(|bytes| u32::from_be_bytes(*bytes)).max().unwrap_or(0);
        json.resize(longest as usize, b' ');
        self.gather_bytes(&json)?.chunks(json.len()).map(|json| Ok(serde_json::from_slice(json)?)).collect()
    }

    fn gather_bytes(&self, own: &[u8]) -> Result<Vec<u8>> {
        let (mut all, count) = (vec![0u8; own.len() * self.ranks], c_int::try_from(own.len())?);
        let (from, to) = (own.as_ptr(), all.as_mut_ptr());
        // SAFETY: the arguments match MPI's declaration, and the buffers hold the counts.
        unsafe { call!(self, "MPI_Allgather", from, count, self.byte, to, count, self.byte, self.world) };
        Ok(all)
    }

    /// A window of zeros on all ranks. `promise` is an info key to set to true.
    pub fn allocate_window(&self, words: usize, promise: Option<&CStr>) -> Result<Window<'_>> {
        let mut info = self.no_info;
        // SAFETY: the arguments match MPI's declarations.
        let window = unsafe {
            if let Some(key) = promise {
                call!(self, "MPI_Info_create", &raw mut info);
                call!(self, "MPI_Info_set", info, key.as_ptr(), c"true".as_ptr());
            }
            let window = self.allocate_on(self.world, words, info)?;
            if promise.is_some() {
                call!(self, "MPI_Info_free", &raw mut info);
            }
            window
        };
        self.barrier().map(|()| window)
    }

    /// A window of this rank alone. A failure to make it is not fatal.
    pub fn own_window(&self) -> Result<Window<'_>> {
        self.allocate_on(self.alone, 1, self.no_info)
    }

    fn allocate_on(&self, comm: Handle, words: usize, info: Handle) -> Result<Window<'_>> {
        let (mut base, mut handle) = (null_mut::<i64>(), null_mut());
        // SAFETY: the arguments match MPI's declaration, and the call has returned that many words.
        unsafe {
            call!(self, "MPI_Win_allocate", 8 * words, 8, info, comm, &raw mut base, &raw mut handle);
            base.write_bytes(0, words);
        }
        Ok(Window { mpi: self, handle, base, words })
    }

    /// A window of one word of the program's own memory.
    pub fn create_window(&self) -> Result<Window<'_>> {
        let (base, mut handle) = (ptr::from_mut(Box::leak(Box::new(0i64))), null_mut());
        // SAFETY: the arguments match MPI's declaration, and the memory lives forever.
        unsafe { call!(self, "MPI_Win_create", base, 8isize, 8, self.no_info, self.world, &raw mut handle) };
        Ok(Window { mpi: self, handle, base, words: 1 })
    }

    pub fn finalize(self) -> Result<()> {
        // SAFETY: it takes no arguments.
        unsafe { call!(self, "MPI_Finalize") };
        Ok(())
    }
}

impl Barrier<'_> {
    /// Whether all ranks have entered it.
    pub fn is_complete(&mut self) -> Result<bool> {
        let mut is_complete: c_int = 0;
        // SAFETY: the arguments match MPI's declaration, which allows the null request that a completion leaves.
        unsafe { call!(self.mpi, "MPI_Test", &raw mut self.request, &raw mut is_complete, IGNORED_STATUS) };
        Ok(is_complete != 0)
    }
}

impl Window<'_> {
    /// This rank's part.
    pub fn words(&self) -> &[AtomicI64] {
        // SAFETY: the memory is aligned and initialised, and lasts until `free` consumes the window.
        unsafe { slice::from_raw_parts(self.base.cast(), self.words) }
    }

    pub fn put(&self, target: usize, word: usize, values: &[i64]) -> Result<()> {
        let (from, count, int64) = (values.as_ptr(), c_int::try_from(values.len())?, self.mpi.int64);
        // SAFETY: the arguments match MPI's declaration, and the values outlive the flush.
        unsafe { call!(self.mpi, "MPI_Put", from, count, int64, target as c_int, word, count, int64, self.handle) };
        self.flush(target)
    }

    pub fn get(&self, target: usize, word: usize, values: &mut [i64]) -> Result<()> {
        let (to, count, int64) = (values.as_mut_ptr(), c_int::try_from(values.len())?, self.mpi.int64);
        // SAFETY: the arguments match MPI's declaration, and the values outlive the flush.
        unsafe { call!(self.mpi, "MPI_Get", to, count, int64, target as c_int, word, count, int64, self.handle) };
        self.flush(target)
    }

    pub fn get_word(&self, target: usize, word: usize) -> Result<i64> {
        let mut value = [0];
        self.get(target, word, &mut value).map(|()| value[0])
    }

    pub fn add(&self, target: usize, word: usize, values: &[i64]) -> Result<()> {
        let (mpi, from, count, rank) = (self.mpi, values.as_ptr(), c_int::try_from(values.len())?, target as c_int);
        // SAFETY: the arguments match MPI's declaration, and the values outlive the flush.
        unsafe {
            call!(mpi, "MPI_Accumulate", from, count, mpi.int64, rank, word, count, mpi.int64, mpi.sum, self.handle)
        };
        self.flush(target)
    }

    /// Adds `value` at the target, and returns what was there before.
    pub fn fetch_add(&self, target: usize, word: usize, value: i64) -> Result<i64> {
        let mut before = 0i64;
        let (mpi, from, to) = (self.mpi, &raw const value, &raw mut before);
        // SAFETY: the arguments match MPI's declaration, and both values outlive the flush.
        unsafe { call!(mpi, "MPI_Fetch_and_op", from, to, mpi.int64, target as c_int, word, mpi.sum, self.handle) };
        self.flush(target).map(|()| before)
    }

    /// It ends the use of the buffers also if it fails.
    fn flush(&self, target: usize) -> Result<()> {
        // SAFETY: the arguments match MPI's declaration.
        unsafe { call!(self.mpi, "MPI_Win_flush", target as c_int, self.handle) };
        Ok(())
    }

    /// Runs `operations` under the target's exclusive lock.
    pub fn locked<T>(&self, target: usize, operations: impl FnOnce() -> Result<T>) -> Result<T> {
        // SAFETY: the arguments match MPI's declaration.
        unsafe { call!(self.mpi, "MPI_Win_lock", LOCK_EXCLUSIVE, target as c_int, 0, self.handle) };
        let outcome = operations()?;
        // SAFETY: the arguments match MPI's declaration.
        unsafe { call!(self.mpi, "MPI_Win_unlock", target as c_int, self.handle) };
        Ok(outcome)
    }

    /// Runs `operations` in an epoch towards all ranks that takes no lock.
    pub fn unlocked<T>(&self, operations: impl FnOnce() -> Result<T>) -> Result<T> {
        // SAFETY: the arguments match MPI's declaration.
        unsafe { call!(self.mpi, "MPI_Win_lock_all", MODE_NOCHECK, self.handle) };
        let outcome = operations()?;
        // SAFETY: the argument matches MPI's declaration.
        unsafe { call!(self.mpi, "MPI_Win_unlock_all", self.handle) };
        Ok(outcome)
    }

    /// Makes errors of the window's calls no longer fatal.
    pub fn return_errors(&self) -> Result<()> {
        // SAFETY: the arguments match MPI's declaration.
        unsafe { call!(self.mpi, "MPI_Win_set_errhandler", self.handle, self.mpi.errors_return) };
        Ok(())
    }

    pub fn name(&self) -> Result<String> {
        let (mut name, mut length) = ([0u8; TEXT_BYTES], 0);
        // SAFETY: the arguments match MPI's declaration, and the buffer exceeds MPI_MAX_OBJECT_NAME.
        unsafe { call!(self.mpi, "MPI_Win_get_name", self.handle, name.as_mut_ptr(), &raw mut length) };
        text(&name)
    }

    /// The info key `osc_ucx_version`, which only this project's component sets.
    pub fn version(&self) -> Result<Option<String>> {
        let (mut info, mut value, mut found) = (null_mut::<c_void>(), [0u8; 256], 0);
        let key = c"osc_ucx_version".as_ptr();
        // SAFETY: the arguments match MPI's declarations, and the buffer holds the length given and a zero.
        unsafe {
            call!(self.mpi, "MPI_Win_get_info", self.handle, &raw mut info);
            call!(self.mpi, "MPI_Info_get", info, key, 255, value.as_mut_ptr(), &raw mut found);
            call!(self.mpi, "MPI_Info_free", &raw mut info);
        }
        (found != 0).then(|| text(&value)).transpose()
    }

    pub fn free(mut self) -> Result<()> {
        // SAFETY: the argument matches MPI's declaration.
        unsafe { call!(self.mpi, "MPI_Win_free", &raw mut self.handle) };
        Ok(())
    }
}

fn text(buffer: &[u8]) -> Result<String> {
    Ok(CStr::from_bytes_until_nul(buffer)?.to_string_lossy().into())
}
