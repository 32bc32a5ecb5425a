//! Which pairs work at the same time. No rank is in two of them, and any number of hosts takes at most three turns.

use super::record::target_of;

/// A rank's part in one turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pair {
    pub origin: usize,
    pub target: usize,
}

/// The pair that `rank` belongs to in each turn, if any.
pub fn turns(rank: usize, ranks: usize) -> impl Iterator<Item = Option<Pair>> {
    let turn_of = move |origin: usize| if origin == ranks - 1 && ranks % 2 == 1 { 2 } else { origin % 2 };
    (0..2 + ranks % 2).map(move |turn| {
        let origin = [rank, (rank + ranks - 1) % ranks].into_iter().find(|&origin| turn_of(origin) == turn)?;
        Some(Pair { origin, target: target_of(origin, ranks) })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_pair_has_one_turn_that_both_of_its_ranks_know() {
        for ranks in 2..10 {
            let all: Vec<Vec<_>> = (0..ranks).map(|rank| turns(rank, ranks).collect()).collect();
            for origin in 0..ranks {
                let pair = Pair { origin, target: target_of(origin, ranks) };
                let turns_at = |rank: usize| all[rank].iter().map(|&own| own == Some(pair)).collect::<Vec<_>>();
                assert_eq!(turns_at(origin), turns_at(pair.target));
                assert_eq!(turns_at(origin).iter().filter(|&&is_its_turn| is_its_turn).count(), 1);
            }
        }
    }
}
