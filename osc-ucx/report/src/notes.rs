//! The remarks under the advice: what is missing from the figures, and what distorts them.

use crate::advice::{NOTABLE_CALLS, NOTABLE_NS, NOTABLE_SHARE};
use crate::run::Run;
use crate::units::{count, printable, ranks, share, time};

/// What a reader must know to judge the figures.
pub fn notes(run: &Run) -> Vec<String> {
    const MOST_LINES_NAMED: usize = 3;
    let named = run.unread_lines.iter().take(MOST_LINES_NAMED);
    let mut notes: Vec<_> = named.map(|line| format!("Could not read {line}.")).collect();
    if run.unread_lines.len() > MOST_LINES_NAMED {
        notes.push(format!("In all, {} lines could not be read.", run.unread_lines.len()));
    }
    if !run.is_detailed() {
        notes.push("These are summaries. For windows, targets and advice, run with --mca osc_ucx_report true.".into());
    } else if let Some((number, first)) = run.missing() {
        notes.push(format!("No record from {}, the first of which is rank {first}.", ranks(number)));
    }
    let unfinished: Vec<_> = run.records.values().filter(|record| record.is_cut_short).collect();
    if let Some(first) = unfinished.first() {
        notes.push(format!(
            "The job was cut short, or still runs: {} had not finalized MPI, the first of which is rank {}. Their \
             figures end at their last snapshot, and lack any call that had not returned.",
            ranks(unfinished.len() as u64),
            first.rank,
        ));
    }
    let own_polls = run.total(|record| record.own_polls) as u64;
    if own_polls >= NOTABLE_CALLS {
        notes.push(format!(
            "Ranks polled words of their own memory {} times. That counts as time, but not as operations or data.",
            count(own_polls)
        ));
    }
    let (no_cpu_ns, span_ns) = (run.total(|record| record.no_cpu_ns), run.total(|record| record.span_ns));
    if no_cpu_ns >= NOTABLE_NS.max(NOTABLE_SHARE * span_ns) {
        notes.push(format!(
            "Ranks were ready to run but had no CPU for {} of their time, which lengthens every wait. They share cores \
             with each other, with threads or with other programs.",
            share(no_cpu_ns, span_ns)
        ));
    }
    notes.extend(longest_call(run));
    notes
}

fn longest_call(run: &Run) -> Option<String> {
    let calls = run.active().filter_map(|record| Some((record.rank, record.longest_call.as_ref()?)));
    let (rank, call) = calls.max_by_key(|(_, call)| call.ns).filter(|(_, call)| call.ns as f64 >= NOTABLE_NS)?;
    let place = call.caller.as_deref().map_or(String::new(), |caller| format!(", called at {}", printable(caller)));
    Some(format!("The longest call took {}: {} on rank {rank}{place}.", time(call.ns as f64), call.name.escape_debug()))
}
