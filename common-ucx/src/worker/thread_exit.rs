//! Code that runs when a thread ends.
//!
//! The destructor of a `thread_local!` does not do for that. It never runs if the value is first used in the destructor
//! of a pthread key. And it runs at `exit` in a forked child, where the locks of the parent's other threads stay held.

use std::ffi::c_void;
use std::sync::LazyLock;

/// None if the process has no key left, in which case no action runs.
static KEY: LazyLock<Option<libc::pthread_key_t>> = LazyLock::new(|| {
    let mut key = 0;
    // SAFETY: the output is valid, and the destructor gets only the values that `at_thread_exit` sets.
    (unsafe { libc::pthread_key_create(&mut key, Some(run)) } == 0).then_some(key)
});

/// Has `action` run when the calling thread ends, in place of any earlier one. A thread that is ending may ask again.
///
/// A library that uses this must never be unloaded.
pub(crate) fn at_thread_exit(action: fn()) {
    if let Some(key) = *KEY {
        // SAFETY: the key is never deleted.
        unsafe { libc::pthread_setspecific(key, action as *const c_void) };
    }
}

unsafe extern "C" fn run(action: *mut c_void) {
    // SAFETY: the key's value is a function of this type.
    (unsafe { std::mem::transmute::<*mut c_void, fn()>(action) })();
}
