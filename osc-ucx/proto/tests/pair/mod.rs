//! Two ranks of one window in one process, for real threads and for the fuzz targets.

use osc_proto::agenda::Agenda;
use osc_proto::exposure::{Exposure, Extent};
use osc_proto::memory::{Buffer, Mapping, Place, SharedWords};
use osc_proto::message::wire::{Header, Records, kind};
use osc_proto::message::{Inbox, Neighbour, Outbox, Ring};
use osc_proto::platform::{Connection, Path, Payload, Platform, ReadWords, Registration, Waiting, Wire};
use osc_proto::sync::State;
use osc_proto::window::{Domain, Shape, Window};
use osc_proto::{Action, Operation, Result};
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

    pub fn words(&self) -> SharedWords {
        // SAFETY: the ends, which own the blocks, outlive the windows.
        unsafe { SharedWords::new(self.0.cast(), self.0.len()) }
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
    agenda: Agenda,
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
            heartbeat: Block::new(1),
            agenda: Agenda::default(),
            handlers: OnceLock::new(),
        }
    }

    /// The address of the window.
    pub fn base(&self) -> u64 {
        self.memory.words().as_ptr() as u64 + MARGIN_BYTES as u64
    }

    /// An operation on `bytes` of the target, whose source or result lies at `at` in this end's window.
    pub fn operation(&self, action: Action, at: usize, bytes: usize) -> Operation {
        assert!(at + bytes <= WINDOW_BYTES);
        // SAFETY: the range lies in the window, which outlives its operations.
        let buffer = unsafe { Buffer::new(Place::block(self.base() + at as u64), bytes) };
        Operation { action, target: Place::default(), range: 0..bytes, source: buffer.clone(), result: buffer }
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
        if !self.incoming_ring.words().is_empty() {
            let inbox = self.inbox();
            Ring::new(self.incoming_ring.words()).serve(|_| Some(&inbox.exposure));
        }
        self.agenda.advance();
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
            let (end, side) = (&ends[rank as usize], || Side { ends: ends.clone(), rank, setup, sends: 0.into() });
            // SAFETY: the window's platform keeps the ends alive.
            let base = unsafe { Mapping::new(end.base() as *mut u8) };
            let fixed = Extent::Fixed { base, size: WINDOW_BYTES as u64, on_device: false };
            let extent = if setup.is_dynamic { Extent::Dynamic } else { fixed };
            let inbox =
                Inbox::new(Exposure::new(State::new(end.state.words()), extent, None), Arc::new(side()), rank, 2);
            let shape =
                Shape { domain: Domain::Cpu, is_dynamic: setup.is_dynamic, single_intrinsic: false, is_threaded: true };
            let window = Arc::new(Window::new(inbox.clone(), Box::new(side()), shape));
            end.handlers.get_or_init(|| (Arc::downgrade(&window), Arc::downgrade(&inbox)));
            window
        });
        Self { windows, ends }
    }
}

impl Drop for Pair {
    fn drop(&mut self) {
        self.ends.iter().for_each(|end| end.agenda.clear());
    }
}

struct Side {
    ends: Arc<[End; 2]>,
    rank: u32,
    setup: Setup,
    sends: AtomicU32,
}

impl Wire for Side {
    fn send(&self, rank: u32, header: &[u8], (Payload::Copied(body) | Payload::Lent(body)): Payload<'_>) {
        self.ends[rank as usize].mail.lock().push_back([header, body].concat());
        if self.setup.is_reentrant && self.sends.fetch_add(1, Relaxed).is_multiple_of(3) {
            self.ends.iter().for_each(End::handle_one);
        }
    }

    fn is_drained(&self, _: u32) -> bool {
        true
    }

    fn message_bytes(&self) -> usize {
        8 << 10
    }

    fn now(&self) -> u64 {
        0
    }

    fn agenda(&self) -> &Agenda {
        &self.ends[self.rank as usize].agenda
    }

    fn wake(&self) {}
}

impl Platform for Side {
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

    fn is_neighbour(&self, rank: u32) -> bool {
        rank == self.rank
    }

    fn locked_at_once(&self) -> &[u32] {
        std::slice::from_ref(&self.rank)
    }

    fn window_id(&self, rank: u32) -> u32 {
        rank
    }

    fn connect(&self, rank: u32) -> Result<Connection> {
        let end = &self.ends[rank as usize];
        let path = if rank == self.rank {
            Path::Own
        } else if end.incoming_ring.words().is_empty() {
            Path::Message
        } else {
            let (ring, heartbeat) = (Ring::new(end.incoming_ring.words()), end.heartbeat.words());
            Path::Ring(Outbox::for_ring(Neighbour { ring, heartbeat, memory: None, clock: || 0, owner: None }))
        };
        let state = (!matches!(path, Path::Message)).then(|| State::new(end.state.words()));
        let (address, size) = if self.setup.is_dynamic { (0, 0) } else { (end.base(), WINDOW_BYTES as u64) };
        Ok(Connection { address, size, unit: 1, on_device: false, state, path, native: None })
    }

    fn register(&self, _: u64, _: u64) -> Result<Registration> {
        Ok(Registration::default())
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
