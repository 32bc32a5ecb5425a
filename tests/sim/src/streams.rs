//! Random programs of stream calls. Their kernels spoil every buffer as soon as the rules let them, and check every
//! value as soon as the rules promise it. The hosts run ahead, and never wait for their streams.

use crate::cluster::{Cluster, Machine, WindowSpec, pause, simulate};
use crate::memory::{Memory, integer};
use crate::program::machine_with_gpus;
use fastrand::Rng;
use osc_data::{Element, Op, Reduction};
use osc_proto::memory::{Buffer, Place, Stream};
use osc_proto::window::Window;
use osc_proto::{Action, Operation};
use std::rc::Rc;

const EPOCHS: u64 = 6;
const NOTIFIED_PUTS: u64 = 4;
const SPOILT: u64 = u64::MAX;
/// The words of a window: what its rank offers to gets, a sum, one for each notified put, and one for each origin.
const OFFERED: u64 = 0;
const SUM: u64 = 1;
const NOTIFIED: u64 = 2;
const PUT: u64 = NOTIFIED + NOTIFIED_PUTS;
/// The words of a rank's buffer: the source of its puts, the number one, and the result from each target.
const SOURCE: u64 = 0;
const ONE: u64 = 1;
const RESULTS: u64 = 2;

fn value(rank: u32, step: u64) -> u64 {
    1000 * step + u64::from(rank) + 1
}

fn load(memory: &Memory, word: u64) -> u64 {
    integer(&memory.read(8 * word as usize..8 * word as usize + 8))
}

fn store(memory: &Memory, word: u64, value: u64) {
    memory.write(8 * word as usize, &value.to_le_bytes());
}

/// What `origin` does to `target` in an epoch, if it has access: whether it also accumulates. All ranks agree on that.
fn access(seed: u64, epoch: u64, origin: u32, target: u32) -> Option<bool> {
    let mut rng = Rng::with_seed(seed ^ epoch << 40 ^ u64::from(origin) << 48 ^ u64::from(target) << 56);
    (rng.u8(..3) != 0).then(|| rng.u8(..3) == 0)
}

struct Rank<'a> {
    cluster: &'a Cluster,
    seed: u64,
    rank: u32,
    window: Rc<Window>,
    buffer: Rc<Memory>,
    /// One stream exposes the window, and the other accesses. They may be the same.
    streams: [Stream; 2],
}

