//! The one segment of a window from `MPI_Win_allocate_shared`, which rank 0 allocates.

use super::files::hand_over;
use super::group::Traits;
use super::part::checked_size;
use super::{Card, Group, Marks, collective, first_failure};
use crate::hints::Hints;
use crate::session::Session;
use crate::shm::{Arena, Block, FileId, SharedFile, View};
use ompi_host::Comm;
use ompi_host::component::Creation;
use osc_proto::{Result, error};
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub struct Segment {
    _memory: Memory,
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
    start: u64,
    _view: Option<View>,
    _block: Option<Block>,
}

impl Memory {
    fn in_block(block: Block, alignment: usize) -> Self {
        Self { start: (block.start() as u64).next_multiple_of(alignment as u64), _view: None, _block: Some(block) }
    }
}

/// Where rank 0 has put the segment.
enum Room {
    Block(Block),
    /// The file size limit left no room in its own file.
    Separate(SharedFile),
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

        let memory = map_everywhere(comm, group, session, bytes, alignment)?;
        let start = memory.start;
        // An empty part has an address only where it marks a place between its neighbours.
        let address = |(offset, wish): (u64, &Card)| {
            if wish.size == 0 && hints.is_noncontiguous { 0 } else { start + offset }
        };
        Ok(Self { _memory: memory, addresses: offsets.into_iter().zip(&wishes).map(address).collect() })
    }
}

/// Collective. Rank 0 allocates the segment.
///
/// Its neighbours get a mapping that ends with the window. The program may register these addresses, and only that end
/// tells their registration caches that the pages may go.
fn map_everywhere(comm: Comm, group: &Group, session: &Session, bytes: usize, alignment: usize) -> Result<Memory> {
    // A group with no strangers can lack a file only if it has one rank.
    let Ok(Arena { file: own_file, .. }) = session.arena() else {
        return Block::private(bytes.saturating_add(alignment)).map(|block| Memory::in_block(block, alignment));
    };
    let room = (group.rank == 0).then(|| allocate(session, bytes)).transpose();
    let (mut offer, separate) = match &room {
        Ok(Some(Room::Block(block))) => (Offer { file: own_file.id, offset: block.offset() }, None),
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
        let block = if let Some(Room::Block(block)) = room { Some(block) } else { None };
        let view = view?;
        let start = view.as_ref().map(View::start).or(block.as_ref().map(Block::start)).unwrap_or_default();
        Ok(Memory { start: start as u64, _view: view, _block: block })
    });
    let failed = collective(comm.allgather(&u8::from(mapped.is_err())))?;
    first_failure(mapped, failed.iter().map(|&failed| failed != 0))
}

fn allocate(session: &Session, bytes: usize) -> Result<Room> {
    let arena = session.arena()?;
    arena
        .allocate_data(bytes)?
        .map_or_else(|| arena.separate_file(bytes).map(Room::Separate), |block| Ok(Room::Block(block)))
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
