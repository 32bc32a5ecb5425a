//! How often the runs of this process have met each situation, so that a run that tests nothing shows.

use osc_proto::statistics::Statistic;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

macro_rules! situations {
    ($($variant:ident $name:literal,)+) => {
        #[derive(Clone, Copy)]
        pub(crate) enum Seen { $($variant),+ }

        const NAMES: &[&str] = &[$($name),+];
    };
}

situations! {
    OwnAccess "accesses to the rank itself",
    MappedAccess "accesses on the mapped route",
    RingAccess "accesses on the ring route, without cross-memory attach",
    MappedRegion "regions of dynamic windows that a neighbour has mapped",
    RingThreadWoken "wake-ups of a ring thread",
    CrossMemoryAccess "accesses on the ring route, with cross-memory attach",
    MessageAccess "accesses on the message route",
    RdmaAccess "accesses on the rdma route, cpu domain",
    NicAccess "accesses on the rdma route, nic domain",
    MixedAccess "accesses on the rdma route, mixed domain",
    LateOffer "offers and answers that are very late",
    StalledHolder "CPUs that stall with the accumulate lock",
    StalledInStripe "CPUs that stall in a part with stripe locks",
    AtomicIntegers "counts on a part whose integers are changed by CPU atomics",
    Unregistered "regions that cannot be registered",
    ShortAccess "accesses on the shortest path",
    ShortCall "locks, unlocks and flushes on the shortest path",
    HugeAccess "accesses larger than a stream's credit",
    RefusedAtOnce "bad accesses refused by the call",
    RefusedLater "bad accesses refused by a later call",
    Message "messages",
    LentMessage "messages with a lent payload",
    HeldBack "messages held back at the sender",
    HandlerInSend "handlers run inside a send",
    CrossMemoryCopy "cross-memory copies",
    CutShort "cross-memory writes that are cut short",
    NicAtomic "native atomics",
    PostedWrite "writes that land after their acknowledgement",
    LogOpened "region logs opened",
    Notification "notifications",
    PutTotal "totals of notifications put where adapters have no atomics",
    HostMember "ranks that enter barriers in their leader's memory",
    UnmappedLeader "ranks that cannot map their leader's memory for barriers",
    LockedVisit "checks of a lock's exclusion",
    Siege "lock requests against a stream of rivals",
    DeviceCopy "copies that a GPU has started",
    DeviceKernel "accumulates that a GPU has started",
    StreamWord "words that a stream has stored or awaited",
    HostJob "jobs that a helper thread has done for a stream",
    Sleeper "targets asleep for a whole epoch",
}

static COUNTS: [AtomicU64; NAMES.len()] = [const { AtomicU64::new(0) }; NAMES.len()];

impl Seen {
    pub fn note(self) {
        COUNTS[self as usize].fetch_add(1, Relaxed);
    }
}

pub fn report() -> impl Iterator<Item = (&'static str, u64)> {
    let counted = [
        ("offers", Statistic::Offers.total()),
        ("offers taken back", Statistic::TakeBacks.total()),
        ("leases", Statistic::Leases.total()),
        ("evictions", Statistic::Evictions.total()),
        ("adopted locks", Statistic::AdoptedLocks.total()),
    ];
    NAMES.iter().zip(&COUNTS).map(|(&name, count)| (name, count.load(Relaxed))).chain(counted)
}
