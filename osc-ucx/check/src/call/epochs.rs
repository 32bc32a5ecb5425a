//! The synchronisation calls on windows. Each gets the program's call as a closure, and returns its result.

use std::ffi::c_int;

use osc_race::{Clock, Level, Lock, Targets};

use super::windows::Window;
use super::{Call, lock};
use crate::mail::{Channel, Mail};
use crate::mpi::{Group, MPI_SUCCESS, Win};
use crate::thread;

impl Call {
    /// Runs `call`, and then `after` if that has succeeded on a known window.
    fn after(&self, win: Win, call: impl FnOnce() -> c_int, after: impl FnOnce(&Window)) -> c_int {
        let code = call();
        self.window(win).filter(|_| code == MPI_SUCCESS).inspect(|window| after(window));
        code
    }

    pub fn fence(&self, win: Win, call: impl FnOnce() -> c_int) -> c_int {
        self.after(win, call, |window| {
            self.complete(window.id, Targets::All, Level::Epoch);
            self.barrier(window);
        })
    }

    /// `rank` is `None` for all targets.
    pub fn flush(&self, win: Win, rank: Option<c_int>, level: Level, call: impl FnOnce() -> c_int) -> c_int {
        if level == Level::Local && self.checker.is_settled() {
            return call();
        }
        self.after(win, call, |window| {
            if let Some(targets) = rank.map_or(Some(Targets::All), |rank| window.target(rank).map(Targets::One)) {
                self.complete(window.id, targets, level);
            }
        })
    }

    pub fn lock(&self, win: Win, rank: Option<c_int>, kind: Lock, call: impl FnOnce() -> c_int) -> c_int {
        self.after(win, call, |window| {
            if let Some(target) = rank.map_or(Some(None), |rank| window.target(rank).map(Some)) {
                let slots = self.tracker().lock(self.thread, window.id, target, kind);
                self.learn_slots(&slots);
            }
        })
    }

    /// The next holder must find this rank's clock, so that is left before the unlock, once a flush has completed the
    /// epoch.
    pub fn unlock(&self, win: Win, rank: Option<c_int>, call: impl FnOnce() -> c_int) -> c_int {
        let target = rank.map(|rank| rank as u32);
        let Some(window) = self.window(win).filter(|window| self.tracker().holds(window.id, target)) else {
            return call();
        };
        let flushed = win.flush(target);
        self.complete(window.id, target.map_or(Targets::All, Targets::One), Level::Epoch);
        let slots = self.tracker().unlock(window.id, target);
        if !slots.is_empty() {
            let clock = self.tracker().threads.clock(self.thread);
            self.checker.board.raise(&slots, &clock);
        }
        Some(call()).filter(|_| flushed == MPI_SUCCESS).unwrap_or(flushed)
    }

    /// The program may have polled its window by loads, or be about to signal by a store.
    pub fn sync(&self, win: Win, call: impl FnOnce() -> c_int) -> c_int {
        self.after(win, call, |window| {
            let Some((flags, shared)) = self.tracker().sync_slots(window.id) else { return };
            self.learn_slots(&[flags]);
            thread::note_sync(flags);
            if let Some(shared) = shared {
                self.checker.board.raise(&[shared], &self.hand_over());
                self.learn_slots(&[shared]);
            }
        })
    }

    pub fn post(&self, win: Win, group: Group, call: impl FnOnce() -> c_int) -> c_int {
        self.after(win, call, |window| {
            let clock = self.tracker().post(self.thread, window.id);
            let origins = win.targets_of(group);
            for &origin in &origins {
                self.send_clock(window.rank_of(origin), Channel::Post { window: window.id }, clock.clone());
            }
            *lock(&window.posted) = origins;
        })
    }

    /// Only in a shared window does this wait for the posts, since loads and stores may follow at once.
    pub fn start(&self, win: Win, group: Group, call: impl FnOnce() -> c_int) -> c_int {
        self.after(win, call, |window| {
            self.tracker().start(window.id);
            let post =
                |target| window.is_shared.then(|| self.await_post(window, target)).inspect(|post| self.learn(post));
            *lock(&window.started) = win.targets_of(group).into_iter().map(|target| (target, post(target))).collect();
        })
    }

    fn await_post(&self, window: &Window, target: u32) -> Clock {
        self.await_clock(window.rank_of(target), Channel::Post { window: window.id }).0
    }

    pub fn complete_start(&self, win: Win, call: impl FnOnce() -> c_int) -> c_int {
        self.after(win, call, |window| {
            let targets = std::mem::take(&mut *lock(&window.started)).into_iter();
            let posts: Vec<_> = targets
                .map(|(target, post)| (target, post.unwrap_or_else(|| self.await_post(window, target))))
                .collect();
            let writes = self.tracker().complete_start(self.thread, window.id, &posts);
            self.complete(window.id, Targets::All, Level::Epoch);
            let clock = self.hand_over();
            for ((target, _), writes) in posts.iter().zip(writes) {
                let mail = Mail::Clock(Channel::Complete { window: window.id }, clock.clone(), writes);
                self.checker.mailbox().send(window.rank_of(*target), &mail);
            }
        })
    }

    /// `MPI_Win_wait` has returned, or `MPI_Win_test` has ended the epoch.
    pub fn end_exposure(&self, win: Win) {
        let Some(window) = self.window(win) else { return };
        let origins = std::mem::take(&mut *lock(&window.posted));
        let channel = Channel::Complete { window: window.id };
        let completes = origins.into_iter().map(|origin| self.await_clock(window.rank_of(origin), channel)).collect();
        self.tracker().wait(self.thread, window.id, completes);
    }
}
