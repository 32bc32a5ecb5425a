//! Lets any thread call the driver, and leaves it as it was.

use super::api::{self, Api, Context, Status};
use super::driver::Cuda;
use osc_proto::{Result, error};
use std::any::Any;
use std::ffi::c_int;
use std::marker::PhantomData;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;

/// Set once UCX holds device memory.
static USED_BY_UCX: OnceLock<&'static Cuda> = OnceLock::new();

/// Prepares the thread for calls of UCX, which may call the driver. Before 1.19, UCX cannot find a context by itself.
#[inline]
pub fn context_for_ucx() -> Option<Current> {
    let cuda = USED_BY_UCX.get()?;
    if common_ucx::version() < (1, 19, 0) && cuda.thread_context().is_none() {
        return cuda.enter(cuda.last_context.load(Relaxed)).ok();
    }
    Some(cuda.relax())
}

/// While this lives, the thread's calls break no other thread's capture of a graph. It may also hold a context.
pub struct Current {
    api: &'static Api,
    capture_mode: Option<c_int>,
    has_context: bool,
    _on_this_thread: PhantomData<*const ()>,
}

impl Drop for Current {
    fn drop(&mut self) {
        // SAFETY: these undo what `relax` and `enter` have done on this thread.
        unsafe {
            _ = self.has_context.then(|| (self.api.pop_context)(&mut 0));
            _ = self.capture_mode.map(|mut mode| (self.api.exchange_capture_mode)(&mut mode));
        }
    }
}

impl Cuda {
    pub fn note_use_by_ucx(&'static self) {
        USED_BY_UCX.get_or_init(|| self);
        common_ucx::surround_progress(|progress| {
            let _context = context_for_ucx();
            progress();
        });
    }

    fn relax(&'static self) -> Current {
        let mut mode = api::CAPTURE_MODE_RELAXED;
        // SAFETY: the mode is an input and an output.
        let is_changed = unsafe { (self.api.exchange_capture_mode)(&mut mode) } == Status::SUCCESS;
        let capture_mode = is_changed.then_some(mode);
        Current { api: &self.api, capture_mode, has_context: false, _on_this_thread: PhantomData }
    }

    pub(super) fn enter(&'static self, context: Context) -> Result<Current> {
        let mut current = self.relax();
        // SAFETY: the context is one that the driver has given.
        unsafe { (self.api.push_context)(context) }.check("cuCtxPushCurrent")?;
        current.has_context = true;
        Ok(current)
    }

    /// Has `undo` run in `context` when the result is dropped, unless a reset of the device has undone everything.
    pub(super) fn on_drop(
        &'static self,
        context: Context,
        undo: impl FnOnce(&'static Api) + Send + Sync + 'static,
    ) -> impl Any + Send + Sync {
        scopeguard::guard(self.identity_of(context), move |identity| {
            if let (true, Ok(_current)) = (self.identity_of(context) == identity, self.enter(context)) {
                undo(&self.api);
            }
        })
    }

    pub(super) fn thread_context(&self) -> Option<Context> {
        let mut context = 0;
        // SAFETY: it is an output.
        (unsafe { (self.api.current_context)(&mut context) } == Status::SUCCESS && context != 0).then_some(context)
    }

    /// A context that the program uses. A new one would take hundreds of MiB, perhaps on a GPU of another rank.
    pub(super) fn known_context(&self) -> Result<Context> {
        let context = self.thread_context().or(Some(self.last_context.load(Relaxed)).filter(|&context| context != 0));
        context.ok_or_else(|| error!(Other, "this rank uses no GPU"))
    }

    pub(super) fn primary_context(&self, number: c_int) -> Result<Context> {
        let mut contexts = self.primary_contexts.lock();
        if let Some(&context) = contexts.get(&number) {
            return Ok(context);
        }
        let (mut device, mut context) = (0, 0);
        // SAFETY: both are outputs.
        unsafe {
            (self.api.get_device)(&mut device, number).check("cuDeviceGet")?;
            (self.api.retain_primary_context)(&mut context, device).check("cuDevicePrimaryCtxRetain")?;
        }
        contexts.insert(number, context);
        Ok(context)
    }
}
