//! Puts messages back in order, and keeps those that a handler cannot deal with at once.

use crate::format::{Header, Records};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

/// A message, copied out of the transport's buffer.
pub struct Kept {
    pub header: Header,
    pub body: Vec<u8>,
}

impl Kept {
    pub fn new(header: Header, body: Records) -> Self {
        Self { header, body: [body.0, body.1].concat() }
    }
}

#[derive(Default)]
pub struct Sequencer {
    /// The number of the message whose turn it is. It wraps.
    pub next: u32,
    kept: BTreeMap<u32, Kept>,
}

impl Sequencer {
    pub fn keep(&mut self, message: Kept) {
        self.kept.insert(message.header.sequence, message);
    }

    #[inline]
    pub fn take_due(&mut self) -> Option<Kept> {
        if self.kept.is_empty() { None } else { self.kept.remove(&self.next) }
    }

    #[inline]
    pub fn advance(&mut self) {
        self.next = self.next.wrapping_add(1);
    }
}

/// Messages whose handler found their recipient locked. Waiting there could deadlock: the holder may be sending.
#[derive(Default)]
pub struct Mailbox {
    messages: Mutex<Vec<Kept>>,
    has_mail: AtomicBool,
}

impl Mailbox {
    pub fn put(&self, message: Kept) {
        let mut messages = self.messages.lock();
        messages.push(message);
        self.has_mail.store(true, SeqCst);
    }

    #[inline]
    pub fn has_mail(&self) -> bool {
        self.has_mail.load(SeqCst)
    }

    pub fn take(&self) -> Vec<Kept> {
        let mut messages = self.messages.lock();
        self.has_mail.store(false, SeqCst);
        std::mem::take(&mut messages)
    }
}
