//! The functions of NVIDIA's driver, looked up at run time, so that one library serves hosts with and without it.

use libloading::Library;
use osc_proto::{Result, error};
use std::ffi::{c_char, c_int, c_uint, c_void};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// A `CUresult`.
#[repr(transparent)]
#[derive(Clone, Copy, PartialEq, Eq)]
#[must_use]
pub struct Status(c_int);

impl Status {
    pub const SUCCESS: Self = Self(0);
    pub const NOT_INITIALIZED: Self = Self(3);
    pub const NOT_READY: Self = Self(600);
    pub const ALREADY_REGISTERED: Self = Self(712);
    const NOT_SUPPORTED: Self = Self(801);

    pub fn check(self, call: &str) -> Result<()> {
        if self == Self::SUCCESS { Ok(()) } else { Err(error!(Other, "{call} failed with CUDA error {}", self.0)) }
    }
}

/// A `CUcontext`: the state of one GPU in this process. A thread needs a current one for most calls. 0 is none.
pub type Context = usize;
/// A `CUstream`: a queue of work for a GPU.
pub type Stream = usize;

pub const MEMORY_TYPE_HOST: c_uint = 1;
pub const MEMORY_TYPE_DEVICE: c_uint = 2;
/// The driver tells from the address where the memory is.
pub const MEMORY_TYPE_UNIFIED: c_uint = 4;
pub const STREAM_NON_BLOCKING: c_uint = 1;
/// The driver takes this for the highest priority that it has.
pub const URGENT: c_int = -100;
pub const LAZY_ENABLE_PEER_ACCESS: c_uint = 1;
pub const ACCESS_IN_STREAM_ORDER: c_uint = 1;
pub const CONTEXT_MAP_HOST: c_uint = 0x08;
pub const CONTEXT_SYNC_MEMOPS: c_uint = 0x80;
pub const CAPTURE_MODE_RELAXED: c_int = 2;
pub const REGISTER_PORTABLE_AND_MAPPED: c_uint = 3;
pub const HANDLE_TYPE_DESCRIPTOR: c_uint = 1;

/// Values of `CUpointer_attribute`.
pub mod attribute {
    use std::ffi::c_int;

    pub const CONTEXT: c_int = 1;
    pub const MEMORY_TYPE: c_int = 2;
    pub const SYNC_MEMOPS: c_int = 6;
    pub const BUFFER_ID: c_int = 7;
    pub const IS_MANAGED: c_int = 8;
    pub const DEVICE_ORDINAL: c_int = 9;
    pub const RANGE_START: c_int = 11;
    pub const RANGE_SIZE: c_int = 12;
    pub const POOL: c_int = 17;
    pub const MAPPING_SIZE: c_int = 18;
    pub const MAPPING_START: c_int = 19;
}

/// A `CUipcMemHandle` or a `CUmemPoolPtrExportData`: names an allocation to other processes of the host.
#[repr(C)]
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, FromBytes, IntoBytes, Immutable)]
pub struct Handle(pub [u8; 64]);

/// One side of a [`Copy2d`].
#[repr(C)]
#[derive(Default)]
pub struct Side {
    pub x: usize,
    pub y: usize,
    pub memory_type: c_uint,
    pub host: usize,
    pub address: u64,
    pub array: usize,
    pub pitch: u64,
}

/// A `CUDA_MEMCPY2D`.
#[repr(C)]
pub struct Copy2d {
    pub from: Side,
    pub to: Side,
    pub width: usize,
    pub height: usize,
}

/// A `CUmemcpyAttributes`.
#[repr(C)]
pub struct CopyAttributes {
    pub source_order: c_uint,
    pub hints_and_flags: [c_uint; 5],
}

/// A `CUmemAccessDesc`.
#[repr(C)]
pub struct Access {
    location_type: c_uint,
    device: c_int,
    flags: c_uint,
}

impl Access {
    pub fn read_and_write(device: c_int) -> Self {
        Self { location_type: 1, device, flags: 3 }
    }
}

/// An optional function that the driver lacks is one that answers "not supported".
macro_rules! functions {
    (required { $($name:ident = $symbol:literal: fn($($argument:ty),*);)* }
     optional { $($later:ident = $later_symbol:literal: fn($($later_argument:ty),*);)* }) => {
        pub struct Api {
            $(pub $name: unsafe extern "C" fn($($argument),*) -> Status,)*
            $(pub $later: unsafe extern "C" fn($($later_argument),*) -> Status,)*
            _library: Library,
        }

        impl Api {
            /// None where the driver is not installed. Loading it does not start it.
            pub fn load() -> Option<Self> {
                // SAFETY: the signatures are those of `cuda.h`, and the library lives as long as the pointers.
                unsafe {
                    let library = Library::new("libcuda.so.1").ok()?;
                    Some(Self {
                        $($name: *library.get($symbol.as_bytes()).ok()?,)*
                        $($later: {
                            unsafe extern "C" fn lacking($(_: $later_argument),*) -> Status {
                                Status::NOT_SUPPORTED
                            }
                            library.get($later_symbol.as_bytes()).map_or(lacking as _, |symbol| *symbol)
                        },)*
                        _library: library,
                    })
                }
            }
        }
    };
}

