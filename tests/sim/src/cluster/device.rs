//! A GPU for each process. Its streams run by themselves and late, and do the rectangles of one start in any order.
//!
//! A kernel reads a rectangle some time before it writes it, so that one which runs without its lock loses updates.

use super::state::{Cluster, cluster};
use super::time::pause;
use crate::coverage::Seen;
use osc_proto::memory::{Area, Backing, Block, Device, Foreign, Gpu, Pinned, Rectangle, SharedWords, Stream, WordStep};
use osc_proto::{Action, Result, Tuning};
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, Weak};

/// The component has stream 0, and programs the others.
pub const STREAMS: usize = 3;
/// The percentage of operations that no kernel can do.
const UNSUITED: u8 = 10;

enum Work {
    Read(Action, Rectangle),
    Write(Vec<(u64, Vec<u8>)>),
    Word(WordStep),
    /// A kernel of the program.
    Kernel(Box<dyn FnOnce()>),
}

/// The work that one process's GPU has left.
#[derive(Default)]
pub(super) struct Queues {
    streams: [RefCell<VecDeque<Work>>; STREAMS],
    is_due: [Cell<bool>; STREAMS],
    stagings: RefCell<Vec<Arc<Vec<u64>>>>,
}

pub(super) struct Card {
    rank: u32,
    this: Weak<Card>,
}

impl Card {
    pub fn new(rank: u32) -> Arc<Self> {
        Arc::new_cyclic(|this| Self { rank, this: this.clone() })
    }
}

fn read(address: u64, bytes: usize) -> Vec<u8> {
    // SAFETY: whoever starts work vouches for its memory, and the simulator keeps all of that until its run is over.
    unsafe { std::slice::from_raw_parts(address as *const u8, bytes) }.to_vec()
}

fn write(address: u64, bytes: &[u8]) {
    // SAFETY: as in `read`.
    unsafe { (address as *mut u8).copy_from(bytes.as_ptr(), bytes.len()) }
}

fn word(address: u64) -> u64 {
    crate::memory::integer(&read(address, 8))
}

/// What a rectangle will write.
fn compute(action: Action, it: Rectangle) -> Vec<(u64, Vec<u8>)> {
    let row = |row| {
        let (old, mut new) = (read(it.to.row(row), it.width), read(it.from.row(row), it.width));
        match action {
            Action::Put | Action::Get => {}
            Action::CompareSwap(_) if old == read(it.from.row(row) + it.width as u64, it.width) => {}
            Action::CompareSwap(_) => new.clone_from(&old),
            Action::Accumulate(reduction) | Action::Fetch(reduction) => {
                let source = std::mem::replace(&mut new, old.clone());
                // SAFETY: both have the width, which the alignment makes a multiple of the element.
                unsafe { reduction.apply(new.as_mut_ptr(), source.as_ptr(), it.width) };
            }
        }
        [Some((it.to.row(row), new)), (it.fetched.start != 0).then(|| (it.fetched.row(row), old))]
    };
    (0..it.rows).flat_map(row).flatten().collect()
}

impl Cluster {
    /// One of a program's streams.
    pub fn stream(&self, number: usize) -> Stream {
        assert!((1..STREAMS).contains(&number));
        // SAFETY: a handle is the number of a queue here.
        unsafe { Stream::new(number) }
    }

    /// Has a stream run a kernel of the program.
    pub fn launch(&self, rank: u32, stream: Stream, kernel: impl FnOnce() + 'static) {
        self.enqueue(rank, stream.handle(), [Work::Kernel(Box::new(kernel))]);
    }

    pub fn is_idle(&self, rank: u32, stream: Stream) -> bool {
        self.process(rank).queues.streams[stream.handle()].borrow().is_empty()
    }

    fn enqueue(&self, rank: u32, stream: usize, work: impl IntoIterator<Item = Work>) {
        self.process(rank).queues.streams[stream].borrow_mut().extend(work);
        self.run_later(rank, stream, 0);
    }

    fn run_later(&self, rank: u32, stream: usize, idle_turns: u64) {
        let queues = &self.process(rank).queues;
        if queues.streams[stream].borrow().is_empty() || queues.is_due[stream].replace(true) {
            return;
        }
        self.after(self.turn(idle_turns) + self.latency(), move |cluster| {
            cluster.process(rank).queues.is_due[stream].set(false);
            let has_moved = (0..1 + cluster.below(8)).fold(false, |any, _| cluster.run_first(rank, stream) | any);
            cluster.run_later(rank, stream, if has_moved { 0 } else { idle_turns + 1 });
        });
    }

