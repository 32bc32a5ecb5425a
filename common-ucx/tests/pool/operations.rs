use crate::harness::*;
use common_ucx::*;
use std::fmt::Debug;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

#[test]
fn put_and_get_move_exactly_their_bytes() {
    on_each_transport(|| {
        for workers in [Workers::Shared, Workers::PerThread] {
            let pair = Pair::with(Config { workers, ..Config::tuned() });
            for len in [0, 1, 8, 4000, 70_000, 3 << 20] {
                let ((memory, remote), data) = (pair.window(len + 2), pattern(len, 1));
                remote.put(&data, memory.address() + 1, &mut pair.serve()).unwrap();
                pair.flush();
                let (expected, mut fetched) = ([&[0], &*data, &[0]].concat(), vec![9; len + 2]);
                assert!(contents(&memory) == expected, "put of {len}");
                remote.get(&mut fetched, memory.address(), &mut pair.serve()).unwrap();
                assert!(fetched == expected, "get of {len}");
            }
            assert_eq!(pair.origin.worker_count(), if workers == Workers::Shared { 1 } else { 2 });
            assert_eq!((pair.origin.endpoint_count(), pair.origin.key_count()), (1, 0));
        }
    });
}

#[test]
fn a_flush_completes_operations_that_have_no_completion() {
    // That is more operations than a worker keeps allocations for.
    const PIECES: usize = 200;
    const PIECE: usize = 1000;
    on_each_transport(|| {
        let pair = Pair::new();
        let ((memory, remote), data) = (pair.window(PIECES * PIECE), pattern(PIECES * PIECE, 1));
        let (base, mut fetched) = (memory.address(), vec![9; data.len()]);
        for (index, piece) in data.chunks(PIECE).enumerate() {
            // SAFETY: the buffer outlives the flush.
            unsafe { remote.put_nbi(piece.as_ptr(), PIECE, base + (index * PIECE) as u64) }.unwrap();
        }
        pair.flush();
        assert!(contents(&memory) == data);
        for (index, piece) in fetched.chunks_mut(PIECE).enumerate() {
            // SAFETY: as above.
            unsafe { remote.get_nbi(piece.as_mut_ptr(), PIECE, base + (index * PIECE) as u64) }.unwrap();
        }
        pair.flush();
        assert!(fetched == data);
        assert_eq!(pair.origin.outstanding_operations(), 0);
    });
}

fn check_atomics<T: Word + From<u8> + PartialEq + Debug>(pair: &Pair, memory: &Memory, all_ones: T) {
    let remote = RemoteMemory::new(pair.peer.clone(), memory.packed_key()).unwrap();
    let (address, idle) = (memory.address() + 8, &mut pair.serve());
    let steps = [(AtomicOp::Add, 12, 12), (AtomicOp::And, 6, 4), (AtomicOp::Or, 5, 5), (AtomicOp::Xor, 3, 6)];
    let mut before = 0;
    for (op, operand, after) in steps.into_iter().chain([(AtomicOp::Swap, 0, 0)]) {
        assert_eq!(remote.fetch(op, T::from(operand), address, idle), Ok(before.into()), "{op:?}");
        before = after;
    }
    for (op, operand, after) in steps.into_iter().chain([(AtomicOp::Swap, 9, 9)]) {
        remote.post(op, T::from(operand), address, idle).unwrap();
        pair.peer.fence(idle).unwrap();
        assert_eq!(remote.fetch(AtomicOp::Add, T::default(), address, idle), Ok(after.into()), "{op:?}");
    }
    assert_eq!(remote.compare_swap(T::from(8), 1.into(), address, idle), Ok(9.into()));
    assert_eq!(remote.compare_swap(T::from(9), all_ones, address, idle), Ok(9.into()));
    assert_eq!(remote.fetch(AtomicOp::Add, T::from(1), address, idle), Ok(all_ones));
    assert_eq!(contents(memory), [0; 24], "the sum wraps within its word");
}

