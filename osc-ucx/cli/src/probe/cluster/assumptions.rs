//! A stress test of each thing that the protocols assume of an adapter.
//!
//! On the rdma route, a put or get of one word is one operation of the adapter. With `acc_single_intrinsic` and outside
//! the cpu domain, so is a fetch-and-add. The target's CPU loads and stores the same words, in races that MPI forbids.
//! With several adapters or relaxed ordering, the component's flush also reads back, so that is tested too.

use std::sync::atomic::Ordering::SeqCst;

use anyhow::Result;

use super::contest::{Contest, Round};
use super::record::Tally;

/// Each word has a pair of cache lines to itself, since order within a line says little.
const DATA: usize = 0;
const FLAG: usize = 16;
const ECHO: usize = 32;
pub const WORDS: usize = 48;

/// A way for the adapter to count the flag up by one, to `count`.
type RaiseFlag = fn(contest: &Contest, count: i64) -> Result<()>;

pub fn put_flag(contest: &Contest, count: i64) -> Result<()> {
    contest.window.put(contest.target(), FLAG, &[count])
}

pub fn add_to_flag(contest: &Contest, _count: i64) -> Result<()> {
    contest.window.fetch_add(contest.target(), FLAG, 1).map(drop)
}

/// The CPU stores to one word and the adapter to another, and each reads the other's. All bytes of a value are equal.
pub fn whole_words(contest: &Contest) -> Result<Tally> {
    let (window, target, words) = (contest.window, contest.target(), contest.window.words());
    let pattern = |byte: u8| i64::from_ne_bytes([byte; 8]);
    let judge = |value: i64, last: &mut i64| match std::mem::replace(last, value) {
        before if before == value => Round::Void,
        _ => Round::right_if(value == pattern(value as u8)),
    };
    let (mut put, mut got, mut stored, mut loaded) = (0u8, 0, 0u8, 0);
    contest.run(
        || {
            put = put.wrapping_add(1);
            window.put(target, FLAG, &[pattern(put)])?;
            Ok(judge(window.get_word(target, DATA)?, &mut got))
        },
        || {
            stored = stored.wrapping_add(1);
            words[DATA].store(pattern(stored), SeqCst);
            Ok(judge(words[FLAG].load(SeqCst), &mut loaded))
        },
    )
}

/// The CPU counts up the data and then the flag. The adapter reads the flag and then the data, which cannot be behind.
pub fn fresh_reads(contest: &Contest) -> Result<Tally> {
    let (window, target, words) = (contest.window, contest.target(), contest.window.words());
    let (mut seen, mut count) = (0, 0);
    contest.run(
        || {
            let flag = window.get_word(target, FLAG)?;
            if std::mem::replace(&mut seen, flag) == flag {
                return Ok(Round::Void);
            }
            Ok(Round::right_if(window.get_word(target, DATA)? >= flag))
        },
        || {
            count += 1;
            words[DATA].store(count, SeqCst);
            words[FLAG].store(count, SeqCst);
            Ok(Round::Right)
        },
    )
}

/// Both hosts add to one word through the target's adapter.
pub fn exclusive_atomics(contest: &Contest) -> Result<Tally> {
    let add = |value| contest.window.fetch_add(contest.target(), DATA, value);
    let step = || add(1).map(|_| Round::Right);
    contest.count_losses(contest.run(step, step)?, || add(0))
}

/// A release, or a flag of the program's own: the adapter puts the data, and after a flush counts up the flag. The CPU
/// must not find the data behind the flag.
pub fn flag_after_put(raise_flag: RaiseFlag, contest: &Contest) -> Result<Tally> {
    let (window, target, words) = (contest.window, contest.target(), contest.window.words());
    let (mut count, mut seen) = (0, 0);
    contest.run(
        || {
            count += 1;
            window.put(target, DATA, &[count])?;
            raise_flag(contest, count).map(|()| Round::Right)
        },
        || {
            let (flag, data) = (words[FLAG].load(SeqCst), words[DATA].load(SeqCst));
            Ok(if std::mem::replace(&mut seen, flag) == flag { Round::Void } else { Round::right_if(data >= flag) })
        },
    )
}

/// The two sides of the accumulate lock: each writes its own word and then reads the other's, and one must see the other.
///
/// The CPU counts its passes in the data word, and looks at the flag in each. The adapter raises the flag and gets that
/// count, so the very next pass must see the flag. The CPU echoes which pass first saw it.
pub fn get_after(raise_flag: RaiseFlag, contest: &Contest) -> Result<Tally> {
    let (window, target, words) = (contest.window, contest.target(), contest.window.words());
    let (mut raised, mut pass_at_get, mut echoed) = (0, None, 0);
    let (mut pass, mut seen) = (0, 0);
    contest.run(
        || {
            let Some(before) = pass_at_get else {
                raised += 1;
                raise_flag(contest, raised)?;
                pass_at_get = Some(window.get_word(target, DATA)?);
                return Ok(Round::Void);
            };
            let first_to_see = window.get_word(target, ECHO)?;
            if first_to_see == echoed {
                return Ok(Round::Void);
            }
            (pass_at_get, echoed) = (None, first_to_see);
            Ok(Round::right_if(first_to_see <= before + 1))
        },
        || {
            pass += 1;
            words[DATA].store(pass, SeqCst);
            let flag = words[FLAG].load(SeqCst);
            if std::mem::replace(&mut seen, flag) == flag {
                return Ok(Round::Void);
            }
            words[ECHO].store(pass, SeqCst);
            Ok(Round::Right)
        },
    )
}
