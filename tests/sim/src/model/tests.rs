//! Programs written by hand, each for a corner that random ones seldom reach.

use super::check;
use crate::cluster::{Machine, Timing, WindowSpec};
use crate::program::{Access, Call, Image, Map, Program, Step};
use osc_proto::Action;

const MAP: Map = Map::SMALL;

/// Runs the scripts, and then frees the window, under several schedules on a slow network.
fn check_pair(shares_memory: bool, seeds: u64, scripts: impl Fn() -> [Vec<Step>; 2]) {
    for seed in 0..seeds {
        let timing = Timing::Random { latency: 30_000, turn: 300 };
        let machine = Machine { hosts: vec![0, 0], shared_memory: shares_memory, timing, ..Machine::plain(2) };
        let finish = |steps: Vec<_>| steps.into_iter().chain([Step::Call(Call::Close), Step::Free]).map(|it| (0, it));
        let scripts = scripts().map(|steps| finish(steps).collect()).into();
        check(Program { seed, machine, specs: vec![WindowSpec::created(MAP.bytes())], maps: vec![MAP], scripts });
    }
}

#[test]
fn a_seed_fixes_the_schedule() {
    let times = || (1..40).map(|seed| check(Program::generate(seed))).collect::<Vec<_>>();
    assert_eq!(times(), times());
}

#[test]
fn a_get_lands_in_the_window_before_the_next_fence_epoch_reads_it() {
    let (edge, halo, value) = (MAP.lane(0).start, MAP.lane(1).start, || Image(vec![7; 8]));
    let fence = || Step::Call(Call::Fence { is_last: false });
    let get = |target, at| Access::plain(target, Action::Get, at, 8, Vec::new());
    for shares_memory in [false, true] {
        check_pair(shares_memory, 100, || {
            let fill = Access { lands_at: Some(halo), result: Default::default(), ..get(1, edge) };
            let read = Access { expected: value(), ..get(0, halo) };
            [
                vec![fence(), Step::Access(fill.into()), fence(), fence()],
                vec![Step::Store { at: edge, bytes: value() }, fence(), fence(), Step::Access(read.into()), fence()],
            ]
        });
    }
}

/// One of these numbers of messages uses up half the credit, so that the last is acknowledged unasked.
#[test]
fn a_flush_leaves_no_message_under_way() {
    let (at, bytes) = (MAP.lane(0).start, MAP.lane(0).len());
    for messages in 120..=122 {
        check_pair(false, 100, || {
            let put = || Step::Access(Access::plain(1, Action::Put, at, bytes, vec![0; bytes]).into());
            let puts = (0..messages).flat_map(|_| [Step::Compute(100_000), put(), Step::Call(Call::Sync)]);
            let mut origin = vec![Step::Call(Call::LockAll { unchecked: true })];
            origin.extend(puts.chain([Step::Call(Call::UnlockAll)]));
            [origin, Vec::new()]
        });
    }
}
