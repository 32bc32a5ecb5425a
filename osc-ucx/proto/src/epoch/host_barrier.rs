//! This module has the part of a barrier that stays within one host.
//!
//! The host's ranks gather in their leader's state region. The leader alone then meets the other hosts' leaders, and
//! releases its members. A member that cannot map that region sends its arrival as a message, and gets one back.

use crate::format::{Header, kind};
use crate::route::{Origin, send_signal};
use crate::sync::{Arrival, Calls, HostWords, Signal};
use crate::transport::{Cause, Payload};
use crate::{Error, Result};
use zerocopy::IntoBytes;

/// This is one rank's place in the barrier of its host.
pub(super) struct HostBarrier {
    leader: u32,
    /// This is the rank's position among those of the host. The leader's is zero.
    index: u32,
    is_only_host: bool,
    /// This is None if the leader's state region could not be mapped.
    words: Option<HostWords>,
}

impl HostBarrier {
    /// Returns None for a rank that is alone on its host.
    #[cold]
    pub fn open(origin: &Origin) -> Result<Option<Self>> {
        let hosts = &origin.platform.topology().hosts;
        let place = hosts.place(origin.rank());
        let members = hosts.members(place.group);
        let &[leader, _, ..] = members else { return Ok(None) };
        let state = if place.index == 0 { Ok(origin.state().clone()) } else { origin.platform.map_state(leader) };
        let words = match state {
            Ok(state) => Some(HostWords::new(&state, origin.inbox.ranks, members.len())),
            Err(_) if origin.plan.uses_ucx => None,
            Err(error) => return Err(Error::fatal(error)),
        };
        Ok(Some(Self { leader, index: place.index, is_only_host: hosts.group_count() == 1, words }))
    }

    /// Passes barrier `number`, and returns the calls of all ranks. On the leader, `among_leaders` exchanges the calls of
    /// this host for those of all.
    #[inline]
    pub fn pass(
        &self,
        origin: &Origin,
        cause: Cause,
        number: u32,
        own: Calls,
        among_leaders: impl FnOnce(Calls) -> Result<Calls>,
    ) -> Result<Calls> {
        self.arrive(origin, number, own);
        let Some(words) = self.words_to_lead() else {
            return Ok(origin.wait_for(cause, Some(self.leader), || match &self.words {
                Some(words) if self.is_only_host => words.gathered(number),
                Some(words) => words.released(number),
                None => origin.state().arrival(0, number),
            }));
        };
        let (mut calls, unmapped) = gather(origin, words, cause, number);
        if !self.is_only_host {
            calls = among_leaders(calls)?;
            words.release(number, calls);
        }
        for rank in unmapped {
            send_signal(origin, rank, Signal::Round(0, Arrival::new(number, calls)));
            origin.await_sends(rank);
        }
        Ok(calls)
    }

    /// Follows the window's last barrier. The leader may not free its state region while members still read the release
    /// there. So all arrive once more, under the next `number`, and only the leader waits.
    pub fn leave(&self, origin: &Origin, number: u32) {
        self.arrive(origin, number, Calls::FREE);
        match self.words_to_lead() {
            Some(words) => drop(gather(origin, words, Cause::Free, number)),
            None => origin.await_sends(self.leader),
        }
    }

    #[inline]
    fn words_to_lead(&self) -> Option<&HostWords> {
        self.words.as_ref().filter(|_| self.index == 0)
    }

    #[inline]
    fn arrive(&self, origin: &Origin, number: u32, calls: Calls) {
        if let Some(words) = &self.words {
            return words.arrive(self.index, number, calls);
        }
        let window = origin.platform.part(self.leader).window;
        let header =
            Header { kind: kind::ARRIVAL, window, source: origin.rank(), cursor: calls.bits(), ..Header::default() };
        origin.wire().send(self.leader, header.as_bytes(), Payload::Copied(&[]));
    }
}

/// Waits, on the leader, until all ranks of the host have arrived. Returns their calls, and those members whose arrivals
/// came as messages. The leader enters the barrier on their behalf.
#[inline]
fn gather(origin: &Origin, words: &HostWords, cause: Cause, number: u32) -> (Calls, Vec<u32>) {
    let mut unmapped = Vec::new();
    let calls = origin.wait_for(cause, None, || {
        if origin.plan.uses_ucx {
            for (rank, calls) in origin.inbox.host_arrivals.lock().drain(..) {
                let hosts = &origin.platform.topology().hosts;
                let place = hosts.place(rank);
                if hosts.leader(place.group) == origin.rank() {
                    words.arrive(place.index, number, calls);
                    unmapped.push(rank);
                }
            }
        }
        words.gathered(number)
    });
    (calls, unmapped)
}
