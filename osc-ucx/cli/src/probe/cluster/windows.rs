//! Stress tests of the protocols as a program uses them, on any route.

use std::sync::atomic::Ordering::SeqCst;

use anyhow::Result;

use super::contest::{Contest, Round};
use super::record::Tally;

/// On an RDMA fabric, an accumulate of this size is always applied through the adapter.
pub const WORDS: usize = 1 << 14;

/// The origin puts words that differ from each other and from the last round's, and gets them back.
pub fn blocks(contest: &Contest) -> Result<Tally> {
    let (window, target, mut next) = (contest.window, contest.target(), 1..);
    let (mut put, mut got) = (vec![0; WORDS], vec![0; WORDS]);
    let at_origin = || {
        put.iter_mut().zip(&mut next).for_each(|(word, value)| *word = value);
        window.put(target, 0, &put)?;
        window.get(target, 0, &mut got)?;
        Ok(Round::right_if(got == put))
    };
    contest.run(at_origin, || contest.mpi.progress().map(|()| Round::Right))
}

/// The target's CPU adds to its first word, while the origin adds to that word and to all words by turns.
pub fn accumulates(contest: &Contest) -> Result<Tally> {
    let (window, target, ones, mut is_large) = (contest.window, contest.target(), vec![1; WORDS], false);
    let add = |words| window.add(target, 0, &ones[..words]).map(|()| Round::Right);
    let at_origin = || {
        is_large = !is_large;
        add(if is_large { WORDS } else { 1 })
    };
    contest.count_losses(contest.run(at_origin, || add(1))?, || window.fetch_add(target, 0, 0))
}

/// Under the lock, the origin counts a word up by get and put, and the target by load and store.
pub fn locks(contest: &Contest) -> Result<Tally> {
    let (window, target, word) = (contest.window, contest.target(), &contest.window.words()[0]);
    let tally = contest.run(
        || window.locked(target, || window.put(target, 0, &[window.get_word(target, 0)? + 1]).map(|()| Round::Right)),
        || {
            window.locked(target, || {
                word.store(word.load(SeqCst) + 1, SeqCst);
                Ok(Round::Right)
            })
        },
    )?;
    contest.count_losses(tally, || window.locked(target, || window.get_word(target, 0)))
}
