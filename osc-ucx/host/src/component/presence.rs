//! Finds out whether every rank of a window has loaded this component.
//!
//! A host on which the install is not mounted runs Open MPI's own components, and so does a program in C beside those
//! that have the Python package. No collective of ours would be answered there.
//! So each process leaves a key with PMIx, which `MPI_Init` exchanges with Open MPI's own keys.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::sync::{Arc, LazyLock, Once, OnceLock};
use std::{env, mem, ptr};

use parking_lot::Mutex;

use super::joining;
use crate::library::symbol;
use crate::params::Settings;
use crate::{Comm, report, world_rank};

const KEY: &CStr = c"osc.ucxrs.loaded";
const PMIX_SUCCESS: c_int = 0;
const PMIX_BOOL: u16 = 1;
const PMIX_INT: u16 = 6;
const PMIX_GLOBAL: u8 = 3;

/// `pmix_proc_t`. These layouts and constants are the same from PMIx 2 on.
#[repr(C)]
#[derive(Clone, Copy)]
struct Process {
    namespace: [u8; 256],
    rank: u32,
}

/// `pmix_value_t`, holding a truth value or a number.
#[repr(C)]
struct Value {
    kind: u16,
    data: [u64; 3],
}

/// `pmix_info_t`.
#[repr(C)]
struct Directive {
    key: [u8; 512],
    flags: u32,
    value: Value,
}

impl Directive {
    fn new(name: &str, value: Value) -> Self {
        let mut key = [0; 512];
        key[..name.len()].copy_from_slice(name.as_bytes());
        Self { key, flags: 0, value }
    }

    fn time_limit(seconds: i32) -> Self {
        Self::new("pmix.timeout", Value::new(PMIX_INT, seconds.to_ne_bytes()))
    }
}

impl Value {
    /// The bytes go to the start of the union.
    const fn new(kind: u16, [a, b, c, d]: [u8; 4]) -> Self {
        Self { kind, data: [u64::from_ne_bytes([a, b, c, d, 0, 0, 0, 0]), 0, 0] }
    }
}

const TRUE: Value = Value::new(PMIX_BOOL, [1, 0, 0, 0]);

type Destruct = unsafe extern "C" fn(*mut Value);
type Put = unsafe extern "C" fn(scope: u8, key: *const c_char, *mut Value) -> c_int;
type Get = unsafe extern "C" fn(*const Process, key: *const c_char, *const Directive, usize, *mut *mut Value) -> c_int;
type ResolveNodes = unsafe extern "C" fn(namespace: *const c_char, list: *mut *mut c_char) -> c_int;
type ResolvePeers =
    unsafe extern "C" fn(*const c_char, namespace: *const c_char, *mut *mut Process, *mut usize) -> c_int;

/// The job's namespace, once this process has left its key.
static ANNOUNCED: OnceLock<CString> = OnceLock::new();

/// Leaves this process's key. The host must have started PMIx, and not yet have exchanged its keys.
pub(super) fn announce() {
    // SAFETY: this is the function's signature, and a missing symbol becomes `None`.
    let put = unsafe { mem::transmute::<*mut c_void, Option<Put>>(pmix_function("Put")) };
    let namespace = env::var("PMIX_NAMESPACE").ok().and_then(|name| CString::new(name).ok());
    let mut value = TRUE;
    if let (Some(put), Some(namespace)) = (put, namespace)
        // SAFETY: the key is a C string, and PMIx copies the value.
        && unsafe { put(PMIX_GLOBAL, KEY.as_ptr(), &mut value) } == PMIX_SUCCESS
    {
        ANNOUNCED.get_or_init(|| namespace);
    }
}

/// Whether some rank may not have the component. All ranks that have it answer alike.
pub(super) fn may_lack_component(comm: Comm) -> bool {
    if joining::has_joined() { has_other_programs(comm) } else { has_host_without_install(comm) }
}

/// A component that has joined is in the processes that loaded it by themselves, which need not be whole hosts.
fn has_other_programs(comm: Comm) -> bool {
    struct Answer(bool);
    static TOLD: Once = Once::new();
    if let Some(answer) = comm.cached::<Answer>() {
        return answer.0;
    }
    let is_vouched_for = Settings::read().is_ok_and(|settings| settings.only_mpi4py);
    let doubt = if is_vouched_for { None } else { doubt_about(comm) };
    comm.cache(Arc::new(Answer(doubt.is_some())));
    let Some(doubt) = doubt else { return false };
    // If the rank before this one has the component, that or an earlier one tells the user.
    if !comm.rank().checked_sub(1).and_then(|previous| comm.ranks_in_job()?[previous]).is_some_and(is_loaded_by) {
        TOLD.call_once(|| report(format_args!("{doubt}, so Open MPI's own components get such windows")));
    }
    true
}

fn doubt_about(comm: Comm) -> Option<String> {
    /// Each question is a message to the launcher. The first and the last rank are among those asked.
    const MOST_ASKED: usize = 256;
    const ADVICE: &str = "which may not use mpi4py (if all do, add --mca osc_ucx_only_mpi4py true)";
    let asked = comm.size().min(MOST_ASKED);
    let ranks = comm.ranks_in_job();
    let can_ask_all = ranks.is_some() && ANNOUNCED.get().is_some() && asked == comm.size();
    if ranks.as_ref().is_some_and(|ranks| ranks.contains(&None)) {
        Some(format!("a window has ranks of another job, {ADVICE}"))
    } else if !can_ask_all && env::var("OMPI_NUM_APP_CTX").is_ok_and(|count| count != "1") {
        Some(format!("the job has several programs, {ADVICE}"))
    } else {
        let ranks = ranks?;
        let mut spread = (0..asked).filter_map(|index| ranks[index * (comm.size() - 1) / (asked - 1).max(1)]);
        let lacking = spread.find(|&rank| !is_loaded_by(rank))?;
        Some(format!("a window has rank {lacking}, which has not loaded the Python package"))
    }
}

