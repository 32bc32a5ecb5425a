//! The choice of a *protocol*: the way in which one operation reaches its target.
//!
//! `policy` chooses a route for each target, once. For each operation, that route gathers [`Facts`] and asks
//! [`select`], which has no state and reads nothing else.
//!
//! On the rdma route the choice also depends on the window's *atomic domain*, which says who may change its locks and
//! apply accumulates: only the target's CPU (cpu), only origins through their adapters (nic), or both (mixed).

mod facts;
mod table;

pub(crate) use facts::{Buffers, Epoch, Facts, Grain, Kind};
pub use table::table;

use crate::Tuning;
use crate::memory::Backing;
use crate::policy::{Domain, RouteKind, is_open_to_cross_memory};
use crate::statistics::Statistic;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Protocol {
    /// The origin's CPU loads and stores the target's memory.
    InPlace,
    /// As `InPlace`, and a target that waits inside MPI copies a part.
    SharedInPlace,
    /// The origin's GPU copies or reduces, together with the window's other operations of this kind.
    DeviceQueue,
    /// The driver copies between a device buffer and one block of the target's host memory, and the call waits for that.
    DeviceCopy,
    /// Data in device memory passes through host memory in pieces, and each piece gets a protocol of its own.
    Staged,
    /// The target's CPU applies the operation from a ring in shared memory.
    Ring,
    /// As `Ring`, but the origin copies by cross-memory attach if the target is outside MPI or the ring is slower.
    RingOrCrossMemory,

    /// The target's CPU applies the operation from a stream of messages.
    Stream,
    /// As `Stream`, and the operation is completed at once, because offers keep no order with the stream.
    FlushedStream,
    /// The operation travels in an offer, which the origin applies itself if the target does not answer in time.
    Offer,
    /// As `Offer`, together with its notification. If the target takes no such offer now, the notification goes alone.
    NotifiedOffer,
    /// The adapter puts or gets each block straight from or into the caller's buffer.
    Rdma,
    /// The origin packs or unpacks a copy of the target's memory, which the adapter puts or gets.
    PackedRdma,
    /// The origin takes the accumulate lock through the adapter, gets the data, reduces it, and puts it back.
    LockedRdma,
    /// The adapter's own atomics change each element.
    AdapterAtomics,
}

impl Protocol {
    /// The statistics that count its operations and its bytes.
    #[inline(always)]
    pub fn statistics(self) -> (Statistic, Statistic) {
        match self {
            // A staged operation counts under the protocol of its pieces.
            Self::InPlace | Self::SharedInPlace | Self::DeviceQueue | Self::DeviceCopy | Self::Staged => {
                (Statistic::MappedOperations, Statistic::MappedBytes)
            }
            Self::Ring | Self::RingOrCrossMemory => (Statistic::RingOperations, Statistic::RingBytes),
            Self::Stream | Self::FlushedStream | Self::Offer | Self::NotifiedOffer => {
                (Statistic::MessageOperations, Statistic::MessageBytes)
            }
            Self::Rdma | Self::PackedRdma | Self::LockedRdma | Self::AdapterAtomics => {
                (Statistic::RdmaOperations, Statistic::RdmaBytes)
            }
        }
    }
}

/// Names the protocol of an operation on a route. Only the rdma route depends on the window's atomic domain.
#[inline(always)]
pub(crate) fn select(route: RouteKind, domain: Domain, facts: &Facts) -> Protocol {
    let is_on_host = facts.buffers == Buffers::Host;
    match (route, domain) {
        (RouteKind::Own | RouteKind::Mapped, _) => for_mapped_memory(facts),
        (RouteKind::Ring | RouteKind::Message, _) if !is_on_host => Protocol::Staged,
        (RouteKind::Ring, _) => for_a_ring(facts),
        (RouteKind::Message, _) => Protocol::Stream,
        (RouteKind::Rdma, _) if !is_on_host => for_device_buffers(facts, domain),
        (RouteKind::Rdma, Domain::Mixed) => in_the_mixed_domain(facts),
        (RouteKind::Rdma, Domain::Nic) => in_the_nic_domain(facts),
        (RouteKind::Rdma, Domain::Cpu) => in_the_cpu_domain(facts),
    }
}

/// Says whether the choice on the rdma route can depend on the grain of the data, which takes time to measure.
pub(crate) fn depends_on_grain(domain: Domain, facts: &Facts) -> bool {
    !facts.is_atomic() || domain == Domain::Mixed && facts.bytes > LARGEST_OFFERED_BYTES
}

/// Two offers take no longer than the three trips under the lock.
const LARGEST_OFFERED_BYTES: usize = 2 * Tuning::OFFERED_PIECE_BYTES;