    /// Returns false if the stream is idle, or waits for a word.
    fn run_first(&self, rank: u32, stream: usize) -> bool {
        let mut queue = self.process(rank).queues.streams[stream].borrow_mut();
        let is_ready = |work: &mut Work| match *work {
            Work::Word(WordStep::Await { address, least }) => word(address) >= least,
            Work::Word(WordStep::AwaitCounter { address, words, least }) => {
                (1..words).map(|index| word(address + 8 * index)).sum::<u64>() - word(address) >= least
            }
            _ => true,
        };
        if !queue.front_mut().is_some_and(is_ready) {
            return false;
        }
        match queue.pop_front().expect("there is work") {
            Work::Read(action, rectangle) => queue.push_front(Work::Write(compute(action, rectangle))),
            Work::Write(rows) => rows.iter().for_each(|(address, bytes)| write(*address, bytes)),
            Work::Word(WordStep::Store { address, value }) => write(address, &value.to_le_bytes()),
            Work::Word(_) => {}
            Work::Kernel(kernel) => kernel(),
        }
        true
    }
}

// SAFETY: a read copies every block.
unsafe impl Foreign for Card {
    unsafe fn read(&self, blocks: &[Block], packed: *mut u8) -> Result<()> {
        write(packed as u64, &Vec::from_iter(blocks.iter().flat_map(|block| read(block.address, block.bytes))));
        Ok(())
    }

    unsafe fn write(&self, blocks: &[Block], packed: *const u8) -> Result<()> {
        let mut from = packed as u64;
        for block in blocks {
            write(block.address, &read(from, block.bytes));
            from += block.bytes as u64;
        }
        Ok(())
    }

    fn as_device(&self) -> Option<&dyn Device> {
        Some(self)
    }
}

impl Device for Card {
    fn is_native_at(&self, _: u64) -> bool {
        self.rank.is_multiple_of(2)
    }

    fn gpu_at(&self, _: Range<u64>) -> Option<Arc<dyn Gpu>> {
        self.this.upgrade().filter(|_| !cluster().chance(UNSUITED / 2)).map(|card| card as _)
    }

    fn gpu_of(&self, _: Stream) -> Result<Arc<dyn Gpu>> {
        Ok(self.this.upgrade().expect("it is in use"))
    }
}

// SAFETY: work touches only its rectangles and words, and a wait empties the stream.
unsafe impl Gpu for Card {
    fn own_stream(&self) -> Stream {
        // SAFETY: as in `Cluster::stream`.
        unsafe { Stream::new(0) }
    }

    fn has_kernels(&self) -> bool {
        true
    }

    fn alignment_for(&self, action: Action) -> Option<usize> {
        Some(action.granule()).filter(|size| size.is_power_of_two() && !cluster().chance(UNSUITED))
    }

    fn staging(&self) -> Result<Area> {
        let cluster = cluster();
        let mut all = cluster.process(self.rank).queues.stagings.borrow_mut();
        let spare = all.iter().find(|staging| Arc::strong_count(staging) == 1).cloned();
        let staging = spare.unwrap_or_else(|| {
            all.push(Arc::new(vec![0; Tuning::STAGE_BYTES / 8]));
            all[all.len() - 1].clone()
        });
        // SAFETY: only the area's user touches the words while it has them.
        Ok(unsafe { Area::new(staging.as_ptr() as _, Tuning::STAGE_BYTES, Backing::Driver, Some(staging)) })
    }

    unsafe fn start(&self, stream: Stream, action: Action, rectangles: &[Rectangle]) -> Result<()> {
        let (cluster, mut rectangles) = (cluster(), rectangles.to_vec());
        if action == Action::Put { Seen::DeviceCopy } else { Seen::DeviceKernel }.note();
        cluster.rng.borrow_mut().shuffle(&mut rectangles);
        cluster.enqueue(self.rank, stream.handle(), rectangles.into_iter().map(|it| Work::Read(action, it)));
        Ok(())
    }

    fn synchronize(&self, stream: Stream) -> Result<()> {
        let cluster = cluster();
        // Whatever else runs for this process meanwhile could block on a mutex that the caller holds.
        let is_alone = !cluster.machine.progress_thread && !cluster.process(self.rank).serves_rings.get();
        if is_alone && cluster.scheduler.running.get().is_some() {
            (0..40).take_while(|_| !cluster.is_idle(self.rank, stream)).for_each(|_| pause(cluster.turn(0)));
        }
        while cluster.run_first(self.rank, stream.handle()) {}
        Ok(())
    }

    fn is_idle(&self, stream: Stream) -> Result<bool> {
        Ok(cluster().is_idle(self.rank, stream))
    }

    fn pin(&self, words: &SharedWords) -> Option<Pinned> {
        let pinned = Pinned { address: words.as_ptr() as u64, registration: Box::new(()) };
        (!cluster().chance(UNSUITED)).then_some(pinned)
    }

    unsafe fn start_on_words(&self, stream: Stream, step: WordStep) -> Result<()> {
        Seen::StreamWord.note();
        cluster().enqueue(self.rank, stream.handle(), [Work::Word(step)]);
        Ok(())
    }
}
