//! Asking another rank where it stands. A neighbour's answer is read from its memory; any other comes by message.

use super::notice::Notice;
use crate::runtime::registry::{self, Registered};
use osc_proto::channel::Grants;
use osc_proto::format::{Header, kind};
use osc_proto::sync::{EpochStatus, LockKind};
use parking_lot::Mutex;
use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::task::Poll;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// An answer names no more holders of a lock, so that it stays a small message.
const MOST_HOLDERS: usize = 256;

#[derive(Clone)]
pub struct Answer {
    pub status: EpochStatus,
    pub notice: Notice,
    /// The ranks that have got the answering rank's lock by message.
    pub holders: Vec<(u32, LockKind)>,
    /// The asking rank has requested that lock by message, and has not got it.
    pub is_asker_parked: bool,
}

/// An answer as a message. The rank and the lock code of each holder follow.
#[repr(C)]
#[derive(FromBytes, IntoBytes, Immutable)]
struct Packed {
    notice: Notice,
    barriers: u32,
    lock: u16,
    owes_complete: u8,
    is_asker_parked: u8,
}

const LOCK_CODES: [Option<LockKind>; 3] = [None, Some(LockKind::Shared), Some(LockKind::Exclusive)];

impl Answer {
    fn own(window: &dyn Registered, asker: u32, target: u32) -> Option<Self> {
        let window = window.window();
        let Grants { mut holders, parked } = if target == window.rank() { window.grants()? } else { Grants::default() };
        holders.truncate(MOST_HOLDERS);
        let (status, is_asker_parked) = (window.status(target)?, parked.contains(&asker));
        Some(Self { status, notice: Notice::own(), holders, is_asker_parked })
    }

    fn of_neighbour(window: &dyn Registered, rank: u32, target: u32) -> Option<Self> {
        let (neighbour, state) = window.roster().shared_state(rank)?;
        let status =
            EpochStatus::read(window.window().ranks(), target, |word| neighbour.file.word_at(state + 8 * word as u64))?;
        Some(Self { status, notice: Notice::of(neighbour), holders: Vec::new(), is_asker_parked: false })
    }

    fn pack(&self) -> Vec<u8> {
        let code = |lock| LOCK_CODES.iter().take_while(|&&coded| coded != lock).count() as u16;
        let packed = Packed {
            notice: self.notice,
            barriers: self.status.barriers,
            lock: code(self.status.lock),
            owes_complete: self.status.owes_complete.into(),
            is_asker_parked: self.is_asker_parked.into(),
        };
        let holders: Vec<_> = self.holders.iter().map(|&(rank, kind)| [rank, code(Some(kind)).into()]).collect();
        [packed.as_bytes(), holders.as_bytes()].concat()
    }

    fn unpack(body: &[u8]) -> Option<Self> {
        let (packed, holders) = Packed::read_from_prefix(body).ok()?;
        let holder = |bytes| {
            let [rank, code] = <[u32; 2]>::read_from_bytes(bytes).ok()?;
            Some((rank, (*LOCK_CODES.get(code as usize)?)?))
        };
        let lock = *LOCK_CODES.get(usize::from(packed.lock))?;
        Some(Self {
            status: EpochStatus { barriers: packed.barriers, lock, owes_complete: packed.owes_complete != 0 },
            notice: packed.notice,
            holders: holders.chunks(size_of::<[u32; 2]>()).map(holder).collect::<Option<_>>()?,
            is_asker_parked: packed.is_asker_parked != 0,
        })
    }
}

/// The questions that are still of interest, by their numbers.
static OPEN: Mutex<BTreeMap<u32, Option<Answer>>> = Mutex::new(BTreeMap::new());

/// The handler for questions and their answers. Either may come after its window is freed.
pub fn receive(header: Header, body: &[u8]) -> bool {
    if header.kind == kind::STANDING {
        let Some(answer) = Answer::unpack(body) else { return false };
        OPEN.lock().entry(header.sequence).and_modify(|open| *open = Some(answer));
    } else if let Some(window) = registry::window(header.window)
        && let Some(answer) = Answer::own(&*window, header.source, header.cursor)
    {
        let reply = Header { kind: kind::STANDING, sequence: header.sequence, ..Header::default() };
        window.wire().try_send(header.source, reply.as_bytes(), &answer.pack());
    }
    true
}

/// One that has been sent.
struct Question {
    number: u32,
    deadline: u64,
}

impl Question {
    fn send(window: &dyn Registered, rank: u32, target: u32, deadline: u64) -> Self {
        static ASKED: AtomicU32 = AtomicU32::new(0);
        let (sequence, source, id) =
            (ASKED.fetch_add(1, Relaxed), window.window().rank(), window.roster().window_id(rank));
        OPEN.lock().insert(sequence, None);
        let header = Header { kind: kind::QUESTION, window: id, source, sequence, cursor: target, ..Header::default() };
        window.wire().try_send(rank, header.as_bytes(), &[]);
        Self { number: sequence, deadline }
    }
}

impl Drop for Question {
    fn drop(&mut self) {
        OPEN.lock().remove(&self.number);
    }
}

/// This process's number for a window, the rank that is asked, and the target that it is asked about.
type Topic = (u32, u32, u32);

/// The questions of one review. Each is asked once, and its answer stays the same.
#[derive(Default)]
pub struct Inquiry {
    now: u64,
    patience_ns: u64,
    open: HashMap<Topic, Question>,
    settled: HashMap<Topic, Option<Answer>>,
}

impl Inquiry {
    pub fn set_clock(&mut self, now: u64, patience_ns: u64) {
        (self.now, self.patience_ns) = (now, patience_ns);
    }

    /// Where `rank` stands towards `target`. None if it has not answered in time.
    pub fn ask(&mut self, window: &dyn Registered, rank: u32, target: u32) -> Poll<Option<Answer>> {
        let (own, uses_ucx) = (window.window().rank(), window.wire().peers().is_some());
        let topic = (window.roster().window_id(own), rank, target);
        if let Some(answer) = self.settled.get(&topic) {
            return Poll::Ready(answer.clone());
        }
        // The locks that a rank has granted by message are not in its shared memory.
        let is_readable = !uses_ucx || rank != target && window.roster().shared_state(rank).is_some();
        let answer = if rank == own {
            Answer::own(window, own, target)
        } else if is_readable {
            Answer::of_neighbour(window, rank, target)
        } else {
            let deadline = self.now + self.patience_ns;
            let question = self.open.entry(topic).or_insert_with(|| Question::send(window, rank, target, deadline));
            let answer = OPEN.lock().get(&question.number).cloned().flatten();
            if answer.is_none() && self.now < question.deadline {
                return Poll::Pending;
            }
            answer.or_else(|| Answer::of_neighbour(window, rank, target))
        };
        Poll::Ready(self.settled.entry(topic).or_insert(answer).clone())
    }

    /// Asks all of them side by side.
    pub fn ask_each(
        &mut self,
        window: &dyn Registered,
        ranks: &[u32],
        target: u32,
    ) -> Poll<Vec<(u32, Option<Answer>)>> {
        let mut answers = Vec::new();
        for &rank in ranks {
            if let Poll::Ready(answer) = self.ask(window, rank, target) {
                answers.push((rank, answer));
            }
        }
        if answers.len() == ranks.len() { Poll::Ready(answers) } else { Poll::Pending }
    }
}
