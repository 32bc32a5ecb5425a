//! Making a window. It succeeds on all ranks or on none: a rank that fails still joins the next collective, to say so.

mod files;
mod greeting;
mod group;
mod part;
mod plan;
mod segment;

pub use group::{Group, Member, Traits};
pub use part::{Card, allocate};
pub use plan::{Marks, Plan};
pub use segment::Segment;

use crate::fabric::{self, Keys, Peers};
use crate::hints::Hints;
use crate::module::Module;
use crate::platform::Surroundings;
use crate::progress::{Polling, Waiter};
use crate::session::Session;
use ompi_host::CommError;
use ompi_host::component::{Creation, Flavor};
use osc_proto::sync::State;
use osc_proto::window::{Shape, Window};
use osc_proto::{Result, error};
use part::Part;
use std::ffi::c_void;
use std::sync::Arc;

pub fn call_name(flavor: Flavor) -> &'static str {
    match flavor {
        Flavor::Create => "MPI_Win_create",
        Flavor::Allocate => "MPI_Win_allocate",
        Flavor::Dynamic => "MPI_Win_create_dynamic",
        Flavor::Shared => "MPI_Win_allocate_shared",
    }
}

pub fn collective<T>(outcome: Result<T, CommError>) -> Result<T> {
    outcome.map_err(|cause| error!(Other, "{cause}"))
}

/// This rank's own outcome, unless it succeeded where another, by `failed`, did not.
pub fn first_failure<T>(own: Result<T>, mut failed: impl Iterator<Item = bool>) -> Result<T> {
    let own = own?;
    failed
        .position(|failed| failed)
        .map_or(Ok(own), |rank| Err(error!(NoMemory, "rank {rank} of the communicator failed")))
}

/// Returns the base of this rank's memory.
pub fn create(creation: &Creation) -> Result<*mut c_void> {
    let (group, session) = Group::of(creation.comm, Session::start())?;
    let mut hints = Hints::read(creation.info, &session.settings);
    let segment = (creation.flavor == Flavor::Shared)
        .then(|| Segment::new(creation, &group, &session, &mut hints))
        .transpose()?;
    let base =
        segment.as_ref().map_or(creation.base.cast(), |segment| segment.addresses[group.rank as usize] as *mut u8);

    let part = Part::new(creation, base, &group, &session, &hints);
    // A quicker rank may send as soon as it has left the collective, and its messages must be answered.
    let foreseen = Plan::new(group.traits, creation.flavor, Marks::empty(), group.members.len());
    let may_use_ucx = foreseen.uses_ucx || group.peers.lock().strong_count() != 0;
    if let (Ok(part), Ok(fabric), true) =
        (&part, &session.fabric, may_use_ucx && !group.traits.contains(Traits::LACKS_UCX))
    {
        part.wire.prepare(fabric.pool.clone(), Peers::of(&group, fabric));
    }
    let (part, mut cards) = Card::exchange(creation, part, |part| part.card)?;
    if let Some(segment) = &segment {
        cards.iter_mut().zip(&segment.addresses).for_each(|(card, &address)| card.address = address);
    }
    hints.single_intrinsic = cards.iter().all(|card| card.marks().contains(Marks::SINGLE_INTRINSIC));
    let any: Marks = cards.iter().map(Card::marks).collect();
    let (plan, polling, keys) = connect(creation, &group, &session, &part, any)?;

    let Part { card, entry, inbox, wire, block, private_memory } = part;
    let surroundings = Surroundings {
        waiter: Arc::new(Waiter::new(creation.win, &session.settings, group.is_crowded)),
        flavor: creation.flavor,
        locked_at_once: Surroundings::locked_at_once(&group, plan, any.contains(Marks::ASYNC_PROGRESS)),
        cards: cards.into(),
        wire: wire.clone(),
        plan,
        group,
        session: session.clone(),
        keys,
        kept: Default::default(),
        _polling: polling,
        _segment: segment,
        block,
        _private_memory: private_memory,
    };
    let cards = surroundings.cards.clone();
    let shape = Shape {
        domain: plan.domain,
        is_dynamic: creation.flavor == Flavor::Dynamic,
        single_intrinsic: hints.single_intrinsic,
        is_threaded: ompi_host::uses_threads(),
    };
    let window = Window::new(inbox, Box::new(surroundings), shape);
    let shared_cards = (creation.flavor == Flavor::Shared).then_some(cards);
    let module = Module::install(creation.win, entry.id(), window, wire, shared_cards, hints, session);
    if module.session.settings.verbose > 0 {
        let (name, call, ranks) = (creation.win.name(), call_name(creation.flavor), module.window.ranks());
        let domain = plan.domain_name();
        ompi_host::report(format_args!(
            "window '{name}': {call}, {ranks} ranks, atomic domain {domain}: {}",
            plan.domain_reason
        ));
    }
    entry.complete(module);
    Ok(card.address as *mut c_void)
}

/// Settles the plan, and exchanges what it needs of addresses and keys.
fn connect(
    creation: &Creation,
    group: &Arc<Group>,
    session: &Session,
    part: &Part,
    any: Marks,
) -> Result<(Plan, Option<Polling>, Option<Keys>)> {
    let plan = Plan::new(group.traits, creation.flavor, any, group.members.len());
    if !plan.uses_ucx {
        return Ok((plan, None, None));
    }
    let fabric = session.connected_fabric()?;
    if group.traits.contains(Traits::LACKS_UCX) {
        return Err(error!(Other, "the window needs UCX, which another rank of the communicator cannot use"));
    }
    let (peers, polling) = (Peers::of(group, fabric), Polling::start(&fabric.pool));
    part.wire.prepare(fabric.pool.clone(), peers.clone());
    part.wire.mark_used();
    let common = peers.connect(creation.comm, fabric)?;
    let plan = plan.on_fabric(group.traits, any, common.rdma, common.hardware_atomics);
    let keys = plan.is_native.then(|| {
        let ranges = [
            (part.block.start(), 8 * State::words_for(group.members.len())),
            (part.card.address as *mut u8, creation.size),
        ];
        // SAFETY: the keys are dropped before the block, and before MPI lets the user free the window's memory.
        let register = |(start, bytes)| unsafe { fabric::register(&fabric.pool, start, bytes) };
        Keys::exchange(creation.comm, ranges.into_iter().filter(|&(_, bytes)| bytes != 0).map(register).collect())
    });
    Ok((plan, Some(polling), keys.transpose()?))
}
