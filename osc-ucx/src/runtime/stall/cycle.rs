//! Finding a deadlock: a cycle of stalled processes, each of which keeps the one before it waiting.

use super::inquiry::Inquiry;
use super::notice::Notice;
use crate::runtime::registry::{self, Registered};
use crate::runtime::roster::Process;
use std::task::{Poll, ready};

/// Only the process that comes first in this order reports a cycle, and the others stop when they meet an earlier one.
/// It is not the order of the ranks, in which most would go nearly all the way round a ring.
fn precedence(process: Process) -> (u64, u32) {
    (crate::os::hash(process), process.rank)
}

/// The cycle through this process, whose notice is `own`, if it is the one to report it.
pub fn find(inquiry: &mut Inquiry, window: &dyn Registered, own: Notice) -> Poll<Option<Vec<(Process, Notice)>>> {
    let (mut path, mut edge) = (vec![(Process::own(), own)], own.edge);
    while edge.since != 0 && precedence(edge.process) >= precedence(path[0].0) {
        if let Some(index) = path.iter().position(|&(process, _)| process == edge.process) {
            return Poll::Ready((index == 0 && edge.since == own.since).then_some(path));
        }
        let notice = ready!(notice_of(inquiry, window, edge.process));
        let Some(notice) = notice.filter(|notice| notice.since == edge.since) else { break };
        path.push((edge.process, notice));
        edge = notice.edge;
    }
    Poll::Ready(None)
}

/// Asks through any window that has the process. That is mostly the one in which this process waits.
fn notice_of(inquiry: &mut Inquiry, likely: &dyn Registered, process: Process) -> Poll<Option<Notice>> {
    let mut ask = |window: &dyn Registered| {
        let rank = (0..window.window().ranks()).find(|&rank| window.roster().process(rank) == process)?;
        Some(inquiry.ask(window, rank, window.window().rank()).map(|answer| Some(answer?.notice)))
    };
    ask(likely).or_else(|| registry::windows().iter().find_map(|window| ask(&**window))).unwrap_or(Poll::Ready(None))
}
