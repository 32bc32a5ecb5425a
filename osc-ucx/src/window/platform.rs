//! The facts and resources that one window's routes get from this process.

use super::export::{self, Description};
use super::group::Group;
use super::part::PartInfo;
use super::query;
use super::segment::Segment;
use crate::device::Imports;
use crate::os::pages::has_holes;
use crate::os::shm::{Neighbour, locate};
use crate::runtime::events::Event;
use crate::runtime::progress::Polling;
use crate::runtime::{Session, WindowWaiter, habits, helpers, registry};
use crate::transport::{GroupWire, Keys, Native, register, ucx_error};
use osc_proto::channel::{CopyHelper, RingSender};
use osc_proto::format::{Header, kind};
use osc_proto::memory::{Area, Backing, Location, ReadWords, Registration, SharedWords};
use osc_proto::platform::{Part, Platform};
use osc_proto::policy::{Choice, Domain, Flavor, PartFlags, Plan, Proximity, RouteKind, Target};
use osc_proto::sync::{Exclusion, State, Topology};
use osc_proto::transport::{NativeAccess, Payload, Waiter, Waiting, Wire};
use osc_proto::{Habit, Result, error};
use parking_lot::Mutex;
use std::any::Any;
use std::collections::BTreeSet;
use std::fmt::Display;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Once, OnceLock};
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub struct WindowPlatform {
    pub waiter: Arc<WindowWaiter>,
    pub plan: Plan,
    pub parts: Arc<[PartInfo]>,
    pub wire: Arc<GroupWire>,
    pub group: Arc<Group>,
    pub keys: Option<Keys>,
    /// Every region log that this rank has published: a slow peer may still read an old one.
    pub logs: Mutex<Vec<Registration>>,
    /// What the hints say about huge pages for attached memory.
    pub huge_pages: Option<bool>,
    pub has_attached: AtomicBool,
    pub kept_thread: OnceLock<helpers::ThreadSetting>,
    pub _polling: Option<Polling>,
    pub _export: Option<Description>,
    pub imports: Arc<Imports>,
    pub segment: Option<Segment>,
    pub session: Arc<Session>,
}

/// Tells where a region log is. Its packed key follows, if it has one.
#[repr(C)]
#[derive(FromBytes, IntoBytes, Immutable)]
struct Locator {
    file_offset: u64,
    words: u64,
}

/// What keeps an attached region within other ranks' reach.
struct RegionHandle {
    _native: Option<Box<dyn Any + Send + Sync>>,
    export: Option<Description>,
}

fn description_of(registration: &Registration) -> Option<&Description> {
    registration.handle.as_ref()?.downcast_ref::<RegionHandle>()?.export.as_ref()
}

/// Once for each process.
pub fn warn_of_unregistered_memory(what: &dyn Display, memory: &Area) {
    static ONCE: Once = Once::new();
    // No setting lets an adapter pin addresses that have no memory.
    if memory.backing() != Backing::Device && has_holes(memory) {
        return;
    }
    ONCE.call_once(|| {
        ompi_host::report(format_args!(
            "cannot register window memory with the network adapter ({what}), so operations on it wait for their \
             target"
        ));
    });
}

impl WindowPlatform {
    fn register_natively(&self, area: Area) -> Result<Registration> {
        let (base, bytes) = (area.address(), area.bytes());
        if !self.plan.is_native || bytes == 0 {
            return Ok(Registration { area, ..Registration::default() });
        }
        register(&self.session.connected_fabric()?.pool, self.session.device.as_deref(), area)
            .map_err(|cause| error!(Attach, "cannot register {bytes} bytes at {base:#x}: {cause}"))
    }

    /// Where the memory lies in the shared file of a rank of this window.
    fn location_of(&self, area: &Area) -> Option<Location> {
        locate(area).filter(|&location| self.group.owner_of(location).is_some())
    }

    fn neighbour(&self, rank: u32) -> Result<&Neighbour> {
        let neighbour = self.group.members[rank as usize].neighbour.as_deref().filter(|_| self.plan.shares_memory);
        neighbour.ok_or_else(|| error!(Other, "rank {rank} shares no memory with this one"))
    }

