//! The listener that turns one window's [events](super::events) into entries for the report.

pub(super) mod absence;
mod entries;
mod intervals;
mod request_waits;
mod sampler;
pub(super) mod totals;

use crate::os::now;
use crate::runtime::events::{Call, Event, Listener, Returned};
use call_site::Site;
use entries::{Entries, Making};
use ompi_host::Win;
use parking_lot::Mutex;
use std::ffi::c_int;
use std::sync::Arc;

/// A callback for Open MPI's progress, by which the ledgers see the MPI calls that are not one-sided.
pub extern "C" fn on_progress() -> c_int {
    ompi_host::guard(|| {
        let now = now();
        absence::enter(now);
        request_waits::turn(now);
    });
    0
}

pub struct Ledger {
    win: Win,
    /// The totals share these while the window lives, for their snapshots.
    entries: Arc<Mutex<Entries>>,
}

impl Listener for Ledger {
    fn hear(&self, event: Event<'_>) {
        match event {
            Event::Entered(now) => {
                absence::enter(now);
                request_waits::set_in_call(true);
            }
            Event::Freeing => {
                let mut entries = self.entries.lock();
                entries.name = self.win.name();
                entries.is_closing = true;
            }
            Event::Connected { rank, process, route, needs_cpu } => {
                self.entries.lock().connect(rank, process, route, needs_cpu);
            }
            Event::Waited { cause, rank, ns } => self.entries.lock().note_wait(cause, rank, ns),
            Event::RequestDone { rank } => {
                if let Some(ns) = request_waits::take() {
                    self.entries.lock().note_request_wait(rank, ns);
                }
            }
            Event::Returned(returned) => self.note_return(returned),
        }
    }
}

impl Ledger {
    pub fn new(win: Win) -> Self {
        Self { win, entries: Arc::default() }
    }

    fn note_return(&self, returned: &Returned) {
        request_waits::set_in_call(false);
        let span = returned.span.clone().inspect(|span| absence::leave(span.end)).unwrap_or_default();
        let ns = span.end - span.start;
        match returned.call {
            Call::Create { ranks, has_program_memory } => {
                let making = Making { site: Site::of_this_call(), ns, name: self.win.name(), has_program_memory };
                self.entries.lock().making = making;
                totals::window_made(&self.entries, ns, ranks);
                absence::set_exposed(true);
            }
            Call::Free => {
                let is_any_left = totals::window_freed(&self.entries.lock().making, ns);
                absence::set_exposed(is_any_left);
            }
            call => {
                self.note_call(call, ns);
                totals::note_if_longest(returned.name, ns);
            }
        }
    }

    fn note_call(&self, call: Call, ns: u64) {
        let mut entries = self.entries.lock();
        let sample = entries.note_call(call, ns);
        // The call may have been the free, or the creation, after which the window has no name to read.
        if matches!(call, Call::Failed) {
            entries.is_closing = false;
            return;
        }
        entries.calls += 1;
        // The name of a window that is never freed cannot be read at the end.
        if entries.calls.is_power_of_two() {
            entries.name = self.win.name();
        }
        // In Python, finding a site takes the interpreter's lock.
        drop(entries);
        if let Some(sample) = sample {
            let site = Site::of_this_call();
            self.entries.lock().place(sample, site);
        }
    }
}

impl Drop for Ledger {
    fn drop(&mut self) {
        totals::window_ended(&self.entries);
    }
}
