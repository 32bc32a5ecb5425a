//! A window's info keys.

use crate::runtime::spelling;
use ompi_host::info::{self, Subscriber, parse_bool};
use ompi_host::params::Settings;
use ompi_host::{Info, Win};
use std::borrow::Cow;
use std::ffi::{CStr, CString};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const ALL_ORDERINGS: &str = "rar,raw,war,waw";
/// What allocated memory is aligned to anyway.
const DEFAULT_ALIGNMENT: usize = 64;
const LARGEST_ALIGNMENT: usize = 1 << 30;

const KEYS: [&CStr; 16] = [
    c"osc_ucx_version",
    c"osc_ucx_synchronous",
    c"osc_ucx_async_progress",
    c"osc_ucx_eager_locks",
    c"osc_ucx_huge_pages",
    c"no_locks",
    c"accumulate_ordering",
    c"accumulate_ops",
    c"same_size",
    c"same_disp_unit",
    c"alloc_shared_noncontig",
    c"mpi_minimum_memory_alignment",
    c"acc_single_intrinsic",
    c"mpi_accumulate_granularity",
    c"mpi_memory_alloc_kinds",
    c"mpi_assert_memory_alloc_kinds",
];
/// Keys that `MPI_Win_set_info` cannot change.
pub const SETTLED_KEYS: [&str; 4] =
    ["osc_ucx_huge_pages", "acc_single_intrinsic", "mpi_minimum_memory_alignment", "mpi_assert_memory_alloc_kinds"];
const HOST_KINDS: &str = "mpi,system";

#[derive(Clone, PartialEq)]
pub struct Hints {
    pub no_locks: bool,
    pub eager_locks: bool,
    /// None leaves the choice to the component.
    pub async_progress: Option<bool>,
    /// None gives huge pages only to memory that is resident.
    pub huge_pages: Option<bool>,
    /// Only the MCA parameter sets this.
    is_synchronous: bool,
    pub single_intrinsic: bool,
    pub is_noncontiguous: bool,
    pub alignment: usize,
    pub granularity: usize,
    /// The kinds of memory that the program will use with the window, if it has said so.
    asserted_kinds: Option<String>,
    /// The kind of the devices' memory, if there are any.
    device_kind: Option<&'static str>,
    /// These are only recorded: the component keeps every ordering and needs none of the promises.
    ordering: Cow<'static, str>,
    same_op: bool,
    same_size: bool,
    same_disp_unit: bool,
}

impl Hints {
    pub fn read(info: Info, settings: &Settings, device_kind: Option<&'static str>) -> Self {
        let mut hints = Self {
            no_locks: settings.no_locks,
            eager_locks: settings.eager_locks,
            async_progress: settings.async_progress,
            huge_pages: settings.huge_pages,
            is_synchronous: settings.synchronous,
            single_intrinsic: settings.acc_single_intrinsic,
            is_noncontiguous: false,
            alignment: DEFAULT_ALIGNMENT,
            granularity: 0,
            asserted_kinds: None,
            device_kind,
            ordering: ALL_ORDERINGS.into(),
            same_op: false,
            same_size: false,
            same_disp_unit: false,
        };
        for key in if info.key_count() == 0 { &[][..] } else { &KEYS } {
            info.get_string(key).inspect(|value| hints.set(name(key), value));
        }
        hints
    }

    /// MPI lets a hint be ignored, so a bad value is reported and changes nothing.
    pub fn set(&mut self, key: &str, value: &str) {
        let truth = |field: &mut bool| parse_bool(value).map(|truth| *field = truth);
        let understood = match key {
            "no_locks" => truth(&mut self.no_locks),
            "osc_ucx_eager_locks" => truth(&mut self.eager_locks),
            "osc_ucx_async_progress" => parse_bool(value).map(|truth| self.async_progress = Some(truth)),
            "osc_ucx_huge_pages" => parse_bool(value).map(|truth| self.huge_pages = Some(truth)),
            "acc_single_intrinsic" => truth(&mut self.single_intrinsic),
            "alloc_shared_noncontig" => truth(&mut self.is_noncontiguous),
            "same_size" => truth(&mut self.same_size),
            "same_disp_unit" => truth(&mut self.same_disp_unit),
            "accumulate_ops" => matches!(value, "same_op" | "same_op_no_op").then(|| self.same_op = value == "same_op"),
            "accumulate_ordering" => parse_ordering(value).map(|ordering| self.ordering = ordering.into()),
            "mpi_minimum_memory_alignment" => {
                let alignment = value.trim().parse().ok().filter(|&bytes: &usize| bytes.is_power_of_two());
                alignment.filter(|&bytes| bytes <= LARGEST_ALIGNMENT).map(|bytes| self.alignment = bytes)
            }
            "mpi_accumulate_granularity" => value.trim().parse().ok().map(|bytes| self.granularity = bytes),
            "mpi_assert_memory_alloc_kinds" => {
                (!value.trim().is_empty()).then(|| self.asserted_kinds = Some(value.into()))
            }
            _ => Some(()),
        };
        if understood.is_none() {
            ompi_host::report(format_args!("ignoring the info key {key}, which cannot be '{value}'"));
        }
    }