    /// Whether operations wait for a target that computes with no helper thread.
    fn needs_cpu(&self, rank: u32, route: RouteKind) -> bool {
        match route {
            RouteKind::Own | RouteKind::Mapped => false,
            RouteKind::Ring => !self.neighbour(rank).is_ok_and(Neighbour::has_cross_memory),
            RouteKind::Message => true,
            RouteKind::Rdma => self.plan.domain == Domain::Cpu,
        }
    }

    fn native(&self, rank: u32) -> Result<Native> {
        let peers = self.wire.peers().ok_or_else(|| error!(Other, "the window does not use UCX"))?;
        Ok(Native { peer: peers.by_rank[rank as usize].clone(), rank })
    }

    fn map_in_file(&self, owner: Option<u32>, offset: u64, bytes: u64) -> Result<Area> {
        let file = owner.and_then(|rank| self.group.file_of(rank));
        let file = file.ok_or_else(|| error!(Shared, "its memory is in the file of a process that is no neighbour"))?;
        let skipped = offset % rustix::param::page_size() as u64;
        Ok(file.view(offset - skipped, (skipped + bytes) as usize)?.part(skipped, bytes))
    }
}

impl Waiter for WindowPlatform {
    fn relax(&self, waiting: &mut Waiting) {
        self.waiter.relax(waiting);
    }

    fn waited(&self, waiting: &Waiting) {
        self.waiter.waited(waiting);
    }

    fn poll(&self) -> u32 {
        self.waiter.poll()
    }
}

impl Platform for WindowPlatform {
    fn neighbours(&self) -> &[u32] {
        &self.group.near
    }

    fn is_neighbour(&self, rank: u32) -> bool {
        rank == self.group.rank || self.group.members[rank as usize].neighbour.is_some()
    }

    fn topology(&self) -> &Topology {
        &self.group.topology
    }

    fn part(&self, rank: u32) -> Part {
        let PartInfo { id, address, size, unit, .. } = self.parts[rank as usize];
        Part { window: id, address, size, unit }
    }

    fn exclusion(&self, rank: u32) -> Exclusion {
        self.parts[rank as usize].exclusion(self.plan.flavor, &self.group)
    }

    fn target(&self, rank: u32) -> Target {
        let (member, failure) = (&self.group.members[rank as usize], &self.group.sharing_failure);
        let proximity = match &member.neighbour {
            _ if rank == self.group.rank => Proximity::Own,
            Some(neighbour) => Proximity::Neighbour { has_cross_memory: neighbour.has_cross_memory() },
            None if member.is_on_this_host => {
                Proximity::SameHost(failure.clone().map_or("it has no shared memory".into(), Into::into))
            }
            None => Proximity::OtherHost,
        };
        let part = &self.parts[rank as usize];
        let (backing, mapping_failure) = match part.flags().backing(self.plan.flavor) {
            Backing::Device if !part.is_mappable() => {
                (Backing::Device, Some("its device memory cannot be shared".into()))
            }
            Backing::Private if self.plan.flavor == Flavor::Create && part.is_mappable() => (Backing::Shared, None),
            backing => (backing, None),
        };
        Target { proximity, backing, size: part.size, mapping_failure }
    }

    fn has_rdma(&self, rank: u32) -> Result<bool> {
        Ok(self.native(rank)?.peer.capabilities().map_err(ucx_error)?.rdma)
    }

    fn map_state(&self, rank: u32) -> Result<State> {
        let (offset, exclusion) = (self.parts[rank as usize].state_offset(), self.exclusion(rank));
        let bytes = 8 * State::words_for(self.parts.len()).max(exclusion.stripe_words().end);
        Ok(State::new(self.neighbour(rank)?.file.view(offset, bytes)?.words()).with_exclusion(exclusion))
    }

    fn map_memory(&self, rank: u32) -> Result<(State, Area)> {
        let (PartInfo { file_rank, file_offset, size, .. }, state) = (self.parts[rank as usize], self.map_state(rank)?);
        match &self.segment {
            Some(segment) => Ok((state, segment.part(rank, size))),
            None if size == 0 => Ok((state, Area::default())),
            None if self.parts[rank as usize].flags().contains(PartFlags::ON_DEVICE) => {
                let description = self.map_in_file(Some(file_rank), file_offset, export::DESCRIPTION_BYTES)?;
                Ok((
                    state,
                    export::open(&self.session, self.neighbour(rank)?, &description, size, false, &self.imports)?,
                ))
            }
            None => Ok((state, self.map_in_file(Some(file_rank), file_offset, size)?)),
        }
    }

