//! The stock component, where this one has taken its place and its name.
//!
//! A host without the install has the stock component, and may give it a window. The other hosts must then do the same,
//! so they start it late, and this component passes its bid on.

use std::ffi::CString;
use std::os::unix::ffi::OsStringExt;

use ffi_headers::mca::{OMPI_SUCCESS, ompi_osc_base_component_t};
use parking_lot::Mutex;

use crate::library::own_file;
use crate::uses_threads;

const FILE: &str = "mca_osc_ucx.so";
/// Where the installer and the Debian package keep that file, under Open MPI's prefix.
const KEPT_IN: [&str; 2] = ["lib/osc-ucx/saved", "lib/osc-ucx-stock"];

type Stock = &'static ompi_osc_base_component_t;

static RUNNING: Mutex<Option<Stock>> = Mutex::new(None);

/// Starts it on the first call of a session. None if this component has displaced none, or it does not start.
pub(super) fn stock() -> Option<Stock> {
    let mut running = RUNNING.lock();
    if running.is_none() {
        *running = find().filter(|stock| start(stock));
    }
    *running
}

pub(super) fn finalize() {
    if let Some(stock) = RUNNING.lock().take() {
        (stock.osc_finalize)();
    }
}

/// Makes the calls with which `MPI_Init` starts a component.
fn start(stock: Stock) -> bool {
    let steps = [stock.osc_version.mca_register_component_params, stock.osc_version.mca_open_component];
    steps.into_iter().flatten().all(|step| step() == OMPI_SUCCESS)
        && (stock.osc_init)(false, uses_threads()) == OMPI_SUCCESS
}

fn find() -> Option<Stock> {
    let own = own_file().filter(|_| !super::joining::has_joined())?;
    let library = if own.ends_with("libosc_ucx.so") {
        // This library was preloaded, and hides the component that is built into libmpi.
        libc::RTLD_NEXT
    } else if own.ends_with(FILE) {
        let mut places = own.ancestors().flat_map(|prefix| KEPT_IN.map(|directory| prefix.join(directory).join(FILE)));
        let kept = CString::new(places.find(|file| file.exists())?.into_os_string().into_vec()).ok()?;
        // SAFETY: the file is Open MPI's own, which the host would have loaded in the same way.
        Some(unsafe { libc::dlopen(kept.as_ptr(), libc::RTLD_LAZY) }).filter(|library| !library.is_null())?
    } else {
        return None;
    };
    // SAFETY: the symbol is a component, which does not change, in a library that is never closed.
    unsafe { libc::dlsym(library, c"mca_osc_ucx_component".as_ptr()).cast::<ompi_osc_base_component_t>().as_ref() }
}
