//! This rank's part of a window: its state region and its memory, ready before any other rank hears of it.

use super::plan::{Marks, shares_memory};
use super::{Group, call_name, collective, first_failure};
use crate::fabric::GroupWire;
use crate::habits;
use crate::hints::Hints;
use crate::registry::Entry;
use crate::session::Session;
use crate::shm::Block;
use ompi_host::component::{Creation, Flavor};
use osc_proto::exposure::{Exposure, Extent};
use osc_proto::memory::Mapping;
use osc_proto::message::Inbox;
use osc_proto::sync::State;
use osc_proto::{Habit, Result, error};
use std::sync::Arc;
use zerocopy::{FromBytes, Immutable, IntoBytes};

const PAGE_BYTES: usize = 4096;
const LINE_PAIR_BYTES: usize = 128;

/// What every rank learns, and keeps, about every other's part.
#[repr(C)]
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
pub struct Card {
    pub id: u32,
    pub marks: u16,
    /// Which call the rank is in, as an index into [`FLAVORS`].
    pub flavor: u16,
    pub unit: u32,
    /// Where allocated window memory starts in the block. The state region is at its start.
    pub data_offset: u32,
    pub size: u64,
    /// In the owner's address space; for a shared window, in this process's.
    pub address: u64,
    /// Where the block lies in its owner's file.
    pub block: u64,
}

const FLAVORS: [Flavor; 4] = [Flavor::Create, Flavor::Allocate, Flavor::Dynamic, Flavor::Shared];

impl Card {
    /// Collective, and the first step of every flavor, so that ranks in different calls meet here and fail together.
    pub fn exchange<T>(creation: &Creation, own: Result<T>, card: impl Fn(&T) -> Self) -> Result<(T, Vec<Self>)> {
        let flavor = FLAVORS.iter().take_while(|&&flavor| flavor != creation.flavor).count() as u16;
        let cards =
            collective(creation.comm.allgather(&Self { flavor, ..own.as_ref().map_or(Self::default(), card) }))?;
        if let Some(rank) = cards.iter().position(|card| card.flavor != flavor) {
            let call = FLAVORS.get(usize::from(cards[rank].flavor)).map_or("another call", |&flavor| call_name(flavor));
            return Err(error!(
                Flavor,
                "rank {rank} of the communicator is in {call}, but all must make the same call"
            ));
        }
        Ok((first_failure(own, cards.iter().map(|card| !card.marks().contains(Marks::READY)))?, cards))
    }

    pub fn marks(&self) -> Marks {
        Marks::from_bits_truncate(self.marks)
    }
}

pub struct Part {
    pub card: Card,
    /// Before the block, so that nothing is served from memory that is gone.
    pub entry: Entry,
    pub inbox: Arc<Inbox>,
    pub wire: Arc<GroupWire>,
    pub block: Block,
    /// The memory of an allocated window, if it is not in the block.
    pub private_memory: Option<Block>,
}

/// A block that neighbours can map, if the window shares memory and the process has an arena.
pub fn allocate(session: &Session, is_shared: bool, bytes: usize) -> Result<Block> {
    match session.arena() {
        Ok(arena) if is_shared => arena.allocate(bytes),
        _ => Block::private(bytes),
    }
}

/// The size and unit, which the host checks only when it checks parameters.
pub fn checked_size(creation: &Creation, session: &Session) -> Result<(u64, u32)> {
    let size = isize::try_from(creation.size).map_err(|_| error!(Size, "the size is negative"))?;
    let unit =
        u32::try_from(creation.disp_unit).ok().filter(|&unit| unit != 0 || tolerates_unit_of_zero(creation, session));
    Ok((
        size as u64,
        unit.ok_or_else(|| error!(Displacement, "the displacement unit {} is not positive", creation.disp_unit))?,
    ))
}

fn tolerates_unit_of_zero(creation: &Creation, session: &Session) -> bool {
    let is_tolerated = creation.flavor == Flavor::Shared
        && habits::are_tolerated(session.settings.rules, || creation.comm.errors_are_fatal());
    if is_tolerated && habits::claim_warning(Habit::UnitOfZero) {
        ompi_host::report(habits::warning(Habit::UnitOfZero, call_name(creation.flavor)));
    }
    is_tolerated
}

impl Part {
    /// `base` is the memory of a window that does not allocate its own.
    pub fn new(creation: &Creation, base: *mut u8, group: &Group, session: &Session, hints: &Hints) -> Result<Self> {
        let (size, unit) = checked_size(creation, session)?;
        if creation.flavor == Flavor::Create && size != 0 && base.is_null() {
            return Err(error!(Buffer, "the base is null"));
        }
        let state_words = State::words_for(group.members.len());
        let allocates = creation.flavor == Flavor::Allocate;
        let alignment = hints.alignment.max(if creation.size >= PAGE_BYTES { PAGE_BYTES } else { LINE_PAIR_BYTES });
        let state_bytes = (8 * state_words).next_multiple_of(LINE_PAIR_BYTES);
        let data_bytes = if allocates { alignment - LINE_PAIR_BYTES + creation.size } else { 0 };
        let is_shared = shares_memory(group.traits, creation.flavor);
        let whole = match session.arena() {
            Ok(arena) if is_shared && allocates => arena.allocate_data(state_bytes + data_bytes)?,
            _ => Some(allocate(session, is_shared, state_bytes + data_bytes)?),
        };
        // Neighbours reach private memory as they do a created window's.
        let private_memory = whole.is_none().then(|| Block::private(data_bytes)).transpose()?;
        let block = whole.map_or_else(|| allocate(session, is_shared, state_bytes), Ok)?;
        let room = private_memory.as_ref().map_or(block.start().wrapping_add(state_bytes), Block::start);
        let base = if allocates { room.wrapping_add(room.align_offset(alignment)) } else { base };
        let data_offset =
            if allocates && private_memory.is_none() { base as usize - block.start() as usize } else { 0 };

        let device = session.device.as_ref().filter(|_| creation.flavor == Flavor::Create);
        let on_device = device.is_some_and(|device| device.holds(base as u64, creation.size));
        let extent = match creation.flavor {
            Flavor::Dynamic => Extent::Dynamic,
            // SAFETY: the memory is the block's or the shared segment's, or MPI obliges the user to keep it.
            _ => Extent::Fixed { base: unsafe { Mapping::new(base) }, size, on_device },
        };
        // SAFETY: the block stays with the window until that has left the registry.
        let exposure = Exposure::new(State::new(unsafe { block.words(state_words) }), extent, session.device_copier());
        let wire = Arc::new(GroupWire::default());
        let inbox = Inbox::new(exposure, wire.clone(), group.rank, group.members.len() as u32);
        let entry = Entry::new(inbox.clone())?;

        let mut marks = Marks::READY;
        marks.set(Marks::PRIVATE_MEMORY, private_memory.is_some());
        marks.set(Marks::ON_DEVICE, on_device);
        marks.set(Marks::ASYNC_PROGRESS, hints.async_progress);
        marks.set(Marks::SINGLE_INTRINSIC, hints.single_intrinsic);
        let (id, marks, address) = (entry.id(), marks.bits(), base as u64);
        let card =
            Card { id, marks, flavor: 0, unit, data_offset: data_offset as u32, size, address, block: block.offset() };
        Ok(Self { card, entry, inbox, wire, block, private_memory })
    }
}
