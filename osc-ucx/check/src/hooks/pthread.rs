//! POSIX threads, on which those of C++ rest too.
//!
//! Locks are followed only where the linker hands over the program's own calls. Libraries take theirs even inside
//! `malloc`, where the checker cannot run. The rest is also called by the C++ library, so it is displaced everywhere.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::{CStr, c_int, c_uint, c_void};
use std::sync::Mutex;

use libc::pthread_t;

use crate::entry;
use crate::team;
use crate::thread::{self, Point, UNKNOWN_END, acquire, release};

type Routine = unsafe extern "C-unwind" fn(*mut c_void) -> *mut c_void;
type Initialiser = unsafe extern "C-unwind" fn();

/// For each barrier, how many threads it waits for, and how many have reached it so far.
static BARRIERS: Mutex<BTreeMap<usize, (u64, u64)>> = Mutex::new(BTreeMap::new());

thread_local! {
    static ONCE: Cell<Option<(usize, Initialiser)>> = const { Cell::new(None) };
}

struct Birth {
    routine: Routine,
    argument: *mut c_void,
    parent: Point,
}

unsafe extern "C-unwind" fn run_thread(birth: *mut c_void) -> *mut c_void {
    // SAFETY: this is the box from `pthread_create`, with the program's routine and its argument.
    unsafe {
        let Birth { routine, argument, parent } = *Box::from_raw(birth.cast());
        thread::note_birth(parent, Point::of(libc::pthread_self()));
        routine(argument)
    }
}

/// The threads of an OpenMP library run the program only as members of teams.
fn is_of_openmp(routine: Routine) -> bool {
    // SAFETY: any address may be asked about. The name stays null, or becomes a C string.
    unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        libc::dladdr(routine as _, &mut found);
        let file = (!found.dli_fname.is_null()).then(|| CStr::from_ptr(found.dli_fname).to_string_lossy());
        file.is_some_and(|file| ["/libgomp", "/libomp", "/libiomp"].iter().any(|name| file.contains(name)))
    }
}

unsafe extern "C-unwind" fn run_once() {
    if let Some((control, initialise)) = ONCE.get() {
        // SAFETY: this is the routine that the program has given to `pthread_once`.
        unsafe { initialise() };
        release(Point::of(control));
    }
}

/// Learns of the earlier holders if a lock or a semaphore has been taken.
fn taken(object: usize, code: c_int) -> c_int {
    if code == 0 {
        acquire(Point::of(object));
    }
    code
}

/// Rows of calls that take an object, and of calls that give it up.
macro_rules! locks {
    ($($take:ident($($argument:ident),*))*; $($give_up:ident)*) => {
        hooks! { "__wrap_", entry::in_libc;
            $($take(object: usize $(, $argument: usize)*) -> c_int =
                |take| taken(object, take(object $(, $argument)*));)*
            $($give_up(object: usize) -> c_int = |give_up| {
                release(Point::of(object));
                give_up(object)
            };)*
        }
    };
}

locks! {
    pthread_mutex_lock() pthread_mutex_trylock() pthread_mutex_timedlock(limit)
    pthread_rwlock_rdlock() pthread_rwlock_tryrdlock() pthread_rwlock_timedrdlock(limit)
    pthread_rwlock_wrlock() pthread_rwlock_trywrlock() pthread_rwlock_timedwrlock(limit)
    pthread_spin_lock() pthread_spin_trylock() sem_wait() sem_trywait() sem_timedwait(limit);
    pthread_mutex_unlock pthread_rwlock_unlock pthread_spin_unlock sem_post
}

/// A wait for a condition gives its mutex up, and takes it again.
fn waiting(mutex: usize, wait: impl FnOnce() -> c_int) -> c_int {
    release(Point::of(mutex));
    let code = wait();
    acquire(Point::of(mutex));
    code
}

hooks! { "", entry::in_libc;
    pthread_create(new: usize, attributes: usize, routine: Routine, argument: *mut c_void) -> c_int = |create| {
        let parent = Point::of(team::new_number());
        if is_of_openmp(routine) || !thread::fork(parent) {
            return create(new, attributes, routine, argument);
        }
        create(new, attributes, run_thread, Box::into_raw(Box::new(Birth { routine, argument, parent })).cast())
    };
    pthread_join(ended: pthread_t, result: usize) -> c_int = |join| {
        let code = join(ended, result);
        if code == 0 {
            thread::join([Point::of(ended), UNKNOWN_END]);
        }
        code
    };
    pthread_cond_wait(condition: usize, mutex: usize) -> c_int = |wait| waiting(mutex, || wait(condition, mutex));
    pthread_cond_timedwait(condition: usize, mutex: usize, limit: usize) -> c_int =
        |wait| waiting(mutex, || wait(condition, mutex, limit));
    pthread_cond_clockwait(condition: usize, mutex: usize, clock: c_int, limit: usize) -> c_int = |wait| {
        waiting(mutex, || wait(condition, mutex, clock, limit))
    };
}

hooks! { "__wrap_", entry::in_libc;
    pthread_once(control: usize, initialise: Initialiser) -> c_int = |once| {
        if !thread::are_several() {
            return once(control, initialise);
        }
        ONCE.set(Some((control, initialise)));
        taken(control, once(control, run_once))
    };
    pthread_barrier_init(barrier: usize, attributes: usize, count: c_uint) -> c_int = |init| {
        BARRIERS.lock().expect("a panic ends the process").insert(barrier, (count.max(1).into(), 0));
        init(barrier, attributes, count)
    };
    // Rounds take turns at two points, since a fast thread reaches the next before a slow one has left this.
    pthread_barrier_wait(barrier: usize) -> c_int = |wait| {
        let round = BARRIERS.lock().expect("a panic ends the process").get_mut(&barrier).map(|(count, reached)| {
            *reached += 1;
            (*reached - 1) / *count % 2
        });
        let point = Point::of((barrier, round));
        release(point);
        let code = wait(barrier);
        acquire(point);
        code
    };
}
