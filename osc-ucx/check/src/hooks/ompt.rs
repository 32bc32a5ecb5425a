//! LLVM's OpenMP library, through the standard's interface for tools.

use std::collections::BTreeSet;
use std::ffi::{c_char, c_int, c_uint};
use std::mem::transmute;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;

use crate::checker::IS_INSTRUMENTED;
use crate::news;
use crate::team::{self, ended_tasks};
use crate::thread::{Point, acquire, release};

type LookUp = unsafe extern "C" fn(*const c_char) -> usize;

const BEGIN: c_int = 1;
const INITIAL_TASK: c_int = 1;
const TASK_WAITS: [c_int; 2] = [5, 6];
const HAS_DEPENDENCES: u64 = 1 << 63;

/// The library tells of a release only afterwards, so the next holder must wait until that has been heard.
static HELD: Mutex<BTreeSet<u64>> = Mutex::new(BTreeSet::new());

#[repr(C)]
struct Tool {
    initialise: unsafe extern "C" fn(LookUp) -> c_int,
    finalise: extern "C" fn(),
    data: u64,
}

#[unsafe(no_mangle)]
extern "C" fn ompt_start_tool() -> Option<&'static mut Tool> {
    extern "C" fn finalise() {}
    (news::is_wanted() && IS_INSTRUMENTED.load(Relaxed))
        .then(|| Box::leak(Box::new(Tool { initialise, finalise, data: 0 })))
}

unsafe extern "C" fn initialise(look_up: LookUp) -> c_int {
    let callbacks: [(c_int, *const ()); 9] = [
        (3, parallel_begin as _),
        (4, parallel_end as _),
        (5, task_create as _),
        (6, task_schedule as _),
        (7, implicit_task as _),
        (17, mutex_released as _),
        (23, sync_region as _),
        (27, mutex_acquired as _),
        (29, super::atomics::note_fence as _),
    ];
    // SAFETY: the standard gives this function's signature, and those of the callbacks, which ignore their last
    // arguments.
    unsafe {
        let set =
            transmute::<usize, unsafe extern "C" fn(c_int, *const ()) -> c_int>(look_up(c"ompt_set_callback".as_ptr()));
        callbacks.into_iter().for_each(|(event, callback)| _ = set(event, callback));
    }
    1
}

extern "C" fn parallel_begin(_task: usize, _frame: usize, region: &mut u64) {
    *region = team::fork();
}

extern "C" fn parallel_end(region: &u64) {
    team::join(*region);
}

extern "C" fn implicit_task(
    endpoint: c_int,
    region: Option<&u64>,
    _task: usize,
    _size: c_uint,
    _index: c_uint,
    flags: c_int,
) {
    match region {
        _ if flags & INITIAL_TASK != 0 => {}
        Some(&team) if endpoint == BEGIN => team::enter(team),
        _ => team::leave(),
    }
}

extern "C" fn sync_region(kind: c_int, endpoint: c_int) {
    match (TASK_WAITS.contains(&kind), endpoint == BEGIN) {
        (true, true) => {}
        (true, false) => acquire(ended_tasks()),
        (false, true) => team::reach_barrier(),
        (false, false) => team::pass_barrier(),
    }
}

extern "C" fn task_create(_parent: usize, _frame: usize, task: &mut u64, _flags: c_int, has_dependences: c_int) {
    *task = team::new_number() | if has_dependences != 0 { HAS_DEPENDENCES } else { 0 };
    release(Point::of(*task));
}

extern "C" fn task_schedule(prior: Option<&u64>, status: c_int, next: Option<&u64>) {
    const SUSPENDED: [c_int; 2] = [2, 7];
    if let Some(&task) = prior.filter(|&&task| task != 0) {
        release(if SUSPENDED.contains(&status) { Point::of(task) } else { ended_tasks() });
    }
    if let Some(&task) = next.filter(|&&task| task != 0) {
        acquire(Point::of(task));
        if task & HAS_DEPENDENCES != 0 {
            acquire(ended_tasks());
        }
    }
}

extern "C" fn mutex_acquired(_kind: c_int, mutex: u64) {
    while !HELD.lock().expect("a panic ends the process").insert(mutex) {
        std::thread::yield_now();
    }
    acquire(Point::of(mutex));
}

extern "C" fn mutex_released(_kind: c_int, mutex: u64) {
    release(Point::of(mutex));
    HELD.lock().expect("a panic ends the process").remove(&mutex);
}
