//! The one segment of a window from `MPI_Win_allocate_shared`, which rank 0 allocates.

use super::files::hand_over;
use super::group::Group;
use super::hints::Hints;
use super::part::{PartInfo, checked_size};
use crate::os::shm::{Allocation, Arena, FileId, SharedFile};
use crate::runtime::Session;
use crate::transport::{collective, first_failure};
use ompi_host::Comm;
use ompi_host::component::Creation;
use osc_proto::memory::Area;
use osc_proto::policy::{PartFlags, Traits};
use osc_proto::{Result, error};
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub struct Segment {
    memory: Memory,
    /// Where each rank's memory starts, in this process.
    pub addresses: Vec<u64>,
}

#[repr(C)]
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
struct Offer {
    /// Rank 0's own file, or a separate one. All zeros after a failure.
    file: FileId,
    offset: u64,
}

/// The segment in this process.
struct Memory {
    area: Area,
    /// On rank 0, the range of its file, if the area is another mapping of it.
    _allocation: Option<Allocation>,
}

/// Where rank 0 has put the segment.
enum Room {
    Own(Allocation),
    /// The file size limit left no room in its own file.
    Separate(SharedFile),
}

impl Segment {
    /// Collective. Settles `hints.is_noncontiguous`, which holds only if all ranks allow it.
    pub fn new(creation: &Creation, group: &Group, session: &Session, hints: &mut Hints) -> Result<Self> {
        let comm = creation.comm;
        let flags =
            PartFlags::READY | if hints.is_noncontiguous { PartFlags::NONCONTIGUOUS } else { PartFlags::empty() };
        let request = |&(size, _): &_| PartInfo::request(size, hints.alignment, flags);
        let (_, requests) = PartInfo::exchange(creation, checked_size(creation, session), request)?;
        if group.traits.contains(Traits::HAS_STRANGERS) {
            let reason =
                if group.traits.contains(Traits::SPANS_HOSTS) { Some("they are on several hosts") } else { None };
            let reason = reason.or(group.sharing_failure.as_deref()).unwrap_or("another rank cannot map it");
            return Err(error!(Shared, "the ranks cannot share memory: {reason}"));
        }
        hints.is_noncontiguous = requests.iter().all(|request| request.flags().contains(PartFlags::NONCONTIGUOUS));
        let page = rustix::param::page_size();
        let alignment = requests.iter().map(|request| request.address as usize).fold(page, usize::max);
        let (offsets, bytes) = lay_out(&requests, if hints.is_noncontiguous { alignment as u64 } else { 1 })?;
        let bytes = bytes.max(page);

        let memory = map_everywhere(comm, group, session, bytes, alignment)?;
        let start = memory.area.address();
        // An empty part has an address only where it marks a place between its neighbours.
        let address = |(offset, request): (u64, &PartInfo)| {
            if request.size == 0 && hints.is_noncontiguous { 0 } else { start + offset }
        };
        Ok(Self { memory, addresses: offsets.into_iter().zip(&requests).map(address).collect() })
    }

    /// The memory of `rank`, which has this size.
    pub fn part(&self, rank: u32, size: u64) -> Area {
        let offset = self.addresses[rank as usize].checked_sub(self.memory.area.address());
        offset.map_or(Area::default(), |offset| self.memory.area.part(offset, size))
    }
}

/// Collective. Rank 0 allocates the segment.
///
/// Its neighbours get a mapping that ends with the window. The program may register these addresses, and only that end
/// tells their registration caches that the pages may go.
fn map_everywhere(comm: Comm, group: &Group, session: &Session, bytes: usize, alignment: usize) -> Result<Memory> {
    // A single rank shares with nobody. A larger group with no strangers always has its files.
    let Some(Arena { file: own_file, .. }) = session.arena().ok().filter(|_| group.members.len() > 1) else {
        let room = Allocation::private(bytes.saturating_add(alignment))?.area;
        let area = room.part(room.address().next_multiple_of(alignment as u64) - room.address(), bytes as u64);
        return Ok(Memory { area, _allocation: None });
    };
    let room = (group.rank == 0).then(|| allocate(session, bytes)).transpose();
    let (mut offer, separate) = match &room {
        Ok(Some(Room::Own(block))) => (Offer { file: own_file.id, offset: block.offset }, None),
        Ok(Some(Room::Separate(file))) => (Offer { file: file.id, offset: 0 }, Some(file)),
        _ => (Offer::default(), None),
    };
    collective(comm.bcast(&mut offer, 0))?;
    let usual = group.members[0].neighbour.as_ref().map_or(own_file, |owner| &owner.file);
    let is_separate = offer.file != usual.id && offer.file != FileId::default();
    let handed = if is_separate { hand_over(comm, group.rank != 0, separate, |_| true)? } else { Vec::new() };
    let file = [usual].into_iter().chain(separate).chain(&handed).find(|file| file.id == offer.file);
    let file = file.ok_or_else(|| error!(NoMemory, "rank 0 cannot share the {bytes} bytes of all ranks"));
    let is_in_place = group.rank == 0 && !is_separate && alignment == rustix::param::page_size();
    let view = (!is_in_place).then(|| file?.view_alone(offer.offset, bytes, alignment)).transpose();
    let mapped = room.and_then(|room| {
        let allocation = if let Some(Room::Own(allocation)) = room { Some(allocation) } else { None };
        let area = view?.or(allocation.as_ref().map(|own| own.area.clone()));
        Ok(Memory { area: area.unwrap_or_default(), _allocation: allocation })
    });
    let failed = collective(comm.allgather(&u8::from(mapped.is_err())))?;
    first_failure(mapped, failed.iter().map(|&failed| failed != 0))
}

fn allocate(session: &Session, bytes: usize) -> Result<Room> {
    let arena = session.arena()?;
    arena
        .allocate_data(bytes)?
        .map_or_else(|| arena.separate_file(bytes).map(Room::Separate), |block| Ok(Room::Own(block)))
}

/// Each rank's offset, and the total.
fn lay_out(requests: &[PartInfo], alignment: u64) -> Result<(Vec<u64>, usize)> {
    let mut end = 0u64;
    let offsets = requests.iter().map(|request| {
        let offset = end.checked_next_multiple_of(alignment)?;
        end = offset.checked_add(request.size).filter(|&end| end <= isize::MAX as u64)?;
        Some(offset)
    });
    let offsets =
        offsets.collect::<Option<_>>().ok_or_else(|| error!(NoMemory, "the sizes of all ranks add up to too much"))?;
    Ok((offsets, end as usize))
}
