//! The MCA parameters, as typed and checked settings.

#[allow(unsafe_code)]
pub(crate) mod registry;
pub(crate) mod table;
mod unknown;

use std::path::PathBuf;
use std::time::Duration;

use osc_proto::Tuning;

use crate::info::parse_bool;
use table::{COMMON, DEFAULT_PRIORITY, Kind, OSC, Parameter};

pub use unknown::{PREFIX, names, unknown_names};

/// How the user wants other ranks to be reached: `osc_ucx_route`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// The component chooses for each target.
    Auto,
    /// Always by UCX active messages.
    Message,
    /// Always by UCX's own put and get.
    Rdma,
}

/// Who performs atomic operations and takes locks: `osc_ucx_atomic_domain`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AtomicDomain {
    /// The component chooses for each window.
    Auto,
    /// A CPU of the target's host.
    Cpu,
    /// UCX's atomic operations, which a network adapter may perform.
    Nic,
    /// The adapter takes window locks, and accumulates are applied by the target's CPU or natively.
    Mixed,
}

/// The form in which a rank's counters are printed at finalize: `osc_ucx_summary`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Summary {
    /// They are not printed.
    None,
    /// For people.
    Text,
    /// For programs.
    Json,
}

/// What becomes of a call that MPI forbids, but that has one safe meaning.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rules {
    /// Tolerant while the error handler is `MPI_ERRORS_ARE_FATAL`, else strict.
    Auto,
    /// It gets its error.
    Strict,
    /// It is carried out, with a warning.
    Tolerant,
}

/// The values of the MCA parameters, which docs/parameters.md describes.
#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    /// How other ranks are reached. It is `Rdma` whenever the atomic domain is `Nic`.
    pub route: Route,
    /// Who performs atomic operations.
    pub atomic_domain: AtomicDomain,
    /// Whether threads serve other ranks while this one computes. None leaves that to the component.
    pub async_progress: Option<bool>,
    /// Whether `MPI_Alloc_mem` without hints gives memory that the ranks of a host can map.
    pub memory_pool: bool,
    /// Whether large memory gets huge pages, for which it is taken at once. With None, only resident memory does.
    pub huge_pages: Option<bool>,
    /// Whether `MPI_Win_lock` and `MPI_Win_lock_all` hold their locks on return.
    pub eager_locks: bool,
    /// What becomes of a call that MPI forbids.
    pub rules: Rules,
    /// Whether every operation is complete at its origin and its target when its call returns.
    pub synchronous: bool,
    /// Whether ranks of one host may reach each other through shared memory.
    pub shared_memory: bool,
    /// Whether they may use cross-memory attach: the kernel's copy between processes.
    pub cross_memory: bool,
    /// From 1 on, each window reports its routes.
    pub verbose: u32,
    /// How long one wait lasts before it is reported; `None` for never.
    pub stall: Option<Duration>,
    /// Whether a deadlock that nothing could end aborts the job.
    pub abort_on_deadlock: bool,
    /// Whether the user vouches that every process loads the Python package.
    pub only_mpi4py: bool,
    /// The form of the summary. It is `Text` if only a file is given.
    pub summary: Summary,
    /// Where the summary is appended, instead of standard error.
    pub summary_file: Option<PathBuf>,
    /// Where the ranks meet for the report on the job, if that is on.
    pub report_file: Option<PathBuf>,
    /// The user's promise that no window is locked.
    pub no_locks: bool,
    /// The user's promise that each accumulate is on one element of a predefined type.
    pub acc_single_intrinsic: bool,
    /// Whether threads get their own workers, where there are threads.
    pub worker_per_thread: bool,
    /// The bound on outstanding native operations of an endpoint, if the user chose one.
    pub flush_threshold: Option<u32>,
    /// Where the files behind shared memory lie, instead of in anonymous memory.
    pub backing_directory: Option<PathBuf>,
    /// Polls of UCX for each `progress::drive`; at least 1.
    pub progress_iterations: u32,
    /// Whether to call `memory_hooks::install`.
    pub opal_mem_hooks: bool,
    /// The limits and times of the protocols.
    pub tuning: Tuning,
}

impl Settings {
    /// The current values, or a message that names the first bad one.
    pub fn read() -> Result<Self, String> {
        Self::parse(&Values(registry::given))
    }