impl Rank<'_> {
    /// The kernel gets the rank's window and its buffer.
    fn launch(&self, stream: Stream, kernel: impl FnOnce(&Memory, &Memory) + 'static) {
        let (rank, buffer) = (self.rank, self.buffer.clone());
        let run = move || kernel(&crate::cluster::cluster().site(0, rank).memory, &buffer);
        self.cluster.launch(rank, stream, run);
        pause(self.cluster.turn(0));
        self.cluster.note_advance();
    }

    fn operation(&self, action: Action, word: u64) -> Operation {
        let buffer = self.buffer.buffer(&Place::block(8 * word), 8);
        let (source, result) =
            if action == Action::Get { (Buffer::default(), buffer) } else { (buffer, Buffer::default()) };
        Operation::new(action, Place::block(0), 0..8, source, result)
    }

    fn issue(&self, action: Action, own_word: u64, target: u32, word: u64) {
        self.window.issue(target, word as i64, &mut self.operation(action, own_word)).unwrap();
    }

    fn epoch(&self, epoch: u64, sum: &mut u64) {
        let (seed, rank, [exposing, accessing], calls) = (self.seed, self.rank, self.streams, self.window.on_stream());
        let ranks = 0..self.window.ranks();
        let origins = Vec::from_iter(ranks.clone().filter(|&origin| access(seed, epoch, origin, rank).is_some()));
        let targets = Vec::from_iter(ranks.clone().filter(|&target| access(seed, epoch, rank, target).is_some()));
        *sum += origins.iter().filter(|&&origin| access(seed, epoch, origin, rank) == Some(true)).count() as u64;

        self.launch(exposing, move |window, _| {
            store(window, OFFERED, value(rank, epoch));
            ranks.for_each(|origin| store(window, PUT + u64::from(origin), SPOILT));
        });
        calls.post(&origins, exposing).unwrap();
        self.launch(accessing, move |_, buffer| store(buffer, SOURCE, value(rank, epoch)));
        calls.start(&targets).unwrap();
        for &target in &targets {
            self.issue(Action::Put, SOURCE, target, PUT + u64::from(rank));
            self.issue(Action::Get, RESULTS + u64::from(target), target, OFFERED);
            if access(seed, epoch, rank, target) == Some(true) {
                self.issue(Action::Accumulate(Reduction::new(Op::Sum, Element::U64).unwrap()), ONE, target, SUM);
            }
        }
        calls.complete(accessing).unwrap();
        self.launch(accessing, move |_, buffer| {
            store(buffer, SOURCE, SPOILT);
            let is_right = |&target: &u32| load(buffer, RESULTS + u64::from(target)) == value(target, epoch);
            assert!(targets.iter().all(is_right), "wrong value: a get on a stream (rank {rank}, epoch {epoch})");
        });
        calls.wait(exposing).unwrap();
        let sum = *sum;
        self.launch(exposing, move |window, _| {
            store(window, OFFERED, SPOILT);
            let is_right = |&origin: &u32| load(window, PUT + u64::from(origin)) == value(origin, epoch);
            assert!(origins.iter().all(is_right), "wrong value: a put on a stream (rank {rank}, epoch {epoch})");
            assert_eq!(load(window, SUM), sum, "wrong value: accumulates on a stream (rank {rank}, epoch {epoch})");
        });
    }

    fn notified_puts(&self) {
        let (rank, ranks, [waiting, putting]) = (self.rank, self.window.ranks(), self.streams);
        let (left, right) = ((rank + ranks - 1) % ranks, (rank + 1) % ranks);
        self.window.set_counters(1, || ()).unwrap();
        self.window.passive().lock_all(false).unwrap();
        for step in 0..NOTIFIED_PUTS {
            self.launch(putting, move |_, buffer| store(buffer, SOURCE, value(rank, step)));
            let put = self.operation(Action::Put, SOURCE).notifying(Some(0));
            self.window.put_on_stream(right, (NOTIFIED + step) as i64, put, putting).unwrap();
            self.launch(putting, move |_, buffer| store(buffer, SOURCE, SPOILT));
            self.window.await_counter_on_stream(0, step + 1, waiting).unwrap();
            self.launch(waiting, move |window, _| {
                assert_eq!(load(window, NOTIFIED + step), value(left, step), "wrong value: a notified put on a stream");
            });
        }
        self.window.passive().unlock_all().unwrap();
        let last = load(&self.cluster.site(0, right).memory, PUT - 1);
        assert_eq!(last, value(rank, NOTIFIED_PUTS - 1), "wrong value: an unlock has not completed a put on a stream");
    }
}

pub fn machine(seed: u64) -> Machine {
    let rng = &mut Rng::with_seed(seed);
    Machine { progress_thread: rng.u8(..4) != 0, ..machine_with_gpus(rng, 5) }
}

/// Panics if a rule is broken.
pub fn check(seed: u64) {
    let machine = machine(seed);
    let words = PUT as usize + machine.hosts.len();
    let spec = WindowSpec { unit: 8, is_threaded: true, is_on_device: true, ..WindowSpec::created(8 * words) };
    let run = move |cluster: &Cluster, rank: u32| {
        let buffer = Rc::new(Memory::zeroed(8 * words).on_device(cluster.chance(90)));
        let (process, streams) =
            (cluster.process(rank), [1, 1 + cluster.below(2) as usize].map(|it| cluster.stream(it)));
        let (own, mut sum) = (Rank { cluster, seed, rank, window: process.window(0), buffer, streams }, 0);
        store(&own.buffer, ONE, 1);
        (0..EPOCHS).for_each(|epoch| own.epoch(epoch, &mut sum));
        own.notified_puts();
        process.serve_until(cluster, || streams.iter().all(|&stream| cluster.is_idle(rank, stream)));
        own.window.barrier().close(|| ()).unwrap();
        drop(own);
        process.free(cluster, 0);
    };
    simulate(machine, vec![spec], seed, |cluster| cluster.run(run));
}
