//! The ring thread. Only an origin wakes it, whose batch has lain unread and would be slow or impossible to take over.
//! A neighbour that detaches device memory wakes it too, so that it closes that memory.

use super::thread::Thread;
use crate::device::{close_withdrawn, has_openers};
use crate::os::shm::Arena;
use crate::runtime::registry;
use osc_proto::Tuning;
use std::time::Duration;

pub(super) fn spawn(arena: &'static Arena) -> std::io::Result<Thread> {
    let listener = arena.header.bell().listen();
    let step = move || {
        let has_work = || {
            let mut has_work = false;
            arena.for_each_busy_ring(|_| has_work = true);
            has_work
        };
        listener.sleep_unless(|| has_work() || has_openers() && close_withdrawn());
        let mut has_served = false;
        arena.for_each_busy_ring(|ring| has_served |= registry::serve_ring(ring));
        // The rank may hold what the batch needs, and share this core.
        if !has_served && has_work() {
            std::thread::sleep(Duration::from_nanos(Tuning::SHORTEST_NAP_NS));
        }
    };
    Thread::spawn("osc-ucx-rings", || _ = arena.header.bell().ring(), step)
}
