//! The one segment of a window from `MPI_Win_allocate_shared`, which rank 0 allocates.

use super::group::Traits;
use super::part::checked_size;
use super::{Group, collective, first_failure};
use crate::hints::Hints;
use crate::session::Session;
use crate::shm::{Block, Location, View};
use ompi_host::component::Creation;
use osc_proto::{Result, error};
use zerocopy::{FromBytes, Immutable, IntoBytes};

enum Memory {
    Own(Block),
    Viewed(View),
}

pub struct Segment {
    _memory: Memory,
    /// Where each rank's memory starts, in this process.
    pub addresses: Vec<u64>,
}

#[repr(C)]
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
struct Wish {
    size: u64,
    /// Zero after a failure.
    alignment: u32,
    is_noncontiguous: u32,
}

impl Segment {
    /// Collective. Settles `hints.is_noncontiguous`, which holds only if all ranks allow it.
    pub fn new(creation: &Creation, group: &Group, session: &Session, hints: &mut Hints) -> Result<Self> {
        let comm = creation.comm;
        if group.traits.contains(Traits::HAS_STRANGERS) {
            let reason =
                if group.traits.contains(Traits::SPANS_HOSTS) { Some("they are on several hosts") } else { None };
            let reason = reason.or(group.sharing_failure.as_deref()).unwrap_or("another rank cannot map it");
            return Err(error!(Shared, "the ranks cannot share memory: {reason}"));
        }
        let size = checked_size(creation).map(|(size, _)| size);
        let (alignment, is_noncontiguous) = (hints.alignment as u32, hints.is_noncontiguous.into());
        let wishes = collective(comm.allgather(&size.as_ref().map_or(Wish::default(), |&size| Wish {
            size,
            alignment,
            is_noncontiguous,
        })))?;
        first_failure(size, wishes.iter().map(|wish| wish.alignment == 0))?;
        hints.is_noncontiguous = wishes.iter().all(|wish| wish.is_noncontiguous != 0);
        // Each process maps the segment at its own address, which only a page is sure to align.
        let page = rustix::param::page_size() as u64;
        hints.alignment = hints.alignment.min(page as usize);
        let (offsets, bytes) = lay_out(&wishes, if hints.is_noncontiguous { page } else { 1 })?;
        let bytes = bytes.max(page as usize);

        let block = (group.rank == 0).then(|| super::part::allocate(session, true, bytes));
        let mut announced = [0u64; 2];
        if let Some(Ok(block)) = &block {
            announced = [1, zerocopy::transmute!(block.location())];
        }
        collective(comm.bcast(&mut announced, 0))?;
        let memory = match (block, &group.members[0].neighbour) {
            (Some(block), _) => block.map(Memory::Own),
            (None, Some(owner)) if announced[0] != 0 => owner
                .view(Location::read_from_bytes(announced[1].as_bytes()).expect("a location is a word"), bytes)
                .map(Memory::Viewed),
            (None, _) => Err(error!(NoMemory, "rank 0 cannot allocate the {bytes} bytes of all ranks")),
        };
        let failed = collective(comm.allgather(&u8::from(memory.is_err())))?;
        let memory = first_failure(memory, failed.iter().map(|&failed| failed != 0))?;
        let start = match &memory {
            Memory::Own(block) => block.start(),
            Memory::Viewed(view) => view.start(),
        };
        // An empty part has an address only where it marks a place between its neighbours.
        let address = |(offset, wish): (u64, &Wish)| {
            if wish.size == 0 && hints.is_noncontiguous { 0 } else { start as u64 + offset }
        };
        Ok(Self { _memory: memory, addresses: offsets.into_iter().zip(&wishes).map(address).collect() })
    }
}

/// Each rank's offset, and the total.
fn lay_out(wishes: &[Wish], alignment: u64) -> Result<(Vec<u64>, usize)> {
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
