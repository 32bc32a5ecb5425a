//! The stream thread of one window. It does the window's host jobs, each when its stream has got there.

use super::kept;
use super::thread::Thread;
use crate::device::context_for_ucx;
use crate::os::now;
use crate::runtime::registry;
use osc_proto::Tuning;
use osc_proto::epoch::Helper;
use std::time::Duration;

pub(super) fn spawn(window: u32) -> std::io::Result<Thread> {
    let mut busy_at = now();
    let step = move || {
        let serve =
            || registry::window(window).map_or(Ok(Helper::Idle), |found| found.window().on_stream().serve_now());
        let context = context_for_ucx();
        let found = kept::outside_mpi(serve);
        drop(context);
        match found.unwrap_or_else(|error| ompi_host::abort(format_args!("a call on a stream has failed: {error}"))) {
            Helper::Served => {}
            // A stream cannot wake a thread, so this one looks.
            Helper::Early if now() - busy_at < Tuning::STREAM_SPIN_NS => return std::thread::yield_now(),
            Helper::Early => return std::thread::park_timeout(Duration::from_nanos(Tuning::SHORTEST_NAP_NS)),
            Helper::Idle => std::thread::park(),
        }
        busy_at = now();
    };
    Thread::spawn("osc-ucx-streams", || (), step)
}
