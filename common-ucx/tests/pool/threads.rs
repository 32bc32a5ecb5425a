use crate::harness::*;
use common_ucx::*;
use std::sync::mpsc;
use std::thread::{self, yield_now};

/// Unlike the end of a scope, joining waits for the thread's locals to be destroyed.
fn on_a_thread(body: impl FnOnce() + Send) {
    thread::scope(|scope| scope.spawn(body).join().unwrap());
}

#[test]
fn a_thousand_short_threads_share_one_worker_and_one_flush_covers_them() {
    on_each_transport(|| {
        let pair = Pair::new();
        let (memory, remote) = pair.window(8);
        for _ in 0..1000 {
            on_a_thread(|| drop(remote.post_nb(AtomicOp::Add, 1u64, memory.address(), None).unwrap()));
        }
        pair.flush();
        assert_eq!(word(&memory, 0), 1000);
        let pool = &pair.origin;
        assert_eq!((pool.worker_count(), pool.idle_worker_count(), pool.key_count()), (2, 1, 1));
        assert!(pool.endpoint_count() <= 2, "newer versions need a second one for atomic operations");
        drop(remote);
        assert_eq!(pool.key_count(), 0);
    });
}

#[test]
fn progress_finishes_the_operations_of_an_exited_thread() {
    on_each_transport(|| {
        let pair = Pair::new();
        let ((memory, remote), (sender, outcome)) = (pair.window(8), mpsc::channel());
        let done: Callback = Box::new(move |outcome| sender.send(outcome).unwrap());
        on_a_thread(|| drop(remote.post_nb(AtomicOp::Swap, 3u64, memory.address(), Some(done)).unwrap()));
        pair.until(|| outcome.try_recv() == Ok(Ok(())));
        assert_eq!(word(&memory, 0), 3);
    });
}

#[test]
fn contending_threads_count_exactly_while_keys_come_and_go() {
    on_each_transport(|| {
        for workers in [Workers::Shared, Workers::PerThread] {
            let pair = Pair::with(Config { workers, ..Config::tuned() });
            let (memory, shared) = pair.window(16);
            let work = || -> Vec<u64> {
                let round = |_| {
                    let own = RemoteMemory::new(pair.peer.clone(), memory.packed_key()).unwrap();
                    own.post_nb(AtomicOp::Add, 1u64, memory.address(), None).unwrap();
                    pair.peer.send(COLLECT, &[], &[1; 300]).unwrap();
                    pair.peer.flush().wait(&mut yield_now).unwrap();
                    shared.fetch(AtomicOp::Add, 1, memory.address() + 8, &mut yield_now).unwrap()
                };
                (0..100).map(round).collect()
            };
            let run = || thread::scope(|scope| [(); 4].map(|()| scope.spawn(work)).map(|each| each.join().unwrap()));
            let mut tickets = pair.served(run).concat();
            tickets.sort();
            assert!(tickets.into_iter().eq(0..400));
            assert_eq!((word(&memory, 0), pair.receive(400).len()), (400, 400));
        }
    });
}

#[test]
fn a_fence_orders_a_large_put_of_one_thread_before_a_small_put_of_another() {
    on_each_transport(|| {
        const LEN: usize = 2 << 20;
        let pair = Pair::new();
        let ((memory, remote), large) = (pair.window(LEN), vec![1; LEN]);
        let last = memory.address() + LEN as u64 - 1;
        remote.put(&[0], last, &mut pair.serve()).unwrap();
        pair.flush();
        // SAFETY: `large` outlives the fence.
        on_a_thread(|| drop(unsafe { remote.put_nb(large.as_ptr(), LEN, memory.address(), None) }.unwrap()));
        pair.peer.fence(&mut pair.serve()).unwrap();
        remote.put(&[2], last, &mut pair.serve()).unwrap();
        pair.flush();
        assert_eq!(contents(&memory)[LEN - 2..], [1, 2]);
    });
}
