//! Clocks, cores, signals, scheduling, exit, hashes and random numbers.

use std::ffi::{c_int, c_void};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash, RandomState};
use std::mem::MaybeUninit;

/// Nanoseconds on the monotonic clock.
pub fn now() -> u64 {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// The nanoseconds for which this thread has run. Unlike [`now`], it takes a system call.
pub fn thread_cpu_ns() -> u64 {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// Unlike the affinity mask, this does not shrink when ranks are bound.
pub fn online_cores() -> usize {
    // SAFETY: sysconf takes no pointer.
    unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) as usize }
}

/// Runs `start` with every signal blocked but those of a thread's own faults. Threads that it starts inherit that, so
/// no handler of the program ever runs on one, and none takes a signal that the program waits for.
pub fn without_signals<T>(start: impl FnOnce() -> T) -> T {
    let (mut blocked, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: sigfillset initialises the first set before the other calls read it.
    unsafe {
        libc::sigfillset(blocked.as_mut_ptr());
        for fault in [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGTRAP, libc::SIGSYS] {
            libc::sigdelset(blocked.as_mut_ptr(), fault);
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, blocked.as_ptr(), before.as_mut_ptr());
    }
    let value = start();
    // SAFETY: the call above has filled the set.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), std::ptr::null_mut()) };
    value
}

/// False at a limit such as `ulimit -u` or a control group's `pids.max`.
pub fn can_start_thread() -> bool {
    without_signals(|| std::thread::Builder::new().spawn(|| ())).is_ok_and(|thread| thread.join().is_ok())
}

/// The size of all thread-local variables of the program and its libraries. The C library takes it out of each stack.
pub fn thread_local_bytes() -> usize {
    unsafe extern "C" fn add(object: *mut libc::dl_phdr_info, _: usize, sum: *mut c_void) -> c_int {
        // SAFETY: the loader passes an object with so many headers, and the sum is the one below.
        unsafe {
            let headers = (0..usize::from((*object).dlpi_phnum)).map(|index| *(*object).dlpi_phdr.add(index));
            let locals = headers.filter(|header| header.p_type == libc::PT_TLS);
            *sum.cast::<usize>() += locals.map(|header| header.p_memsz as usize).sum::<usize>();
        }
        0
    }
    let mut sum = 0usize;
    // SAFETY: the callback runs only during the call.
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut sum).cast()) };
    sum
}

/// A hash that is the same in every process.
pub fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}

/// A number that no other process or call has.
pub fn random_id() -> u64 {
    RandomState::new().hash_one((std::process::id(), std::time::SystemTime::now()))
}

/// Asks for a time slice of its own for the calling thread. Linux before 6.12 ignores that.
pub fn shorten_time_slice(nanoseconds: u64) {
    // SAFETY: zeros are valid attributes, and both calls are given their size.
    unsafe {
        let mut attributes: libc::sched_attr = std::mem::zeroed();
        let is_read = libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attributes, size_of_val(&attributes), 0) == 0;
        if is_read && attributes.sched_policy == libc::SCHED_OTHER as u32 {
            attributes.sched_runtime = nanoseconds;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0);
        }
    }
}

/// Has `handler` run when the process exits, before the libraries' destructors.
pub fn at_exit(handler: extern "C" fn()) {
    // SAFETY: this library is never unloaded.
    unsafe { libc::atexit(handler) };
}
