//! Two ranks of one window in one process, for real threads and for the fuzz targets.

use osc_proto::channel::{Doorbell, Inbox, Ring, RingSender, RingTarget};
use osc_proto::format::{Header, Records, kind};
use osc_proto::memory::{Area, Backing, Buffer, Location, Place, ReadWords, Registration, SharedWords};
use osc_proto::platform::{Part, Platform};
use osc_proto::policy::{Flavor, PartFlags, Plan, Proximity, Target, Traits};
use osc_proto::regions::Exposure;
use osc_proto::sync::{State, Topology};
use osc_proto::transport::{NativeAccess, Payload, Waiter, Waiting, Wire};
use osc_proto::window::Window;
use osc_proto::worklist::Worklist;
use osc_proto::{Action, Operation, Result, Tuning, error};
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};
use zerocopy::FromBytes;

pub const WINDOW_BYTES: usize = 4096;
/// The bytes on either side of a window, which nothing may touch.
pub const MARGIN_BYTES: usize = 4096;

/// Zeroed words.
pub struct Block(*mut [u64]);

// SAFETY: the words are reached only as atomics, or by the protocol under its own rules.
unsafe impl Send for Block {}
// SAFETY: as for `Send`.
unsafe impl Sync for Block {}

impl Block {
    fn new(words: usize) -> Self {
        Self(Box::into_raw(vec![0; words].into_boxed_slice()))
    }

    pub fn area(&self) -> Area {
        // SAFETY: the ends, which own the blocks, outlive the windows.
        unsafe { Area::new(self.0.cast(), 8 * self.0.len(), Backing::Private, None) }
    }

    pub fn words(&self) -> SharedWords {
        // SAFETY: as in `area`, so any owner will do.
        unsafe { Area::new(self.0.cast(), 8 * self.0.len(), Backing::Private, Some(Arc::new(()))) }.words()
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: `new` made the pointer from a box.
        drop(unsafe { Box::from_raw(self.0) });
    }
}

#[derive(Clone, Copy, Default)]
pub struct Setup {
    /// Rank 0 reaches rank 1 by a ring instead of a stream.
    pub uses_ring: bool,
    pub is_dynamic: bool,
    /// Every third send runs the handlers of both ranks.
    pub is_reentrant: bool,
}

pub struct End {
    /// A margin, the window and a margin.
    pub memory: Block,
    pub state: Block,
    pub log: Block,
    pub incoming_ring: Block,
    pub mail: Mutex<VecDeque<Vec<u8>>>,
    heartbeat: Block,
    worklist: Worklist,
    handlers: OnceLock<(Weak<Window>, Weak<Inbox>)>,
}

impl End {
    fn new(has_ring: bool) -> Self {
        Self {
            memory: Block::new((WINDOW_BYTES + 2 * MARGIN_BYTES) / 8),
            state: Block::new(State::words_for(2)),
            log: Block::new(512),
            incoming_ring: Block::new(if has_ring { Ring::BYTES / 8 } else { 0 }),
            mail: Mutex::default(),
            heartbeat: Block::new(2),
            worklist: Worklist::default(),
            handlers: OnceLock::new(),
        }
    }

    /// The address of the window.
    pub fn base(&self) -> u64 {
        self.memory.words().as_ptr() as u64 + MARGIN_BYTES as u64
    }

    pub fn window(&self) -> Area {
        self.memory.area().part(MARGIN_BYTES as u64, WINDOW_BYTES as u64)
    }

    fn ring(&self) -> Option<Ring> {
        // SAFETY: the block serves only the ring, on which rank 0 alone sends.
        Some(self.incoming_ring.words()).filter(|words| !words.is_empty()).map(|words| unsafe { Ring::new(words) })
    }

    /// An operation on `bytes` of the target, whose source or result lies at `at` in this end's window.
    pub fn operation(&self, action: Action, at: usize, bytes: usize) -> Operation {
        assert!(at + bytes <= WINDOW_BYTES);
        // SAFETY: the range lies in the window, which outlives its operations.
        let buffer = unsafe { Buffer::new(Place::block(self.base() + at as u64), bytes) };
        Operation::new(action, Place::default(), 0..bytes, buffer.clone(), buffer)
    }

    pub fn inbox(&self) -> Arc<Inbox> {
        self.handlers.wait().1.upgrade().expect("the window is alive")
    }

    fn handle_one(&self) {
        let Some(message) = self.mail.lock().pop_front() else { return };
        let (header, body) = Header::read_from_prefix(&message).expect("a message starts with a header");
        match header.kind {
            kind::REPLY => self.handlers.wait().0.upgrade().expect("the window is alive").receive_reply(header, body),
            _ => self.inbox().receive(header, Records(body, &[])),
        };
    }

    pub fn progress(&self) {
        self.handle_one();
        if let Some(ring) = self.ring() {
            let inbox = self.inbox();
            ring.serve(|_| Some(&inbox.exposure));
        }
        self.worklist.advance();
    }
}

pub struct Pair {
    pub windows: [Arc<Window>; 2],
    pub ends: Arc<[End; 2]>,
}

