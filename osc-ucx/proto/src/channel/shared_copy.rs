//! A *shared copy* is a large put or get of which the target copies a part, because it is waiting inside MPI anyway.
//!
//! Each process has one *desk* in shared memory, at which one origin at a time shows a copy. The origin keeps the first
//! half. The pages of the second half go to whoever claims them: the origin from the front, the target from the back.
//! The target reaches the origin's buffer by cross-memory attach.
//!
//! ```text
//! | the origin's half | the origin's claims -->     <-- the target's claims |
//! ```

use crate::Action;
use crate::memory::{Block, KnownRegion, Remote, SharedWords};
use crate::regions::Exposure;
use osc_data::Run;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::*};

/// The pages that nobody has claimed: the first in the low half of the word, and their end in the high half.
const UNCLAIMED: usize = 0;
/// The identity of the origin that has the desk, or zero.
const ORIGIN: usize = 1;
/// The target's number for the window, and above it `IS_PUT`.
const WINDOW: usize = 2;
const OFFSET: usize = 3;
const BUFFER: usize = 4;
const BYTES: usize = 5;
/// The target claims so many parts in `WHOLE` of the unclaimed pages at a time.
const SHARE: usize = 6;
/// How many of its claimed pages the target is done with, and above that how often it has failed.
const FINISHED: usize = 16;

const IS_PUT: u64 = 1 << 32;

const FAILURE: u64 = 1 << 32;

const WHOLE: u64 = 32;

/// Claims are counted in these units.
pub(crate) const PAGE_BYTES: usize = 4096;
/// A smaller claim is not worth a system call.
const FEWEST_PAGES: u64 = 16;
/// A larger claim would keep the target from its own messages for too long.
const MOST_PAGES: u64 = 128;

/// The words of one process's desk.
#[derive(Clone)]
pub struct Desk(SharedWords<{ Desk::WORDS }>);

/// What an origin needs to get a neighbour's help.
pub struct CopyHelper {
    desk: Desk,
    /// The origin's identity, which is not zero.
    identity: u64,
    /// Tells a memory checker that another process has written these bytes.
    note_written: fn(u64, usize),
    /// The neighbour has failed once, so it is not asked again.
    has_failed: AtomicBool,
    /// How fast cross-memory attach is beside the origin's own copy depends on the host and on the size of the pages.
    /// So the target's share shrinks whenever the origin has had to wait for it, and grows otherwise. There is one for
    /// mapped targets, and one for others.
    shares: [AtomicU64; 2],
}

/// One contiguous put or get.
#[derive(Clone, Copy)]
pub(crate) struct CopyOrder {
    pub is_put: bool,
    pub is_mapped: bool,
    pub window: u32,
    pub offset: u64,
    pub buffer: u64,
    pub bytes: usize,
}

/// A copy that is shown at a desk. The origin must go on until [`Self::finish`] gives a range.
pub(crate) struct ShownCopy<'a> {
    helper: &'a CopyHelper,
    order: CopyOrder,
    has_waited: bool,
}

fn pack(pages: Range<u64>) -> u64 {
    pages.start | pages.end << 32
}

fn unpack(word: u64) -> Range<u64> {
    word % (1 << 32)..word >> 32
}

fn bytes_of(pages: Range<u64>, total: usize) -> Range<usize> {
    total.min(pages.start as usize * PAGE_BYTES)..total.min(pages.end as usize * PAGE_BYTES)
}

impl Desk {
    /// A desk takes this many words, which start as zeros.
    pub const WORDS: usize = 32;

    /// The desk that lies in the first of these words.
    pub fn new(words: SharedWords) -> Self {
        Self(words.at_least())
    }

    /// Returns whether a copy has pages left to claim.
    #[inline]
    pub fn has_work(&self) -> bool {
        !unpack(self.0.head()[UNCLAIMED].load(Relaxed)).is_empty()
    }