#[test]
fn every_atomic_operation_works_on_both_widths() {
    on_each_transport(|| {
        let pair = Pair::new();
        let allocated = pair.target.allocate(24, MapOptions::default()).unwrap();
        // SAFETY: fresh memory of that length.
        unsafe { allocated.as_ptr().write_bytes(0, 24) };
        for memory in [map_zeroed(&pair.target, 24), allocated] {
            check_atomics(&pair, &memory, u32::MAX);
            check_atomics(&pair, &memory, u64::MAX);
        }
    });
}

#[test]
fn each_callback_runs_once_before_the_flush_ends() {
    on_each_transport(|| {
        let pair = Pair::new();
        let ((memory, remote), (sender, outcomes)) = (pair.window(32), mpsc::channel());
        let (base, mut fetched, mut old) = (memory.address(), [9; 8], [9u8; 17]);
        let done = |index: usize| -> Option<Callback> {
            let sender = sender.clone();
            Some(Box::new(move |outcome| sender.send((index, outcome)).unwrap()))
        };
        // The first round waits for the connection; in the second some operations end within their call.
        for round in 0..2 {
            // SAFETY: the buffers outlive the flush.
            unsafe {
                let old = old.as_mut_ptr();
                remote.put_nb(b"abcdefgh".as_ptr(), 8, base, done(0)).unwrap();
                remote.put_nb(std::ptr::null(), 0, base, done(1)).unwrap();
                remote.get_nb(fetched.as_mut_ptr(), 8, base + 24, done(2)).unwrap();
                remote.fetch_nb(AtomicOp::Add, 1u64, base + 8, old.add(1).cast(), done(3)).unwrap();
                remote.compare_swap_nb(round, round + 1, base + 16, old.add(9).cast::<u64>(), done(4)).unwrap();
                remote.post_nb(AtomicOp::Or, 0u32, base + 8, done(5)).unwrap();
            }
            pair.flush();
            let mut seen: Vec<_> = outcomes.try_iter().collect();
            seen.sort_by_key(|(index, _)| *index);
            assert_eq!(seen, (0..6).map(|index| (index, Ok(()))).collect::<Vec<_>>());
            assert_eq!((fetched, old[1..].to_vec()), ([0; 8], round.to_ne_bytes().repeat(2)));
        }
    });
}

#[test]
fn a_flush_does_not_block_and_ends_only_when_the_write_has_landed() {
    isolated(&[TCP], || {
        let pair = Pair::new();
        let (memory, remote) = pair.window(8);
        remote.get(&mut [0], memory.address(), &mut pair.serve()).unwrap();
        assert_eq!(pair.peer.flush().poll(), Ok(true), "a finished get needs no flush");

        remote.put(&[1; 8], memory.address(), &mut pair.serve()).unwrap();
        assert_eq!(pair.peer.flush_local().poll(), Ok(true));
        let (mut flushes, start) =
            ([pair.peer.flush(), pair.origin.flush(), pair.origin.flush_worker()], Instant::now());
        while start.elapsed() < Duration::from_millis(50) {
            flushes.iter_mut().for_each(|flush| assert_eq!(flush.poll(), Ok(false)));
        }
        for flush in flushes {
            flush.wait(&mut pair.serve()).unwrap();
            assert_eq!(contents(&memory), [1; 8]);
        }
    });
}

