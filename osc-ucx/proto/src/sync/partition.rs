//! A division of a window's ranks into groups.

/// A place says where a rank is in a [`Partition`].
#[derive(Clone, Copy, Default)]
pub(crate) struct Place {
    pub group: u32,
    /// This is the rank's position in its group. The rank at zero is the group's *leader*.
    pub index: u32,
}

/// Every rank is in exactly one group. The ranks of a group need not be consecutive.
pub(crate) struct Partition {
    /// These are the ranks, group after group.
    ranks: Vec<u32>,
    /// Each group starts at this position in `ranks`, and ends where the next one starts.
    bounds: Vec<u32>,
    places: Vec<Place>,
}

impl Partition {
    /// The `groups` must not be empty, and must hold each of the `ranks` once.
    pub fn new<'a>(ranks: usize, groups: impl Iterator<Item = &'a [u32]>) -> Self {
        let mut all = Self { ranks: Vec::with_capacity(ranks), bounds: vec![0], places: vec![Place::default(); ranks] };
        for (group, members) in (0..).zip(groups) {
            for (index, &rank) in (0..).zip(members) {
                all.places[rank as usize] = Place { group, index };
            }
            all.ranks.extend(members);
            all.bounds.push(all.ranks.len() as u32);
        }
        all
    }

    pub fn rank_count(&self) -> usize {
        self.places.len()
    }

    pub fn group_count(&self) -> u32 {
        self.bounds.len() as u32 - 1
    }

    #[inline]
    pub fn place(&self, rank: u32) -> Place {
        self.places[rank as usize]
    }

    #[inline]
    pub fn leader(&self, group: u32) -> u32 {
        self.ranks[self.bounds[group as usize] as usize]
    }

    pub fn members(&self, group: u32) -> &[u32] {
        &self.ranks[self.bounds[group as usize] as usize..self.bounds[group as usize + 1] as usize]
    }

    pub fn groups(&self) -> impl Iterator<Item = &[u32]> {
        (0..self.group_count()).map(|group| self.members(group))
    }
}
