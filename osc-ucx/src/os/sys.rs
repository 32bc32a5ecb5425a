//! Clocks, cores, signals, scheduling, exit and random numbers.

/// Nanoseconds on the monotonic clock.
pub fn now() -> u64 {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// Unlike the affinity mask, this does not shrink when ranks are bound.
pub fn online_cores() -> usize {
    // SAFETY: sysconf takes no pointer.
    unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) as usize }
}

/// Blocks, in the calling thread, every signal but those of its own faults.
pub fn leave_signals_to_the_program() {
    let mut blocked = std::mem::MaybeUninit::uninit();
    // SAFETY: sigfillset initialises the set before the other calls read it.
    unsafe {
        libc::sigfillset(blocked.as_mut_ptr());
        for fault in [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL] {
            libc::sigdelset(blocked.as_mut_ptr(), fault);
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, blocked.as_ptr(), std::ptr::null_mut());
    }
}

/// A number that no other process or call has.
pub fn random_id() -> u64 {
    use std::hash::{BuildHasher, RandomState};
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