    fn map_region(&self, location: Location, bytes: u64) -> Result<Area> {
        self.map_in_file(self.group.owner_of(location), location.offset, bytes)
    }

    fn map_device(&self, location: Location, bytes: u64) -> Result<Area> {
        let description = self.map_region(location, export::DESCRIPTION_BYTES)?;
        let owner = self.group.owner_of(location).expect("its file is mapped");
        // The ring thread closes the memory when its owner detaches it.
        self.group.expect_rings();
        export::open(&self.session, self.neighbour(owner)?, &description, bytes, true, &self.imports)
    }

    fn has_direct_access(&self) -> bool {
        query::is_any_memory_shown()
    }

    fn can_issue_later(&self) -> bool {
        helpers::ensure_progress_thread()
    }

    fn note_kept_operation(&self) {
        helpers::serve_kept_operations(self.parts[self.group.rank as usize].id);
    }

    fn has_helpers(&self) -> bool {
        !helpers::are_off()
    }

    fn wake_stream_helper(&self) -> bool {
        helpers::serve_streams(self.parts[self.group.rank as usize].id)
    }

    fn keep_progress_thread(&self) {
        self.kept_thread.get_or_init(helpers::ThreadSetting::hold);
    }

    fn open_ring(&self, rank: u32) -> Result<(State, Arc<RingSender>)> {
        Ok((self.map_state(rank)?, self.neighbour(rank)?.sender(&self.session.settings.tuning)?))
    }

    fn copy_helper(&self, rank: u32) -> Option<&CopyHelper> {
        // On a crowded host the target may lose its core in the middle of its share.
        self.neighbour(rank).ok()?.copy_helper.as_ref().filter(|_| !self.group.is_crowded)
    }

    fn open_native(&self, rank: u32) -> Result<NativeAccess> {
        let keys = self.keys.as_ref().ok_or_else(|| error!(Other, "the window's memory is not registered"))?;
        let native = self.native(rank)?;
        // Its CPU would stand in for the adapter, and would not exclude what other ranks do through that.
        if self.plan.counts_on_hardware_atomics() && !native.peer.has_hardware_atomics().map_err(ucx_error)? {
            return Err(error!(
                Other,
                "UCX cannot reach the adapter that does the atomic operations of rank {rank}: check UCX_NET_DEVICES, \
                 or run with --mca osc_ucx_atomic_domain cpu"
            ));
        }
        keys.access(native, self.session.connected_fabric()?)
    }

    fn explain(&self, rank: u32, choice: &Choice) {
        let process = self.group.members[rank as usize].process;
        let event =
            Event::Connected { rank, process, route: choice.route, needs_cpu: self.needs_cpu(rank, choice.route) };
        registry::tell(self.parts[self.group.rank as usize].id, event);
        let route = match choice.route {
            _ if self.session.settings.verbose == 0 => return,
            RouteKind::Own | RouteKind::Mapped => "mapped",
            RouteKind::Ring => "ring",
            RouteKind::Message => "message",
            RouteKind::Rdma => "rdma",
        };
        let (name, domain, reason) =
            (osc_report::quoted(&self.waiter.win().name()), self.plan.domain_name(), &choice.reason);
        let has_several_adapters = self.plan.domain != Domain::Cpu
            && self.native(rank).is_ok_and(|native| native.peer.has_several_adapters().unwrap_or(false));
        let adapters = if has_several_adapters { "; through several adapters" } else { "" };
        // `osc-ucx doctor` reads this line.
        ompi_host::report(format_args!(
            "window {name}, target {rank}: route {route}, atomic domain {domain}: {reason}{adapters}"
        ));
        // The table is long and the same for all windows, so a process prints it once.
        static EXPLAINED: Mutex<BTreeSet<(&str, &str)>> = Mutex::new(BTreeSet::new());
        if self.session.settings.verbose > 1 && EXPLAINED.lock().insert((route, domain)) {
            for line in osc_proto::protocol::table(choice.route, self.plan.domain) {
                ompi_host::report(format_args!("protocols of route {route}, atomic domain {domain}: {line}"));
            }
        }
    }

    fn is_hidden(&self, rank: u32, address: u64) -> bool {
        self.neighbour(rank).is_ok_and(|neighbour| neighbour.hides(address))
    }

