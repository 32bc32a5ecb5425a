//! The host's variable registry.
//!
//! Parameters are registered under the component name `ucx` on every host. One that the stock component or pml/ucx
//! has registered already stays theirs, and is read from their storage.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::sync::atomic::AtomicU64;
use std::{env, ptr};

use ffi_headers::mca;
use parking_lot::Mutex;

use super::table::{COMMON, Kind, OSC, Parameter};

/// One aligned word for each parameter, which the host reads and writes as the parameter's type.
static STORAGE: [AtomicU64; OSC.len() + COMMON.len()] = [const { AtomicU64::new(0) }; OSC.len() + COMMON.len()];

/// The common parameters as the user set them at registration. Their storage can be unloaded with pml/ucx later.
static COMMON_VALUES: Mutex<Vec<(&CStr, String)>> = Mutex::new(Vec::new());

/// A project and a framework.
type Scope = [&'static CStr; 2];
const OSC_SCOPE: Scope = [c"ompi", c"osc"];
const COMMON_SCOPE: Scope = [c"opal", c"opal_common"];

/// What a parameter is set to, and by whom.
pub struct Value {
    pub text: String,
    /// One of the host's `MCA_BASE_VAR_SOURCE_*`.
    pub source: c_int,
    /// The parameter file that sets it.
    pub file: Option<String>,
}

pub fn register() {
    let (osc_storage, common_storage) = STORAGE.split_at(OSC.len());
    for (parameter, storage) in OSC.iter().zip(osc_storage) {
        index_of(&full_name(OSC_SCOPE, parameter)).unwrap_or_else(|| add(OSC_SCOPE, parameter, storage));
    }
    let mut values = Vec::new();
    for (parameter, storage) in COMMON.iter().zip(common_storage) {
        let index =
            index_of(&full_name(COMMON_SCOPE, parameter)).unwrap_or_else(|| add(COMMON_SCOPE, parameter, storage));
        if index >= 0 && index_of(&full_name(OSC_SCOPE, parameter)).is_none() {
            let [project, framework] = OSC_SCOPE.map(CStr::as_ptr);
            // SAFETY: the index is a registered variable, and the host copies the strings.
            unsafe {
                mca::mca_base_var_register_synonym(
                    index,
                    project,
                    framework,
                    c"ucx".as_ptr(),
                    parameter.name.as_ptr(),
                    0,
                )
            };
        }
        values.extend(user_value(COMMON_SCOPE, parameter).map(|value| (parameter.name, value)));
    }
    *COMMON_VALUES.lock() = values;
}

/// What the user set the parameter to, if anything.
pub fn given(parameter: &Parameter) -> Option<String> {
    if COMMON.iter().any(|common| common.name == parameter.name) {
        return COMMON_VALUES.lock().iter().find(|(name, _)| *name == parameter.name).map(|(_, value)| value.clone());
    }
    user_value(OSC_SCOPE, parameter)
}

/// Whether `mpool_base_default_hints` is set.
pub fn has_default_pool_hints() -> bool {
    chosen("mpool_base_default_hints", Kind::Text(c"")).is_some()
}

/// The files from which the host has read parameters.
pub fn parameter_files() -> Vec<String> {
    let list = index_of("mca_base_param_files").and_then(|index| value(index, Kind::Text(c"")));
    list.iter().flat_map(|list| list.text.split([',', ':'])).map(String::from).collect()
}

/// The value of the parameter with this full name and of this type, if somebody has set it.
pub fn chosen(name: &str, kind: Kind) -> Option<Value> {
    value(index_of(name)?, kind).filter(|value| value.source != mca::MCA_BASE_VAR_SOURCE_DEFAULT)
}

/// The value of the unsigned parameter with this index.
pub fn number_at(index: c_int) -> Option<String> {
    Some(value(index, Kind::Unsigned(0))?.text)
}

/// The index of the parameter with this full name, if any component has registered it.
pub fn index_of(name: &str) -> Option<c_int> {
    let name = CString::new(name).ok()?;
    // SAFETY: the host joins those parts of the name that are not null.
    let index = unsafe { mca::mca_base_var_find(ptr::null(), ptr::null(), ptr::null(), name.as_ptr()) };
    (index >= 0).then_some(index)
}

fn full_name([_, framework]: Scope, parameter: &Parameter) -> String {
    [&framework.to_string_lossy(), "_ucx_", &parameter.name.to_string_lossy()].concat()
}

fn add(scope: Scope, parameter: &Parameter, storage: &'static AtomicU64) -> c_int {
    let storage = storage.as_ptr().cast::<c_void>();
    // SAFETY: the word fits each of these types, and lives forever. The host copies the strings.
    unsafe {
        let (kind, ()) = match parameter.default {
            Kind::Bool(value) => (mca::MCA_BASE_VAR_TYPE_BOOL, storage.cast::<bool>().write(value)),
            Kind::Int(value) => (mca::MCA_BASE_VAR_TYPE_INT, storage.cast::<i32>().write(value)),
            Kind::Unsigned(value) => (mca::MCA_BASE_VAR_TYPE_UNSIGNED_INT, storage.cast::<u32>().write(value)),
            Kind::Text(value) => (mca::MCA_BASE_VAR_TYPE_STRING, storage.cast::<*const c_char>().write(value.as_ptr())),
        };
        mca::mca_base_var_register(
            scope[0].as_ptr(),
            scope[1].as_ptr(),
            c"ucx".as_ptr(),
            parameter.name.as_ptr(),
            parameter.help.as_ptr(),
            kind,
            ptr::null_mut(),
            mca::MCA_BASE_VAR_BIND_NO_OBJECT,
            mca::MCA_BASE_VAR_FLAG_SETTABLE,
            mca::OPAL_INFO_LVL_1,
            mca::MCA_BASE_VAR_SCOPE_LOCAL,
            storage,
        )
    }
}

fn user_value(scope: Scope, parameter: &Parameter) -> Option<String> {
    malformed_in_environment(scope, parameter)
        .or_else(|| Some(chosen(&full_name(scope, parameter), parameter.default)?.text))
}

/// The host takes a malformed number for 0 and drops a malformed truth value, so look at what it was given.
fn malformed_in_environment(scope: Scope, parameter: &Parameter) -> Option<String> {
    const TRUTH_WORDS: [&str; 10] = ["true", "t", "yes", "y", "enabled", "false", "f", "no", "n", "disabled"];
    let is_number = |text: &str| {
        text.trim_end_matches(['k', 'K', 'm', 'M', 'g', 'G']).parse::<i64>().is_ok()
            || text.strip_prefix("0x").is_some_and(|digits| u64::from_str_radix(digits, 16).is_ok())
    };
    let is_malformed = |text: &String| match parameter.default {
        Kind::Text(_) => false,
        Kind::Bool(_) => !is_number(text.trim()) && !TRUTH_WORDS.contains(&text.trim()),
        Kind::Int(_) => !is_number(text.trim()),
        Kind::Unsigned(_) => !is_number(text.trim()) || text.trim().starts_with('-'),
    };
    let variable = |scope: Scope| env::var(format!("OMPI_MCA_{}", full_name(scope, parameter))).ok();
    [scope, OSC_SCOPE].into_iter().filter_map(variable).find(is_malformed)
}

/// The value of a registered parameter of this type.
fn value(index: c_int, kind: Kind) -> Option<Value> {
    let (mut storage, mut source, mut file) = (ptr::null(), mca::MCA_BASE_VAR_SOURCE_DEFAULT, ptr::null());
    // SAFETY: on success `storage` points to a value of the variable's type, which `kind` gives. Strings are null or C strings.
    unsafe {
        let code = mca::mca_base_var_get_value(index, &mut storage, &mut source, &mut file);
        if code != mca::OMPI_SUCCESS || storage.is_null() {
            return None;
        }
        let string =
            |text: *const c_char| (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy().into_owned());
        let text = match kind {
            Kind::Bool(_) => storage.cast::<bool>().read().to_string(),
            Kind::Int(_) => storage.cast::<i32>().read().to_string(),
            Kind::Unsigned(_) => storage.cast::<u32>().read().to_string(),
            Kind::Text(_) => string(storage.cast::<*const c_char>().read())?,
        };
        Some(Value { text, source, file: string(file) })
    }
}
