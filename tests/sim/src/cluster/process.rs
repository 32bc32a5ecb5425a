//! One virtual process: its windows, its queues and its progress engine.

use super::device::Card;
use super::network::Network;
use super::nic::CrossMemory;
use super::platform::{Services, window_index};
use super::state::{Cluster, Message, Process, Registered, cluster};
use super::{Flavor, now, pause};
use crate::coverage::Seen;
use crate::memory::Memory;
use osc_proto::Tuning;
use osc_proto::channel::{Doorbell, Inbox, Ring, RingSender, RingTarget};
use osc_proto::format::{Header, Records, kind};
use osc_proto::memory::{Device, Remote};
use osc_proto::regions::Exposure;
use osc_proto::transport::Waiting;
use osc_proto::window::Window;
use osc_proto::worklist::Worklist;
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use zerocopy::FromBytes;

impl Process {
    pub(super) fn new(rank: u32) -> Self {
        Self {
            rank,
            worklist: Arc::new(Worklist::new(move || cluster().process(rank).wake_thread(&cluster(), 0))),
            pending_locks: Arc::default(),
            windows: RefCell::default(),
            arrived: RefCell::default(),
            held_back: RefCell::default(),
            outgoing_rings: RefCell::default(),
            incoming_rings: RefCell::default(),
            contacts: RefCell::default(),
            heartbeat: Memory::zeroed(16),
            handled: Cell::new(0),
            thread_is_due: Cell::new(false),
            ring_thread_is_due: Cell::new(false),
            serves_rings: Cell::new(false),
            queues: Default::default(),
            stream_helpers: RefCell::default(),
            nic_is_busy: Cell::new(false),
            posted: Default::default(),
            waits_for: Cell::new(None),
        }
    }

    pub(super) fn create_windows(&self, cluster: &Cluster) {
        self.worklist.has_thread.store(cluster.machine.progress_thread, Relaxed);
        let card = cluster.machine.has_gpus.then(|| Card::new(self.rank) as Arc<dyn Device>);
        for (index, spec) in cluster.specs.iter().enumerate() {
            let site = cluster.site(index, self.rank);
            let memory = (spec.flavor != Flavor::Dynamic).then(|| site.memory.area());
            let exposure = Exposure::new(site.state(), memory, card.clone());
            let tuning = Tuning { offer_patience_trips: cluster.machine.offer_patience_trips, ..Tuning::default() };
            let network = Network { rank: self.rank, tuning, worklist: self.worklist.clone() };
            let inbox = Inbox::new(exposure, Arc::new(network), self.rank, cluster.machine.ranks());
            let (services, plan) = (Box::new(Services::new(index, self.rank)), cluster.machine.plan(*spec));
            inbox.follow(&plan);
            let window = Window::new(inbox.clone(), services, plan, spec.is_threaded, self.pending_locks.clone());
            self.windows.borrow_mut().push(Some(Registered { window: Rc::new(window), inbox }));
        }
    }

    pub fn window(&self, index: usize) -> Rc<Window> {
        self.windows.borrow()[index].as_ref().expect("the program has not freed the window").window.clone()
    }

    /// Follows `Window::close`.
    pub fn free(&self, cluster: &Cluster, index: usize) {
        let registered = self.windows.borrow_mut()[index].take();
        drop(registered);
        cluster.site(index, self.rank).free();
    }

    /// Looks at the messages that nobody has read, and empties the worklist, whose tasks refer back to it.
    pub fn exit(&self) {
        self.arrived.take().into_iter().for_each(|message| self.handle(message));
        self.outgoing_rings.take();
        for _ in 0..2 {
            assert!(!self.worklist.advance(), "rank {} has work left after it freed its windows", self.rank);
        }
    }

    fn find(&self, id: u32) -> Option<Registered> {
        self.windows.borrow()[window_index(self.rank, id)].clone()
    }

    pub(super) fn handle(&self, message: Message) {
        self.handled.update(|handled| handled + 1);
        let (head, body) = message.into_parts();
        let (header, records) = Header::read_from_prefix(&head).expect("a message starts with a header");
        let is_understood = match (self.find(header.window), header.kind) {
            // An acknowledgement that only returns credit, or the notice of a guard, may come after the window has gone.
            (None, kind::REPLY | kind::GUARD_NOTICE) => body.is_empty(),
            (None, _) => panic!("rank {} got a message for a window that it has freed: {header:?}", self.rank),
            (Some(found), _) if header.is_response() => found.window.receive_reply(header, &body),
            (Some(found), _) => found.inbox.receive(header, Records(records, &body)),
        };
        assert!(is_understood, "rank {} cannot use the message {header:?}", self.rank);
    }

    pub(super) fn arrive(&self, cluster: &Cluster, message: Message) {
        self.arrived.borrow_mut().push_back(message);
        self.wake_thread(cluster, 0);
    }

    pub(super) fn hold_back(&self, cluster: &Cluster, message: Message) {
        self.held_back.borrow_mut().push_back(message);
        self.wake_thread(cluster, 0);
    }

    pub(super) fn holds_back_for(&self, rank: u32) -> bool {
        self.held_back.borrow().iter().any(|message| message.to == rank)
    }

