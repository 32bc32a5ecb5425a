//! Collective calls. One of the checker's own goes ahead of each, and carries clocks the way that its data flows.

use osc_race::{Clock, Kind};

use super::Call;
use super::memory::{Memory, Reserved};
use crate::communicator::Communicator;
use crate::mpi::{Comm, Flow, InFlight, Op};

/// The buffers of a collective call, on this rank.
#[derive(Default)]
pub struct Collective {
    pub reads: Vec<Memory>,
    pub writes: Vec<Memory>,
}

pub struct Started {
    clocks: InFlight<u64>,
    heard: Option<Vec<u64>>,
    width: usize,
    writes: Vec<(Memory, Option<Reserved>)>,
}

impl Started {
    /// Whether the clocks are here.
    pub fn is_over(&mut self) -> bool {
        self.heard = self.heard.take().or_else(|| self.clocks.test());
        self.heard.is_some()
    }
}

impl Call {
    /// `buffers` gets the caller's rank and the number of ranks. It is not asked on an intercommunicator.
    pub fn start_collective(
        &self,
        comm: Comm,
        flow: Flow,
        buffers: impl FnOnce(i32, usize) -> Collective,
    ) -> Option<Started> {
        let communicator = self.communicator(comm)?;
        let (flow, Collective { reads, writes }) = match flow {
            _ if communicator.is_inter => (Flow::AllToAll, Collective::default()),
            Flow::FromRoot(root) | Flow::ToRoot(root) if communicator.peer(root).is_none() => return None,
            Flow::Neighbours if comm.neighbours().is_none() => return None,
            _ => (flow, buffers(comm.rank() as i32, communicator.peers.len())),
        };
        reads.iter().for_each(|memory| self.reads(memory));
        let writes = writes.into_iter().map(|memory| (self.reserve(&memory, Kind::Store), memory));
        let writes = writes.map(|(reserved, memory)| (memory, reserved)).collect();
        if !self.checker.follows_threads {
            self.tracker().doubt_local_completions();
        }
        // A program often looks at its results after a collective, and may end on what it sees.
        self.checker.send_accesses();
        let Clock(own) = self.hand_over();
        Some(Started { width: own.len(), clocks: comm.combine(own, Op::max(), flow), heard: None, writes })
    }

    pub fn finish_collective(&self, mut started: Started) {
        self.wait(|| started.is_over().then_some(()));
        let Started { heard, width, writes, .. } = started;
        heard.unwrap_or_default().chunks(width).for_each(|clock| self.learn(&Clock(clock.into())));
        writes.into_iter().for_each(|(memory, reserved)| self.has_written(&memory, usize::MAX, self.release(reserved)));
    }

    /// The program has made a communicator.
    pub fn introduce(&self, comm: Comm) {
        if !comm.is_null() {
            Communicator::introduce(comm, self.checker.job, self.checker.rank);
            self.synchronise(comm);
        }
    }

    /// The program has begun to duplicate a communicator. Returns the number that the copy is to have.
    pub fn begin_duplicate(&self, comm: Comm) -> Option<u64> {
        self.communicator(comm).map(|original| original.number_for_copy())
    }

    /// Orders all that the ranks have done so far before all that they do from now on.
    pub fn synchronise(&self, comm: Comm) {
        if let Some(started) = self.start_collective(comm, Flow::AllToAll, |_, _| Collective::default()) {
            self.finish_collective(started);
        }
    }
}
