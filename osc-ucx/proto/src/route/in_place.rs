//! Operations on memory that the origin has mapped. The mapped route uses this for all of its operations, and the
//! ring route for the shared regions of a dynamic window.

use super::atomics::Atomics;
use super::interface::Route;
use super::native::{NativeTarget, apply_by_adapter};
use super::origin::Origin;
use super::regions::unattached;
use super::shared_copy::copy_together;
use super::staged;
use crate::memory::{Area, Backing, Checked, Job, KnownRegion, Piece};
use crate::policy::RouteKind;
use crate::protocol::{Epoch, Facts, Protocol, select};
use crate::step::Step;
use crate::{Operation, Result};

/// Where this process sees a target's memory.
pub(super) enum Mapping<'a> {
    Window(&'a Area),
    /// A region of a dynamic window, with its address in the target.
    Region(u64, Area),
    /// The regions that this rank has attached itself.
    OwnRegions,
}

impl Mapping<'_> {
    fn area(&self) -> Option<&Area> {
        match self {
            Self::Window(area) => Some(area),
            Self::Region(_, area) => Some(area),
            Self::OwnRegions => None,
        }
    }

    #[inline(always)]
    pub fn check<'a>(&'a self, origin: &'a Origin, operation: &'a Operation) -> Result<Checked<'a, Piece<'a>>> {
        let (at, piece, own) = (operation.target.at, operation.piece(), &origin.inbox.exposure);
        let target = match self {
            Self::Window(area) => area.check(at, piece, own.copier()),
            Self::Region(base, area) => area.check(at.wrapping_sub(*base), piece, own.copier()),
            Self::OwnRegions => own.check(at, piece, &mut KnownRegion::default()),
        };
        target.ok_or_else(|| unattached(operation))
    }
}

/// Applies an operation, or queues it for the GPU. It leaves out the notification, which may follow at once.
#[inline(always)]
pub(super) fn issue<'a>(
    route: &'a dyn Route,
    origin: &'a Origin,
    atomics: &'a Atomics,
    mapping: Mapping<'a>,
    operation: &'a Operation,
    epoch: Epoch,
) -> Step<'a, Protocol> {
    let target = match mapping.check(origin, operation) {
        Ok(target) => target,
        Err(error) => return Step::Done(Err(error)),
    };
    if !target.is_local() || operation.has_device_buffer() {
        return Step::later(with_device(route, origin, atomics, mapping, operation, epoch));
    }
    let adapter = atomics.adapter().filter(|adapter| adapter.uses_intrinsics);
    let facts = Facts::of(operation, epoch, Backing::Shared).with_integers(operation, adapter.is_some());
    match (select(RouteKind::Mapped, origin.plan.domain, &facts), adapter) {
        (Protocol::SharedInPlace, _) => Step::later(async move {
            copy_together(origin, route.rank(), &mapping.check(origin, operation)?, operation).await?;
            Ok(Protocol::SharedInPlace)
        }),
        (Protocol::AdapterAtomics, Some(adapter)) => Step::later(async move {
            by_adapter(origin, atomics, adapter, mapping.check(origin, operation)?, operation).await
        }),
        _ => match atomics.try_apply(origin, &target, operation) {
            Ok(from) if from < operation.range.end => Step::later(async move {
                atomics.apply(origin, &mapping.check(origin, operation)?, operation, from).await?;
                Ok(Protocol::InPlace)
            }),
            outcome => Step::Done(outcome.map(|_| Protocol::InPlace)),
        },
    }
}

/// The target or a buffer lies in device memory.
async fn with_device(
    route: &dyn Route,
    origin: &Origin,
    atomics: &Atomics,
    mapping: Mapping<'_>,
    operation: &Operation,
    epoch: Epoch,
) -> Result<Protocol> {
    let (target, is_atomic) = (mapping.check(origin, operation)?, operation.action.is_atomic());
    let lock = atomics.cpu_side().filter(|_| is_atomic).map(|state| (route.rank(), state));
    let job = Job::plan(origin.device(), &target, operation).filter(|_| lock.is_some() == is_atomic);
    let backing = if target.is_local() { Backing::Shared } else { Backing::Device };
    let facts = Facts { suits_a_gpu: job.is_some(), ..Facts::of(operation, epoch, backing) };
    let protocol = select(RouteKind::Mapped, origin.plan.domain, &facts);
    if let (Protocol::DeviceQueue, Some(job)) = (protocol, job) {
        origin.queue_job(job, mapping.area(), lock).await?;
        if operation.counter.is_some() {
            origin.finish_jobs().await?;
        }
        return Ok(protocol);
    }
    // An accumulate must not overtake those that are queued.
    if is_atomic {
        origin.finish_jobs().await?;
    }
    match protocol {
        Protocol::Staged => staged::issue(route, origin, operation, epoch).await,
        Protocol::DeviceCopy => target.copy_with_device(operation, origin.device()).map(|()| protocol),
        _ => atomics.apply(origin, &target, operation, operation.range.start).await.map(|()| protocol),
    }
}

/// The adapter changes the integers that it can reach, and this CPU the others, under the accumulate lock.
async fn by_adapter<'a>(
    origin: &Origin,
    atomics: &Atomics,
    adapter: &NativeTarget,
    target: Checked<'a, Piece<'a>>,
    operation: &Operation,
) -> Result<Protocol> {
    let under_lock = async |part: &Operation| {
        let target = target.part(part.range.start - operation.range.start, part.range.len());
        atomics.apply(origin, &target, part, part.range.start).await
    };
    if adapter.check(origin, operation).await? >= Backing::Driver {
        return under_lock(operation).await.map(|()| Protocol::InPlace);
    }
    apply_by_adapter(adapter, operation, under_lock).await.map(|()| Protocol::AdapterAtomics)
}
