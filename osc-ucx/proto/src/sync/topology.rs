//! Which ranks synchronise with each other through shared memory, before any of them sends a message.

use super::groups::LockGroups;
use super::host::HostWords;
use super::partition::Partition;

/// A topology is the same on all ranks of a communicator, and all its windows share it.
pub struct Topology {
    /// The ranks of each of these groups enter a barrier in their leader's state region.
    pub(crate) hosts: Partition,
    pub(crate) lock_groups: LockGroups,
    /// There are two ranks, and they share a host although each is a group of its own.
    is_pair_on_one_host: bool,
    /// The most seats on any host.
    pub(crate) seats: usize,
}

impl Topology {
    /// Each rank has named the lowest rank whose shared memory it can map, which may be itself.
    ///
    /// After a failure, two ranks of a host may see different neighbours. A rank stands alone unless the one that it has
    /// named has named itself.
    pub fn new(lowest_neighbours: &[u32]) -> Self {
        let count = lowest_neighbours.len();
        let leader_of = |&rank: &u32| {
            let named = lowest_neighbours[rank as usize];
            // Two ranks are quicker if they signal each other directly.
            if count > 2 && lowest_neighbours.get(named as usize) == Some(&named) { named } else { rank }
        };
        let mut ranks: Vec<_> = (0..count as u32).collect();
        ranks.sort_by_key(leader_of);
        let hosts = ranks.chunk_by(|one, other| leader_of(one) == leader_of(other));
        let hosts = Partition::new(count, hosts.flat_map(|host| host.chunks(HostWords::MOST_RANKS)));
        let is_pair_on_one_host = lowest_neighbours == [0, 0];
        let seats = if is_pair_on_one_host { 2 } else { hosts.groups().map(<[u32]>::len).max().unwrap_or(1) };
        Self { lock_groups: LockGroups::new(&hosts), hosts, is_pair_on_one_host, seats }
    }

    /// The *seat* of `rank` is its number among the ranks of its host. None unless that is also the host of `own`.
    pub(crate) fn seat(&self, rank: u32, own: u32) -> Option<usize> {
        if self.is_pair_on_one_host {
            return Some(rank as usize);
        }
        let place = self.hosts.place(rank);
        (place.group == self.hosts.place(own).group).then_some(place.index as usize)
    }

    /// Returns the topology of ranks that share no memory.
    pub fn apart(ranks: u32) -> Self {
        Self::new(&Vec::from_iter(0..ranks))
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::super::State;
    use super::*;

    fn hosts(lowest_neighbours: &[u32]) -> Vec<Vec<u32>> {
        Topology::new(lowest_neighbours).hosts.groups().map(Vec::from).collect()
    }

    #[test]
    fn ranks_may_be_placed_in_any_way() {
        assert_eq!(hosts(&[0, 1, 0, 1, 4, 0]), [vec![0, 2, 5], vec![1, 3], vec![4]]);
    }

    #[test]
    fn a_rank_stands_alone_if_its_leader_follows_another() {
        assert_eq!(hosts(&[0, 0, 1, 0]), [vec![0, 1, 3], vec![2]]);
    }

    #[test]
    fn a_huge_host_counts_as_several() {
        assert_eq!(hosts(&[0; 600]).iter().map(Vec::len).collect::<Vec<_>>(), [256, 256, 88]);
    }

    #[test]
    fn every_rank_has_its_own_bit_inside_its_leaders_state_region() {
        for (ranks, per_host) in [(3, 3), (7, 2), (100, 1), (128, 128), (1000, 3), (8192, 128), (8192, 179)] {
            let groups = Topology::new(&Vec::from_iter((0..ranks).map(|rank| rank - rank % per_host))).lock_groups;
            let mut listed = 0;
            for (leader, word, members) in groups.unguarded_words() {
                assert!(word < State::words_for(ranks as usize));
                for (bit, &rank) in members.iter().enumerate() {
                    assert_eq!((groups.leader_of(rank), groups.unguarded_bit(rank)), (leader, (word, 1 << bit)));
                    listed += 1;
                }
            }
            assert_eq!(listed, ranks);
            assert!(groups.leaders().count() as u32 <= 4 * ranks.isqrt());
        }
    }
}
