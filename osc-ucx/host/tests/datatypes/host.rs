//! Safe wrappers of the MPI calls that the tests make. An error in any of them aborts the process.

use std::ffi::CString;
use std::ptr::null_mut;
use std::sync::Arc;

use ffi_headers::mpi::{self, MPI_Datatype};
use ompi_host::datatype::{self, Datatype, DatatypeError};
use osc_data::{Element, Layout};

/// Calls a constructor, whose last argument is the new handle, and commits the result.
macro_rules! create {
    ($constructor:ident($($argument:expr),*)) => {{
        let mut handle = std::ptr::null_mut();
        // SAFETY: the tests pass live handles, and arrays of the lengths that they state.
        unsafe {
            ffi_headers::mpi::$constructor($($argument,)* &mut handle);
            ffi_headers::mpi::PMPI_Type_commit(&mut handle);
        }
        handle
    }};
}
pub(crate) use create;

/// The host's AVX reductions are left out, because they saturate narrow sums.
pub fn start() {
    let mut provided = 0;
    // SAFETY: the only test of this process is the only thread that touches the environment, and MPI starts once.
    unsafe {
        for (name, value) in
            [("ess_singleton_isolated", "1"), ("pml", "ob1"), ("btl", "self"), ("osc", "sm"), ("op", "^avx")]
        {
            std::env::set_var(format!("OMPI_MCA_{name}"), value);
        }
        mpi::PMPI_Init_thread(null_mut(), null_mut(), mpi::MPI_THREAD_MULTIPLE as i32, &mut provided);
    }
    assert_eq!(provided, mpi::MPI_THREAD_MULTIPLE as i32);
}

pub fn finish() {
    ompi_host::datatype::reset();
    // SAFETY: MPI was started.
    assert_eq!(unsafe { mpi::PMPI_Finalize() }, 0);
}

/// The handle whose global is `ompi_mpi_NAME`; null if this host lacks it.
pub fn handle<T>(name: &str) -> *mut T {
    let symbol = CString::new(format!("ompi_mpi_{name}")).unwrap();
    // SAFETY: the name is a C string.
    unsafe { libc::dlsym(libc::RTLD_DEFAULT, symbol.as_ptr()).cast() }
}

pub fn is_x87(element: Element) -> bool {
    use Element::{ComplexLongDouble, LongDouble, LongDoubleInt};
    cfg!(target_arch = "x86_64") && matches!(element, LongDouble | ComplexLongDouble | LongDoubleInt)
}

pub fn free(mut datatype: MPI_Datatype) {
    // SAFETY: the tests free each of their derived types once.
    unsafe { mpi::PMPI_Type_free(&mut datatype) };
}

pub fn size(datatype: MPI_Datatype) -> usize {
    let mut size = 0;
    // SAFETY: the handle is live.
    unsafe { mpi::PMPI_Type_size_x(datatype, &mut size) };
    size as usize
}

pub fn structure(members: &[(isize, i32, MPI_Datatype)]) -> MPI_Datatype {
    let (places, lengths, types): (Vec<_>, Vec<_>, Vec<_>) = members.iter().copied().collect();
    create!(PMPI_Type_create_struct(members.len() as i32, lengths.as_ptr(), places.as_ptr(), types.as_ptr()))
}

/// Packs `count` items from patterned memory, by the host and by the decoded layout, and compares.
pub fn assert_packs_alike(datatype: MPI_Datatype, count: usize) {
    const MARGIN: i64 = 4096;
    let layout = layout(datatype).unwrap();
    let (bytes, span) = layout.measure(count).unwrap();
    assert_eq!(bytes, size(datatype) * count);
    let memory: Vec<_> =
        (span.start - MARGIN..span.end + MARGIN).map(|at| (at.wrapping_mul(0x9e37_79b9) >> 24) as u8).collect();
    let base = memory.as_ptr().wrapping_offset((MARGIN - span.start) as isize);
    let (mut ours, mut theirs, mut position) = (vec![0u8; bytes], vec![0u8; bytes], 0);
    // SAFETY: `memory` covers the span, and both buffers hold the packed size.
    unsafe {
        osc_data::gather(base, &layout.slice(count, 0, bytes), ours.as_mut_ptr());
        let (out, room) = (theirs.as_mut_ptr().cast(), bytes as i32);
        mpi::PMPI_Pack(base.cast(), count as i32, datatype, out, room, &mut position, handle("comm_self"));
    }
    // Open MPI 5.0 may skip the unused bytes of a `long double`.
    if let Some(element) = layout.element().filter(|&element| is_x87(element)) {
        for at in (0..bytes).filter(|at| at % element.size() % 16 >= 10) {
            theirs[at] = ours[at];
        }
    }
    assert!(ours == theirs, "{count} of {layout:?} packs differently");
}

pub fn layout(handle: MPI_Datatype) -> Result<Arc<Layout>, DatatypeError> {
    // SAFETY: the tests pass only null handles and live datatypes.
    datatype::layout(unsafe { Datatype::from_raw(handle) })
}

pub fn predefined(handle: MPI_Datatype) -> Option<Element> {
    // SAFETY: as in `layout`.
    datatype::predefined(unsafe { Datatype::from_raw(handle) })
}
