//! The thread that does a window's host jobs. It is a chain of events, each of which advances the current job.

use super::state::Cluster;
use crate::coverage::Seen;
use osc_proto::epoch::Helper;
use osc_proto::step::Step;

impl Cluster {
    /// Returns false if the machine has no threads.
    pub(super) fn wake_stream_helper(&self, rank: u32, window: usize) -> bool {
        if self.machine.progress_thread && self.process(rank).stream_helpers.borrow_mut().insert(window) {
            self.help_later(rank, window, None, 0);
        }
        self.machine.progress_thread
    }

    fn help_later(&self, rank: u32, index: usize, job: Option<Step<'static, Helper>>, idle_turns: u64) {
        self.after(self.turn(idle_turns), move |cluster| {
            let process = cluster.process(rank);
            let next = || match process.windows.borrow()[index].as_ref().map(|found| found.window.clone()) {
                Some(window) => Step::Unfinished(Box::pin(async move { window.on_stream().serve().await })),
                None => Step::Done(Ok(Helper::Idle)),
            };
            match job.unwrap_or_else(next).advance() {
                Step::Done(Ok(Helper::Idle)) => _ = process.stream_helpers.borrow_mut().remove(&index),
                Step::Done(Ok(Helper::Early)) => cluster.help_later(rank, index, None, idle_turns + 1),
                Step::Done(served) => {
                    served.expect("no job fails");
                    Seen::HostJob.note();
                    cluster.help_later(rank, index, None, 0);
                }
                unfinished => {
                    let has_moved = process.progress(cluster);
                    cluster.help_later(rank, index, Some(unfinished), if has_moved { 0 } else { idle_turns + 1 });
                }
            }
        });
    }
}
