//! Collective calls. One of the checker's own goes ahead of each, and carries clocks the way that its data flows.

use osc_race::Clock;

use super::Call;
use super::memory::{Memory, Owner};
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
    writes: Vec<(Memory, Option<Owner>)>,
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
            _ => (flow, buffers(comm.rank() as i32, communicator.peers.len())),
        };
        reads.iter().for_each(|memory| self.reads(memory));
        let writes = writes.into_iter().map(|memory| (self.will_write(&memory), memory));
        let writes = writes.map(|(owner, memory)| (memory, owner)).collect();
        // A program often looks at its results after a collective, and may end on what it sees.
        self.checker.send_accesses();
        Some(Started { clocks: comm.combine(self.hand_over().0, Op::max(), flow), writes })
    }

    pub fn finish_collective(&self, Started { clocks, writes }: Started) {
        self.learn(&Clock(self.checker.wait_for(self.thread, clocks)));
        writes.into_iter().for_each(|(memory, owner)| self.has_written(&memory, usize::MAX, owner));
    }

    /// The program has made a communicator.
    pub fn introduce(&self, comm: Comm) {
        if !comm.is_null() {
            Communicator::introduce(comm, self.checker.job, self.checker.rank);
            self.synchronise(comm);
        }
    }

    /// Orders all that the ranks have done so far before all that they do from now on.
    pub fn synchronise(&self, comm: Comm) {
        if let Some(started) = self.start_collective(comm, Flow::AllToAll, |_, _| Collective::default()) {
            self.finish_collective(started);
        }
    }
}
