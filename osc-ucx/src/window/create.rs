//! Making a window. It succeeds on all ranks or on none.

use super::group::Group;
use super::hints::{Hints, check_spelling};
use super::part::{OwnPart, PartInfo, plan};
use super::platform::{WindowPlatform, warn_of_unregistered_memory};
use super::query::VisibleParts;
use super::roster::WindowRoster;
use super::segment::Segment;
use super::served::ServedWindow;
use crate::device::Imports;
use crate::runtime::progress::Polling;
use crate::runtime::registry::Reservation;
use crate::runtime::{Session, WindowWaiter, helpers, spelling};
use crate::transport::{Keys, register};
use ompi_host::component::{Creation, Flavor};
use osc_proto::memory::Area;
use osc_proto::policy::{Domain, PartFlags, Plan, Traits};
use osc_proto::window::Window;
use osc_proto::{Result, error};
use std::sync::Arc;

/// A window that other ranks already count on.
pub struct Created {
    pub window: ServedWindow,
    pub reservation: Reservation,
    /// The first byte of this rank's memory.
    pub base: u64,
}

/// Collective. `program_memory` returns what the program has given to `MPI_Win_create`.
pub fn create(creation: &Creation, program_memory: impl FnOnce(&Session) -> Result<Area>) -> Result<Created> {
    let (group, session) = Group::of(creation.comm, Session::start())?;
    if group.rank == 0 {
        spelling::check_parameters();
        check_spelling(creation.info);
    }
    let mut hints =
        Hints::read(creation.info, &session.settings, session.device.as_ref().and_then(|device| device.kind()));
    let is_shared = creation.flavor == Flavor::Shared;
    let segment = is_shared.then(|| Segment::new(creation, &group, &session, &mut hints)).transpose()?;
    let given = || match &segment {
        Some(segment) => Ok(segment.part(group.rank, creation.size as u64)),
        None => program_memory(&session),
    };
    let own = OwnPart::new(creation, given, &group, &session, &hints);
    // A quicker rank may send as soon as it has left the collective, and its messages must be answered.
    let may_use_ucx = plan(creation, &group, PartFlags::empty()).uses_ucx || group.peers.lock().strong_count() != 0;
    if let (Ok(own), Some(fabric)) = (&own, session.running_fabric())
        && may_use_ucx
        && !group.traits.contains(Traits::LACKS_UCX)
    {
        own.wire.prepare(fabric.pool.clone(), group.peers_on(fabric));
    }
    let (own, mut parts) = PartInfo::exchange(creation, own, |own| own.info)?;
    if let Some(segment) = &segment {
        parts.iter_mut().zip(&segment.addresses).for_each(|(part, &address)| part.address = address);
    }
    let plan = plan(creation, &group, parts.iter().map(PartInfo::flags).collect());
    own.inbox.follow(&plan);
    let (plan, polling, keys) =
        if plan.uses_ucx { connect(creation, &group, &session, &own, plan)? } else { (plan, None, None) };
    hints.single_intrinsic = plan.is_single_intrinsic();

    let OwnPart { info, reservation, inbox, wire, export, .. } = own;
    let parts: Arc<[PartInfo]> = parts.into();
    let visible = VisibleParts::new(creation.flavor, parts.clone(), group.clone());
    let roster = WindowRoster { group: group.clone(), parts: parts.clone(), shares_memory: plan.shares_memory };
    let imports = Arc::new(Imports::default());
    let platform = WindowPlatform {
        waiter: Arc::new(WindowWaiter::new(creation.win, info.id, &session, group.is_crowded)),
        plan,
        parts,
        wire: wire.clone(),
        group,
        keys,
        logs: Default::default(),
        huge_pages: hints.huge_pages,
        has_attached: false.into(),
        kept_thread: Default::default(),
        _polling: polling,
        _export: export,
        imports: imports.clone(),
        segment,
        session: session.clone(),
    };
    // A window on a GPU has no fast path to lose, and a helper thread may come to act for its streams.
    let is_threaded = ompi_host::uses_threads() || plan.has_device_memory();
    let window = Window::new(inbox, Box::new(platform), plan, is_threaded, session.pending_locks.clone());
    let mut window = ServedWindow::new(creation.win, roster, window, wire, visible, hints, session);
    window.imports = imports;
    Ok(Created { window, reservation, base: info.address })
}

/// Completes the plan of a window that uses UCX, and exchanges what it needs of addresses and keys.
fn connect(
    creation: &Creation,
    group: &Arc<Group>,
    session: &Session,
    own: &OwnPart,
    plan: Plan,
) -> Result<(Plan, Option<Polling>, Option<Keys>)> {
    let fabric = session.connected_fabric()?;
    if group.traits.contains(Traits::LACKS_UCX) {
        return Err(error!(Other, "the window needs UCX, which another rank of the communicator cannot use"));
    }
    let (peers, polling) = (group.peers_on(fabric), Polling::start(&fabric.pool));
    own.wire.prepare(fabric.pool.clone(), peers.clone());
    own.wire.mark_used();
    helpers::serve_messages(&fabric.pool);
    let common = peers.connect(creation.comm, fabric, group.far_rank())?;
    let plan = plan.on_fabric(common.rdma, common.hardware_atomics);
    if !plan.is_native {
        return Ok((plan, Some(polling), None));
    }
    let areas = [&own.state, &own.memory].into_iter().filter(|area| area.bytes() != 0);
    let registered: Result<_> =
        areas.map(|area| register(&fabric.pool, session.device.as_deref(), area.clone())).collect();
    if let (Err(cause), Some(_)) = (&registered, plan.without_registration()) {
        warn_of_unregistered_memory(cause, &own.memory);
    }
    match Keys::exchange(creation.comm, registered, plan.domain != Domain::Cpu) {
        Ok(keys) => Ok((plan, Some(polling), Some(keys))),
        // Every rank gets here if any has failed.
        Err(cause) => Ok((plan.without_registration().ok_or(cause)?, Some(polling), None)),
    }
}
