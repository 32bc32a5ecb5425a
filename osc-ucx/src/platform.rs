//! One window's surroundings: it chooses the route to each target, and owns the memory that the routes use.

use crate::fabric::{self, GroupWire, Keys, Native};
use crate::habits;
use crate::progress::{Polling, Waiter};
use crate::session::Session;
use crate::setup::{self, Card, Group, Marks, Plan, Segment, Traits};
use crate::shm::{Block, Neighbour};
use ompi_host::component::Flavor;
use osc_proto::memory::{Mapping, SharedWords};
use osc_proto::message::wire::{Header, kind};
use osc_proto::platform::{Connection, Path, Payload, Platform, ReadWords, Registration, Waiting, Wire};
use osc_proto::sync::State;
use osc_proto::window::Domain;
use osc_proto::{Habit, NativeWords, Result, error};
use parking_lot::Mutex;
use std::any::Any;
use std::borrow::Cow;
use std::sync::Arc;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// Registrations come before the memory that they cover, and so are dropped first.
pub struct Surroundings {
    pub waiter: Arc<Waiter>,
    pub flavor: Flavor,
    pub plan: Plan,
    pub cards: Arc<[Card]>,
    /// None stands for the group's neighbours.
    pub locked_at_once: Option<Box<[u32]>>,
    pub wire: Arc<GroupWire>,
    pub group: Arc<Group>,
    pub keys: Option<Keys>,
    /// Views of neighbours, and region logs.
    pub kept: Mutex<Vec<Box<dyn Any + Send + Sync>>>,
    pub _polling: Option<Polling>,
    pub _segment: Option<Segment>,
    pub block: Block,
    pub _private_memory: Option<Block>,
    pub session: Arc<Session>,
}

/// Tells where a region log is. Its packed key follows, if it has one.
#[repr(C)]
#[derive(FromBytes, IntoBytes, Immutable)]
struct Locator {
    block: u64,
    words: u64,
}

