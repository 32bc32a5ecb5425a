//! How the checker takes the place of a function, and finds the one that it has displaced.
//!
//! A panic cannot leave an `extern "C"` function: it ends the process.

use std::ffi::{CStr, CString};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The return address of a call, which an entry point gets as its last argument.
///
/// Rust cannot ask for that address, and walking the stack takes a microsecond. So a stub of two instructions copies it
/// to the first floating-point register, which is free whatever the number of the other arguments.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Caller(f64);

impl Caller {
    #[inline(always)]
    pub fn address(self) -> usize {
        self.0.to_bits() as usize
    }
}

/// Defines a stub that jumps to `$body`, a C function with no floating-point argument other than a [`Caller`].
macro_rules! stub {
    ($(#[$attribute:meta])* $name:ident => $body:path) => {
        $(#[$attribute])*
        #[unsafe(naked)]
        unsafe extern "C" fn $name() {
            #[cfg(target_arch = "x86_64")]
            std::arch::naked_asm!("movq xmm0, [rsp]", "jmp {}", sym $body);
            #[cfg(target_arch = "aarch64")]
            std::arch::naked_asm!("fmov d0, x30", "b {}", sym $body);
        }
    };
}

/// Exports `$body` through a stub, under the name that the parts make up.
macro_rules! export {
    ($($part:expr),+ => $body:path) => {
        const _: () = {
            stub!(#[unsafe(export_name = concat!($($part),+))] exported => $body);
        };
    };
}

/// The address of a displaced function. `$find` looks for the name that the parts make up, the first time.
macro_rules! displaced {
    ($find:path, $($part:expr),+) => {{
        static ADDRESS: std::sync::atomic::AtomicUsize = std::sync::atomic::AtomicUsize::new(0);
        $crate::entry::remembered(&ADDRESS, concat!($($part),+, "\0"), $find)
    }};
}

/// This takes no lock, since `free` comes here.
#[inline(always)]
pub fn remembered(known: &AtomicUsize, name: &str, find: fn(&CStr) -> usize) -> usize {
    if known.load(Relaxed) == 0 {
        known.fetch_max(find(CStr::from_bytes_until_nul(name.as_bytes()).unwrap_or_default()), Relaxed);
    }
    known.load(Relaxed)
}

fn look_up(scope: *mut libc::c_void, name: &CStr) -> usize {
    // SAFETY: the scope is one of the loader's own, or a handle that is never closed.
    unsafe { libc::dlsym(scope, name.as_ptr()) }.addr()
}

/// The definition that the program would use without this library, or zero.
pub fn next(name: &CStr) -> usize {
    look_up(libc::RTLD_NEXT, name)
}

/// The same in the C library. On x86-64 it also has condition variables of an older layout, which `dlsym` may choose.
pub fn in_libc(name: &CStr) -> usize {
    let is_versioned = name.to_bytes().starts_with(b"pthread_cond_");
    // SAFETY: both are C strings.
    let current =
        is_versioned.then(|| unsafe { libc::dlvsym(libc::RTLD_NEXT, name.as_ptr(), c"GLIBC_2.3.2".as_ptr()) });
    current.filter(|found| !found.is_null()).map_or_else(|| next(name), |found| found.addr())
}

/// The same in MPI. Python loads that privately, so it is first made visible to all.
pub fn in_mpi(name: &CStr) -> usize {
    static PRIVATE: LazyLock<usize> = LazyLock::new(|| {
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap_or_default();
        let mut files = maps.lines().filter_map(|line| line.find('/').map(|start| &line[start..]));
        let file = files
            .find(|file| ["/libmpi.", "/libmpi-", "/libmpich", "/libmpi_abi."].iter().any(|name| file.contains(name)));
        file.and_then(|file| CString::new(file).ok()).map_or(0, |file| open(&file, libc::RTLD_NOLOAD))
    });
    match next(name) {
        0 if next(c"PMPI_Init") == 0 && *PRIVATE != 0 => look_up(*PRIVATE as _, name),
        found => found,
    }
}

/// The same in a compiler's run-time library. The linker drops libgomp if all calls to it are wrapped.
pub fn in_runtime(name: &CStr) -> usize {
    let found = match look_up(libc::RTLD_DEFAULT, name) {
        0 => look_up(open(c"libgomp.so.1", 0) as _, name),
        found => found,
    };
    assert!(
        found != 0,
        "osc-ucx check: no shared library has {name:?}; do not link the compiler's libraries statically"
    );
    found
}

fn open(file: &CStr, flags: libc::c_int) -> usize {
    // SAFETY: the name is a C string, and the library is one that the program was built for.
    unsafe { libc::dlopen(file.as_ptr(), libc::RTLD_LAZY | libc::RTLD_GLOBAL | flags) }.expose_provenance()
}
