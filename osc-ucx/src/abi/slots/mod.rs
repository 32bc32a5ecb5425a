//! The slots of a module: the functions that Open MPI calls for a window, with the signatures of its osc API.

mod data;
mod memory;
mod observed;
mod sync;

use super::module::Table;
use ffi_headers::mca::ompi_osc_base_module_t;

pub use memory::free;
pub use observed::{Form, observed, operation};
pub use sync::ranks;

/// The slots of a window that `is_observed` look at each call, and may complete it.
pub fn table(is_observed: bool) -> Table {
    if ompi_host::has_large_counts() {
        Table { version_4: slots(is_observed) }
    } else {
        Table { version_3: slots(is_observed) }
    }
}

fn slots<Count: data::Count, Unit: TryFrom<u64>>(is_observed: bool) -> ompi_osc_base_module_t<Count, Unit> {
    let mut table = ompi_osc_base_module_t {
        osc_win_shared_query: memory::shared_query,
        osc_win_attach: memory::attach,
        osc_win_detach: memory::detach,
        osc_free: memory::free,
        osc_put: data::put,
        osc_get: data::get,
        osc_accumulate: data::accumulate,
        osc_compare_and_swap: data::compare_and_swap,
        osc_fetch_and_op: data::fetch_and_op,
        osc_get_accumulate: data::get_accumulate,
        osc_rput: data::rput,
        osc_rget: data::rget,
        osc_raccumulate: data::raccumulate,
        osc_rget_accumulate: data::rget_accumulate,
        osc_fence: sync::fence,
        osc_start: sync::start,
        osc_complete: sync::complete,
        osc_post: sync::post,
        osc_wait: sync::wait,
        osc_test: sync::test,
        osc_lock: sync::lock,
        osc_unlock: sync::unlock,
        osc_lock_all: sync::lock_all,
        osc_unlock_all: sync::unlock_all,
        osc_sync: sync::sync,
        osc_flush: sync::flush,
        osc_flush_all: sync::flush_all,
        osc_flush_local: sync::flush_local,
        osc_flush_local_all: sync::flush_local_all,
        spare: [0; 32],
    };
    if is_observed {
        observed::install(&mut table);
    }
    table
}