type Choice = (Path, Cow<'static, str>);

impl Surroundings {
    pub fn locked_at_once(group: &Group, plan: Plan, has_thread: bool) -> Option<Box<[u32]>> {
        match plan.domain {
            // A lock that was put off would make the first native operation wait for the target's CPU.
            Domain::Cpu if plan.is_native && !has_thread => Some((0..group.members.len() as u32).collect()),
            Domain::Cpu if plan.shares_memory => None,
            _ => Some([group.rank].into()),
        }
    }

    fn neighbour(&self, rank: u32) -> Option<&Neighbour> {
        self.group.members[rank as usize].neighbour.as_deref().filter(|_| self.plan.shares_memory)
    }

    fn native(&self, rank: u32) -> Option<Native> {
        Some(Native { peer: self.wire.peers()?.by_rank[rank as usize].clone(), rank, waiter: self.waiter.clone() })
    }

    /// Maps a neighbour's state region and, if they are more, the first `bytes` of its block.
    fn map(&self, neighbour: &Neighbour, card: &Card, bytes: usize) -> Result<(State, *mut u8)> {
        let words = State::words_for(self.cards.len());
        let view = neighbour.file.view(card.block, bytes.max(8 * words))?;
        // SAFETY: the view is kept until the window is dropped.
        let mapped = (State::new(unsafe { view.words(words) }), view.start());
        self.kept.lock().push(Box::new(view));
        Ok(mapped)
    }

    /// The way to a neighbour through shared memory, if the plan has one.
    fn shortcut(&self, neighbour: &Neighbour, card: &Card) -> Result<Option<(State, Choice)>> {
        let offset = card.data_offset as usize;
        let mapped = match self.flavor {
            Flavor::Allocate if card.marks().contains(Marks::PRIVATE_MEMORY) => {
                Err(error!(Other, "the file size limit (ulimit -f) has left no room to share its memory"))
            }
            Flavor::Allocate => self
                .map(neighbour, card, offset + card.size as usize)
                .map(|(state, start)| (state, start.wrapping_add(offset))),
            Flavor::Shared => Ok((self.map(neighbour, card, 0)?.0, card.address as *mut u8)),
            Flavor::Create | Flavor::Dynamic => Err(error!(Other, "the program's own memory cannot be mapped")),
        };
        match mapped {
            Ok((state, base)) => {
                // SAFETY: the view or the segment covers the target's whole size, and both are kept.
                Ok(Some((
                    state,
                    (Path::Mapped(unsafe { Mapping::new(base) }), "same host, and its memory is shared".into()),
                )))
            }
            Err(_) if !self.plan.uses_rings || self.plan.domain == Domain::Nic => Ok(None),
            Err(obstacle) => {
                let with = if neighbour.has_cross_memory() { "with" } else { "without" };
                let reason = format!("same host, but {obstacle}; {with} cross-memory attach");
                Ok(Some((self.map(neighbour, card, 0)?.0, (Path::Ring(neighbour.outbox()?), reason.into()))))
            }
        }
    }

    /// The route over UCX. `obstacle` is what has ruled out a shortcut.
    fn long_way(&self, rank: u32, obstacle: Option<osc_proto::Error>) -> Result<Choice> {
        let Some(native) = self.native(rank) else {
            return Err(obstacle.unwrap_or_else(|| error!(Other, "no route leads to rank {rank}")));
        };
        let traits = self.group.traits;
        let has_rdma = || native.peer.capabilities().map(|found| found.rdma).map_err(fabric::ucx_error);
        let (path, choice) = match self.plan {
            Plan { forces_rdma: true, .. } => return Ok((Path::Rdma, "an MCA parameter forces it".into())),
            _ if traits.contains(Traits::FORCES_MESSAGE) => {
                return Ok((Path::Message, "osc_ucx_route forces it".into()));
            }
            Plan { domain: Domain::Nic, .. } => (Path::Rdma, "the nic domain"),
            Plan { is_native: true, .. } if has_rdma()? => (Path::Rdma, "UCX has an RDMA transport to it"),
            _ => (Path::Message, "UCX has no RDMA transport to it"),
        };
        let obstacle = match obstacle {
            Some(error) => error.to_string(),
            None if !self.group.members[rank as usize].is_on_this_host => "another host".into(),
            None if !self.plan.shares_memory => "UCX_TLS or osc_ucx_shared_memory rules out shared memory".into(),
            None if self.neighbour(rank).is_some() => "same host, but a ring would wait for the target".into(),
            None => self.group.sharing_failure.clone().unwrap_or("it has no shared memory".into()),
        };
        Ok((path, format!("{obstacle}; {choice}").into()))
    }

    fn choose(&self, rank: u32, card: &Card) -> Result<(Option<State>, Choice)> {
        if rank == self.group.rank {
            // SAFETY: the block is kept until the window is dropped.
            let state = State::new(unsafe { self.block.words(State::words_for(self.cards.len())) });
            return Ok((Some(state), (Path::Own, "this process".into())));
        }
        match self.neighbour(rank).map_or(Ok(None), |neighbour| self.shortcut(neighbour, card)) {
            Ok(Some((state, choice))) => Ok((Some(state), choice)),
            // Locks and signals follow the operations, so they do not use shared memory either.
            other => Ok((None, self.long_way(rank, other.err())?)),
        }
    }

    fn explain(&self, rank: u32, path: &Path, reason: &str) {
        let route = match path {
            Path::Own | Path::Mapped(_) => "mapped",
            Path::Ring(_) => "ring",
            Path::Message => "message",
            Path::Rdma => "rdma",
        };
        let (name, domain) = (self.waiter.win().name(), self.plan.domain_name());
        ompi_host::report(format_args!(
            "window '{name}', target {rank}: route {route}, atomic domain {domain}: {reason}"
        ));
    }
}

impl Platform for Surroundings {
    fn relax(&self, waiting: &mut Waiting) {
        self.waiter.relax(waiting);
    }

    fn waited(&self, waiting: &Waiting) {
        self.waiter.waited(waiting);
    }

    fn poll(&self) -> u32 {
        self.waiter.poll()
    }

    fn is_neighbour(&self, rank: u32) -> bool {
        rank == self.group.rank || self.neighbour(rank).is_some()
    }

    fn locked_at_once(&self) -> &[u32] {
        self.locked_at_once.as_ref().unwrap_or(&self.group.near)
    }

    fn window_id(&self, rank: u32) -> u32 {
        self.cards[rank as usize].id
    }

    fn connect(&self, rank: u32) -> Result<Connection> {
        let card = &self.cards[rank as usize];
        let (state, (path, reason)) = self.choose(rank, card)?;
        if self.session.settings.verbose > 0 {
            self.explain(rank, &path, &reason);
        }
        let is_native = matches!(path, Path::Rdma) || self.plan.domain == Domain::Nic;
        let native = self
            .keys
            .as_ref()
            .filter(|_| is_native)
            .and_then(|keys| Some(keys.access(self.native(rank)?)))
            .transpose()?;
        let on_device = card.marks().contains(Marks::ON_DEVICE);
        Ok(Connection { address: card.address, size: card.size, unit: card.unit, on_device, state, path, native })
    }

    fn is_hidden(&self, rank: u32, address: u64) -> bool {
        let has_rings = self.plan.uses_rings && self.plan.domain == Domain::Cpu;
        has_rings && self.neighbour(rank).is_some_and(|neighbour| neighbour.hides(address))
    }

    fn tolerates(&self, habit: Habit) -> bool {
        let win = self.waiter.win();
        let is_tolerated = habits::are_tolerated(self.session.settings.rules, || win.errors_are_fatal());
        if is_tolerated && habits::claim_warning(habit) {
            let line = habits::warning(habit, &format!("window '{}'", win.name()));
            if self.group.members[0].is_on_this_host {
                ompi_host::report(line);
            } else {
                let header = Header { kind: kind::WARNING, sequence: habit as u32, ..Header::default() };
                self.wire.send(0, header.as_bytes(), Payload::Copied(line.as_bytes()));
            }
        }
        is_tolerated
    }

    fn register(&self, base: u64, bytes: u64) -> Result<Registration> {
        let on_device = self.session.device.as_ref().is_some_and(|device| device.holds(base, bytes as usize));
        if !self.plan.is_native || bytes == 0 {
            return Ok(Registration { on_device, ..Registration::default() });
        }
        // SAFETY: MPI obliges the user to keep attached memory until it is detached, which drops the registration.
        let memory =
            unsafe { fabric::register(&self.session.connected_fabric()?.pool, base as *mut u8, bytes as usize) };
        let memory = memory.map_err(|cause| error!(Attach, "cannot register {bytes} bytes at {base:#x}: {cause}"))?;
        Ok(Registration { key: memory.packed_key().to_vec(), on_device, owner: Some(Box::new(memory)) })
    }

    fn allocate_log(&self, words: usize) -> Result<(SharedWords, Vec<u8>)> {
        let block = setup::allocate(&self.session, self.plan.shares_memory, 8 * words)?;
        let registration = self.register(block.start() as u64, 8 * words as u64)?;
        let locator = [Locator { block: block.offset(), words: words as u64 }.as_bytes(), &registration.key].concat();
        // SAFETY: the block is kept until the window is dropped.
        let log = unsafe { block.words(words) };
        self.kept.lock().push(Box::new((registration, block)));
        Ok((log, locator))
    }

    fn open_log(&self, rank: u32, locator: &[u8]) -> Result<Box<dyn ReadWords>> {
        let malformed = || error!(Other, "rank {rank} does not say where its regions are listed");
        let (Locator { block, words }, key) = Locator::read_from_prefix(locator).map_err(|_| malformed())?;
        let viewed = self.neighbour(rank).map(|neighbour| neighbour.file.view(block, 8 * words as usize));
        match (viewed, self.native(rank).filter(|_| !key.is_empty())) {
            (Some(Ok(view)), _) => Ok(Box::new(view)),
            (_, Some(native)) => {
                native.open_at(key).map(|(address, memory)| Box::new(NativeWords { memory, address }) as _)
            }
            (Some(Err(error)), None) => Err(error),
            (None, None) => Err(malformed()),
        }
    }
}
