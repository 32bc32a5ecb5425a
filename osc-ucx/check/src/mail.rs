//! The checker's own messages: clocks that accompany the program's synchronisation, and accesses for their owners.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::c_int;

use osc_race::{Batch, Clock};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::mpi::{Comm, InFlight};

/// Clocks have a tag of their own, so that a large batch of accesses never holds one up.
const CLOCK_TAG: c_int = 0;
const HISTORY_TAG: c_int = 1;
/// Accesses are dropped while so many bytes wait for their receivers.
const MOST_BYTES_IN_FLIGHT: usize = 256 << 20;
/// Beyond so many notifications that nobody has waited for, the oldest are taken together.
const MOST_NOTIFICATIONS: usize = 4096;

/// What a clock accompanies. The clocks of one sender and channel keep their order.
#[derive(Clone, Copy, Deserialize, Eq, Hash, PartialEq, Serialize)]
pub enum Channel {
    Message { communicator: u64, tag: c_int },
    Post { window: u64 },
    Complete { window: u64 },
    Barrier { window: u64 },
}

#[derive(Clone, Copy, Deserialize, Eq, Hash, PartialEq, Serialize)]
pub struct Counter {
    pub window: u64,
    /// How often the window's counters have been set up.
    pub generation: u64,
    pub number: c_int,
}

#[derive(Deserialize, Serialize)]
pub enum Mail {
    Clock(Channel, Clock, Batch),
    Notification(Counter, Clock),
    ForHistory(ForHistory),
}

#[derive(Deserialize, Serialize)]
pub enum ForHistory {
    Accesses(Batch),
    AskForFloor,
    Floor(Clock),
}

/// The notifications of one counter.
#[derive(Default)]
pub struct Notifications {
    /// Those that no wait has covered, each with the number that it stands for. Causes come before their effects.
    waiting: VecDeque<(Clock, u64)>,
    arrived: u64,
    covered: u64,
    /// What resets have taken from the counter.
    pub reset: u64,
}

impl Notifications {
    fn add(&mut self, clock: Clock) {
        let weight = clock.weight();
        let place = self.waiting.iter().rposition(|(other, _)| other.weight() <= weight).map_or(0, |before| before + 1);
        self.waiting.insert(place, (clock, 1));
        self.arrived += 1;
        if self.waiting.len() > MOST_NOTIFICATIONS
            && let Some((oldest, count)) = self.waiting.pop_front()
        {
            self.waiting[0].0.join(&oldest);
            self.waiting[0].1 += count;
        }
    }

    /// The new clocks among the first `total`, once those are here. A wait vouches for no later one, even if that has
    /// come.
    pub fn cover(&mut self, total: u64) -> Option<Vec<Clock>> {
        let mut clocks = Vec::new();
        while self.covered < total && self.arrived >= total {
            let (clock, count) = self.waiting.pop_front()?;
            self.covered += count;
            clocks.push(clock);
        }
        (self.covered >= total).then_some(clocks)
    }
}

/// What is under way, in its order, for each other rank and tag.
type Queues<T> = BTreeMap<(u32, c_int), VecDeque<T>>;

pub struct Mailbox {
    comm: Comm,
    /// Each with its size.
    leaving: Queues<(InFlight<u8>, usize)>,
    arriving: Queues<InFlight<u8>>,
    bytes_in_flight: usize,
    /// How many messages have gone to each rank.
    pub sent: Vec<u64>,
    pub received: u64,
    clocks: FxHashMap<(u32, Channel), VecDeque<(Clock, Batch)>>,
    pub counters: FxHashMap<Counter, Notifications>,
}

impl Mailbox {
    pub fn new(comm: Comm) -> Self {
        Self {
            comm,
            leaving: BTreeMap::new(),
            arriving: BTreeMap::new(),
            bytes_in_flight: 0,
            sent: vec![0; comm.size() as usize],
            received: 0,
            clocks: FxHashMap::default(),
            counters: FxHashMap::default(),
        }
    }

    /// Never waits.
    pub fn send(&mut self, to: u32, mail: &Mail) {
        let tag = if let Mail::ForHistory(_) = mail { HISTORY_TAG } else { CLOCK_TAG };
        let bytes = postcard::to_stdvec(mail).expect("mail can be written");
        let size = bytes.len();
        self.bytes_in_flight += size;
        self.sent[to as usize] += 1;
        self.leaving
            .entry((to, tag))
            .or_default()
            .push_back((self.comm.send(bytes, to, tag, tag == HISTORY_TAG), size));
    }

    pub fn is_congested(&self) -> bool {
        self.bytes_in_flight > MOST_BYTES_IN_FLIGHT
    }

    /// Forgets the sends that are over, and tells whether all are.
    pub fn finish_sends(&mut self) -> bool {
        self.leaving.retain(|_, sends| {
            while let Some(size) = sends.front_mut().and_then(|(send, size)| send.test().map(|_| *size)) {
                self.bytes_in_flight -= size;
                sends.pop_front();
            }
            !sends.is_empty()
        });
        self.leaving.is_empty()
    }

    /// Files the clocks that have come, and returns the rest, each with its sender.
    pub fn collect(&mut self) -> Vec<(u32, ForHistory)> {
        while let Some((source, receive)) = self.comm.receive_any() {
            self.arriving.entry(source).or_default().push_back(receive);
        }
        let mut rest = Vec::new();
        self.arriving.retain(|&(from, _), receives| {
            while let Some(bytes) = receives.front_mut().and_then(InFlight::test) {
                receives.pop_front();
                self.received += 1;
                match postcard::from_bytes(&bytes).expect("all ranks run one version of the checker") {
                    Mail::Clock(channel, clock, batch) => {
                        self.clocks.entry((from, channel)).or_default().push_back((clock, batch))
                    }
                    Mail::Notification(counter, clock) => self.counters.entry(counter).or_default().add(clock),
                    Mail::ForHistory(mail) => rest.push((from, mail)),
                }
            }
            !receives.is_empty()
        });
        rest
    }

    /// The oldest clock of a sender and channel.
    pub fn take(&mut self, from: u32, channel: Channel) -> Option<(Clock, Batch)> {
        let queue = self.clocks.get_mut(&(from, channel))?;
        let oldest = queue.pop_front();
        if queue.is_empty() {
            self.clocks.remove(&(from, channel));
        }
        oldest
    }

    /// The clock with `least` to `most` others before it, as late as has come, together with those.
    pub fn peek(&self, from: u32, channel: Channel, least: usize, most: usize) -> Option<Clock> {
        let queue = self.clocks.get(&(from, channel)).filter(|queue| queue.len() > least)?;
        let mut joined = queue[0].0.clone();
        queue.iter().take(most + 1).skip(1).for_each(|(clock, _)| joined.join(clock));
        Some(joined)
    }
}
