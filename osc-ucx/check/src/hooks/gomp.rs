//! GCC's OpenMP library. It has no interface for tools, so the linker hands the program's calls of it to these.

use std::ffi::{c_int, c_uint, c_void};
use std::mem::transmute;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use osc_race::Limit;

use crate::checker::Checker;
use crate::entry::in_runtime;
use crate::news;
use crate::team::{self, ended_tasks};
use crate::thread::{self, Point, acquire, release};

type Body = unsafe extern "C-unwind" fn(*mut c_void);

#[repr(C)]
struct Region {
    /// A region with task reductions has their list in the first word of its data.
    reductions: usize,
    body: Body,
    data: *mut c_void,
    team: u64,
    sections: Option<c_uint>,
}

unsafe extern "C-unwind" fn run_member(region: *mut c_void) {
    // SAFETY: the region lives until its team has ended, and has the program's body with its data.
    unsafe {
        let region = &*region.cast::<Region>();
        team::enter(region.team);
        region.sections.into_iter().for_each(deal_sections);
        (region.body)(region.data);
    }
    team::leave();
}

/// `start` runs the body that it is given, with that data, on every thread of a new team.
fn parallel<T>(
    body: Body,
    data: *mut c_void,
    reductions: usize,
    sections: Option<c_uint>,
    start: impl FnOnce(Body, *mut c_void) -> T,
) -> T {
    let mut region = Region { reductions, body, data, team: team::fork(), sections };
    let result = start(run_member, (&raw mut region).cast());
    team::join(region.team);
    result
}

/// Deals the sections out in turn. The library would let one thread run them all, which hides a race between them.
fn deal_sections(count: c_uint) {
    // SAFETY: this is the signature of both.
    let ask = |address| unsafe { transmute::<usize, extern "C" fn() -> c_int>(address)() };
    let own = ask(displaced!(in_runtime, "omp_get_thread_num")) as u32;
    let threads = ask(displaced!(in_runtime, "omp_get_num_threads")) as usize;
    if news::is_wanted() {
        team::with_member(|member| member.sections = Some(Box::new((own + 1..=count).step_by(threads))));
    }
}

/// This thread's next section, or zero after the last. `None` if the library deals them.
fn next_section() -> Option<c_uint> {
    team::with_member(|member| {
        let next = member.sections.as_mut()?.next();
        member.sections.take_if(|_| next.is_none());
        Some(next.unwrap_or(0))
    })?
}

/// The library copies a task's data and looks into it, so a stand-in for the body cannot be told the real one there.
/// Each kind of task gets a stand-in of its own.
static TASK_BODIES: [AtomicUsize; 256] = [const { AtomicUsize::new(0) }; 256];
/// The kinds so far: the body, and whether it depends on other tasks.
static TASK_KINDS: Mutex<Vec<(usize, bool)>> = Mutex::new(Vec::new());
const HAS_DEPENDENCES: usize = 1 << 63;

unsafe extern "C-unwind" fn run_task<const ROW: usize, const COLUMN: usize>(data: *mut c_void) {
    // SAFETY: the data is that of this kind of task.
    unsafe { run_task_of_kind(TASK_BODIES[ROW * 16 + COLUMN].load(Relaxed), data) }
}

#[inline(never)]
unsafe fn run_task_of_kind(kind: usize, data: *mut c_void) {
    acquire(Point::of(kind));
    if kind & HAS_DEPENDENCES != 0 {
        acquire(ended_tasks());
    }
    // SAFETY: the rest of the kind is the address of the program's body.
    unsafe { transmute::<usize, Body>(kind & !HAS_DEPENDENCES)(data) };
    release(ended_tasks());
}

macro_rules! stand_ins {
    ($($row:literal)*; $columns:tt) => { [$(stand_ins!(@row $row $columns)),*] };
    (@row $row:literal ($($column:literal)*)) => { [$(run_task::<$row, $column>),*] };
}

const STAND_INS: [[Body; 16]; 16] =
    stand_ins!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15; (0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15));

/// The body to give the library for a new task.
fn task(body: Body, has_dependences: bool) -> Body {
    let mut kinds = TASK_KINDS.lock().expect("a panic ends the process");
    let index = kinds.iter().position(|&kind| kind == (body as usize, has_dependences)).unwrap_or_else(|| {
        kinds.push((body as usize, has_dependences));
        kinds.len() - 1
    });
    drop(kinds);
    let Some(place) = TASK_BODIES.get(index) else {
        thread::synchronise(|checker: &Checker, _| checker.tracker().admit(Limit::ManyTasks));
        return body;
    };
    let kind = body as usize | if has_dependences { HAS_DEPENDENCES } else { 0 };
    place.store(kind, Relaxed);
    release(Point::of(kind));
    STAND_INS[index / 16][index % 16]
}