    /// Returns whether any message was waiting. Under back-pressure, some may be left for later.
    pub(super) fn handle_arrivals(&self, cluster: &Cluster) -> bool {
        let had_any = !self.arrived.borrow().is_empty();
        while let Some(message) = take_next(cluster, &self.arrived) {
            self.handle(message);
        }
        had_any
    }

    fn progress_network(&self, cluster: &Cluster) -> bool {
        let had_any = !self.held_back.borrow().is_empty();
        while let Some(message) = take_next(cluster, &self.held_back) {
            cluster.transmit(message);
        }
        self.handle_arrivals(cluster) | had_any
    }

    fn serve_rings(&self, cluster: &Cluster) -> bool {
        let (mut served, was_serving) = (false, self.serves_rings.replace(true));
        for memory in self.incoming_rings.borrow().iter() {
            let (ring, windows) = (memory.ring(), self.windows.borrow());
            let find = |id| {
                let found = windows[window_index(self.rank, id)].as_ref();
                Some(&found.expect("a ring holds no batch for a window that was freed").inbox.exposure)
            };
            while !cluster.chance(cluster.machine.back_pressure / 4) && ring.has_work() && ring.serve(find) {
                served = true;
            }
        }
        self.serves_rings.set(was_serving);
        served
    }

    /// Returns whether anything came or went.
    pub(super) fn progress(&self, cluster: &Cluster) -> bool {
        self.heartbeat.words()[0].fetch_add(1, Relaxed);
        let moved = self.progress_network(cluster) | self.serve_rings(cluster);
        self.worklist.advance();
        moved
    }

    /// Lets time pass before it makes progress, so that the wait's condition is seen at once.
    pub(super) fn relax(&self, cluster: &Cluster, waiting: &mut Waiting) {
        // The helper of a stream may look once for an answer.
        let is_look = waiting.turns == 0 && !self.stream_helpers.borrow().is_empty();
        assert!(cluster.scheduler.running.get().is_some() || is_look, "a thread outside MPI waits");
        self.waits_for.set(Some((waiting.cause, waiting.rank)));
        pause(cluster.turn(waiting.turns));
        waiting.turns = if self.progress(cluster) { 0 } else { waiting.turns + 1 };
    }

    /// Waits inside MPI, but outside the component.
    pub fn serve_until(&self, cluster: &Cluster, mut is_over: impl FnMut() -> bool) {
        let mut idle_turns = 0;
        while !is_over() {
            pause(cluster.turn(idle_turns));
            idle_turns = if self.progress(cluster) { 0 } else { idle_turns + 1 };
        }
    }

    /// The progress thread sleeps unless the network or the worklist has work.
    pub(super) fn wake_thread(&self, cluster: &Cluster, idle_turns: u64) {
        if !cluster.machine.progress_thread || self.thread_is_due.replace(true) {
            return;
        }
        let rank = self.rank;
        cluster.after(cluster.turn(idle_turns.min(20)), move |cluster| {
            let process = cluster.process(rank);
            process.thread_is_due.set(false);
            let moved = process.worklist.was_stirred() | process.progress_network(cluster);
            if process.worklist.advance() || moved || !process.worklist.doze() {
                process.wake_thread(cluster, if moved { 0 } else { idle_turns + 1 });
            }
        });
    }

    /// Returns false if there is no ring thread.
    fn wake_ring_thread(&self, cluster: &Cluster) -> bool {
        let rank = self.rank;
        if cluster.machine.progress_thread && !self.ring_thread_is_due.replace(true) {
            Seen::RingThreadWoken.note();
            cluster.after(cluster.turn(4), move |cluster| {
                cluster.process(rank).ring_thread_is_due.set(false);
                cluster.process(rank).serve_rings(cluster);
            });
        }
        cluster.machine.progress_thread
    }

    pub(super) fn ring_to(&self, cluster: &Cluster, target: u32) -> Arc<RingSender> {
        let open = || {
            let (memory, process) = (Memory::zeroed(Ring::BYTES), cluster.process(target));
            let ring = memory.ring();
            process.incoming_rings.borrow_mut().push(memory);
            let memory = cluster.machine.cross_memory.then(|| Arc::new(CrossMemory { target }) as Arc<dyn Remote>);
            let (heartbeat, patience_ns) = (process.heartbeat.words(), Tuning::default().ring_patience_ns);
            let wake = Box::new(move || self::cluster().process(target).wake_ring_thread(&self::cluster()));
            // Odd ranks have the short batches of a full node.
            let neighbours = if target % 2 == 1 { 128 } else { 1 };
            let doorbell = Doorbell::new(process.heartbeat.words().from(1), 1);
            RingSender::new(ring, RingTarget { heartbeat, doorbell, neighbours, memory, wake, clock: now, patience_ns })
        };
        self.outgoing_rings.borrow_mut().entry(target).or_insert_with(open).clone()
    }

    /// What the rank is stuck on, if it is inside the protocol.
    pub(super) fn wait(&self) -> Option<String> {
        let (cause, peer) = self.waits_for.get()?;
        let peer = peer.map_or(String::new(), |peer| format!(" of rank {peer}"));
        Some(format!("rank {} waits for {cause:?}{peer}", self.rank))
    }
}

fn take_next(cluster: &Cluster, queue: &RefCell<VecDeque<Message>>) -> Option<Message> {
    let mut queue = queue.borrow_mut();
    if queue.is_empty() || cluster.chance(cluster.machine.back_pressure / 2) { None } else { queue.pop_front() }
}
