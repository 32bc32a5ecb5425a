//! This rank's part of a window: its state region and its memory, ready before any other rank hears of it.

use super::export::Description;
use super::group::Group;
use super::hints::{Hints, asks_for_device_memory};
use crate::device;
use crate::os::shm::{Allocation, locate};
use crate::runtime::helpers::WORKLIST;
use crate::runtime::registry::Reservation;
use crate::runtime::{Session, habits};
use crate::transport::{GroupWire, collective, first_failure};
use ompi_host::component::{Creation, Flavor};
use osc_proto::channel::Inbox;
use osc_proto::memory::{Area, Backing};
use osc_proto::policy::{PartFlags, Plan};
use osc_proto::regions::Exposure;
use osc_proto::sync::{Exclusion, State};
use osc_proto::{Habit, Result, Tuning, error};
use std::sync::Arc;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// State regions start on a page, and so at a multiple of this.
const STATE_UNIT_BYTES: u64 = 4096;
const NO_FILE: u32 = u32::MAX;
const LINE_PAIR_BYTES: usize = 128;

const FLAVORS: [Flavor; 4] = [Flavor::Create, Flavor::Allocate, Flavor::Dynamic, Flavor::Shared];

pub fn call_name(flavor: Flavor) -> &'static str {
    match flavor {
        Flavor::Create => "MPI_Win_create",
        Flavor::Allocate => "MPI_Win_allocate",
        Flavor::Dynamic => "MPI_Win_create_dynamic",
        Flavor::Shared => "MPI_Win_allocate_shared",
    }
}

/// The plan of the window, from the union of all ranks' flags.
pub fn plan(creation: &Creation, group: &Group, any: PartFlags) -> Plan {
    Plan::new(group.traits, creation.flavor, any, group.members.len())
}

/// The words of each state region of a window, not counting stripe locks.
fn state_words(flavor: Flavor, group: &Group) -> usize {
    let ranks = group.members.len();
    // A part that turns out to be private can make a window use UCX.
    let plan = Plan::new(group.traits, flavor, PartFlags::PRIVATE_MEMORY, ranks);
    if plan.may_be_mixed() { State::words_with_peers(ranks) } else { State::words_for(ranks) }
}

/// What every rank learns, and keeps, about every other's part.
#[repr(C)]
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
pub struct PartInfo {
    /// The rank's own number for the window.
    pub id: u32,
    pub flags: u16,
    /// Which call the rank is in, as an index into [`FLAVORS`].
    pub flavor: u16,
    pub unit: u64,
    pub size: u64,
    /// In the owner's address space; for a shared window, in this process's.
    pub address: u64,
    /// Where the state region lies in its owner's file, in units of [`STATE_UNIT_BYTES`].
    state_page: u32,
    /// The rank in whose file the memory lies, and where. That is [`NO_FILE`] for private memory. For a device's, it
    /// is where its description lies.
    pub file_rank: u32,
    pub file_offset: u64,
}

impl PartInfo {
    /// What a rank asks of a shared window's segment. It has no address yet, so that field carries the alignment.
    pub fn request(size: u64, alignment: usize, flags: PartFlags) -> Self {
        Self { size, address: alignment as u64, flags: flags.bits(), ..Self::default() }
    }

    /// Collective, and the first step of every flavor, so that ranks in different calls meet here and fail together.
    pub fn exchange<T>(creation: &Creation, own: Result<T>, info: impl Fn(&T) -> Self) -> Result<(T, Vec<Self>)> {
        let flavor = FLAVORS.iter().take_while(|&&flavor| flavor != creation.flavor).count() as u16;
        let parts =
            collective(creation.comm.allgather(&Self { flavor, ..own.as_ref().map_or(Self::default(), info) }))?;
        if let Some(rank) = parts.iter().position(|info| info.flavor != flavor) {
            let call = FLAVORS.get(usize::from(parts[rank].flavor)).map_or("another call", |&flavor| call_name(flavor));
            return Err(error!(
                Flavor,
                "rank {rank} of the communicator is in {call}, but all must make the same call"
            ));
        }
        Ok((first_failure(own, parts.iter().map(|info| !info.flags().contains(PartFlags::READY)))?, parts))
    }