impl Pair {
    pub fn new(setup: Setup) -> Self {
        let ends = Arc::new([End::new(false), End::new(setup.uses_ring)]);
        let windows = [0, 1].map(|rank| {
            let (end, side) = (&ends[rank as usize], || Side {
                ends: ends.clone(),
                rank,
                setup,
                sends: 0.into(),
                tuning: Tuning::default(),
                topology: Topology::apart(2),
            });
            let exposure =
                Exposure::new(State::new(end.state.words()), (!setup.is_dynamic).then(|| end.window()), None);
            let inbox = Inbox::new(exposure, Arc::new(side()), rank, 2);
            let flavor = if setup.is_dynamic { Flavor::Dynamic } else { Flavor::Create };
            let plan = Plan::new(Traits::HAS_STRANGERS, flavor, PartFlags::ANY_ACCUMULATE, 2);
            let window = Arc::new(Window::new(inbox.clone(), Box::new(side()), plan, true, Arc::default()));
            end.handlers.get_or_init(|| (Arc::downgrade(&window), Arc::downgrade(&inbox)));
            window
        });
        Self { windows, ends }
    }
}

impl Drop for Pair {
    fn drop(&mut self) {
        self.ends.iter().for_each(|end| end.worklist.clear());
    }
}

struct Side {
    ends: Arc<[End; 2]>,
    rank: u32,
    setup: Setup,
    sends: AtomicU32,
    tuning: Tuning,
    topology: Topology,
}

impl Wire for Side {
    fn send(&self, rank: u32, header: &[u8], payload: Payload<'_>) {
        let body = match payload {
            Payload::Copied(body) => body,
            // SAFETY: the receiver's handler has not run yet.
            Payload::Lent(lent) => unsafe { &*lent.as_ptr() },
        };
        self.ends[rank as usize].mail.lock().push_back([header, body].concat());
        if self.setup.is_reentrant && self.sends.fetch_add(1, Relaxed).is_multiple_of(3) {
            self.ends.iter().for_each(End::handle_one);
        }
    }

    fn is_drained(&self, _: u32) -> bool {
        true
    }

    fn message_bytes(&self, _: u32) -> usize {
        8 << 10
    }

    fn now(&self) -> u64 {
        0
    }

    fn worklist(&self) -> &Worklist {
        &self.ends[self.rank as usize].worklist
    }

    fn tuning(&self) -> &Tuning {
        &self.tuning
    }
}

impl Waiter for Side {
    /// Every waiting thread serves both ranks.
    fn relax(&self, waiting: &mut Waiting) {
        waiting.turns += 1;
        assert!(waiting.turns < 20_000_000, "stuck on {:?}", waiting.cause);
        self.poll();
        if waiting.turns.is_multiple_of(16) {
            std::thread::yield_now();
        }
    }

    fn waited(&self, _: &Waiting) {}

    fn poll(&self) -> u32 {
        self.ends.iter().for_each(End::progress);
        2
    }
}

impl Platform for Side {
    fn has_helpers(&self) -> bool {
        false
    }

    fn neighbours(&self) -> &[u32] {
        std::slice::from_ref(&self.rank)
    }

    fn is_neighbour(&self, rank: u32) -> bool {
        rank == self.rank
    }

    fn topology(&self) -> &Topology {
        &self.topology
    }

    fn part(&self, rank: u32) -> Part {
        let (address, size) =
            if self.setup.is_dynamic { (0, 0) } else { (self.ends[rank as usize].base(), WINDOW_BYTES as u64) };
        Part { window: rank, address, size, unit: 1 }
    }

    fn target(&self, rank: u32) -> Target {
        let proximity = match self.ends[rank as usize].ring() {
            _ if rank == self.rank => Proximity::Own,
            Some(_) => Proximity::Neighbour { has_cross_memory: false },
            None => Proximity::OtherHost,
        };
        Target { proximity, backing: Backing::Private, size: self.part(rank).size, mapping_failure: None }
    }

    fn has_rdma(&self, _: u32) -> Result<bool> {
        Ok(false)
    }

    fn map_state(&self, rank: u32) -> Result<State> {
        Ok(State::new(self.ends[rank as usize].state.words()))
    }

    fn map_memory(&self, _: u32) -> Result<(State, Area)> {
        Err(error!(Other, "the pair maps no window"))
    }

    fn map_region(&self, _: Location, _: u64) -> Result<Area> {
        Err(error!(Other, "the pair maps no region"))
    }

    fn open_ring(&self, rank: u32) -> Result<(State, Arc<RingSender>)> {
        let end = &self.ends[rank as usize];
        let target = RingTarget {
            heartbeat: end.heartbeat.words(),
            doorbell: Doorbell::new(end.heartbeat.words().from(1), 1),
            neighbours: 1,
            memory: None,
            wake: Box::new(|| false),
            clock: || 0,
            patience_ns: 0,
        };
        Ok((State::new(end.state.words()), RingSender::new(end.ring().expect("the rank has a ring"), target)))
    }

    fn open_native(&self, _: u32) -> Result<NativeAccess> {
        Err(error!(Other, "the pair has no adapter"))
    }

    fn register(&self, area: Area) -> Result<Registration> {
        Ok(Registration { area, ..Registration::default() })
    }

    fn allocate_log(&self, words: usize) -> Result<(SharedWords, Vec<u8>)> {
        let log = self.ends[self.rank as usize].log.words();
        assert!(words <= log.len());
        Ok((log, Vec::new()))
    }

    fn open_log(&self, rank: u32, _: &[u8]) -> Result<Box<dyn ReadWords>> {
        Ok(Box::new(self.ends[rank as usize].log.words()))
    }
}
