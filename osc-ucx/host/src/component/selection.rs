//! The parameters by which a job selects components, and the name `ucx` in them on Open MPI 4.
//!
//! An install under a prefix comes after Open MPI's own components in the search path, so there it is named `ucxrs`.
//! Version 4 has no aliases. Our hook runs before the host reads the `osc` parameter, and adds that name to it instead.

use std::ffi::{OsString, c_char, c_int};
use std::sync::atomic::AtomicPtr;
use std::{env, ptr};

use ffi_headers::mca;
use parking_lot::Mutex;

use crate::library::{file_of, own_file, symbol};
use crate::params::registry::{self, Value};
use crate::params::table::Kind;

const VARIABLE: &str = "OMPI_MCA_osc";
/// `MCA_BASE_VAR_SOURCE_OVERRIDE`: the environment cannot change such a value, and the host warns if it tries.
const SOURCE_OVERRIDE: c_int = 5;
/// `MCA_BASE_VAR_SCOPE_ALL_EQ`, which the host gives to every selection.
const SCOPE_ALL_EQ: c_int = 6;

/// What the variable was before the hook changed it, until it is put back.
static REPLACED: Mutex<Option<Option<OsString>>> = Mutex::new(None);

/// Whether the job has asked for this component, by its name or by giving it a priority.
pub fn is_named() -> bool {
    let has_priority = registry::chosen("osc_ucx_priority", Kind::Unsigned(0)).is_some();
    has_priority || requires("osc", "ucx") || requires("osc", "ucxrs")
}

/// Whether the framework's selection is a list of components to use, and has this one.
pub(super) fn requires(framework: &str, component: &str) -> bool {
    selection_of(framework).is_some_and(|list| !list.text.starts_with('^') && lists(&list.text, component))
}

/// The selection of a framework, if somebody has set it.
fn selection_of(framework: &str) -> Option<Value> {
    registry::chosen(framework, Kind::Text(c""))
}

/// Makes `ucx` in the `osc` parameter stand for `ucxrs` too, if that lies beside the hook. Only for the hook's register.
pub(super) fn extend_to_own_name() {
    let Some(own) = own_file() else { return };
    // Where the stock component is built in, `ucx` is documented to select that one.
    let is_stock_built_in = file_of(symbol(c"mca_osc_ucx_component")).is_some_and(|file| file != own);
    if is_stock_built_in || !own.with_file_name("mca_osc_ucxrs.so").exists() {
        return;
    }
    register_osc_early();
    let setting = selection_of("osc").filter(|setting| setting.source != SOURCE_OVERRIDE);
    if let Some(extended) = setting.and_then(|setting| with_own_name(&setting.text, setting.file.as_deref())) {
        REPLACED.lock().get_or_insert_with(|| env::var_os(VARIABLE));
        // SAFETY: the host sets variables itself while it starts, so no other thread may use the environment now.
        unsafe { env::set_var(VARIABLE, extended) };
    }
}

/// Puts the variable back, since a child of this process may not find `ucxrs`. Only for the osc component's register.
pub(super) fn restore_environment() {
    // SAFETY: as in `extend_to_own_name`.
    unsafe {
        match REPLACED.lock().take() {
            Some(Some(value)) => env::set_var(VARIABLE, value),
            Some(None) => env::remove_var(VARIABLE),
            None => (),
        }
    }
}

/// The `osc` parameter with `ucxrs` added, for a copy that has joined.
pub(super) fn extended() -> Option<String> {
    selection_of("osc").and_then(|setting| with_own_name(&setting.text, setting.file.as_deref()))
}

/// The selection with `ucxrs` added, if its `ucx` means this component too.
fn with_own_name(selection: &str, file: Option<&str>) -> Option<String> {
    // A distribution's exclusion is meant for the stock component: whoever loads an install wants this one.
    let is_for_stock =
        selection.starts_with('^') && file.is_some_and(|file| file.ends_with("/openmpi-mca-params.conf"));
    (lists(selection, "ucx") && !lists(selection, "ucxrs") && !is_for_stock).then(|| format!("{selection},ucxrs"))
}

fn lists(selection: &str, component: &str) -> bool {
    selection.trim_start_matches('^').split(',').any(|name| name.trim() == component)
}

/// Has the host look the `osc` parameter up. It does so again when the framework registers it with its own storage.
fn register_osc_early() {
    static STORAGE: AtomicPtr<c_char> = AtomicPtr::new(ptr::null_mut());
    // SAFETY: the storage holds a null string and lives forever, and the host copies the other strings.
    unsafe {
        STORAGE.as_ptr().write(ptr::null_mut());
        mca::mca_base_var_register(
            c"ompi".as_ptr(),
            c"osc".as_ptr(),
            ptr::null(),
            ptr::null(),
            c"The osc components to use, or after ^ those to leave out. By default all are used".as_ptr(),
            mca::MCA_BASE_VAR_TYPE_STRING,
            ptr::null_mut(),
            mca::MCA_BASE_VAR_BIND_NO_OBJECT,
            mca::MCA_BASE_VAR_FLAG_SETTABLE,
            mca::OPAL_INFO_LVL_1,
            SCOPE_ALL_EQ,
            STORAGE.as_ptr().cast(),
        );
    }
}

#[test]
fn only_a_distributions_exclusion_spares_this_component() {
    let (system, user) = (Some("/etc/openmpi/openmpi-mca-params.conf"), Some("/home/a/.openmpi/mca-params.conf"));
    assert_eq!(with_own_name("^ucx,pt2pt", system), None);
    assert_eq!(with_own_name("^ucx", user).as_deref(), Some("^ucx,ucxrs"));
    assert_eq!(with_own_name("sm,ucx", system).as_deref(), Some("sm,ucx,ucxrs"));
    assert_eq!(["sm", "ucx,ucxrs", "^pt2pt"].map(|selection| with_own_name(selection, None)), [None, None, None]);
}