#[inline(always)]
fn for_mapped_memory(facts: &Facts) -> Protocol {
    let is_copy_on_host = !facts.is_atomic() && facts.target == Grain::Block && facts.backing != Backing::Device;
    match facts.buffers {
        _ if facts.suits_a_gpu => Protocol::DeviceQueue,
        Buffers::Host if facts.needs_adapter_atomics() => Protocol::AdapterAtomics,
        Buffers::Host if facts.is_worth_sharing() => Protocol::SharedInPlace,
        Buffers::Host => Protocol::InPlace,
        _ if is_copy_on_host => Protocol::DeviceCopy,
        _ => Protocol::Staged,
    }
}

#[inline(always)]
fn for_a_ring(facts: &Facts) -> Protocol {
    // A target that must come to the end of the epoch does half of the copying there, while the origin goes on.
    let is_worth_a_call = facts.bytes >= Tuning::RING_INLINE_BYTES && !facts.epoch.ends_with_signal();
    // The kernel may cut a write short. Only from a slot of the ring can the target then finish an atomic one.
    let may_bypass = facts.kind != Kind::AtomicWrite && is_open_to_cross_memory(facts.backing);
    if is_worth_a_call && may_bypass { Protocol::RingOrCrossMemory } else { Protocol::Ring }
}

#[inline(always)]
fn for_device_buffers(facts: &Facts, domain: Domain) -> Protocol {
    let is_one_block = facts.target == Grain::Block && facts.origin == Grain::Block;
    let is_reachable = facts.buffers == Buffers::DeviceForAdapters && facts.backing != Backing::Driver;
    // A small put may travel with the signal that ends its epoch, as a copy.
    let may_be_copied = domain == Domain::Mixed && facts.is_small_put();
    if is_one_block && is_reachable && !facts.is_atomic() && !may_be_copied { Protocol::Rdma } else { Protocol::Staged }
}

#[inline(always)]
fn in_the_mixed_domain(facts: &Facts) -> Protocol {
    let is_fine = facts.target.is_fine() || facts.origin.is_fine();
    let suits_an_offer = facts.target.is_fine() && facts.is_target_attentive;
    // A target must come to its fence anyway, so nothing that it gets there needs taking back.
    let suits_a_fence = if facts.is_atomic() { !facts.has_adapter_integers } else { is_fine || facts.is_small_put() };
    match facts.kind {
        _ if facts.backing == Backing::Driver => Protocol::FlushedStream,
        _ if facts.epoch == Epoch::Fence && suits_a_fence => Protocol::Stream,
        _ if facts.needs_adapter_atomics() => Protocol::AdapterAtomics,
        _ if facts.is_notified && fits_a_notified_offer(facts) => Protocol::NotifiedOffer,
        Kind::Put if suits_an_offer || facts.epoch == Epoch::Start && facts.is_small_put() => Protocol::Offer,
        Kind::Get if facts.target == Grain::Dense => Protocol::PackedRdma,
        Kind::Put | Kind::Get if facts.origin.is_fine() => Protocol::PackedRdma,
        Kind::Put | Kind::Get => Protocol::Rdma,
        // Under the lock, each block of a fine layout would cost an RDMA operation.
        _ if suits_an_offer || facts.bytes <= LARGEST_OFFERED_BYTES => Protocol::Offer,
        _ => Protocol::LockedRdma,
    }
}

/// An origin that gets no answer has to find an offer's results by RDMA. It cannot read the window again, which a
/// notified target may have changed. So the results must fit the few words that the target keeps of its last offer.
#[inline(always)]
fn fits_a_notified_offer(facts: &Facts) -> bool {
    match facts.kind {
        Kind::Put => facts.bytes <= Tuning::NOTIFIED_OFFER_BYTES,
        Kind::Get => false,
        _ if facts.has_result => facts.bytes <= crate::sync::word::peer::RESULT_BYTES,
        _ => facts.bytes <= Tuning::OFFERED_PIECE_BYTES,
    }
}

#[inline(always)]
fn in_the_nic_domain(facts: &Facts) -> Protocol {
    match facts.kind {
        _ if facts.backing == Backing::Driver => Protocol::Stream,
        _ if facts.needs_adapter_atomics() => Protocol::AdapterAtomics,
        Kind::AtomicRead | Kind::AtomicWrite => Protocol::LockedRdma,
        Kind::Put | Kind::Get if facts.origin.is_fine() => Protocol::PackedRdma,
        Kind::Put | Kind::Get => Protocol::Rdma,
    }
}

#[inline(always)]
fn in_the_cpu_domain(facts: &Facts) -> Protocol {
    let needs_a_cpu = facts.is_atomic() || facts.target.is_fine() || facts.origin.is_fine();
    if needs_a_cpu || facts.backing == Backing::Driver { Protocol::Stream } else { Protocol::Rdma }
}
