//! The calls that the compiler puts before loads and stores, and library functions that load and store.

use std::ffi::{c_int, c_void};
use std::mem::transmute;
use std::sync::atomic::Ordering::Relaxed;

use crate::checker::IS_INSTRUMENTED;
use crate::entry::{self, Caller};
use crate::log::Instruction;
use crate::thread;

#[inline(always)]
pub fn access(caller: Caller, stores: bool, address: usize, size: usize) {
    thread::access(Instruction::new(caller.address(), stores), address as u64, size as u64);
}

#[unsafe(no_mangle)]
extern "C" fn __tsan_init() {
    IS_INSTRUMENTED.store(true, Relaxed);
}

extern "C" fn sized<const STORES: bool, const SIZE: usize>(address: usize, caller: Caller) {
    access(caller, STORES, address, SIZE);
}

extern "C" fn range<const STORES: bool>(address: usize, size: usize, caller: Caller) {
    if size > 0 {
        access(caller, STORES, address, size);
    }
}

macro_rules! sizes {
    ($($size:literal)*) => {$(
        export!("__tsan_read", $size => sized::<false, $size>);
        export!("__tsan_write", $size => sized::<true, $size>);
        export!("__sanitizer_cov_load", $size => sized::<false, $size>);
        export!("__sanitizer_cov_store", $size => sized::<true, $size>);
        export!("__tsan_unaligned_read", $size => sized::<false, $size>);
        export!("__tsan_unaligned_write", $size => sized::<true, $size>);
    )*};
}

sizes!(1 2 4 8 16);
export!("__tsan_read_range" => range::<false>);
export!("__tsan_write_range" => range::<true>);

extern "C" fn nothing() {}

export!("__tsan_func_entry" => nothing);
export!("__tsan_func_exit" => nothing);
export!("__tsan_vptr_read" => nothing);
export!("__tsan_vptr_update" => nothing);
export!("__tsan_ignore_thread_begin" => nothing);
export!("__tsan_ignore_thread_end" => nothing);

unsafe extern "C" fn copy(to: *mut c_void, from: *const c_void, size: usize, caller: Caller) -> *mut c_void {
    range::<false>(from.addr(), size, caller);
    range::<true>(to.addr(), size, caller);
    // SAFETY: the arguments are those of the program's call.
    unsafe { libc::memmove(to, from, size) }
}

unsafe extern "C" fn fill(to: *mut c_void, byte: c_int, size: usize, caller: Caller) -> *mut c_void {
    range::<true>(to.addr(), size, caller);
    // SAFETY: the arguments are those of the program's call.
    unsafe { libc::memset(to, byte, size) }
}

unsafe extern "C" fn fortified_copy(
    to: *mut c_void,
    from: *const c_void,
    size: usize,
    room: usize,
    caller: Caller,
) -> *mut c_void {
    assert!(size <= room, "buffer overflow detected");
    // SAFETY: the arguments are those of the program's call.
    unsafe { copy(to, from, size, caller) }
}

unsafe extern "C" fn fortified_fill(
    to: *mut c_void,
    byte: c_int,
    size: usize,
    room: usize,
    caller: Caller,
) -> *mut c_void {
    assert!(size <= room, "buffer overflow detected");
    // SAFETY: the arguments are those of the program's call.
    unsafe { fill(to, byte, size, caller) }
}

export!("__wrap_memcpy" => copy);
export!("__wrap_memmove" => copy);
export!("__wrap_memset" => fill);
export!("__wrap___memcpy_chk" => fortified_copy);
export!("__wrap___memmove_chk" => fortified_copy);
export!("__wrap___memset_chk" => fortified_fill);
export!("__tsan_memcpy" => copy);
export!("__tsan_memmove" => copy);
export!("__tsan_memset" => fill);

/// gfortran prints a variable by handing its address to the run-time library.
macro_rules! prints {
    ($($name:literal)*) => {$(
        const _: () = {
            unsafe extern "C" fn print(unit: usize, value: usize, size: c_int, caller: Caller) {
                access(caller, false, value, size as usize);
                let address = displaced!(entry::in_runtime, $name);
                // SAFETY: this is the function's signature, and the arguments are those of the program's call.
                unsafe { transmute::<usize, unsafe extern "C" fn(usize, usize, c_int)>(address)(unit, value, size) }
            }
            export!("__wrap_", $name => print);
        };
    )*};
}

prints!("_gfortran_transfer_integer_write" "_gfortran_transfer_real_write" "_gfortran_transfer_logical_write");