    /// Claims some pages as the target, and copies them. `memory_of` reaches an origin by its identity.
    pub fn help<'a>(
        &self,
        find: impl FnOnce(u32) -> Option<&'a Exposure>,
        memory_of: impl FnOnce(u64) -> Option<Arc<dyn Remote>>,
    ) -> bool {
        let words = self.0.head();
        let seen = words[UNCLAIMED].load(Acquire);
        let Range { start, end } = unpack(seen);
        let left = end.saturating_sub(start);
        let count = MOST_PAGES.min(left * words[SHARE].load(Relaxed).min(WHOLE) / WHOLE);
        if count < FEWEST_PAGES
            || words[UNCLAIMED].compare_exchange(seen, pack(start..end - count), Acquire, Relaxed).is_err()
        {
            return false;
        }
        // The origin waits for this claim, so from here on the other words stay as they are.
        let [origin, window, offset, buffer, bytes] =
            [ORIGIN, WINDOW, OFFSET, BUFFER, BYTES].map(|word| words[word].load(Relaxed));
        let part = bytes_of(end - count..end, bytes as usize);
        let copy = || {
            let run = Run::block(0, part.len());
            let own =
                find(window as u32)?.check(offset.wrapping_add(part.start as u64), run, &mut KnownRegion::default())?;
            let theirs = Block { address: buffer.wrapping_add(part.start as u64), bytes: part.len() };
            let action = if window & IS_PUT == 0 { Action::Get } else { Action::Put };
            own.perform_for(action, &*memory_of(origin)?, theirs)
        };
        words[FINISHED].fetch_add(count + if copy().is_some() { 0 } else { FAILURE }, Release);
        true
    }
}

impl CopyHelper {
    /// `desk` is the neighbour's, and `identity` names this process to it.
    pub fn new(desk: Desk, identity: u64, note_written: fn(u64, usize)) -> Self {
        Self {
            desk,
            identity,
            note_written,
            has_failed: AtomicBool::new(false),
            shares: [WHOLE / 2; 2].map(AtomicU64::new),
        }
    }

    /// Shows the second half of a copy, unless the desk is taken. `prepare` gets those bytes before the target can.
    pub(crate) fn show(&self, order: CopyOrder, prepare: impl FnOnce(Range<usize>)) -> Option<ShownCopy<'_>> {
        let words = self.desk.0.head();
        let pages = u64::from(u32::try_from(order.bytes.div_ceil(PAGE_BYTES)).ok()?);
        if self.has_failed.load(Relaxed) || words[ORIGIN].compare_exchange(0, self.identity, Acquire, Relaxed).is_err()
        {
            return None;
        }
        prepare(bytes_of(pages / 2..pages, order.bytes));
        words[SHARE].store(self.shares[usize::from(order.is_mapped)].load(Relaxed), Relaxed);
        words[WINDOW].store(u64::from(order.window) | if order.is_put { IS_PUT } else { 0 }, Relaxed);
        words[OFFSET].store(order.offset, Relaxed);
        words[BUFFER].store(order.buffer, Relaxed);
        words[BYTES].store(order.bytes as u64, Relaxed);
        words[FINISHED].store(0, Relaxed);
        words[UNCLAIMED].store(pack(pages / 2..pages), Release);
        Some(ShownCopy { helper: self, order, has_waited: false })
    }
}

impl ShownCopy<'_> {
    fn pages(&self) -> u64 {
        self.order.bytes.div_ceil(PAGE_BYTES) as u64
    }

    /// The bytes that the target never gets.
    pub fn first_half(&self) -> Range<usize> {
        bytes_of(0..self.pages() / 2, self.order.bytes)
    }

    /// Claims the next bytes for the origin, until none are left.
    pub fn claim(&self) -> Option<Range<usize>> {
        let most = if self.order.is_mapped { FEWEST_PAGES } else { MOST_PAGES };
        let first_of = |left: Range<u64>| left.start..left.end.min(left.start + most);
        let take = |word| {
            let left = unpack(word);
            (!left.is_empty()).then(|| pack(first_of(left.clone()).end..left.end))
        };
        let before = self.helper.desk.0.head()[UNCLAIMED].fetch_update(Relaxed, Relaxed, take).ok()?;
        Some(bytes_of(first_of(unpack(before)), self.order.bytes))
    }

    /// Once [`Self::claim`] has found nothing and the target has ended its claims, this frees the desk. It gives the
    /// bytes that the origin must still copy, which are all of the target's if that has failed.
    pub fn finish(&mut self) -> Option<Range<usize>> {
        let words = self.helper.desk.0.head();
        let claimed = unpack(words[UNCLAIMED].load(Relaxed)).end..self.pages();
        let finished = words[FINISHED].load(Acquire);
        if finished % FAILURE != claimed.end - claimed.start {
            self.has_waited = true;
            return None;
        }
        words[ORIGIN].store(0, Release);
        let share = &self.helper.shares[usize::from(self.order.is_mapped)];
        let last = share.load(Relaxed);
        share.store(if self.has_waited { last.saturating_sub(1) } else { WHOLE.min(last + 1) }, Relaxed);
        let part = bytes_of(claimed, self.order.bytes);
        if finished >= FAILURE {
            self.helper.has_failed.store(true, Relaxed);
            return Some(part);
        }
        if !self.order.is_put {
            (self.helper.note_written)(self.order.buffer + part.start as u64, part.len());
        }
        Some(0..0)
    }
}
