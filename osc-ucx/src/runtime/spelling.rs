//! Warnings of MCA parameters and info keys that this component does not have.

use super::once;
use ompi_host::params;
use parking_lot::Mutex;
use std::collections::BTreeSet;
use std::sync::Once;

/// Only a window's rank 0 calls this, so that a large job says it once.
pub fn check_parameters() {
    static CHECKED: Once = Once::new();
    CHECKED.call_once(|| {
        for name in params::unknown_names() {
            warn("MCA parameter", &name, || suggestion(&name, params::names()));
        }
    });
}

/// The same for the `given` info keys.
pub fn check_info_keys(given: Vec<String>, known: impl Iterator<Item = &'static str> + Clone) {
    for key in given.iter().filter(|&key| key.starts_with(params::PREFIX) && !known.clone().any(|known| known == key)) {
        warn("info key", key, || match params::names().any(|name| name == *key) {
            true => "it is an MCA parameter, to be set with --mca".into(),
            false => suggestion(key, known.clone().map(String::from)),
        });
    }
}

fn suggestion(name: &str, known: impl Iterator<Item = String>) -> String {
    let short = |name: &str| name.trim_start_matches(params::PREFIX).to_lowercase();
    let likeness = |known: &String| strsim::jaro_winkler(&short(name), &short(known));
    format!("the nearest is {}", known.max_by(|a, b| likeness(a).total_cmp(&likeness(b))).unwrap_or_default())
}

fn warn(kind: &'static str, name: &str, help: impl FnOnce() -> String) {
    static SEEN: Mutex<BTreeSet<(&str, String)>> = Mutex::new(BTreeSet::new());
    if SEEN.lock().insert((kind, name.into())) && once::claim((kind, name)) {
        ompi_host::report(format_args!("warning: ignoring the unknown {kind} {name}; {}", help()));
    }
}

#[test]
fn the_nearest_parameter_is_the_one_that_was_meant() {
    let meant = [("rout", "route"), ("SUMMARY", "summary"), ("async", "async_progress"), ("stall", "stall_seconds")];
    for (given, known) in meant {
        assert_eq!(suggestion(&format!("osc_ucx_{given}"), params::names()), format!("the nearest is osc_ucx_{known}"));
    }
}