    fn parse(values: &Values<impl Fn(&Parameter) -> Option<String>>) -> Result<Self, String> {
        use AtomicDomain::{Cpu, Mixed, Nic};
        values.number("priority", 0)?;
        values.flag("enable_nonblocking_accumulate")?;
        let atomic_domain = values
            .choice("atomic_domain", [("auto", AtomicDomain::Auto), ("cpu", Cpu), ("nic", Nic), ("mixed", Mixed)])?;
        let route =
            values.choice("route", [("auto", Route::Auto), ("message", Route::Message), ("rdma", Route::Rdma)])?;
        let needs_rdma = matches!(atomic_domain, Nic | Mixed);
        if needs_rdma && route == Route::Message {
            let domain = if atomic_domain == Nic { "nic" } else { "mixed" };
            return Err(format!("osc_ucx_atomic_domain={domain} needs the rdma route, but osc_ucx_route is 'message'"));
        }
        let summary =
            values.choice("summary", [("none", Summary::None), ("text", Summary::Text), ("json", Summary::Json)])?;
        let summary_file = values.path("summary_file");
        let is_reported = values.flag("report")? || values.is_given("report_file") && !values.is_given("report");
        let threshold = "outstanding_ops_flush_threshold";
        Ok(Self {
            route: if needs_rdma { Route::Rdma } else { route },
            atomic_domain,
            async_progress: values.is_given("async_progress").then_some(values.flag("async_progress")?),
            memory_pool: values.flag("memory_pool")?,
            huge_pages: values.flag_or_auto("huge_pages")?,
            eager_locks: values.flag("eager_locks")?,
            rules: values
                .choice("rules", [("auto", Rules::Auto), ("strict", Rules::Strict), ("tolerant", Rules::Tolerant)])?,
            synchronous: values.flag("synchronous")?,
            shared_memory: values.flag("shared_memory")?,
            cross_memory: values.flag("cross_memory")?,
            verbose: values.number("verbose", 0)?,
            stall: Some(values.seconds("stall_seconds")?).filter(|stall| !stall.is_zero()),
            abort_on_deadlock: values.flag("abort_on_deadlock")?,
            only_mpi4py: values.flag("only_mpi4py")?,
            summary: if summary_file.is_some() && !values.is_given("summary") { Summary::Text } else { summary },
            summary_file,
            report_file: values.path("report_file").filter(|_| is_reported),
            no_locks: values.flag("no_locks")?,
            acc_single_intrinsic: values.flag("acc_single_intrinsic")?,
            worker_per_thread: values.flag("enable_wpool_thread_multiple")?,
            flush_threshold: values.is_given(threshold).then_some(values.number(threshold, 0)?.max(1)),
            backing_directory: values.path("backing_directory"),
            progress_iterations: values.number("progress_iterations", 1)?,
            opal_mem_hooks: values.flag("opal_mem_hooks")?,
            tuning: Tuning {
                stream_credit_bytes: values.number("stream_credit", 1)? as usize,
                process_credit_bytes: values.number("process_credit", 1)? as usize,
                native_block_bytes: values.number("native_block_size", 0)? as usize,
                ring_patience_ns: values.number("ring_patience_ns", 0)?.into(),
                offer_patience_trips: values.number("offer_patience_trips", 0)?.into(),
                spin_ns: values.number("spin_ns", 0)?.into(),
            },
        })
    }
}

/// What the component would bid for a window now. A bad value bids the default, so that select gets to report it.
pub(crate) fn bid() -> i32 {
    bid_for(Values(registry::given).number("priority", 0).unwrap_or(DEFAULT_PRIORITY))
}

/// The same, but cheap enough for every window: the priority is parsed again only if MPI_T has changed it.
pub(crate) fn current_bid() -> i32 {
    let mut known = BID.lock();
    match &*known {
        Some((variable, priority, bid)) if registry::number_at(*variable) == *priority => *bid,
        _ => {
            let variable = registry::index_of("osc_ucx_priority").unwrap_or(-1);
            known.insert((variable, registry::number_at(variable), bid())).2
        }
    }
}

/// The priority's index in the host's registry, its last value, and the bid for that. It holds for one session.
pub(crate) static BID: parking_lot::Mutex<Option<(i32, Option<String>, i32)>> = parking_lot::Mutex::new(None);

/// A job script that keeps or raises the stock priority wants UCX, so it outbids osc/sm (100) and osc/rdma (101).
fn bid_for(priority: u32) -> i32 {
    // The highest bid is osc/monitoring's.
    let priority = priority.min(i32::MAX as u32 - 101);
    (if priority >= DEFAULT_PRIORITY { priority + 100 } else { priority }) as i32
}

/// Parses what the function says that the user gave, or else the default.
struct Values<F>(F);

