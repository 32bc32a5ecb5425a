//! Opens the route that the policy chooses.

use super::atomics::Atomics;
use super::interface::Route;
use super::mapped::MappedRoute;
use super::message::MessageRoute;
use super::mixed::MixedRoute;
use super::native::NativeTarget;
use super::origin::Origin;
use super::rdma::RdmaRoute;
use super::ring::RingRoute;
use crate::Result;
use crate::memory::{Area, Backing};
use crate::policy::{Choice, Domain, Locking, RouteKind};
use crate::sync::State;
use std::sync::Arc;

/// A route that cannot be opened gives way to the policy's next choice.
pub(crate) fn connect(origin: &Origin, rank: u32) -> Result<Box<dyn Route>> {
    let mut target = origin.platform.target(rank);
    loop {
        let choice = origin.plan.choose(&target, || origin.platform.has_rdma(rank))?;
        match open(origin, rank, &choice, target.backing) {
            Ok(route) => {
                origin.platform.explain(rank, &choice);
                return Ok(route);
            }
            Err(cause) => target.rule_out(choice.route, cause)?,
        }
    }
}

fn open(origin: &Origin, rank: u32, choice: &Choice, backing: Backing) -> Result<Box<dyn Route>> {
    let is_native = choice.locking == Locking::Native;
    let native = |state| NativeTarget::open(origin, rank, backing, state).map(Arc::new);
    let is_mixed = origin.plan.domain == Domain::Mixed;
    let atomics = |state: State| match (is_native, is_mixed) {
        (false, _) => Ok(Atomics::Cpu { rank, state }),
        (true, false) => native(Some(state)).map(Atomics::Nic),
        (true, true) => native(Some(state.clone())).map(|native| Atomics::Mixed(native, state)),
    };
    let mapped = |state: State, memory: Option<Area>| {
        Ok(Box::new(MappedRoute { memory, atomics: atomics(state.clone())?, state }) as Box<dyn Route>)
    };
    match choice.route {
        RouteKind::Own => mapped(origin.state().clone(), origin.inbox.exposure.fixed.clone()),
        RouteKind::Mapped => origin.platform.map_memory(rank).and_then(|(state, memory)| mapped(state, Some(memory))),
        RouteKind::Ring => Ok(Box::new(RingRoute::open(origin, rank, backing, atomics)?)),
        RouteKind::Message => Ok(Box::new(MessageRoute::open(origin, rank))),
        RouteKind::Rdma if is_mixed => Ok(Box::new(MixedRoute::new(origin, native(None)?))),
        RouteKind::Rdma => {
            let native = native(None)?;
            let atomics = is_native.then(|| Atomics::Nic(native.clone()));
            let (messages, trailing) = (MessageRoute::open(origin, rank), Default::default());
            Ok(Box::new(RdmaRoute { native, atomics, messages, trailing }))
        }
    }
}
