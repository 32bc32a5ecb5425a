//! The MPI functions that the checker defines. Each hands its arguments to a [`Call`](crate::call::Call).
//!
//! The safety condition of each is that its arguments are as MPI prescribes. A place for an answer is read only after
//! the call has succeeded.

/// Defines `MPI_name` and `PMPI_name` for each row. Where the name is followed by `+ c`, it also defines the
/// large-count forms, in which the types `Count` and `Unit` are 64 bits wide.
///
/// A row's body gets the `Call`, a closure that makes the program's call, and the displaced function itself.
macro_rules! mpi_calls {
    ($($name:ident $(+ $large:ident)? ($($argument:ident: $type:ty),*) = |$($given:ident),+| $body:expr;)*) => {$(
        mpi_calls!(@forms $name [$($large)?] { ($($argument: $type),*) ($($given),+) $body });
    )*};
    (@forms $name:ident [] $row:tt) => {
        mpi_calls!(@one "MPI_" $name "" i32 $row);
        mpi_calls!(@one "PMPI_" $name "" i32 $row);
    };
    (@forms $name:ident [c] $row:tt) => {
        mpi_calls!(@forms $name [] $row);
        mpi_calls!(@one "MPI_" $name "_c" i64 $row);
        mpi_calls!(@one "PMPI_" $name "_c" i64 $row);
    };
    (@one $prefix:literal $name:ident $suffix:literal $count:ty {
        ($($argument:ident: $type:ty),*) ($call:ident, $forward:ident $(, $displaced:ident)?) $body:expr
    }) => {
        const _: () = {
            #[allow(dead_code)]
            type Count = $count;
            #[allow(clippy::too_many_arguments, clippy::macro_metavars_in_unsafe, unused_unsafe)]
            unsafe extern "C" fn entry($($argument: $type,)* caller: $crate::entry::Caller) -> std::ffi::c_int {
                let address = displaced!($crate::calls::in_mpi, $prefix, stringify!($name), $suffix);
                // SAFETY: this is the function's signature, and the arguments are those of the program's call.
                unsafe {
                    let displaced = std::mem::transmute::<usize, unsafe extern "C" fn($($type),*) -> std::ffi::c_int>(address);
                    let $forward = || displaced($($argument),*);
                    $(let $displaced = displaced;)?
                    let name = concat!("MPI_", stringify!($name));
                    $crate::call::Call::run(name, caller.address(),
                        |$call| $body).unwrap_or_else(|| displaced($($argument),*))
                }
            }
            export!($prefix, stringify!($name), $suffix => entry);
        };
    };
}

mod collectives;
mod extensions;
mod lifecycle;
mod messages;
mod requests;
mod transfers;
mod windows;

use std::ffi::{CStr, CString, c_int};

use crate::call::{Active, Call};
use crate::entry;
use crate::mpi::{MPI_SUCCESS, Request};

/// mpi4py calls the newer functions that it finds, and it finds the checker's even where MPI lacks them. A large-count
/// call then goes to the plain one, which takes the low half of each count.
fn in_mpi(name: &CStr) -> usize {
    extern "C" fn unsupported() -> c_int {
        ffi_headers::mpi::MPI_ERR_UNSUPPORTED_OPERATION
    }
    let plain = || name.to_bytes().strip_suffix(b"_c").and_then(|plain| CString::new(plain).ok());
    let found = Some(entry::in_mpi(name)).filter(|&found| found != 0).or_else(|| Some(entry::in_mpi(&plain()?)));
    found.filter(|&found| found != 0).unwrap_or(unsupported as *const () as usize)
}

/// Runs `after` if `code` is that of success, and returns the code.
fn then(code: c_int, after: impl FnOnce()) -> c_int {
    if code == MPI_SUCCESS {
        after();
    }
    code
}

/// Follows the request that a call has made, if it has succeeded.
unsafe fn follow(call: &Call, request: *mut Request, (code, active): (c_int, Option<Active>)) -> c_int {
    // SAFETY: a call that succeeds has written its request.
    then(code, || active.into_iter().for_each(|active| call.follow(unsafe { &mut *request }, active)))
}

/// An array of the program, which is empty where MPI will refuse it.
unsafe fn array<'a, T>(start: *const T, count: impl TryInto<usize>) -> &'a [T] {
    match count.try_into() {
        // SAFETY: the program has given an array of that length.
        Ok(count) if !start.is_null() => unsafe { std::slice::from_raw_parts(start, count) },
        _ => &[],
    }
}