    pub fn get(&self, key: &str) -> Option<Cow<'static, str>> {
        let truth = |truth| Cow::from(if truth { "true" } else { "false" });
        Some(match key {
            "osc_ucx_version" => VERSION.into(),
            "osc_ucx_synchronous" => truth(self.is_synchronous),
            "no_locks" => truth(self.no_locks),
            "osc_ucx_eager_locks" => truth(self.eager_locks),
            "osc_ucx_async_progress" => truth(self.async_progress != Some(false)),
            "osc_ucx_huge_pages" => truth(self.huge_pages?),
            "acc_single_intrinsic" => truth(self.single_intrinsic),
            "alloc_shared_noncontig" => truth(self.is_noncontiguous),
            "same_size" => truth(self.same_size),
            "same_disp_unit" => truth(self.same_disp_unit),
            "accumulate_ops" => if self.same_op { "same_op" } else { "same_op_no_op" }.into(),
            "accumulate_ordering" => self.ordering.clone(),
            "mpi_minimum_memory_alignment" => self.alignment.to_string().into(),
            "mpi_accumulate_granularity" => self.granularity.to_string().into(),
            "mpi_memory_alloc_kinds" => match self.device_kind {
                Some(kind) => format!("{HOST_KINDS},{kind}").into(),
                None => HOST_KINDS.into(),
            },
            "mpi_assert_memory_alloc_kinds" => self.asserted_kinds.clone()?.into(),
            _ => return None,
        })
    }

    /// Whether the program has promised that the CPU can address all of its buffers and window memory.
    pub fn asserts_host_memory(&self) -> bool {
        let is_on_host = |item: &str| {
            let (kind, restrictor) = item.trim().split_once(':').unwrap_or((item.trim(), ""));
            HOST_KINDS.split(',').any(|known| known == kind) || restrictor == "host"
        };
        self.asserted_kinds.as_ref().is_some_and(|kinds| kinds.split(',').all(is_on_host))
    }

    /// Makes `MPI_Win_get_info` show every key that has a value, and `MPI_Win_set_info` go to `S`.
    pub fn publish<S: Subscriber>(&self, win: Win) {
        let is_left_to_host = |key: &CStr| name(key).ends_with("memory_alloc_kinds");
        let host_answers = info::host_shows_memory_kinds(win);
        let keys = KEYS.into_iter().filter(|key| !(host_answers && is_left_to_host(key)));
        let pairs: Vec<_> =
            keys.filter_map(|key| Some((key, CString::new(self.get(name(key))?.as_bytes()).ok()?))).collect();
        info::publish::<S>(win, &pairs);
    }
}

/// Whether the info of an allocation names device memory and no other kind. A list with others, such as that of
/// `MPI_Win_get_info`, only says which kinds are supported.
pub fn asks_for_device_memory(info: Info) -> bool {
    let kinds = (info.key_count() != 0).then(|| info.get_string(c"mpi_memory_alloc_kinds")).flatten();
    kinds.is_some_and(|kinds| kinds.split(',').all(|kind| matches!(kind.trim(), "cuda" | "cuda:device")))
}

/// Warns of each key that is meant for this component, but that it does not know.
pub fn check_spelling(info: Info) {
    spelling::check_info_keys(info.keys(), KEYS.into_iter().map(name));
}

fn name(key: &CStr) -> &str {
    key.to_str().expect("the keys are ASCII")
}

/// The orderings of a valid list, in the standard's order.
fn parse_ordering(value: &str) -> Option<String> {
    let given = || value.split(',').map(str::trim);
    if value.trim() == "none" {
        return Some("none".into());
    }
    let is_valid = given().all(|item| ALL_ORDERINGS.split(',').any(|known| known == item));
    is_valid.then(|| {
        ALL_ORDERINGS.split(',').filter(|known| given().any(|item| item == *known)).collect::<Vec<_>>().join(",")
    })
}
