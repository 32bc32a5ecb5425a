//! Point-to-point messages. A clock goes ahead of each, and its receiver takes the clocks in the order of the messages.

use std::collections::BTreeSet;
use std::ffi::c_int;
use std::sync::{Arc, Mutex};

use osc_race::Kind;

use super::memory::{Data, Memory, Reserved};
use super::{Call, lock};
use crate::communicator::{Communicator, unique_number};
use crate::mail::Channel;
use crate::mpi::{Comm, MPI_ANY_SOURCE, MPI_ANY_TAG, Status};

/// The receives that are not complete, by communicator, source, tag and the order of their posting.
static POSTED: Mutex<BTreeSet<(u64, c_int, c_int, u64)>> = Mutex::new(BTreeSet::new());

#[derive(Clone)]
pub struct Send {
    to: u32,
    channel: Channel,
    memory: Option<Memory>,
    is_synchronous: bool,
}

/// What is left to do when a send is complete.
pub struct Sending {
    /// The receiver of a synchronous send.
    has_posted: Option<u32>,
    pub(super) reserved: Option<Reserved>,
}

#[derive(Clone)]
pub struct Receive {
    communicator: Arc<Communicator>,
    source: c_int,
    tag: c_int,
    memory: Option<Memory>,
    /// Its place among the posted receives.
    place: u64,
    pub(super) reserved: Option<Reserved>,
}

impl Receive {
    fn key(&self) -> (u64, c_int, c_int, u64) {
        (self.communicator.id, self.source, self.tag, self.place)
    }
}

impl Call {
    /// `None` if the message goes nowhere, or MPI will refuse it.
    pub fn send(&self, data: Data, rank: c_int, tag: c_int, comm: Comm, is_synchronous: bool) -> Option<Send> {
        let communicator = self.communicator(comm).filter(|_| tag >= 0 && data.count >= 0)?;
        let channel = Channel::Message { communicator: communicator.id, tag };
        Some(Send { to: communicator.peer(rank)?, channel, memory: data.memory(), is_synchronous })
    }

    pub fn start_send(&self, send: &Send, has_request: bool) -> Option<Sending> {
        send.memory.iter().for_each(|memory| self.reads(memory));
        self.send_clock(send.to, send.channel, self.hand_over());
        let reserved = send.memory.as_ref().filter(|_| has_request).and_then(|memory| self.reserve(memory, Kind::Load));
        (send.is_synchronous || reserved.is_some())
            .then(|| Sending { has_posted: send.is_synchronous.then_some(send.to), reserved })
    }

    pub fn finish_send(&self, Sending { has_posted, reserved }: Sending) {
        self.release(reserved);
        has_posted.inspect(|&receiver| self.learn(&self.checker.board.latest_receive(receiver)));
    }

    /// `None` if no message can come.
    pub fn receive(&self, data: Option<Data>, source: c_int, tag: c_int, comm: Comm) -> Option<Receive> {
        let communicator =
            self.communicator(comm).filter(|known| source == MPI_ANY_SOURCE || known.peer(source).is_some())?;
        Some(Receive {
            communicator,
            source,
            tag,
            memory: data.and_then(Data::memory),
            place: u64::MAX,
            reserved: None,
        })
    }

    pub fn start_receive(&self, mut receive: Receive, has_request: bool) -> Receive {
        receive.place = unique_number(0);
        receive.reserved =
            receive.memory.as_ref().filter(|_| has_request).and_then(|memory| self.reserve(memory, Kind::Store));
        lock(&POSTED).insert(receive.key());
        let clock = self.tracker().threads.clock(self.thread);
        self.checker.board.note_receive(&clock);
        receive
    }

    pub fn finish_receive(&self, mut receive: Receive, status: &Status) {
        if status._cancelled == 0 {
            self.hear(&receive, status, true);
            let owner = self.release(receive.reserved.take());
            receive.memory.as_ref().inspect(|memory| self.has_written(memory, status._ucount, owner));
        }
        self.withdraw(receive);
    }

    /// A receive is over, with a message or without.
    pub fn withdraw(&self, receive: Receive) {
        lock(&POSTED).remove(&receive.key());
        self.release(receive.reserved);
    }

    /// Learns the clock of the message that `status` describes. A probe leaves that for the receive.
    ///
    /// Receives that were posted earlier and are not complete have taken earlier messages, or with a wildcard may have.
    pub fn hear(&self, receive: &Receive, status: &Status, is_taken: bool) {
        let (id, source, tag) = (receive.communicator.id, status.MPI_SOURCE, status.MPI_TAG);
        let Some(from) = receive.communicator.peer(source) else { return };
        let channel = Channel::Message { communicator: id, tag };
        let clock = self.expect_mail(|mailbox| {
            let posted = lock(&POSTED);
            let earlier = |source, tag| posted.range((id, source, tag, 0)..(id, source, tag, receive.place)).count();
            let certain = earlier(source, tag);
            let possible =
                earlier(MPI_ANY_SOURCE, tag) + earlier(source, MPI_ANY_TAG) + earlier(MPI_ANY_SOURCE, MPI_ANY_TAG);
            // Where threads receive, the order of their posting is not known for certain.
            let least = if self.checker.is_threaded { 0 } else { certain };
            let clock = mailbox.peek(from, channel, least, certain + possible)?;
            if is_taken {
                mailbox.take(from, channel);
            }
            Some(clock)
        });
        clock.iter().for_each(|clock| self.learn(clock));
    }

    /// The receive of a message that a probe has taken already.
    pub fn receives_matched(&self, data: Data) {
        data.memory().iter().for_each(|memory| self.has_written(memory, usize::MAX, None));
    }
}