/// Rows of calls that only order threads: what to do before the call, and after it, given its result.
macro_rules! orderings {
    ($($($name:ident)+: $arguments:tt = $before:expr,
        $after:expr;)*) => {$($(orderings!(@one $name $arguments $before, $after);)+)*};
    (@one $name:ident ($($argument:ident),*) $before:expr, $after:expr) => {
        hooks! { "__wrap_", in_runtime;
            $name($($argument: usize),*) -> usize = |displaced| {
                let after: &dyn Fn(usize) = &$after;
                $before;
                let result = displaced($($argument),*);
                after(result);
                result
            };
        }
    };
}

orderings! {
    GOMP_barrier GOMP_barrier_cancel GOMP_loop_end GOMP_loop_end_cancel GOMP_sections_end GOMP_sections_end_cancel: () =
        team::reach_barrier(), |_| team::pass_barrier();
    GOMP_single_copy_start: () = {}, |_| acquire(team::point("copy"));
    GOMP_single_copy_end: (data) = release(team::point("copy")), |_| {};
    GOMP_critical_start: () = {}, |_| acquire(Point::of("critical"));
    GOMP_critical_end: () = release(Point::of("critical")), |_| {};
    GOMP_atomic_start: () = {}, |_| acquire(Point::of("atomic"));
    GOMP_atomic_end: () = release(Point::of("atomic")), |_| {};
    GOMP_ordered_start GOMP_doacross_wait: (a, b, c, d, e, f) = {}, |_| acquire(team::point("ordered"));
    GOMP_ordered_end GOMP_doacross_post: (counts) = release(team::point("ordered")), |_| {};
    GOMP_taskwait GOMP_taskwait_depend GOMP_taskgroup_end: (list) = {}, |_| acquire(ended_tasks());
    GOMP_critical_name_start omp_set_lock omp_set_lock_ omp_set_nest_lock omp_set_nest_lock_: (lock) =
        {}, |_| acquire(Point::of(lock));
    omp_test_lock omp_test_lock_ omp_test_nest_lock omp_test_nest_lock_: (lock) =
        {}, |is_taken| if is_taken as c_int != 0 { acquire(Point::of(lock)) };
    GOMP_critical_name_end omp_unset_lock omp_unset_lock_ omp_unset_nest_lock omp_unset_nest_lock_: (lock) =
        release(Point::of(lock)), |_| {};
}

/// Calls that start a team, by their arguments after the body and its data.
macro_rules! regions {
    ($($($name:ident)+: $arguments:tt;)*) => {$($(regions!(@one $name $arguments);)+)*};
    (@one $name:ident ($($argument:ident),*)) => {
        hooks! { "__wrap_", in_runtime;
            $name(body: Body, data: *mut c_void, $($argument: usize),*) -> () = |start| {
                parallel(body, data, 0, None, |body, data| start(body, data, $($argument),*))
            };
        }
    };
}

regions! {
    GOMP_parallel: (threads, flags);
    GOMP_parallel_loop_static GOMP_parallel_loop_dynamic GOMP_parallel_loop_guided
        GOMP_parallel_loop_nonmonotonic_dynamic
        GOMP_parallel_loop_nonmonotonic_guided: (threads, first, end, step, chunk, flags);
    GOMP_parallel_loop_runtime GOMP_parallel_loop_nonmonotonic_runtime GOMP_parallel_loop_maybe_nonmonotonic_runtime:
        (threads, first, end, step, flags);
}

/// Calls that make a task of each part of a loop.
macro_rules! task_loops {
    ($($name:ident)*) => {
        hooks! { "__wrap_", in_runtime; $(
            $name(body: Body, data: usize, copy: usize, size: usize, alignment: usize, flags: usize, tasks: usize,
                priority: usize, first: usize, end: usize, step: usize) -> () = |start| {
                start(task(body, false), data, copy, size, alignment, flags, tasks, priority, first, end, step);
                acquire(ended_tasks());
            };
        )*}
    };
}

task_loops!(GOMP_taskloop GOMP_taskloop_ull);

hooks! { "__wrap_", in_runtime;
    GOMP_parallel_reductions(body: Body, data: *mut c_void, threads: c_uint, flags: c_uint) -> c_uint = |start| {
        parallel(body, data, *data.cast(), None, |body, data| start(body, data, threads, flags))
    };
    GOMP_parallel_sections(body: Body, data: *mut c_void, threads: c_uint, count: c_uint, flags: c_uint) -> () =
        |start| {
        parallel(body, data, 0, Some(count), |body, data| start(body, data, threads, count, flags))
    };
    GOMP_sections_start(count: c_uint) -> c_uint = |start| {
        let first = start(count);
        deal_sections(count);
        next_section().unwrap_or(first)
    };
    GOMP_sections_next() -> c_uint = |next| next_section().unwrap_or_else(|| next());
    GOMP_task(body: Body, data: usize, copy: usize, size: usize, alignment: usize, is_deferred: usize, flags: usize,
        dependences: usize, priority: usize, event: usize) -> () = |start| {
        start(task(body, dependences != 0), data, copy, size, alignment, is_deferred, flags, dependences, priority,
            event)
    };
}
