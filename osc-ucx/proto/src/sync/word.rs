//! The numbers of the words in a state region. Groups lie 128 bytes apart, since CPUs fetch cache lines in pairs.

pub const GROUP: usize = 16;
pub const LINE: usize = 8;

pub const LOCK: usize = 0;
pub const NEXT_TICKET: usize = 1;
pub const SERVED_TICKET: usize = 2;
/// This word counts how often readers have held back for the first queued writer.
pub const COURTESIES: usize = 3;
/// Where the counters of notified access are, in a window that does not use UCX.
pub const COUNTERS_PLACE: std::ops::Range<usize> = 8..16;
/// The CPUs' side of the accumulate lock. It counts up, and is odd while held.
pub const HOST: usize = 16;
/// Counts up while a CPU waits for an adapter to leave.
pub const HOST_WAITS: usize = 17;
/// The adapters' side of the accumulate lock: one while held.
pub const REMOTE: usize = 18;
/// Not zero while the stripe locks give way to `HOST`. Only the holder of `HOST` changes it.
pub const SHUT: usize = 19;
/// How many stripe locks end the state region of a part that has any.
pub const STRIPES: usize = 16;
pub const COMPLETES: usize = 32;
pub const PAIR_FENCES: usize = 40;
/// Two for each round: a rank can be one barrier ahead, and its signals may overtake each other.
pub const ROUNDS: usize = 41;
pub const MAX_ROUNDS: usize = 31;
/// How many barriers the owner has entered, for stall reports.
pub const BARRIERS: usize = 104;
/// One while the owner's `MPI_Win_lock_all` is held. Only the owner's CPUs write it.
pub const HOLDS_ALL: usize = 105;
/// The number of the owner's lease, or zero once that is revoked.
pub const LEASE: usize = 106;
/// Not zero once the owner has made its first stream call. The words after it then say where its streams' words are.
pub const HAS_STREAMS: usize = 107;
pub const STREAMS_PLACE: std::ops::Range<usize> = 108..111;
pub const LOG_VERSION: usize = 112;
/// A length in bytes, then that many bytes.
pub const LOG_LOCATOR: usize = 113;
pub const LOG_LOCATOR_END: usize = 176;
/// The gate of `MPI_Win_lock_all`, at the leader of each group of ranks.
pub const READERS_ARRIVED: usize = 176;
pub const READERS_LEFT: usize = 177;
/// The gate of exclusive locks, at rank 0.
pub const WRITERS_ARRIVED: usize = 178;
pub const WRITERS_LEFT: usize = 179;
/// Taken, at rank 0, by the rank that opens and shuts gates.
pub const SWITCH: usize = 180;
/// Each group of these words is a slot for one shared lock that the owner holds under its lease.
pub const SLOTS: std::ops::Range<usize> = 192..192 + slot::COUNT * GROUP;
/// One bit for each rank, flipped by each of its posts.
pub const POSTS: usize = SLOTS.end;

const _: () = {
    assert!(COURTESIES < COUNTERS_PLACE.start && COUNTERS_PLACE.end <= HOST, "the counters' place overlaps no lock");
    assert!(ROUNDS + 2 * MAX_ROUNDS <= BARRIERS, "the barrier's words end before the next ones");
    assert!(COMPLETES / LINE < PAIR_FENCES / LINE, "completes share no cache line with the barrier");
    assert!(1 << MAX_ROUNDS > i32::MAX as u64, "a barrier has enough rounds for as many ranks as MPI can number");
    assert!(LOG_LOCATOR_END <= READERS_ARRIVED && SWITCH < SLOTS.start, "the gates lie between their neighbours");
    assert!(peer::RESULTS + peer::RESULT_WORDS <= peer::IS_WATCHING, "an offer's results overwrite no flag");
};

/// At most this many ranks share one gate of `MPI_Win_lock_all`. Their leader has two bits for each, after the status.
pub fn ranks_per_gate(ranks: u32) -> u32 {
    2 * ranks.isqrt().max(1) - 1
}

/// At the leader of a host, these words of its barrier follow the posts. Each has a cache line to itself.
pub mod host {
    use super::LINE;

    /// This holds the last barrier that all ranks of the host have entered, and their calls.
    pub const GATHERED: usize = 0;
    /// This holds the same for the ranks of all hosts.
    pub const RELEASED: usize = LINE;
    /// These are the nodes of the tree in which arrivals combine.
    pub const ROOT: usize = 2 * LINE;
    pub const LEAVES: usize = 3 * LINE;
    /// A node has up to this many children.
    pub const FAN_IN: usize = 16;

    /// Returns how many words a window of `ranks` needs. Two ranks signal each other directly, and need none.
    pub fn words(ranks: usize) -> usize {
        if ranks <= 2 { 0 } else { LEAVES + LINE * ranks.div_ceil(FAN_IN).min(FAN_IN) }
    }
}

/// These words have memory of their own, which GPUs can reach. Each has one writer, and only counts up.
pub mod stream {
    use super::LINE;

    /// The number of the last stream call that its stream has passed.
    pub const PASSED: usize = 0;
    /// How many jobs the streams have released to the helper thread.
    pub const RELEASED: usize = LINE;
    /// How many of them that thread has done.
    pub const DONE: usize = 2 * LINE;
    /// For each seat of the host, two words count the owner's posts and completes towards that rank.
    pub const POSTS: usize = 3 * LINE;
    pub const COMPLETES: usize = POSTS + 1;
    pub const PER_SEAT: usize = 2;
}

/// The first word of a slot is one more than the rank that is locked, or else names no rank.
pub mod slot {
    pub const COUNT: usize = 4;
    /// A writer copies the first word here once it has added a reader to that rank's lock.
    pub const ADOPTED: usize = 1;
}

/// In the mixed domain, these follow the posts and the status, for each rank.
pub mod peer {
    /// The number of its last offer that is applied, and below that the fault code.
    pub const DONE: usize = 0;
    pub const DONE_SHIFT: u32 = 2;
    /// The results of that offer.
    pub const RESULTS: usize = 1;
    pub const RESULT_WORDS: usize = 2;
    pub const RESULT_BYTES: usize = 8 * RESULT_WORDS;
    /// It sets this to be told of this rank's next detach.
    pub const IS_WATCHING: usize = 3;
    /// This rank sets this before it reads the peer's region log, and the peer's next detach clears it.
    pub const IS_CURRENT: usize = 4;
    pub const WORDS: usize = 5;
}
