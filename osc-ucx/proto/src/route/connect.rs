//! Opens the route that the policy chooses.

use super::atomics::Atomics;
use super::interface::Route;
use super::mapped::MappedRoute;
use super::message::MessageRoute;
use super::native::{NativeRoute, NativeTarget};
use super::origin::Origin;
use super::ring::RingRoute;
use crate::Result;
use crate::memory::{Area, Backing};
use crate::policy::{Domain, RouteKind};
use crate::sync::State;
use std::sync::Arc;

/// A route that cannot be opened gives way to the policy's next choice.
pub(crate) fn connect(origin: &Origin, rank: u32) -> Result<Box<dyn Route>> {
    let mut target = origin.platform.target(rank);
    loop {
        let choice = origin.plan.choose(&target, || origin.platform.has_rdma(rank))?;
        match open(origin, rank, choice.route, target.backing) {
            Ok(route) => {
                origin.platform.explain(rank, &choice);
                return Ok(route);
            }
            Err(cause) => target.rule_out(choice.route, cause)?,
        }
    }
}

fn open(origin: &Origin, rank: u32, kind: RouteKind, backing: Backing) -> Result<Box<dyn Route>> {
    let native = |state| NativeTarget::open(origin, rank, backing, state).map(Arc::new);
    let atomics = |state: State| match origin.plan.domain {
        Domain::Cpu => Ok(Atomics::Cpu { rank, state }),
        Domain::Nic => native(Some(state)).map(Atomics::Nic),
        Domain::Mixed => native(Some(state.clone())).map(|native| Atomics::Mixed(native, state)),
    };
    let mapped = |state: State, memory: Option<Area>| {
        let memory = memory.map(|area| area.with_atomic_integers(state.exclusion().has_atomic_integers()));
        Ok(Box::new(MappedRoute::new(memory, atomics(state.clone())?, state)) as Box<dyn Route>)
    };
    match kind {
        RouteKind::Own => mapped(origin.state().clone(), origin.inbox.exposure.fixed.clone()),
        RouteKind::Mapped => origin.platform.map_memory(rank).and_then(|(state, memory)| mapped(state, Some(memory))),
        RouteKind::Ring => {
            // Cross-memory attach is not atomic, so it must treat a part with atomic integers as out of its reach.
            let backing = if origin.platform.exclusion(rank).has_atomic_integers() { Backing::Driver } else { backing };
            Ok(Box::new(RingRoute::open(origin, rank, backing, atomics)?))
        }
        RouteKind::Message => Ok(Box::new(MessageRoute::open(origin, rank))),
        RouteKind::Rdma => Ok(Box::new(NativeRoute::new(origin, native(None)?))),
    }
}
