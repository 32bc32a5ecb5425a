//! The few MPI calls of the self-test, looked up at run time. An MPI error is fatal, so none returns one.

use std::ffi::{CStr, c_int, c_void};
use std::path::Path;
use std::ptr::{self, null_mut};

use anyhow::Result;
use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};

type Handle = *mut c_void;

const LOCK_EXCLUSIVE: c_int = 1;

/// Calls an MPI function whose parameters have the types of the arguments.
macro_rules! call {
    ($mpi:expr, $name:literal $(, $argument:expr)*) => {
        $mpi.library.get::<unsafe extern "C" fn($(call!(@type $argument)),*) -> c_int>($name.as_bytes())?($($argument),*)
    };
    (@type $argument:expr) => { _ };
}

pub struct Mpi {
    library: &'static Library,
    world: Handle,
    int64: Handle,
    sum: Handle,
    no_info: Handle,
}

/// A window of one 64-bit integer on each rank.
pub struct Window<'a> {
    mpi: &'a Mpi,
    handle: Handle,
}

impl Mpi {
    pub fn init(libmpi: &Path) -> Result<Self> {
        // SAFETY: the file is Open MPI's library, and a predefined handle is the address of a symbol.
        unsafe {
            let library = &*Box::leak(Box::new(Library::open(Some(libmpi), RTLD_NOW | RTLD_GLOBAL)?));
            let handle = |name: &str| library.get::<Handle>(name.as_bytes()).map(|symbol| symbol.into_raw());
            let mpi = Self {
                library,
                world: handle("ompi_mpi_comm_world")?,
                int64: handle("ompi_mpi_int64_t")?,
                sum: handle("ompi_mpi_op_sum")?,
                no_info: handle("ompi_mpi_info_null")?,
            };
            call!(mpi, "MPI_Init", null_mut::<c_int>(), null_mut::<c_void>());
            Ok(mpi)
        }
    }

    pub fn rank(&self) -> Result<c_int> {
        let mut rank = 0;
        // SAFETY: the arguments match MPI's declaration.
        unsafe { call!(self, "MPI_Comm_rank", self.world, &raw mut rank) };
        Ok(rank)
    }

    pub fn barrier(&self) -> Result<()> {
        // SAFETY: the argument matches MPI's declaration.
        unsafe { call!(self, "MPI_Barrier", self.world) };
        Ok(())
    }

    pub fn broadcast(&self, values: &mut [i64], root: c_int) -> Result<()> {
        // SAFETY: the arguments match MPI's declaration, and the buffer holds the count.
        unsafe { call!(self, "MPI_Bcast", values.as_mut_ptr(), values.len() as c_int, self.int64, root, self.world) };
        Ok(())
    }

    pub fn allocate_window(&self) -> Result<Window<'_>> {
        let (mut base, mut handle) = (null_mut::<i64>(), null_mut());
        // SAFETY: the arguments match MPI's declaration.
        unsafe { call!(self, "MPI_Win_allocate", 8isize, 8, self.no_info, self.world, &raw mut base, &raw mut handle) };
        Ok(Window { mpi: self, handle })
    }

    pub fn create_window(&self) -> Result<Window<'_>> {
        let (base, mut handle) = (ptr::from_mut(Box::leak(Box::new(0i64))), null_mut());
        // SAFETY: the arguments match MPI's declaration, and the memory lives forever.
        unsafe { call!(self, "MPI_Win_create", base, 8isize, 8, self.no_info, self.world, &raw mut handle) };
        Ok(Window { mpi: self, handle })
    }

    pub fn finalize(self) -> Result<()> {
        // SAFETY: it takes no arguments.
        unsafe { call!(self, "MPI_Finalize") };
        Ok(())
    }
}

impl Window<'_> {
    pub fn put(&self, target: c_int, value: i64) -> Result<()> {
        let (mpi, from) = (self.mpi, &raw const value);
        self.locked(target, || {
            // SAFETY: the arguments match MPI's declaration, and the value outlives the epoch.
            Ok(unsafe { call!(mpi, "MPI_Put", from, 1, mpi.int64, target, 0isize, 1, mpi.int64, self.handle) })
        })
    }

    /// Adds `value` at the target, and returns what was there before.
    pub fn fetch_add(&self, target: c_int, value: i64) -> Result<i64> {
        let mut before = 0i64;
        let (mpi, from, to) = (self.mpi, &raw const value, &raw mut before);
        self.locked(target, || {
            // SAFETY: the arguments match MPI's declaration, and both values outlive the epoch.
            Ok(unsafe { call!(mpi, "MPI_Fetch_and_op", from, to, mpi.int64, target, 0isize, mpi.sum, self.handle) })
        })?;
        Ok(before)
    }

    fn locked(&self, target: c_int, operation: impl FnOnce() -> Result<c_int>) -> Result<()> {
        // SAFETY: the arguments match MPI's declarations.
        unsafe {
            call!(self.mpi, "MPI_Win_lock", LOCK_EXCLUSIVE, target, 0, self.handle);
            operation()?;
            call!(self.mpi, "MPI_Win_unlock", target, self.handle);
        }
        Ok(())
    }

    pub fn name(&self) -> Result<String> {
        let (mut name, mut length) = ([0u8; 256], 0);
        // SAFETY: the arguments match MPI's declaration, and the buffer exceeds MPI_MAX_OBJECT_NAME.
        unsafe { call!(self.mpi, "MPI_Win_get_name", self.handle, name.as_mut_ptr(), &raw mut length) };
        text(&name)
    }

    pub fn info(&self, key: &CStr) -> Result<Option<String>> {
        let (mut info, mut value, mut found) = (null_mut::<c_void>(), [0u8; 256], 0);
        // SAFETY: the arguments match MPI's declarations, and the buffer holds the length given and a zero.
        unsafe {
            call!(self.mpi, "MPI_Win_get_info", self.handle, &raw mut info);
            call!(self.mpi, "MPI_Info_get", info, key.as_ptr(), 255, value.as_mut_ptr(), &raw mut found);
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
