//! The calls of NVIDIA's driver that the probe needs, looked up at run time.

use std::ffi::{CStr, c_int, c_void};
use std::ptr::null_mut;

use anyhow::{Result, ensure};
use libloading::Library;

/// Calls a function whose parameters have the types of the arguments, and returns early if it fails.
macro_rules! call {
    ($library:expr, $name:literal $(, $argument:expr)*) => {{
        let function = $library.get::<unsafe extern "C" fn($(call!(@type $argument)),*) -> c_int>($name.as_bytes())?;
        let status = function($($argument),*);
        ensure!(status == 0, "{} failed with CUDA error {status}", $name);
    }};
    (@type $argument:expr) => { _ };
}

pub struct Driver(Library);

/// 64-bit integers on a GPU. They are never freed.
#[derive(Clone, Copy)]
pub struct DeviceWords {
    pub address: *mut i64,
    pub words: usize,
}

/// A GPU whose context is current on this thread, with a stream.
pub struct Gpu {
    library: Library,
    pub name: String,
    pub stream: *mut c_void,
}

impl Driver {
    /// None where the driver is not installed.
    pub fn load() -> Option<Self> {
        // SAFETY: loading the driver does not start it.
        unsafe { Library::new("libcuda.so.1") }.ok().map(Self)
    }

    pub fn count_gpus(&self) -> Result<usize> {
        let mut count: c_int = 0;
        // SAFETY: the arguments match the driver's declarations.
        unsafe {
            call!(self.0, "cuInit", 0u32);
            call!(self.0, "cuDeviceGetCount", &raw mut count);
        }
        ensure!(count > 0, "it sees no GPU");
        Ok(count as usize)
    }

    /// Ranks take the GPUs in turn.
    pub fn open(self, rank: usize) -> Result<Gpu> {
        let (number, library, mut name) = ((rank % self.count_gpus()?) as c_int, self.0, [0u8; 256]);
        let (mut device, mut context, mut stream): (c_int, *mut c_void, *mut c_void) = (0, null_mut(), null_mut());
        // SAFETY: the arguments match the driver's declarations.
        unsafe {
            call!(library, "cuDeviceGet", &raw mut device, number);
            call!(library, "cuDeviceGetName", name.as_mut_ptr(), name.len() as c_int, device);
            call!(library, "cuDevicePrimaryCtxRetain", &raw mut context, device);
            call!(library, "cuCtxPushCurrent_v2", context);
            call!(library, "cuStreamCreate", &raw mut stream, 1u32);
        }
        Ok(Gpu { library, name: CStr::from_bytes_until_nul(&name)?.to_string_lossy().into(), stream })
    }
}

impl Gpu {
    pub fn filled(&self, words: usize, value: i64) -> Result<DeviceWords> {
        let (mut address, values) = (null_mut::<i64>(), vec![value; words]);
        // SAFETY: the arguments match the driver's declaration, and both sides hold the words.
        unsafe {
            call!(self.library, "cuMemAlloc_v2", &raw mut address, 8 * words);
            self.copy_words(address, values.as_ptr(), words)?;
        }
        Ok(DeviceWords { address, words })
    }

    pub fn read(&self, memory: DeviceWords) -> Result<Vec<i64>> {
        let mut values = vec![0; memory.words];
        // SAFETY: both sides hold the words.
        unsafe { self.copy_words(values.as_mut_ptr(), memory.address, memory.words) }.map(|()| values)
    }

    pub fn copy(&self, to: DeviceWords, from: DeviceWords) -> Result<()> {
        // SAFETY: both sides hold the words.
        unsafe { self.copy_words(to.address, from.address, to.words.min(from.words)) }
    }

    unsafe fn copy_words(&self, to: *mut i64, from: *const i64, words: usize) -> Result<()> {
        // SAFETY: the arguments match the driver's declaration, and the caller vouches for the memory until the wait.
        unsafe { call!(self.library, "cuMemcpyAsync", to, from, 8 * words, self.stream) };
        self.wait()
    }

    pub fn wait(&self) -> Result<()> {
        // SAFETY: the argument matches the driver's declaration.
        unsafe { call!(self.library, "cuStreamSynchronize", self.stream) };
        Ok(())
    }
}