functions! {
    required {
        get_attributes = "cuPointerGetAttributes": fn(c_uint, *const c_int, *const *mut c_void, u64);
        set_attribute = "cuPointerSetAttribute": fn(*const c_uint, c_int, u64);
        get_range = "cuMemGetAddressRange_v2": fn(*mut u64, *mut usize, u64);
        get_device = "cuDeviceGet": fn(*mut c_int, c_int);
        retain_primary_context = "cuDevicePrimaryCtxRetain": fn(*mut Context, c_int);
        current_context = "cuCtxGetCurrent": fn(*mut Context);
        push_context = "cuCtxPushCurrent_v2": fn(Context);
        pop_context = "cuCtxPopCurrent_v2": fn(*mut Context);
        create_stream = "cuStreamCreate": fn(*mut Stream, c_uint);
        await_stream = "cuStreamSynchronize": fn(Stream);
        copy = "cuMemcpyAsync": fn(u64, u64, usize, Stream);
        get_handle = "cuIpcGetMemHandle": fn(*mut Handle, u64);
        open_handle = "cuIpcOpenMemHandle_v2": fn(*mut u64, Handle, c_uint);
        close_handle = "cuIpcCloseMemHandle": fn(u64);
    }
    optional {
        start = "cuInit": fn(c_uint);
        context_id = "cuCtxGetId": fn(Context, *mut u64);
        context_device = "cuCtxGetDevice": fn(*mut c_int);
        get_flags = "cuCtxGetFlags": fn(*mut c_uint);
        set_flags = "cuCtxSetFlags": fn(c_uint);
        exchange_capture_mode = "cuThreadExchangeStreamCaptureMode": fn(*mut c_int);
        allocate = "cuMemAlloc_v2": fn(*mut u64, usize);
        free = "cuMemFree_v2": fn(u64);
        fill = "cuMemsetD8_v2": fn(u64, u8, usize);
        allocate_pinned = "cuMemAllocHost_v2": fn(*mut u64, usize);
        register = "cuMemHostRegister_v2": fn(u64, usize, c_uint);
        unregister = "cuMemHostUnregister": fn(u64);
        registered_address = "cuMemHostGetDevicePointer_v2": fn(*mut u64, u64, c_uint);
        create_urgent_stream = "cuStreamCreateWithPriority": fn(*mut Stream, c_uint, c_int);
        stream_context = "cuStreamGetCtx": fn(Stream, *mut Context);
        query_stream = "cuStreamQuery": fn(Stream);
        is_capturing = "cuStreamIsCapturing": fn(Stream, *mut c_int);
        store_word = "cuStreamWriteValue64_v2": fn(Stream, u64, u64, c_uint);
        await_word = "cuStreamWaitValue64_v2": fn(Stream, u64, u64, c_uint);
        load_module = "cuModuleLoadData": fn(*mut usize, *const c_char);
        get_function = "cuModuleGetFunction": fn(*mut usize, usize, *const c_char);
        launch = "cuLaunchKernel":
            fn(usize, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, Stream, *const *const c_void, usize);
        export_pool = "cuMemPoolExportToShareableHandle": fn(*mut c_int, usize, c_uint, u64);
        import_pool = "cuMemPoolImportFromShareableHandle": fn(*mut usize, usize, c_uint, u64);
        allow_pool = "cuMemPoolSetAccess": fn(usize, *const Access, usize);
        destroy_pool = "cuMemPoolDestroy": fn(usize);
        export_pointer = "cuMemPoolExportPointer": fn(*mut Handle, u64);
        import_pointer = "cuMemPoolImportPointer": fn(*mut u64, usize, *const Handle);
        retain_chunk = "cuMemRetainAllocationHandle": fn(*mut u64, u64);
        release_chunk = "cuMemRelease": fn(u64);
        export_chunk = "cuMemExportToShareableHandle": fn(*mut c_int, u64, c_uint, u64);
        import_chunk = "cuMemImportFromShareableHandle": fn(*mut u64, usize, c_uint);
        reserve_addresses = "cuMemAddressReserve": fn(*mut u64, usize, usize, u64, u64);
        free_addresses = "cuMemAddressFree": fn(u64, usize);
        map = "cuMemMap": fn(u64, usize, usize, u64, u64);
        unmap = "cuMemUnmap": fn(u64, usize);
        allow = "cuMemSetAccess": fn(u64, usize, *const Access, usize);
        copy_2d = "cuMemcpy2DAsync_v2": fn(*const Copy2d, Stream);
        copy_batch = "cuMemcpyBatchAsync":
            fn(*const u64, *const u64, *const usize, usize, *const CopyAttributes, *const usize, usize, *mut usize, Stream);
    }
}