/// Asks once about each rank of this job.
fn is_loaded_by(rank: u32) -> bool {
    static KNOWN: Mutex<BTreeMap<u32, bool>> = Mutex::new(BTreeMap::new());
    let Some(name) = ANNOUNCED.get().filter(|_| rank != world_rank()) else { return true };
    let mut namespace = [0; 256];
    namespace.iter_mut().zip(name.as_bytes()).take(255).for_each(|(to, from)| *to = *from);
    *KNOWN.lock().entry(rank).or_insert_with(|| has_key(&Process { namespace, rank }))
}

/// Whether the communicator spans hosts, in a job of which one is known to lack the component.
fn has_host_without_install(comm: Comm) -> bool {
    static IS_MISSING: LazyLock<bool> = LazyLock::new(|| {
        let hosts = hosts().unwrap_or_default();
        // One process stands for each host, since each question is a message to the launcher.
        let Some(lacking) = hosts.iter().position(|(_, first)| !has_key(first)) else { return false };
        // The first host tells the user. If it cannot, all others do.
        let reporters = if lacking == 0 { &hosts[..] } else { &hosts[..1] };
        if reporters.iter().any(|(_, first)| first.rank == world_rank()) {
            report(format_args!(
                "host {} has not loaded osc-ucx, so Open MPI's own components get the windows that span hosts",
                hosts[lacking].0
            ));
        }
        true
    });
    comm.spans_hosts() && *IS_MISSING
}

/// The name and the first process of each host. None if PMIx cannot tell, or the job avoids fetching every host's keys.
fn hosts() -> Option<Vec<(String, Process)>> {
    let namespace = ANNOUNCED.get()?;
    // SAFETY: the symbol is a `bool`, which the host sets before `MPI_Init` returns.
    let fetches_all_keys = unsafe { *symbol(c"opal_pmix_collect_all_data").cast::<bool>().as_ref()? };
    let names = host_names(namespace).filter(|_| fetches_all_keys)?;
    names.split(',').map(|name| Some((name.into(), first_process_on(name, namespace)?))).collect()
}

fn host_names(namespace: &CStr) -> Option<String> {
    let mut list = ptr::null_mut();
    // SAFETY: this is the function's signature. On success the list is null or a C string from `malloc`.
    unsafe {
        let resolve = mem::transmute::<*mut c_void, Option<ResolveNodes>>(pmix_function("Resolve_nodes"))?;
        if resolve(namespace.as_ptr(), &mut list) != PMIX_SUCCESS || list.is_null() {
            return None;
        }
        let names = CStr::from_ptr(list).to_string_lossy().into_owned();
        libc::free(list.cast());
        Some(names)
    }
}

fn first_process_on(host: &str, namespace: &CStr) -> Option<Process> {
    let host = CString::new(host).ok()?;
    let (mut processes, mut count) = (ptr::null_mut(), 0);
    // SAFETY: this is the function's signature. On success there are `count` processes, in memory from `malloc`.
    unsafe {
        let resolve = mem::transmute::<*mut c_void, Option<ResolvePeers>>(pmix_function("Resolve_peers"))?;
        if resolve(host.as_ptr(), namespace.as_ptr(), &mut processes, &mut count) != PMIX_SUCCESS || count == 0 {
            return None;
        }
        let first = std::slice::from_raw_parts(processes, count).iter().min_by_key(|process| process.rank).copied();
        libc::free(processes.cast());
        first
    }
}

/// PMIx has no sure and quick way to say no: it waits for a key that is missing, or else misses one that is not here yet.
fn has_key(process: &Process) -> bool {
    const FETCH_SECONDS: i32 = 60;
    const LOOK_UP_SECONDS: i32 = 2;
    if get(process, Some(KEY), Directive::new("pmix.immediate", TRUE)) {
        return true;
    }
    // Every process has some keys. Once they have arrived, a time-out no longer depends on the network.
    get(process, None, Directive::time_limit(FETCH_SECONDS));
    get(process, Some(KEY), Directive::time_limit(LOOK_UP_SECONDS))
}

/// Whether PMIx finds that key of the process. Without a key, it fetches all.
fn get(process: &Process, key: Option<&CStr>, directive: Directive) -> bool {
    let mut value = ptr::null_mut();
    // SAFETY: these are the functions' signatures. The value is null or from `malloc`, and ours to free.
    unsafe {
        let Some(get) = mem::transmute::<*mut c_void, Option<Get>>(pmix_function("Get")) else { return false };
        let status = get(process, key.map_or(ptr::null(), CStr::as_ptr), &directive, 1, &mut value);
        let destruct = mem::transmute::<*mut c_void, Option<Destruct>>(pmix_function("Value_destruct"));
        if let Some(destruct) = destruct.filter(|_| !value.is_null()) {
            destruct(value);
        }
        libc::free(value.cast());
        status == PMIX_SUCCESS
    }
}

/// `PMIx_NAME`, or null. The PMIx that is built into some releases of Open MPI 4 has a prefix on its names.
fn pmix_function(name: &str) -> *mut c_void {
    let find = |prefix| CString::new(format!("{prefix}PMIx_{name}")).map_or(ptr::null_mut(), |name| symbol(&name));
    ["OPAL_MCA_PMIX3X_", ""].into_iter().map(find).find(|function| !function.is_null()).unwrap_or(ptr::null_mut())
}
