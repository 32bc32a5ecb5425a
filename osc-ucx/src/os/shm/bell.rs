//! A word in a process's file, by which its neighbours wake its ring thread.

use osc_proto::memory::SharedWords;
use rustix::thread::futex;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst, fence};

/// The rest of the word counts the listeners: a thread's successor may start before it has ended.
const ASLEEP: u32 = 1;
const LISTENER: u32 = 2;

#[derive(Clone)]
pub struct Bell(SharedWords);

impl Bell {
    /// The first of the words serves nothing else.
    pub(super) fn new(words: SharedWords) -> Self {
        Self(words)
    }

    fn word(&self) -> &AtomicU32 {
        // SAFETY: it lies in an aligned atomic word, which every process uses only through this type.
        unsafe { AtomicU32::from_ptr(self.0[0].as_ptr().cast()) }
    }

    /// Returns false if nobody listens.
    pub fn ring(&self) -> bool {
        // Either the listener sees what was written before this, or this sees it asleep.
        fence(SeqCst);
        let seen = self.word().load(SeqCst);
        if seen & ASLEEP != 0 && self.word().fetch_and(!ASLEEP, SeqCst) & ASLEEP != 0 {
            _ = futex::wake(self.word(), futex::Flags::empty(), i32::MAX as u32);
        }
        seen >= LISTENER
    }

    pub fn listen(self) -> Listener {
        self.word().fetch_add(LISTENER, SeqCst);
        Listener(self)
    }
}

pub struct Listener(Bell);

impl Listener {
    /// It may return early.
    pub fn sleep_unless(&self, has_work: impl Fn() -> bool) {
        if has_work() {
            return;
        }
        let expected = self.0.word().fetch_or(ASLEEP, SeqCst) | ASLEEP;
        fence(SeqCst);
        if !has_work() {
            _ = futex::wait(self.0.word(), futex::Flags::empty(), expected, None);
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.0.word().fetch_sub(LISTENER, SeqCst);
    }
}
