//! The Python package, where this command is a part of it.

use std::path::PathBuf;

/// The variable that keeps the package from loading its component.
pub const SWITCH: &str = "OSC_UCX_PYTHON";

/// The package's component, unless that is switched off. Its `setup.py` leaves the marker.
pub fn component() -> Option<PathBuf> {
    let base = std::env::current_exe().ok()?.ancestors().nth(2)?.to_owned();
    let is_on = std::env::var_os(SWITCH).is_none_or(|value| value != "off");
    (is_on && base.join("share/osc-ucx/python").exists()).then(|| base.join("lib/libosc_ucx.so"))
}
