//! Active messages: reliable, but late, out of order, and sometimes handled inside the send.

use super::now;
use super::state::{Body, Cluster, Message, cluster};
use crate::coverage::Seen;
use osc_proto::Tuning;
use osc_proto::format::kind;
use osc_proto::transport::{Payload, Wire};
use osc_proto::worklist::Worklist;
use std::sync::Arc;
use zerocopy::IntoBytes;

impl Message {
    pub fn into_parts(self) -> (Vec<u8>, Vec<u8>) {
        match self.body {
            Body::Copied(bytes) => (self.header, bytes),
            // SAFETY: only simulated memory is lent, and that outlives the run.
            Body::Lent(bytes) => (self.header, unsafe { &*bytes }.to_vec()),
        }
    }
}

pub(super) struct Network {
    pub rank: u32,
    pub tuning: Tuning,
    pub worklist: Arc<Worklist>,
}

impl Wire for Network {
    fn send(&self, rank: u32, header: &[u8], payload: Payload<'_>) {
        let cluster = cluster();
        let body = match payload {
            Payload::Copied(bytes) => Body::Copied(bytes.to_vec()),
            Payload::Lent(bytes) => {
                Seen::LentMessage.note();
                Body::Lent(bytes.as_ptr())
            }
        };
        let (message, sender) = (Message { to: rank, header: header.to_vec(), body }, cluster.process(self.rank));
        Seen::Message.note();
        cluster.sent[self.rank as usize].update(|sent| sent + 1);
        if cluster.chance(cluster.machine.reentry) {
            Seen::HandlerInSend.note();
            cluster.process(rank).handle(message);
            sender.handle_arrivals(&cluster);
        } else if cluster.chance(cluster.machine.back_pressure) {
            Seen::HeldBack.note();
            sender.hold_back(&cluster, message);
        } else {
            cluster.transmit(message);
        }
    }

    /// Such a message is sometimes very late, so that it meets its own take-back.
    fn send_aside(&self, rank: u32, header: &[u8], data: &[u8]) {
        let cluster = cluster();
        if !cluster.chance(10) {
            return self.send(rank, header, Payload::Copied(data));
        }
        Seen::LateOffer.note();
        let message = Message { to: rank, header: header.to_vec(), body: Body::Copied(data.to_vec()) };
        cluster.after(cluster.latency() * cluster.below(24), |cluster| cluster.transmit(message));
    }

    fn is_drained(&self, rank: u32) -> bool {
        !cluster().process(self.rank).holds_back_for(rank)
    }

    fn message_bytes(&self, _: u32) -> usize {
        cluster().machine.message_bytes
    }

    fn now(&self) -> u64 {
        now()
    }

    fn worklist(&self) -> &Worklist {
        &self.worklist
    }

    fn tuning(&self) -> &Tuning {
        &self.tuning
    }
}

impl Cluster {
    /// A source is read here, since a drained transport has let go of it. Window memory is read as late as can be.
    pub(super) fn transmit(&self, mut message: Message) {
        if message.header.starts_with(kind::BATCH.as_bytes()) {
            let (to, (header, body)) = (message.to, message.into_parts());
            message = Message { to, header, body: Body::Copied(body) };
        }
        self.after(self.latency(), |cluster| cluster.process(message.to).arrive(cluster, message));
    }
}
