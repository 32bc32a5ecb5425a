//! Leaves a window to another component where that one has a fabric between the hosts, and UCX has only TCP.
//!
//! The ranks agree on this before any of them answers Open MPI, since each would otherwise run another component's
//! collectives. A rank that cannot find something out votes for keeping the window.

use super::hints::asks_for_device_memory;
use crate::runtime::Session;
use ompi_host::Comm;
use ompi_host::component::{Creation, FabricRival, Flavor, is_named};
use ompi_host::params::Settings;
use osc_proto::memory::Backing;
use std::sync::{Arc, Once};

/// The component that is the faster one on a communicator. It is kept on the communicator.
struct Faster(Option<FabricRival>);

/// Collective if the window spans hosts. `next_bidder` names the component that would get the window instead.
pub fn steps_aside(creation: &Creation, next_bidder: impl FnOnce() -> Option<String>) -> bool {
    let comm = creation.comm;
    if creation.flavor == Flavor::Shared || !comm.spans_hosts() {
        say_what_other_windows_get();
        return false;
    }
    let faster = comm.cached::<Faster>().unwrap_or_else(|| {
        let faster = Arc::new(Faster(agree_on_rival(comm)));
        comm.cache(faster.clone());
        faster
    });
    let Some(rival) = faster.0 else { return false };
    let can_serve = is_in_host_memory(creation) && next_bidder().as_deref() == Some(rival.name);
    let is_agreed = comm.all(can_serve).unwrap_or(false);
    if is_agreed && comm.rank() == 0 && is_verbose() {
        explain(rival);
    }
    is_agreed
}

/// Collective. The component that every rank has on a fabric, if UCX has no adapter on some rank.
fn agree_on_rival(comm: Comm) -> Option<FabricRival> {
    let own = unnamed_rival();
    if !comm.all(own.is_some()).ok()? {
        return None;
    }
    let is_rdma = own?.name == "rdma";
    let is_same_everywhere = comm.all(is_rdma).ok()? || comm.all(!is_rdma).ok()?;
    let has_adapters_everywhere = comm.all(has_ucx_adapter()).ok()?;
    own.filter(|_| is_same_everywhere && !has_adapters_everywhere)
}

/// This process's component on a fabric, unless the job has asked for this one.
fn unnamed_rival() -> Option<FabricRival> {
    FabricRival::find().filter(|_| !is_named())
}

/// A session that does not start counts as one with an adapter, so that making the window reports its error.
fn has_ucx_adapter() -> bool {
    let Ok(session) = Session::start() else { return true };
    let found = session.connected_fabric().ok().and_then(|fabric| fabric.pool.fabric().ok());
    found.is_some_and(|found| found.rdma || found.transports.split(',').any(|name| name.starts_with("ud_")))
}

/// Open MPI's own components cannot be relied on for a window in device memory.
fn is_in_host_memory(creation: &Creation) -> bool {
    let backing = Session::start().and_then(|session| session.backing_at(creation.base as u64, creation.size));
    backing.is_ok_and(|backing| backing != Backing::Device)
        && !(creation.flavor == Flavor::Allocate && asks_for_device_memory(creation.info))
}

/// `osc-ucx doctor` learns this from a job on one host.
fn say_what_other_windows_get() {
    static SAID: Once = Once::new();
    SAID.call_once(|| {
        let rival = (ompi_host::world_rank() == 0 && is_verbose()).then(unnamed_rival).flatten();
        if let Some(rival) = rival.filter(|_| !has_ucx_adapter()) {
            explain(rival);
        }
    });
}

fn is_verbose() -> bool {
    Settings::read().is_ok_and(|settings| settings.verbose > 0)
}

fn explain(rival: FabricRival) {
    ompi_host::report(format_args!(
        "windows that span hosts are left to {rival}, since UCX has only TCP between hosts"
    ));
}
