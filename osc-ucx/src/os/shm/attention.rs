//! Which of its rings a waiting rank looks at. It is only those in recent use, so a wait costs the same on any node.

use super::home::{GROUPS, Header};
use osc_proto::Tuning;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Each word has a bit for each of 64 rings. Threads may lose each other's updates, since an origin rings again.
#[derive(Default)]
pub(super) struct Attention {
    /// These rings have had work since the last sweep.
    used: [AtomicU64; GROUPS],
    /// The last sweep has cleared the doorbells of these. Their origins may have seen them set a moment before.
    fading: [AtomicU64; GROUPS],
    /// This is the heartbeat of the last sweep.
    swept_at: AtomicU64,
}

/// The numbers of the bits that are set.
#[inline]
pub(super) fn set_bits(mut bits: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = (bits != 0).then(|| bits.trailing_zeros() as usize);
        bits &= bits.wrapping_sub(1);
        lowest
    })
}

impl Attention {
    /// Calls `visit` with the index of each ring that may have work. That returns whether it has had any.
    #[inline]
    pub fn look(&self, header: &Header, mut visit: impl FnMut(usize) -> bool) {
        let beat = header.beat();
        // Two threads may count the same beat. A second sweep at once would leave the fading rings no time.
        if beat.is_multiple_of(Tuning::IDLE_RING_LOOKS) && self.swept_at.fetch_max(beat, Relaxed) < beat {
            self.sweep(header);
        }
        for (group, (in_use, rung)) in header.groups().enumerate() {
            for bit in set_bits(in_use & (rung.load(Relaxed) | self.fading[group].load(Relaxed))) {
                if visit(64 * group + bit) {
                    self.used[group].store(self.used[group].load(Relaxed) | 1 << bit, Relaxed);
                }
            }
        }
    }

    #[cold]
    fn sweep(&self, header: &Header) {
        for (group, (_, rung)) in header.groups().enumerate() {
            let used = self.used[group].swap(0, Relaxed);
            let before = rung.load(Relaxed);
            self.fading[group].store(before & !used, Relaxed);
            if before != used {
                rung.fetch_and(used | !before, Relaxed);
                rung.fetch_or(used, Relaxed);
            }
        }
    }
}

#[test]
fn only_rings_in_recent_use_are_looked_at() {
    let header = Header::new(crate::os::pages::allocate_private(super::home::HEADER_BYTES).unwrap().words());
    let attention = Attention::default();
    (0..127).for_each(|index| header.announce_ring(index));
    let look = || {
        let mut visited = Vec::new();
        attention.look(&header, |index| {
            visited.push(index);
            index == 70
        });
        visited
    };
    assert!(look().is_empty());
    header.groups().for_each(|(in_use, rung)| rung.store(in_use, Relaxed));
    assert!((0..Tuning::IDLE_RING_LOOKS).all(|_| look().len() == 127));
    (0..Tuning::IDLE_RING_LOOKS).for_each(|_| drop(look()));
    assert_eq!(look(), [70]);
}
