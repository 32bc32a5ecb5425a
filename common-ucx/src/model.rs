//! Model checks of the hand-over of workers and of the counters that a flush waits on.
//!
//! `RUSTFLAGS="--cfg loom" cargo test -p common-ucx --lib --target-dir target/loom`

use crate::Error;
use crate::ledger::Ledger;
use crate::roster::{Lease, Roster};
use loom::cell::UnsafeCell;
use loom::sync::atomic::{AtomicBool, Ordering::*};
use loom::thread;
use std::sync::Arc;

/// Loom fails the model if two threads reach `uses` without one handing over to the other.
struct Worker {
    uses: UnsafeCell<u32>,
    ledger: Ledger,
}

// SAFETY: loom checks every access.
unsafe impl Sync for Worker {}

fn lease(roster: &Arc<Roster<Worker>>) -> Result<Lease<Worker>, Error> {
    roster.lease(|| Ok(Arc::new(Worker { uses: UnsafeCell::new(0), ledger: Ledger::new() })))
}

fn write(worker: &Worker) {
    // SAFETY: loom checks every access.
    worker.uses.with_mut(|uses| unsafe { *uses += 1 });
    worker.ledger.count_write();
}

fn writes(roster: &Roster<Worker>) -> u64 {
    roster.select(|_| true).iter().map(|worker| worker.ledger.mark().writes).sum()
}

#[test]
fn a_worker_has_one_holder_at_a_time_and_none_is_lost() {
    loom::model(|| {
        let roster = Roster::new();
        let threads = [1, 2].map(|leases| {
            let roster = roster.clone();
            thread::spawn(move || (0..leases).for_each(|_| write(&lease(&roster).unwrap().worker)))
        });
        threads.into_iter().for_each(|thread| thread.join().unwrap());
        let workers = roster.select(|_| true).len();
        assert!(workers <= 2, "an idle worker is reused");
        assert_eq!((roster.idle_count(), writes(&roster)), (workers, 3));
    });
}

#[test]
fn a_flush_sees_an_earlier_write_while_its_worker_changes_hands() {
    loom::model(|| {
        let (roster, written) = (Roster::new(), Arc::new(AtomicBool::new(false)));
        let (first, second, announce) = (roster.clone(), roster.clone(), written.clone());
        let leaving = thread::spawn(move || {
            let lease = lease(&first).unwrap();
            write(&lease.worker);
            announce.store(true, Release);
        });
        let arriving = thread::spawn(move || drop(lease(&second).unwrap()));
        if written.load(Acquire) {
            assert_eq!(writes(&roster), 1);
        }
        [leaving, arriving].into_iter().for_each(|thread| thread.join().unwrap());
    });
}

#[test]
fn shutdown_gets_every_worker_that_was_leased() {
    loom::model(|| {
        let roster = Roster::new();
        let other = roster.clone();
        let thread = thread::spawn(move || lease(&other).map(|lease| lease.worker.clone()));
        let closed = roster.close();
        match thread.join().unwrap() {
            Ok(worker) => assert!(closed.iter().any(|known| Arc::ptr_eq(known, &worker))),
            Err(error) => assert_eq!((error, closed.len()), (Error::Closed, 0)),
        }
        assert_eq!(lease(&roster).err(), Some(Error::Closed));
    });
}

#[test]
fn a_mark_is_finished_only_when_every_earlier_result_is_visible() {
    loom::model(|| {
        let (ledger, results) = (Arc::new(Ledger::new()), Arc::new([(); 2].map(|()| AtomicBool::new(false))));
        let tickets = [ledger.take_ticket(), ledger.take_ticket()];
        let mark = ledger.mark();
        let threads = [0, 1].map(|index| {
            let (ledger, results) = (ledger.clone(), results.clone());
            thread::spawn(move || {
                results[index].store(true, Relaxed);
                ledger.finish(tickets[index]);
            })
        });
        ledger.take_ticket();
        if ledger.is_finished(mark) {
            assert!(results.iter().all(|result| result.load(Relaxed)));
        }
        threads.into_iter().for_each(|thread| thread.join().unwrap());
        assert!(ledger.is_finished(mark) && !ledger.is_finished(ledger.mark()));
    });
}
