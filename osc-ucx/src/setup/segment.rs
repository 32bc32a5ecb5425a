//! The one segment of a window from `MPI_Win_allocate_shared`, which rank 0 allocates.

use super::group::Traits;
use super::part::checked_size;
use super::{Card, Group, Marks, collective, first_failure};
use crate::hints::Hints;
use crate::session::Session;
use crate::shm::{Block, Location, View};
use ompi_host::component::Creation;
use osc_proto::{Result, error};
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub struct Segment {
    _view: Option<View>,
    _block: Option<Block>,
    /// Where each rank's memory starts, in this process.
    pub addresses: Vec<u64>,
}

#[repr(C)]
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
struct Offer {
    is_made: u64,
    block: Location,
}

impl Segment {
    /// Collective. Settles `hints.is_noncontiguous`, which holds only if all ranks allow it.
    pub fn new(creation: &Creation, group: &Group, session: &Session, hints: &mut Hints) -> Result<Self> {
        let comm = creation.comm;
        let marks = Marks::READY | if hints.is_noncontiguous { Marks::NONCONTIGUOUS } else { Marks::empty() };
        // Nothing is allocated yet, so the offset is free to carry the alignment.
        let wish =
            |&(size, _): &_| Card { size, data_offset: hints.alignment as u32, marks: marks.bits(), ..Card::default() };
        let (_, wishes) = Card::exchange(creation, checked_size(creation, session), wish)?;
        if group.traits.contains(Traits::HAS_STRANGERS) {
            let reason =
                if group.traits.contains(Traits::SPANS_HOSTS) { Some("they are on several hosts") } else { None };
            let reason = reason.or(group.sharing_failure.as_deref()).unwrap_or("another rank cannot map it");
            return Err(error!(Shared, "the ranks cannot share memory: {reason}"));
        }
        hints.is_noncontiguous = wishes.iter().all(|wish| wish.marks().contains(Marks::NONCONTIGUOUS));
        let page = rustix::param::page_size();
        let alignment = wishes.iter().map(|wish| wish.data_offset as usize).fold(page, usize::max);
        let (offsets, bytes) = lay_out(&wishes, if hints.is_noncontiguous { alignment as u64 } else { 1 })?;
        let bytes = bytes.max(page);

        let block = (group.rank == 0).then(|| super::part::allocate(session, true, bytes)).transpose();
        let own = block.as_ref().ok().and_then(Option::as_ref);
        let mut offer = own.map_or(Offer::default(), |block| Offer { is_made: 1, block: block.location() });
        collective(comm.bcast(&mut offer, 0))?;
        let mapped = block.and_then(|block| Ok((view(group, session, offer, bytes, alignment)?, block)));
        let failed = collective(comm.allgather(&u8::from(mapped.is_err())))?;
        let (view, block) = first_failure(mapped, failed.iter().map(|&failed| failed != 0))?;
        let start = view.as_ref().map(View::start).or(block.as_ref().map(Block::start)).expect("one of them is there");
        // An empty part has an address only where it marks a place between its neighbours.
        let address = |(offset, wish): (u64, &Card)| {
            if wish.size == 0 && hints.is_noncontiguous { 0 } else { start as u64 + offset }
        };
        Ok(Self { _view: view, _block: block, addresses: offsets.into_iter().zip(&wishes).map(address).collect() })
    }
}

/// None for rank 0, if its block is aligned well enough where it is.
fn view(group: &Group, session: &Session, offer: Offer, bytes: usize, alignment: usize) -> Result<Option<View>> {
    let is_page_enough = alignment == rustix::param::page_size();
    match &group.members[0].neighbour {
        _ if offer.is_made == 0 => Err(error!(NoMemory, "rank 0 cannot allocate the {bytes} bytes of all ranks")),
        None if is_page_enough => Ok(None),
        None => session.arena()?.calling().view_aligned(offer.block, bytes, alignment).map(Some),
        // The program may register these addresses, and the owner discards the pages when it likes. So they get a
        // mapping of their own, whose end the memory hooks report.
        Some(owner) => owner.calling.view_aligned(offer.block, bytes, alignment).map(Some),
    }
}

/// Each rank's offset, and the total.
fn lay_out(wishes: &[Card], alignment: u64) -> Result<(Vec<u64>, usize)> {
    let mut end = 0u64;
    let offsets = wishes.iter().map(|wish| {
        let offset = end.checked_next_multiple_of(alignment)?;
        end = offset.checked_add(wish.size).filter(|&end| end <= isize::MAX as u64)?;
        Some(offset)
    });
    let offsets =
        offsets.collect::<Option<_>>().ok_or_else(|| error!(NoMemory, "the sizes of all ranks add up to too much"))?;
    Ok((offsets, end as usize))
}
