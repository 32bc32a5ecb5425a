//! The statistics that MPI_T shows. Each thread counts in a tally of its own, so counting is a plain add.

use crate::thread_id::thread_pointer;
use parking_lot::Mutex;
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering::*};

macro_rules! statistics {
    ($($variant:ident $name:literal $help:literal,)+) => {
        /// One quantity that the component counts.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Statistic { $(#[doc = $help] $variant),+ }

        impl Statistic {
            /// Every statistic.
            pub const ALL: &[Statistic] = &[$(Statistic::$variant),+];

            /// Its name in MPI_T and in the summary.
            pub fn name(self) -> &'static str {
                match self { $(Statistic::$variant => $name),+ }
            }

            /// What it counts.
            pub fn help(self) -> &'static str {
                match self { $(Statistic::$variant => $help),+ }
            }
        }
    };
}

statistics! {
    MappedOperations "mapped_operations" "Operations done by loads and stores",
    MappedBytes "mapped_bytes" "Bytes moved by loads and stores",
    RingOperations "ring_operations" "Operations sent through a shared-memory ring or by cross-memory attach",
    RingBytes "ring_bytes" "Bytes moved through a shared-memory ring or by cross-memory attach",
    MessageOperations "message_operations" "Operations sent in active messages",
    MessageBytes "message_bytes" "Bytes moved in active messages",
    RdmaOperations "rdma_operations" "Operations done by native UCX put, get and atomics",
    RdmaBytes "rdma_bytes" "Bytes moved by native UCX put, get and atomics",
    RingMessages "ring_messages" "Batches placed in shared-memory rings",
    MessageMessages "message_messages" "Active messages sent, replies included",
    CrossMemoryCalls "cross_memory_calls" "Cross-memory attach system calls",
    NicAtomics "nic_atomics" "Native UCX atomic operations",
    Offers "offers" "Batches sent to a target on an RDMA fabric, which the origin may take back",
    TakeBacks "take_backs" "Offers that were not answered in time",
    LockWaits "lock_waits" "Lock requests that found the lock taken",
    Leases "leases" "Leases that this rank has got, under which its shared locks need no other rank",
    Evictions "evictions" "Leases that this rank has ended for an exclusive lock",
    AdoptedLocks "adopted_locks" "Shared locks that were held under those leases, and that it has made ordinary ones",
    LockWaitNs "lock_wait_ns" "Nanoseconds spent waiting for locks",
    TargetWaitNs "target_wait_ns" "Nanoseconds spent waiting for targets to answer",
    LateTargetNs "late_target_ns" "The part of target_wait_ns spent in waits longer than a millisecond",
    SyncWaitNs "sync_wait_ns" "Nanoseconds spent waiting for other ranks to fence, post, complete or free",
    AddressExchanges "address_exchanges" "Collective exchanges of UCX worker addresses",
}

impl Statistic {
    /// Adds to the calling thread's share.
    #[inline]
    pub fn add(self, amount: u64) {
        Tally::of_thread().add(self, amount);
    }

    /// The sum over all threads, past and present.
    pub fn total(self) -> u64 {
        let extra = EXTRA.lock();
        SEATS.iter().chain([&LEFT_OVER]).chain(extra.all.iter().copied()).map(|tally| tally.get(self)).sum()
    }
}

/// One thread's share of the statistics.
#[repr(align(128))]
pub(crate) struct Tally {
    /// The thread pointer of the thread that has this seat, or zero.
    owner: AtomicUsize,
    calls_until_poll: AtomicU32,
    counts: [AtomicU64; Statistic::ALL.len()],
}

/// A thread's *seat* follows from its thread pointer. A thread-local variable would do too, but in a shared library
/// each use of one is a call, for which every fast path would need a stack frame.
static SEATS: [Tally; 256] = [const { Tally::new() }; 256];
/// The tallies of threads whose seat was taken.
static EXTRA: Mutex<Extra> = Mutex::new(Extra { all: Vec::new(), unused: Vec::new() });
/// Threads count here once their thread-local variables are gone.
static LEFT_OVER: Tally = Tally::new();

struct Extra {
    all: Vec<&'static Tally>,
    unused: Vec<&'static Tally>,
}

/// Hands its tally on to a later thread, so that short-lived threads do not add up.
struct Lease(&'static Tally);

impl Lease {
    fn take() -> Self {
        if Tally::seat().owner.compare_exchange(0, thread_pointer(), Acquire, Relaxed).is_ok() {
            return Self(Tally::seat());
        }
        let mut extra = EXTRA.lock();
        Self(extra.unused.pop().unwrap_or_else(|| {
            let tally = Box::leak(Box::new(Tally::new()));
            extra.all.push(tally);
            tally
        }))
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if self.0.owner.swap(0, Release) == 0 {
            EXTRA.lock().unused.push(self.0);
        }
    }
}

thread_local!(static LEASE: Lease = Lease::take());

impl Tally {
    const fn new() -> Self {
        let counts = [const { AtomicU64::new(0) }; Statistic::ALL.len()];
        Self { owner: AtomicUsize::new(0), calls_until_poll: AtomicU32::new(0), counts }
    }

    /// Stacks lie an odd number of pages apart, so the threads of a team get different seats.
    #[inline(always)]
    fn seat() -> &'static Self {
        &SEATS[thread_pointer() / 4096 % SEATS.len()]
    }

    /// The calling thread's tally, if that can be found without a call.
    #[inline(always)]
    pub fn current() -> Option<&'static Self> {
        Some(Self::seat()).filter(|seat| seat.owner.load(Relaxed) == thread_pointer())
    }

    #[inline(always)]
    pub fn of_thread() -> &'static Self {
        Self::current().unwrap_or_else(Self::leased)
    }

    #[cold]
    #[inline(never)]
    fn leased() -> &'static Self {
        LEASE.try_with(|lease| lease.0).unwrap_or(&LEFT_OVER)
    }

    #[inline(always)]
    pub fn add(&self, statistic: Statistic, amount: u64) {
        let count = &self.counts[statistic as usize];
        count.store(count.load(Relaxed).wrapping_add(amount), Relaxed);
    }

    #[inline]
    pub fn get(&self, statistic: Statistic) -> u64 {
        self.counts[statistic as usize].load(Relaxed)
    }

    /// Counts one call that had nothing to wait for. False, and stays so, once progress is due.
    #[inline(always)]
    pub(crate) fn skip_poll(&self) -> bool {
        let left = self.calls_until_poll.load(Relaxed).checked_sub(1);
        left.map(|left| self.calls_until_poll.store(left, Relaxed)).is_some()
    }

    pub(crate) fn poll_again_after(&self, calls: u32) {
        self.calls_until_poll.store(calls, Relaxed);
    }
}

#[test]
fn more_threads_than_seats_lose_no_count() {
    let threads = SEATS.len() + 44;
    let all_live = std::sync::Barrier::new(threads);
    for round in 1..=2 {
        std::thread::scope(|scope| {
            for _ in 0..threads {
                scope.spawn(|| {
                    Statistic::AddressExchanges.add(1);
                    all_live.wait();
                    (0..999).for_each(|_| Statistic::AddressExchanges.add(1));
                });
            }
        });
        assert_eq!(Statistic::AddressExchanges.total(), round * 1000 * threads as u64);
    }
}
