//! What the completion of a request means for the checker.

use std::sync::{LazyLock, Mutex};

use osc_race::{Level, Limit, OperationId, Targets};
use rustc_hash::FxHashMap;

use super::collectives::Started;
use super::messages::{Receive, Send, Sending};
use super::{Call, lock};
use crate::communicator::Communicator;
use crate::mail::Counter;
use crate::mpi::{Comm, Request, Status};

static ACTIVE: LazyLock<Mutex<FxHashMap<Request, Active>>> = LazyLock::new(Mutex::default);
static PERSISTENT: LazyLock<Mutex<FxHashMap<Request, Persistent>>> = LazyLock::new(Mutex::default);

pub enum Active {
    Operation { window: u64, id: OperationId },
    Receive(Receive),
    Send(Sending),
    Duplicate { comm: Comm, id: u64 },
    Collective(Started),
    Threshold { counter: Counter, total: u64 },
}

#[derive(Clone)]
pub enum Persistent {
    Send(Send),
    Receive(Receive),
    /// To or from `MPI_PROC_NULL`.
    Nothing,
}

impl Call {
    pub fn follow(&self, request: &mut Request, active: Active) {
        request.make_distinct();
        lock(&ACTIVE).insert(*request, active);
    }

    pub fn follow_persistent(&self, request: Request, persistent: Persistent) {
        lock(&PERSISTENT).insert(request, persistent);
    }

    /// `MPI_Start` has given a request a new handle, or has kept the old one.
    pub fn rename_persistent(&self, old: Request, new: Request) {
        let mut table = lock(&PERSISTENT);
        if let Some(persistent) = table.remove(&old) {
            table.insert(new, persistent);
        }
    }

    /// Comes before `MPI_Start`. The result is to be followed.
    pub fn start_persistent(&self, request: Request) -> Option<Active> {
        let persistent = lock(&PERSISTENT).get(&request).cloned();
        match persistent {
            Some(Persistent::Send(send)) => self.start_send(&send, true).map(Active::Send),
            Some(Persistent::Receive(receive)) => Some(Active::Receive(self.start_receive(receive, true))),
            Some(Persistent::Nothing) => None,
            None => {
                self.tracker().admit(Limit::UnknownRequest);
                None
            }
        }
    }

    /// A receive that is freed while active stays posted, which keeps the later ones in step with their clocks.
    pub fn free_request(&self, request: Request) {
        lock(&PERSISTENT).remove(&request);
        let active = lock(&ACTIVE).remove(&request);
        match active {
            Some(Active::Receive(receive)) if request.is_cancelled() => self.withdraw(receive),
            Some(Active::Receive(receive)) => _ = self.release(receive.reserved),
            Some(Active::Send(sending)) => _ = self.release(sending.reserved),
            _ => {}
        }
    }

    /// Runs a call that may complete requests. That returns the index and the status of each that it has completed.
    /// It can ask whether the checker's own part of all collectives among them is over, since a test must not wait for
    /// that.
    ///
    /// The requests are out of the table meanwhile, since MPI may give a completed one's handle to another thread.
    pub fn completing(
        &self,
        requests: &[Request],
        call: impl FnOnce(&mut dyn FnMut() -> bool) -> Vec<(usize, Status)>,
    ) {
        let mut table = lock(&ACTIVE);
        let mut followed: Vec<_> = requests.iter().map(|request| table.remove(request)).collect();
        drop(table);
        let mut are_clocks_here = || {
            followed
                .iter_mut()
                .all(|active| if let Some(Active::Collective(started)) = active { started.is_over() } else { true })
        };
        for (index, status) in call(&mut are_clocks_here) {
            if let Some(active) = followed.get_mut(index).and_then(Option::take) {
                self.finish(active, &status);
            }
        }
        lock(&ACTIVE).extend(requests.iter().zip(followed).filter_map(|(request, active)| Some((*request, active?))));
    }

    fn finish(&self, active: Active, status: &Status) {
        match active {
            Active::Operation { window, id } => self.complete(window, Targets::Request(id), Level::Local),
            Active::Receive(receive) => self.finish_receive(receive, status),
            Active::Send(sending) => self.finish_send(sending),
            Active::Duplicate { comm, id } => Communicator::adopt(comm, self.checker.job, id),
            Active::Collective(started) => self.finish_collective(started),
            Active::Threshold { counter, total } if status._cancelled == 0 => self.cover_notifications(counter, total),
            Active::Threshold { .. } => {}
        }
    }
}