impl<F: Fn(&Parameter) -> Option<String>> Values<F> {
    fn parameter(name: &str) -> &'static Parameter {
        OSC.iter()
            .chain(COMMON)
            .find(|parameter| parameter.name.to_bytes() == name.as_bytes())
            .expect("it is in the table")
    }

    fn is_given(&self, name: &str) -> bool {
        self.0(Self::parameter(name)).is_some()
    }

    fn text(&self, name: &str) -> String {
        let parameter = Self::parameter(name);
        self.0(parameter).unwrap_or_else(|| match parameter.default {
            Kind::Bool(value) => value.to_string(),
            Kind::Int(value) => value.to_string(),
            Kind::Unsigned(value) => value.to_string(),
            Kind::Text(value) => value.to_string_lossy().into(),
        })
    }

    fn get<T>(&self, name: &str, expected: &str, parse: impl FnOnce(&str) -> Option<T>) -> Result<T, String> {
        let text = self.text(name);
        parse(text.trim())
            .ok_or_else(|| format!("the MCA parameter osc_ucx_{name} is '{text}', but must be {expected}"))
    }

    fn flag(&self, name: &str) -> Result<bool, String> {
        self.get(name, "true or false", parse_bool)
    }

    fn flag_or_auto(&self, name: &str) -> Result<Option<bool>, String> {
        let parse =
            |text: &str| if text.eq_ignore_ascii_case("auto") { Some(None) } else { parse_bool(text).map(Some) };
        self.get(name, "auto, true or false", parse)
    }

    fn number(&self, name: &str, least: u32) -> Result<u32, String> {
        self.get(name, &format!("a whole number, {least} or more"), |text| text.parse().ok().filter(|&n| n >= least))
    }

    fn seconds(&self, name: &str) -> Result<Duration, String> {
        // Longer than any job, and short enough to add to an instant.
        const FOREVER: Duration = Duration::from_secs(u32::MAX as u64);
        // Parsing must neither trigger the program's traps nor raise its flags.
        let _environment = float_env::Environment::default().enter();
        let parse = |text: &str| Duration::try_from_secs_f64(text.parse().ok()?).ok();
        Ok(self.get(name, "a number of seconds, 0 or more", parse)?.min(FOREVER))
    }

    fn choice<T: Copy, const N: usize>(&self, name: &str, choices: [(&str, T); N]) -> Result<T, String> {
        let words = choices.map(|(word, _)| word);
        let parse =
            |text: &str| choices.iter().find(|(word, _)| text.eq_ignore_ascii_case(word)).map(|&(_, value)| value);
        self.get(name, &format!("{} or {}", words[..N - 1].join(", "), words[N - 1]), parse)
    }

    fn path(&self, name: &str) -> Option<PathBuf> {
        Some(self.text(name)).filter(|text| !text.is_empty()).map(PathBuf::from)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(given: &[(&str, &str)]) -> Result<Settings, String> {
        Settings::parse(&Values(|parameter: &Parameter| {
            given.iter().find(|(name, _)| parameter.name.to_str() == Ok(name)).map(|(_, value)| value.to_string())
        }))
    }

    #[test]
    fn defaults() {
        let settings = settings(&[]).unwrap();
        assert_eq!((settings.route, settings.summary, settings.verbose), (Route::Auto, Summary::None, 0));
        assert_eq!((settings.stall, settings.flush_threshold), (Some(Duration::from_secs(300)), None));
        assert!(settings.shared_memory && settings.async_progress.is_none() && settings.backing_directory.is_none());
    }

    #[test]
    fn the_parameters_default_to_the_tuning_that_the_simulator_checks() {
        assert_eq!(settings(&[]).unwrap().tuning, Tuning::default());
    }

    #[test]
    fn settings_imply_others() {
        assert_eq!(settings(&[("atomic_domain", "NIC")]).unwrap().route, Route::Rdma);
        assert!(settings(&[("atomic_domain", "nic"), ("route", "message")]).is_err());
        assert_eq!(settings(&[("summary_file", "out")]).unwrap().summary, Summary::Text);
        assert_eq!(settings(&[("report_file", "out")]).unwrap().report_file, Some("out".into()));
        assert_eq!(settings(&[("report_file", "out"), ("report", "false")]).unwrap().report_file, None);
        assert_eq!(settings(&[("stall_seconds", "0")]).unwrap().stall, None);
    }

    #[test]
    fn a_bad_value_is_named() {
        let bad = [("route", "fast"), ("stall_seconds", "-1"), ("stall_seconds", "nan"), ("verbose", "loud")];
        for (name, value) in bad.into_iter().chain([("no_locks", "maybe"), ("progress_iterations", "0")]) {
            let message = settings(&[(name, value)]).unwrap_err();
            assert!(message.contains(&format!("osc_ucx_{name} is '{value}', but must be ")), "{message}");
        }
    }

    #[test]
    fn only_a_lowered_priority_loses_to_other_components() {
        assert_eq!([0, 59, 60, 100, u32::MAX].map(bid_for), [0, 59, 160, 200, i32::MAX - 1]);
    }
}
