//! The notice by which a stalled process shows what it waits for.

use super::subject::Subject;
use crate::os::shm::{Arena, NOTICE_WORDS, Neighbour};
use crate::runtime::registry::{self, Registered};
use crate::runtime::roster::Process;
use osc_proto::sync::EpochStatus;
use osc_proto::transport::Cause;
use parking_lot::Mutex;
use std::ffi::CStr;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, transmute};

/// The values of [`Notice::kind`]. Zero is a wait that no other rank's wait can explain.
pub mod kind {
    pub const LOCK: u32 = 1;
    pub const FENCE: u32 = 2;
    pub const FREE: u32 = 3;
    pub const POST: u32 = 4;
    pub const COMPLETE: u32 = 5;
}

/// One wait of a process that keeps another waiting. As long as it lasts, so does the other's.
#[repr(C)]
#[derive(Clone, Copy, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
pub struct Edge {
    pub process: Process,
    /// Zero for no edge.
    pub since: u64,
}

#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct Notice {
    /// When the wait began, on the process's own clock. Zero if it is not stalled.
    pub since: u64,
    pub edge: Edge,
    /// The process's number for the window.
    pub window: u32,
    pub kind: u32,
    /// The rank whose lock it waits for, or the number of the barrier.
    pub subject: u32,
    /// For a lock, that rank in the job.
    pub lock_owner: u32,
    /// The lowest rank that is known to have the same wait, and so reports it.
    pub speaker: u32,
    /// Another thread, or a GPU's stream, could still make a call for it.
    pub is_threaded: u32,
    name: [u8; 64],
    /// Where the program has made the call that waits.
    site: [u8; 64],
}

/// Of several stalled threads, the first has it.
static OWN: Mutex<Option<Notice>> = Mutex::new(None);

impl Notice {
    pub fn new(since: u64, window: &dyn Registered, cause: Cause, subject: &Subject, site: &str) -> Self {
        let (rank, roster, mut notice) = (window.window().rank(), window.roster(), Self::new_zeroed());
        (notice.kind, notice.subject) = match *subject {
            Subject::Lock(target) => (kind::LOCK, target),
            Subject::Barrier(number) => (if cause == Cause::Free { kind::FREE } else { kind::FENCE }, number),
            Subject::Posts(_) => (kind::POST, 0),
            Subject::Completes(_) => (kind::COMPLETE, 0),
            Subject::Silent(_) | Subject::Other => (0, 0),
        };
        if notice.kind == kind::LOCK && notice.subject != EpochStatus::ANY_TARGET {
            notice.lock_owner = roster.process(notice.subject).rank;
        }
        let (name, room) = (window.win().name(), notice.name.len() - 1);
        notice.name.iter_mut().zip(name.bytes().take(room)).for_each(|(to, byte)| *to = byte);
        // A long site loses its start, since the line is at its end.
        let excess = site.len().saturating_sub(notice.site.len() - 1);
        notice.site.iter_mut().zip(site.bytes().skip(excess)).for_each(|(to, byte)| *to = byte);
        let has_streams = || registry::windows().iter().any(|window| window.window().has_stream_calls());
        Self {
            since,
            window: roster.window_id(rank),
            speaker: rank,
            is_threaded: (ompi_host::uses_threads() || has_streams()).into(),
            ..notice
        }
    }

    pub fn window_name(&self) -> String {
        CStr::from_bytes_until_nul(&self.name).unwrap_or_default().to_string_lossy().into()
    }

    pub fn site(&self) -> String {
        CStr::from_bytes_until_nul(&self.site).unwrap_or_default().to_string_lossy().into()
    }

    pub fn own() -> Self {
        OWN.lock().unwrap_or_else(Self::new_zeroed)
    }

    pub fn of(neighbour: &Neighbour) -> Self {
        transmute!(neighbour.header.notice())
    }

    pub fn show(&self) {
        let mut own = OWN.lock();
        if own.is_none_or(|shown| shown.since == self.since) {
            Arena::get().inspect(|arena| arena.header.show_notice(transmute!(*self)));
            *own = Some(*self);
        }
    }

    pub fn withdraw(since: u64) {
        let mut own = OWN.lock();
        if own.take_if(|shown| shown.since == since).is_some() {
            Arena::get().inspect(|arena| arena.header.show_notice([0; NOTICE_WORDS]));
        }
    }
}