    /// Whether neighbours can map all of its memory.
    pub fn is_mappable(&self) -> bool {
        self.file_rank != NO_FILE || self.size == 0
    }

    pub fn exclusion(&self, flavor: Flavor, group: &Group) -> Exclusion {
        self.flags().exclusion(self.size, state_words(flavor, group))
    }

    pub fn state_offset(&self) -> u64 {
        u64::from(self.state_page) * STATE_UNIT_BYTES
    }

    pub fn flags(&self) -> PartFlags {
        PartFlags::from_bits_truncate(self.flags)
    }
}

/// The size and unit, which the host checks only when it checks parameters.
pub fn checked_size(creation: &Creation, session: &Session) -> Result<(u64, u64)> {
    let size = isize::try_from(creation.size).map_err(|_| error!(Size, "the size is negative"))?;
    let unit =
        u64::try_from(creation.disp_unit).ok().filter(|&unit| unit != 0 || tolerates_unit_of_zero(creation, session));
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

pub struct OwnPart {
    pub info: PartInfo,
    pub reservation: Reservation,
    pub inbox: Arc<Inbox>,
    pub wire: Arc<GroupWire>,
    pub state: Area,
    pub memory: Area,
    /// What neighbours read to open the memory, if it is a device's.
    pub export: Option<Description>,
}

impl OwnPart {
    /// `given` returns the memory of a window that does not allocate its own.
    pub fn new(
        creation: &Creation,
        given: impl FnOnce() -> Result<Area>,
        group: &Group,
        session: &Session,
        hints: &Hints,
    ) -> Result<Self> {
        let (size, unit) = checked_size(creation, session)?;
        let plan = plan(creation, group, PartFlags::empty());
        // Memory that no other rank can map stays private, as on Open MPI's own components: a forked child gets a copy.
        let is_shared = plan.shares_memory && group.ranks_on_this_host() > 1;
        let given = match creation.flavor {
            Flavor::Allocate if size != 0 && asks_for_device_memory(creation.info) => {
                Some(device::allocate(creation.size, hints.alignment)?)
            }
            Flavor::Allocate => None,
            Flavor::Create | Flavor::Shared => Some(given()?),
            Flavor::Dynamic => Some(Area::default()),
        };
        let is_in_own_file = |memory: &Area| locate(memory).and_then(|at| group.owner_of(at)) == Some(group.rank);
        let is_mapped = is_shared && (creation.flavor == Flavor::Shared || given.as_ref().is_none_or(is_in_own_file));
        let mut flags =
            if is_mapped { plan.choose_exclusion(size, hints.single_intrinsic) } else { PartFlags::empty() };
        let other_words = state_words(creation.flavor, group);
        let state_bytes = 8 * other_words.max(flags.exclusion(size, other_words).stripe_words().end);
        let (state, memory) = match given {
            Some(memory) => (session.allocate(is_shared, state_bytes)?, memory),
            None => allocate(session, is_shared, state_bytes, creation.size, hints.alignment)?,
        };
        // Neighbours reach private memory by cross-memory attach, which is not atomic.
        if creation.flavor == Flavor::Allocate && memory.backing() != state.area.backing() {
            flags = (flags - PartFlags::ATOMIC_INTEGERS) | PartFlags::PRIVATE_MEMORY;
        }
        let state_page = u32::try_from(state.offset / STATE_UNIT_BYTES);
        let state_page = state_page.map_err(|_| error!(NoMemory, "this rank's shared memory has reached 16 TiB"))?;
        let state = state.area.part(0, state_bytes as u64);
        let fixed = (creation.flavor != Flavor::Dynamic).then(|| memory.clone());
        let exclusion = flags.exclusion(size, other_words);
        let exposure =
            Exposure::new(State::new(state.words()).with_exclusion(exclusion), fixed, session.device_copier());
        let wire = Arc::new(GroupWire::new(&WORKLIST, session.settings.tuning));
        let inbox = Inbox::new(exposure, wire.clone(), group.rank, group.members.len() as u32);
        let reservation = Reservation::new(inbox.clone())?;

        flags.insert(PartFlags::READY);
        flags.set(PartFlags::ON_DEVICE, memory.backing() == Backing::Device);
        flags.set(PartFlags::ASYNC_PROGRESS, hints.async_progress == Some(true));
        flags.set(PartFlags::NO_HELPERS, hints.async_progress == Some(false));
        flags.set(PartFlags::LAZY_LOCKS, !hints.eager_locks);
        flags.set(PartFlags::ANY_ACCUMULATE, !hints.single_intrinsic);
        let (id, flags, address) = (reservation.id(), flags.bits(), memory.address());
        let is_on_device = memory.backing() == Backing::Device;
        let export = (is_on_device && is_shared).then(|| Description::new(session, &memory)).flatten();
        let in_file = locate(export.as_ref().map_or(&memory, |export| &export.area))
            .and_then(|location| Some((group.owner_of(location)?, location.offset)));
        let (file_rank, file_offset) = in_file.unwrap_or((NO_FILE, 0));
        let info = PartInfo { id, flags, flavor: 0, unit, size, address, state_page, file_rank, file_offset };
        // A neighbour may fail to map it, most likely if it is in another rank's file.
        let is_own = size == 0 || file_rank == group.rank && !is_on_device;
        let wants_any_help = creation.flavor == Flavor::Create && hints.async_progress == Some(true);
        // A neighbour that has no room to map a large part with atomic integers cannot use cross-memory attach either.
        let may_need_help = exclusion.has_atomic_integers() && size > Tuning::SMALL_PART_BYTES;
        if is_shared && creation.flavor != Flavor::Shared && (!is_own || wants_any_help || may_need_help) {
            group.expect_rings();
        }
        match creation.flavor {
            Flavor::Create if is_own && size != 0 => group.use_huge_pages(hints.huge_pages, &memory, Backing::Shared),
            Flavor::Allocate | Flavor::Shared => group.use_huge_pages(hints.huge_pages, &memory, memory.backing()),
            Flavor::Create | Flavor::Dynamic => {}
        }
        Ok(Self { info, reservation, inbox, wire, state, memory, export })
    }
}

/// The state region and the memory of an allocated window. If the shared file has no room for the memory, neighbours
/// reach it as they do a created window's.
fn allocate(
    session: &Session,
    is_shared: bool,
    state_bytes: usize,
    bytes: usize,
    alignment: usize,
) -> Result<(Allocation, Area)> {
    // Memory of 4 KiB or more is aligned to that, and to a page once it fills one.
    let natural = [rustix::param::page_size(), 4096].into_iter().find(|&boundary| bytes >= boundary);
    let alignment = alignment.max(natural.unwrap_or(LINE_PAIR_BYTES));
    let (state_bytes, arena) =
        (state_bytes.next_multiple_of(LINE_PAIR_BYTES), session.arena().ok().filter(|_| is_shared));
    let room = alignment - LINE_PAIR_BYTES + bytes;
    // A large window gives its pages back when it is freed. Doing that to the state region, which neighbours have
    // touched, would interrupt their cores. So only a small one lies together with its state region.
    let (skipped, total) = match state_bytes + room {
        together if together <= Tuning::SMALL_WINDOW_BYTES || arena.is_none() => (state_bytes, together),
        _ => (0, bytes.max(1) + alignment.saturating_sub(rustix::param::page_size())),
    };
    let allocation = match arena {
        Some(arena) => arena.allocate_data(total)?,
        None => Some(Allocation::private(total)?),
    };
    let room = match &allocation {
        Some(allocation) => allocation.area.part(skipped as u64, (total - skipped) as u64),
        None => Allocation::private(room)?.area,
    };
    let memory = room.part(room.address().next_multiple_of(alignment as u64) - room.address(), bytes as u64);
    let together = allocation.filter(|_| skipped != 0);
    Ok((together.map_or_else(|| session.allocate(is_shared, state_bytes), Ok)?, memory))
}
