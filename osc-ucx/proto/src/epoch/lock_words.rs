//! This module changes the lock words of one target and waits for the result, whichever way the origin reaches them.

use crate::channel::Ticket;
use crate::format::WordCall;
use crate::memory::{Atomic, NativeWords, ReadWords};
use crate::route::{LockWords, Origin};
use crate::statistics::Statistic;
use crate::step::Cause;
use crate::sync::word::NEXT_TICKET;
use crate::sync::{LockKind, LockRequest, Words};
use crate::{Error, Result};
use std::sync::atomic::{Ordering::SeqCst, fence};

impl<'a> LockWords<'a> {
    /// Applies an atomic operation, and returns the word's old value.
    #[inline]
    pub(super) fn change(self, origin: &Origin, word: usize, atomic: Atomic, operand: u64) -> Result<u64> {
        match self {
            Self::Cpu(state) => {
                Ok(WordCall::new(word, atomic, operand).apply(state, origin.inbox.ranks).expect("it is a lock word"))
            }
            Self::Adapter(words) => ByAdapter(origin, words).change(word, atomic, operand),
            Self::ByMessage(messages) => {
                let call = messages.call(origin, word, atomic, operand);
                Ok(origin.wait_for(Cause::Completion, Some(messages.rank), || messages.take_answer(call)))
            }
        }
    }

    pub(super) fn load(self, origin: &Origin, word: usize) -> Result<u64> {
        match self {
            // A load leaves the cache line with the other CPUs that poll it.
            Self::Cpu(state) => Ok(state.lock_word(origin.inbox.ranks, word).expect("it is a lock word").load(SeqCst)),
            _ => self.change(origin, word, Atomic::Add, 0),
        }
    }

    /// Reads a word that the target's CPU stores to. An adapter's atomic would write its old value back over a store.
    pub(super) fn peek(self, origin: &Origin, word: usize) -> Result<u64> {
        match self {
            Self::Adapter(words) => Ok(origin.run(words.read(word, 1))?[0]),
            _ => self.load(origin, word),
        }
    }

    /// Sets a word, and returns once the target's CPU would load the new value.
    pub(super) fn publish(self, origin: &Origin, word: usize, value: u64) -> Result<()> {
        self.change(origin, word, Atomic::Swap, value)?;
        match self {
            // An adapter acknowledges a write before it is in memory, but the read of its next atomic cannot pass it.
            Self::Adapter(_) => self.load(origin, NEXT_TICKET).map(drop),
            _ => Ok(()),
        }
    }

    /// Adds to a word after all of this CPU's earlier stores. Through an adapter, it does not wait for the result.
    #[inline]
    pub(super) fn post_add(self, origin: &Origin, word: usize, amount: u64) -> Result<()> {
        match self {
            Self::Cpu(_) => {}
            Self::Adapter(words) => return ByAdapter(origin, words).post_add(word, amount),
            Self::ByMessage(_) => fence(SeqCst),
        }
        self.change(origin, word, Atomic::Add, amount).map(drop)
    }

    /// Begins to take the target's window lock. Nothing has left or changed yet.
    #[inline]
    pub(super) fn claim(self, kind: LockKind) -> Claim<'a> {
        let ticket = if let Self::ByMessage(messages) = self { Some(messages.request_lock(kind)) } else { None };
        Claim { words: self, request: LockRequest::new(kind), ticket, has_met_guard: false }
    }

    /// Releases the window lock. It returns true if the release is only on its way, and a flush must wait for it.
    #[inline]
    pub(super) fn release(self, origin: &Origin, kind: LockKind) -> Result<bool> {
        match self {
            Self::Cpu(state) => kind.release(state).map(|()| false).map_err(|never| match never {}),
            Self::Adapter(words) => kind.release(&ByAdapter(origin, words)).map(|()| false),
            Self::ByMessage(messages) => origin.run(messages.release(origin)).map(|()| true),
        }
    }
}

/// A claim is a window lock that is being taken. Once it is polled, it must be polled until it is granted.
pub(super) struct Claim<'a> {
    words: LockWords<'a>,
    request: LockRequest,
    /// If the lock goes by message, this batch carries the request. Later operations queue behind it.
    pub ticket: Option<Ticket>,
    has_met_guard: bool,
}

impl Claim<'_> {
    /// Takes one step, and returns whether the lock is held.
    #[inline]
    pub fn poll(&mut self, origin: &Origin) -> Result<bool> {
        let now = || origin.wire().now();
        match self.words {
            LockWords::Cpu(state) => self.request.poll(state, now).map_err(|never| match never {}),
            LockWords::Adapter(words) => self.request.poll(&ByAdapter(origin, words), now),
            LockWords::ByMessage(_) => Ok(self.ticket.as_ref().is_some_and(Ticket::is_done)),
        }
    }

    /// Says whether it is worth looking for the guard in the lock. A target that gets the request by message reports the guard.
    pub fn may_be_guarded(&mut self) -> bool {
        let LockWords::ByMessage(messages) = self.words else { return true };
        self.has_met_guard |= messages.take_guard_notice();
        self.has_met_guard
    }
}

struct ByAdapter<'a>(&'a Origin, &'a NativeWords);

impl ByAdapter<'_> {
    fn change(&self, word: usize, atomic: Atomic, operand: u64) -> Result<u64> {
        let Self(origin, words) = self;
        Statistic::NicAtomics.add(1);
        origin.wait_inside(words.rank, |idle| words.memory.atomic(words.address_of(word), atomic, operand, idle))
    }
}

impl Words for ByAdapter<'_> {
    type Error = Error;

    fn load(&self, word: usize) -> Result<u64> {
        self.change(word, Atomic::Add, 0)
    }

    fn store(&self, word: usize, value: u64) -> Result<()> {
        self.change(word, Atomic::Swap, value).map(drop)
    }

    fn add(&self, word: usize, amount: u64) -> Result<u64> {
        self.change(word, Atomic::Add, amount)
    }

    fn post_add(&self, word: usize, amount: u64) -> Result<()> {
        // The adapter must not release a lock before this CPU's stores are visible.
        fence(SeqCst);
        self.0.run(self.1.post_add(word, amount))
    }

    fn replace_if(&self, word: usize, expected: u64, value: u64) -> Result<bool> {
        Ok(self.change(word, Atomic::SwapIfEqual(expected), value)? == expected)
    }
}
