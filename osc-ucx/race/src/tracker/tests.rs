//! Thinning out a history must bound it and lose no race. Real jobs cannot choose when accesses arrive, and these can.

use std::sync::Arc;

use call_site::Site;

use super::*;
use crate::access::Kind;
use crate::clock::Clock;
use crate::threads::Thread;

const WINDOW: u64 = 7;

/// Three ranks under an unchecked `MPI_Win_lock_all`. All operations go to rank 0.
struct Job([Tracker; 3]);

impl Job {
    fn new() -> Self {
        Self([0, 1, 2].map(|rank| {
            let mut tracker = Tracker::new(rank, 3, 1);
            let members = (0..3).map(|rank| Member { rank, base: 0x1000, unit: 1 }).collect();
            tracker.open_window(WINDOW, "a window".into(), members, rank, false);
            tracker.lock(Thread::default(), WINDOW, None, Lock::Unchecked);
            tracker
        }))
    }

    fn put(&mut self, rank: usize, line: u32, address: u64) {
        self.issue(rank, line, address, false);
    }

    /// Returns the clock of the notification.
    fn issue(&mut self, rank: usize, line: u32, address: u64, notifies: bool) -> Option<Clock> {
        let source = Buffer { address: 16, blocks: (16..32).into(), kind: Kind::Read, digest: None };
        let operation = Operation {
            window: WINDOW,
            call: "MPI_Put",
            site: Arc::new(Site { file: "job.c".into(), line: Some(line), ..Site::default() }),
            target: 0,
            kind: Kind::Write,
            blocks: (address..address + 16).into(),
            buffers: [source].into_iter().collect(),
            has_request: false,
            notifies,
        };
        let (start, _) = self.0[rank].begin(Thread::default(), &operation);
        self.0[rank].issue(operation, start)?.notification
    }

    fn flush(&mut self, rank: usize) {
        self.0[rank].complete(Thread::default(), WINDOW, Targets::All, Level::Remote);
    }

    fn tell(&mut self, from: usize, to: usize) {
        let clock = self.0[from].hand_over(Thread::default());
        self.0[to].threads.learn(Thread::default(), &clock);
    }

    fn send(&mut self, rank: usize) {
        self.0[rank].take_outgoing().into_values().for_each(|batch| self.0[0].receive(batch));
    }

    /// Only rank 1 sends unasked.
    fn serve(&mut self) {
        self.send(1);
        for rank in self.0[0].begin_round(Thread::default()) {
            self.send(rank as usize);
            let floor = self.0[rank as usize].floor(Thread::default());
            self.0[0].hear_floor(&floor);
        }
    }

    fn raced_lines(&mut self) -> Vec<[u32; 2]> {
        self.send(1);
        self.send(2);
        self.0[0].take_news().0.iter().map(|finding| finding.sites().map(|site| site.line.unwrap())).collect()
    }

    /// Rank 1 makes many puts, and the others hear of each if `tells`. Returns the largest size of the history.
    fn churn(&mut self, address: impl Fn(u64) -> u64, tells: bool) -> usize {
        let sizes = (0..30_000).map(|step| {
            self.put(1, 1, address(step));
            self.flush(1);
            [0, 2].into_iter().filter(|_| tells).for_each(|rank| self.tell(1, rank));
            self.serve();
            self.0[0].exposed.len()
        });
        sizes.max().unwrap()
    }
}

#[test]
fn a_history_stays_small_if_ranks_synchronise_or_repeat_themselves() {
    for (stride, tells) in [(16, true), (0, false)] {
        let mut job = Job::new();
        assert!(job.churn(|step| 0x1000 + step * stride, tells) < 5000);
        assert!(job.raced_lines().is_empty());
    }
}

#[test]
fn an_old_access_is_kept_for_a_rank_that_has_not_heard_of_it() {
    let mut job = Job::new();
    job.churn(|step| 0x1000 + step * 16, false);
    job.put(2, 2, 0x1000);
    job.flush(2);
    assert_eq!(job.raced_lines(), [[1, 2]]);
}

#[test]
fn an_old_access_is_kept_for_an_operation_that_is_still_open() {
    let mut job = Job::new();
    job.put(2, 2, 0x1000);
    job.churn(|step| 0x1000 + step * 16, true);
    job.flush(2);
    assert_eq!(job.raced_lines(), [[1, 2]]);
}

#[test]
fn an_access_that_arrives_late_meets_the_instance_of_its_own_time() {
    for is_ordered in [false, true] {
        let mut job = Job::new();
        job.put(1, 1, 0x1000);
        job.flush(1);
        if is_ordered {
            job.tell(1, 2);
        }
        job.put(2, 2, 0x1000);
        job.flush(2);
        job.tell(2, 1);
        job.churn(|_| 0x1000, true);
        assert_eq!(job.raced_lines().is_empty(), is_ordered);
    }
}

#[test]
fn equal_operations_of_one_epoch_take_no_more_memory() {
    let mut job = Job::new();
    (0..1000).for_each(|_| job.put(1, 1, 0x1000));
    let window = &job.0[1].windows[&WINDOW];
    assert_eq!((window.at_origin.len(), window.at_target.len()), (2, 2));
    job.flush(1);
    assert_eq!(job.raced_lines(), [[1, 1]]);
}

#[test]
fn notified_puts_that_are_never_flushed_take_no_more_memory() {
    let mut job = Job::new();
    for step in 0..30_000 {
        let notification = job.issue(1, 1, 0x1000 + step * 16, true).unwrap();
        job.0[0].threads.learn(Thread::default(), &notification);
        job.tell(0, 1);
        job.tell(0, 2);
        job.serve();
        assert!(job.0[0].exposed.len() < 5000 && job.0[1].unfinished <= 2);
    }
}
