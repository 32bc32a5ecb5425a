//! The groups of ranks that share a gate for `MPI_Win_lock_all`, so that no rank handles the locks of all.

use super::State;
use super::partition::Partition;
use std::sync::Arc;

/// A host keeps its gates to itself if a group of the usual size is at most this many times as large.
const MOST_SHORTFALL: usize = 4;

/// The groups are about as large as they are many. The first rank of a group is its *leader*.
///
/// A leader's state region has one bit for each rank of its group, which is set while that rank's lock may lack its guard.
/// A second such bit is set while that rank may have a lease.
#[derive(Clone)]
pub(crate) struct LockGroups(Arc<Partition>);

impl LockGroups {
    /// A group stays within a host where it can, so that its gate is passed without a message. A large host has several
    /// groups, so that fewer ranks share a gate. Small hosts share groups, since a switch of the phase visits every gate.
    pub fn new(hosts: &Partition) -> Self {
        let usual = hosts.rank_count().isqrt().max(1);
        let (large, small): (Vec<_>, Vec<_>) =
            hosts.groups().partition(|host| host.len() > 1 && MOST_SHORTFALL * host.len() >= usual);
        let within_hosts = large.iter().flat_map(|host| host.chunks(host.len().div_ceil((host.len() / usual).max(1))));
        Self(Arc::new(Partition::new(hosts.rank_count(), within_hosts.chain(small.concat().chunks(usual)))))
    }

    #[inline]
    pub fn leader_of(&self, rank: u32) -> u32 {
        self.0.leader(self.0.place(rank).group)
    }

    pub fn leaders(&self) -> impl Iterator<Item = u32> {
        self.0.groups().map(|group| group[0])
    }

    /// The word at the leader of `rank`, and the bit in it.
    pub fn unguarded_bit(&self, rank: u32) -> (usize, u64) {
        let index = self.0.place(rank).index;
        (State::first_unguarded_word(self.0.rank_count()) + (index / u64::BITS) as usize, 1 << (index % u64::BITS))
    }

    /// The same for the rank's lease.
    pub fn leased_bit(&self, rank: u32) -> (usize, u64) {
        let (word, bit) = self.unguarded_bit(rank);
        (word + State::words_per_list(self.0.rank_count()), bit)
    }

    /// As [`Self::unguarded_words`], for the bits of the leases.
    pub fn leased_words(&self) -> impl Iterator<Item = (u32, usize, &[u32])> {
        let offset = State::words_per_list(self.0.rank_count());
        self.unguarded_words().map(move |(leader, word, ranks)| (leader, word + offset, ranks))
    }

    /// All words of the guards' bits: the leader, the word, and the ranks of its bits from the lowest on.
    pub fn unguarded_words(&self) -> impl Iterator<Item = (u32, usize, &[u32])> {
        let first_word = State::first_unguarded_word(self.0.rank_count());
        self.0.groups().flat_map(move |group| {
            (first_word..).zip(group.chunks(u64::BITS as usize)).map(|(word, ranks)| (group[0], word, ranks))
        })
    }
}
