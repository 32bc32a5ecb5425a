//! The host's progress engine.

use ffi_headers::mca;

/// Returns how many events it handled. It can run on several threads at once, inside any MPI call that waits, and
/// just after [`unregister`]. It must not call [`drive`] or wait in MPI.
pub type Callback = mca::opal_progress_callback_t;

/// Has the host's progress call `callback`. Registering twice is harmless. Do it early: the host grows its table
/// without regard for other threads.
pub fn register(callback: Callback) {
    // SAFETY: this library is never unloaded.
    unsafe { mca::opal_progress_register(callback) };
}

/// Undoes [`register`].
pub fn unregister(callback: Callback) {
    // SAFETY: an unknown callback is ignored.
    unsafe { mca::opal_progress_unregister(callback) };
}

/// Runs every progress callback once, this component's too.
#[inline]
pub fn drive() {
    // SAFETY: it takes no arguments.
    unsafe { mca::opal_progress() }
}

/// Whether the host yields the CPU when idle, as when it is oversubscribed. It is set only after the component's init.
#[inline]
pub fn yields_when_idle() -> bool {
    // SAFETY: the host writes the flag only while it starts.
    unsafe { mca::opal_progress_yield_when_idle }
}
