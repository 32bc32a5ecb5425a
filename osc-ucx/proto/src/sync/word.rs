//! The numbers of the words in a state region. Groups lie 128 bytes apart, since CPUs fetch cache lines in pairs.

pub const LOCK: usize = 0;
pub const NEXT_TICKET: usize = 1;
pub const SERVED_TICKET: usize = 2;
pub const COURTESIES: usize = 3;
pub const ACCUMULATE: usize = 16;
pub const COMPLETES: usize = 32;
pub const PAIR_FENCES: usize = 33;
/// Two for each round: a rank can be one barrier ahead, and its signals may overtake each other.
pub const ROUNDS: usize = 34;
pub const MAX_ROUNDS: usize = 32;
pub const LOG_VERSION: usize = 112;
/// A length in bytes, then that many bytes.
pub const LOG_LOCATOR: usize = 113;
/// One bit for each rank, flipped by each of its posts.
pub const POSTS: usize = 176;