    fn tolerates(&self, habit: Habit) -> bool {
        let win = self.waiter.win();
        let is_tolerated = habits::are_tolerated(self.session.settings.rules, || win.errors_are_fatal());
        if is_tolerated && habits::claim_warning(habit) {
            let line = habits::warning(habit, &format!("window {}", osc_report::quoted(&win.name())));
            if self.group.members[0].is_on_this_host {
                ompi_host::report(line);
            } else {
                let header = Header { kind: kind::WARNING, sequence: habit as u32, ..Header::default() };
                self.wire.send(0, header.as_bytes(), Payload::Copied(line.as_bytes()));
            }
        }
        is_tolerated
    }

    fn register(&self, area: Area) -> Result<Registration> {
        let is_on_device = area.backing() == Backing::Device;
        let export =
            (is_on_device && self.plan.shares_memory).then(|| Description::new(&self.session, &area)).flatten();
        let location = self.location_of(export.as_ref().map_or(&area, |export| &export.area));
        if !is_on_device && location.is_some_and(|location| self.group.owner_of(location) == Some(self.group.rank)) {
            self.group.use_huge_pages(self.huge_pages, &area, Backing::Shared);
        }
        // An operation that spans two regions takes the ring, even if both are mapped.
        let needs_ring = location.is_none() || is_on_device;
        if self.plan.shares_memory && area.bytes() != 0 && (self.has_attached.swap(true, Relaxed) || needs_ring) {
            self.group.expect_rings();
        }
        let registration = self.register_natively(area.clone()).or_else(|cause| {
            // A region with no key is reached by messages.
            if self.plan.without_registration().is_none() {
                return Err(cause);
            }
            warn_of_unregistered_memory(&cause, &area);
            Ok(Registration { area, ..Registration::default() })
        })?;
        Ok(Registration {
            location,
            handle: Some(Box::new(RegionHandle { _native: registration.handle, export })),
            ..registration
        })
    }

    fn is_current(&self, registration @ Registration { key, location, area, .. }: &Registration) -> bool {
        let is_in_place = if area.backing() == Backing::Device {
            description_of(registration).is_some_and(|description| description.is_current(&self.session, area))
        } else {
            self.location_of(area) == *location
        };
        // The old registration is alive, so only UCX's cache can give its key again, and only for the same pages.
        is_in_place && (key.is_empty() || self.register_natively(area.clone()).is_ok_and(|again| again.key == *key))
    }

    fn withdraw(&self, registration: &Registration) -> bool {
        let is_closed = description_of(registration).is_none_or(Description::withdraw);
        if !is_closed {
            let neighbours = self.group.near.iter().filter_map(|&rank| self.neighbour(rank).ok());
            neighbours.for_each(|neighbour| _ = neighbour.header.bell().ring());
        }
        is_closed
    }

    fn allocate_counters(&self, words: usize) -> Result<Registration> {
        // A GPU is given only shared memory.
        let area = self
            .session
            .allocate(self.plan.shares_memory || self.session.device.is_some(), 8 * words)?
            .area
            .part(0, 8 * words as u64);
        let location = locate(&area);
        Ok(Registration { location, ..self.register_natively(area).map_err(|cause| error!(NoMemory, "{cause}"))? })
    }

    fn allocate_log(&self, words: usize) -> Result<(SharedWords, Vec<u8>)> {
        let allocation = self.session.allocate(self.plan.shares_memory, 8 * words)?;
        let (log, registration) = (allocation.area.words(), self.register_natively(allocation.area)?);
        let locator = Locator { file_offset: allocation.offset, words: words as u64 };
        let locator = [locator.as_bytes(), &registration.key].concat();
        self.logs.lock().push(registration);
        Ok((log, locator))
    }

    fn open_log(&self, rank: u32, locator: &[u8]) -> Result<Box<dyn ReadWords>> {
        let malformed = |_| error!(Other, "rank {rank} does not say where its regions are listed");
        let (Locator { file_offset, words }, key) = Locator::read_from_prefix(locator).map_err(malformed)?;
        match self.neighbour(rank).and_then(|neighbour| neighbour.file.view(file_offset, 8 * words as usize)) {
            Ok(view) => Ok(Box::new(view.words())),
            Err(error) if key.is_empty() => Err(error),
            Err(_) => Ok(Box::new(self.native(rank)?.open_words(key)?)),
        }
    }
}
