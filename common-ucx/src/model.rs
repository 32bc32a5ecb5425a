//! Model checks of the hand-over of workers and of the counters that a flush waits on.
//!
//! `RUSTFLAGS="--cfg loom" cargo test -p common-ucx --lib --target-dir target/loom`

use crate::Error;
use crate::endpoint::counters::Counters;
use crate::worker::{FreeList, Lease};
use loom::cell::UnsafeCell;
use loom::sync::atomic::{AtomicBool, Ordering::*};
use loom::thread;
use std::sync::Arc;

/// Loom fails the model if two threads reach `uses` without one handing over to the other.
struct Worker {
    uses: UnsafeCell<u32>,
    counters: Counters,
}

// SAFETY: loom checks every access.
unsafe impl Sync for Worker {}

fn lease(free_list: &Arc<FreeList<Worker>>) -> Result<Lease<Worker>, Error> {
    free_list.lease(|| Ok(Arc::new(Worker { uses: UnsafeCell::new(0), counters: Counters::default() })))
}

fn write(worker: &Worker) {
    // SAFETY: loom checks every access.
    worker.uses.with_mut(|uses| unsafe { *uses += 1 });
    worker.counters.count_write();
}

fn writes(free_list: &FreeList<Worker>) -> u64 {
    free_list.select(|_| true).iter().map(|worker| worker.counters.snapshot().writes).sum()
}

#[test]
fn a_worker_has_one_holder_at_a_time_and_none_is_lost() {
    loom::model(|| {
        let free_list = FreeList::new();
        let threads = [1, 2].map(|leases| {
            let free_list = free_list.clone();
            thread::spawn(move || (0..leases).for_each(|_| write(&lease(&free_list).unwrap().worker)))
        });
        threads.into_iter().for_each(|thread| thread.join().unwrap());
        let workers = free_list.select(|_| true).len();
        assert!(workers <= 2, "an idle worker is reused");
        assert_eq!((free_list.idle_count(), writes(&free_list)), (workers, 3));
    });
}

#[test]
fn a_flush_sees_an_earlier_write_while_its_worker_changes_hands() {
    loom::model(|| {
        let (free_list, written) = (FreeList::new(), Arc::new(AtomicBool::new(false)));
        let (first, second, announce) = (free_list.clone(), free_list.clone(), written.clone());
        let leaving = thread::spawn(move || {
            let lease = lease(&first).unwrap();
            write(&lease.worker);
            announce.store(true, Release);
        });
        let arriving = thread::spawn(move || drop(lease(&second).unwrap()));
        if written.load(Acquire) {
            assert_eq!(writes(&free_list), 1);
        }
        [leaving, arriving].into_iter().for_each(|thread| thread.join().unwrap());
    });
}

#[test]
fn shutdown_gets_every_worker_that_was_leased() {
    loom::model(|| {
        let free_list = FreeList::new();
        let other = free_list.clone();
        let thread = thread::spawn(move || lease(&other).map(|lease| lease.worker.clone()));
        let closed = free_list.close();
        match thread.join().unwrap() {
            Ok(worker) => assert!(closed.iter().any(|known| Arc::ptr_eq(known, &worker))),
            Err(error) => assert_eq!((error, closed.len()), (Error::Closed, 0)),
        }
        assert_eq!(lease(&free_list).err(), Some(Error::Closed));
    });
}

#[test]
fn a_mark_is_finished_only_when_every_earlier_result_is_visible() {
    loom::model(|| {
        let (counters, results) = (Arc::new(Counters::default()), Arc::new([(); 2].map(|()| AtomicBool::new(false))));
        let tickets = [counters.take_ticket(), counters.take_ticket()];
        let snapshot = counters.snapshot();
        let threads = [0, 1].map(|index| {
            let (counters, results) = (counters.clone(), results.clone());
            thread::spawn(move || {
                results[index].store(true, Relaxed);
                counters.finish(tickets[index]);
            })
        });
        counters.take_ticket();
        if counters.is_finished(snapshot) {
            assert!(results.iter().all(|result| result.load(Relaxed)));
        }
        threads.into_iter().for_each(|thread| thread.join().unwrap());
        assert!(counters.is_finished(snapshot) && !counters.is_finished(counters.snapshot()));
    });
}
