//! MPI_T performance variables, named `osc_ucx_NAME` on every host.

use std::ffi::{CString, c_int, c_ulonglong, c_void};
use std::ptr;
use std::sync::Arc;

use ffi_headers::mca;
use parking_lot::Mutex;

/// What kind of number a performance variable is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(i32)]
pub enum Class {
    /// Only grows. A handle reads the growth since it was allocated.
    Counter = mca::MCA_BASE_PVAR_CLASS_COUNTER,
    /// A counter of time.
    Timer = mca::MCA_BASE_PVAR_CLASS_TIMER,
    /// How many of something are in use now.
    Level = mca::MCA_BASE_PVAR_CLASS_LEVEL,
}

type Getter = Arc<dyn Fn() -> u64 + Send + Sync>;

static VARIABLES: Mutex<Vec<(CString, Getter)>> = Mutex::new(Vec::new());

/// One callback for each index, since a callback cannot reach its context without the host's private headers.
const READERS: [mca::mca_base_get_value_fn_t; 32] = {
    macro_rules! readers {
        ($($index:literal)*) => { [$(read::<$index>),*] };
    }
    readers!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31)
};

/// Registers a read-only, continuous `unsigned long long`, from the component's register function.
///
/// `get` can be called from any thread, before init and after finalize too. There is room for 32 names.
pub fn register(name: &str, help: &str, class: Class, get: impl Fn() -> u64 + Send + Sync + 'static) {
    let [name, help] = [name, help].map(|text| CString::new(text).unwrap_or_default());
    let mut variables = VARIABLES.lock();
    let index = variables.iter().position(|(known, _)| *known == name).unwrap_or_else(|| {
        variables.push((name.clone(), Arc::new(get)));
        variables.len() - 1
    });
    // SAFETY: the host copies the strings, and the reader writes the type given here.
    unsafe {
        mca::mca_base_pvar_register(
            c"ompi".as_ptr(),
            c"osc".as_ptr(),
            c"ucx".as_ptr(),
            name.as_ptr(),
            help.as_ptr(),
            mca::OPAL_INFO_LVL_4,
            class as c_int,
            mca::MCA_BASE_VAR_TYPE_UNSIGNED_LONG_LONG,
            ptr::null_mut(),
            mca::MCA_BASE_VAR_BIND_NO_OBJECT,
            mca::MCA_BASE_PVAR_FLAG_READONLY | mca::MCA_BASE_PVAR_FLAG_CONTINUOUS,
            READERS[index],
            ptr::null(),
            ptr::null(),
            ptr::null_mut(),
        )
    };
}

unsafe extern "C" fn read<const INDEX: usize>(_: *const c_void, value: *mut c_void, _: *mut c_void) -> c_int {
    // SAFETY: the host passes room for one value of the registered type.
    unsafe { value.cast::<c_ulonglong>().write_unaligned(current(INDEX)) };
    mca::OMPI_SUCCESS
}

#[inline(never)]
fn current(index: usize) -> u64 {
    crate::guard(|| {
        let get = VARIABLES.lock()[index].1.clone();
        get()
    })
}