#[test]
fn outstanding_operations_stay_within_both_bounds() {
    on_each_transport(|| {
        for (endpoint, worker) in [(1, 1000), (8, 1000), (1000, 1), (1000, 7)] {
            let bounds = Config {
                max_outstanding_per_endpoint: endpoint,
                max_outstanding_per_worker: worker,
                ..Config::tuned()
            };
            let pair = Pair::with(bounds);
            let (memory, first) = pair.window(8);
            let second = RemoteMemory::new(connect(&pair.origin, 2, &pair.target), memory.packed_key()).unwrap();
            let mut old = vec![0u64; 100];
            pair.served(|| {
                for (index, old) in old.iter_mut().enumerate() {
                    let remote = if index % 3 == 0 { &first } else { &second };
                    remote.post_nb(AtomicOp::Add, 1u64, memory.address(), None).unwrap();
                    // SAFETY: `old` outlives the flush.
                    unsafe { remote.fetch_nb(AtomicOp::Add, 1, memory.address(), old, None) }.unwrap();
                    assert!(pair.origin.outstanding_operations() <= worker.min(2 * endpoint) as u64);
                }
                pair.origin.flush().wait(&mut std::thread::yield_now).unwrap();
            });
            assert_eq!((word(&memory, 0), pair.origin.outstanding_operations()), (200, 0));
        }
    });
}

#[test]
fn bad_addresses_and_keys_are_refused_and_nothing_is_written() {
    on_each_transport(|| {
        let pair = Pair::new();
        let ((memory, remote), idle) = (pair.window(16), &mut pair.serve());
        for (address, len) in [(memory.address() - 1, 2), (memory.address() + 9, 8), (u64::MAX, 8)] {
            assert_eq!(remote.put(&vec![1; len], address, idle), Err(Error::OutOfRange { address, len }));
        }
        assert!(matches!(remote.post(AtomicOp::Add, 1u64, memory.address() + 4, idle), Err(Error::Invalid(_))));
        let key = memory.packed_key();
        for damaged in [&[], &key[..key.len() - 1], &key[1..], &[key, &[0]].concat()] {
            assert!(matches!(RemoteMemory::new(pair.peer.clone(), damaged), Err(Error::Invalid(_))));
        }
        assert_eq!(remote.fetch(AtomicOp::Add, 0u64, memory.address(), idle), Ok(0));
        assert_eq!((contents(&memory), pair.peer.failure()), (vec![0; 16], None));
    });
}

#[test]
fn a_key_outlives_its_handle_while_operations_use_it() {
    on_each_transport(|| {
        let pair = Pair::new();
        let ((memory, remote), data) = (pair.window(4 << 20), Arc::new(pattern(4 << 20, 3)));
        // SAFETY: `data` outlives the flush.
        unsafe { remote.put_nb(data.as_ptr(), data.len(), memory.address(), None) }.unwrap();
        drop(remote);
        pair.flush();
        assert!(contents(&memory) == *data);
    });
}

#[test]
fn a_pool_reaches_its_own_memory() {
    on_each_transport(|| {
        for workers in [Workers::Shared, Workers::PerThread] {
            let pool = Pool::new(Config { workers, ..Config::tuned() }).unwrap();
            let memory = map_zeroed(&pool, 16);
            let own = RemoteMemory::new(connect(&pool, 0, &pool), memory.packed_key()).unwrap();
            own.put(&5u64.to_ne_bytes(), memory.address(), &mut || ()).unwrap();
            own.peer().fence(&mut || ()).unwrap();
            assert_eq!(own.fetch(AtomicOp::Add, 2u64, memory.address(), &mut || ()), Ok(5));
            assert_eq!(own.fetch(AtomicOp::Xor, 9u64, memory.address(), &mut || ()), Ok(7));
            assert_eq!(word(&memory, 0), 14);
        }
    });
}

#[test]
#[ignore = "needs an RDMA device: set COMMON_UCX_TEST_TLS=rc,self"]
fn with_rdma_put_get_and_flush_need_no_progress_from_the_target() {
    on_each_transport(|| {
        let (pair, idle) = (Pair::new(), &mut std::thread::yield_now);
        for len in [8, 4000, 1 << 20] {
            let ((memory, remote), data, mut fetched) = (pair.window(len), pattern(len, 1), vec![0; len]);
            remote.put(&data, memory.address(), idle).unwrap();
            pair.peer.fence(idle).unwrap();
            remote.get(&mut fetched, memory.address(), idle).unwrap();
            assert!(fetched == data && contents(&memory) == data, "{len} bytes");
        }
    });
}
