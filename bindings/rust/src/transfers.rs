//! Notified puts, gets and accumulates. Each needs a passive-target epoch.

use std::ffi::c_int;

use mpi::collective::Operation;
use mpi::datatype::{Buffer, BufferMut};
use mpi::ffi::{MPI_Request, RSMPI_REQUEST_NULL};
use mpi::raw::AsRaw;
use mpi::request::{Request, Scope};

use crate::error::{check, output};
use crate::{Result, Target, Window, ffi};

/// Calls a function with the arguments in MPI's order: the buffers, the target, any operation, the counter, the rest.
macro_rules! transfer {
    ($function:ident(
        $($origin:ident,)? [$buffer:ident.$pointer:ident], $target:ident $(, $op:ident)?; $($rest:expr),*
    )) => {{
        // A buffer may own its datatype, which must then live until the call returns.
        let datatype = $buffer.as_datatype();
        let length = i64::from($buffer.count());
        let (count, target_type) = $target.layout_or(length, datatype.as_raw());
        ffi::$function(
            $($origin.pointer(), $origin.count().into(), $origin.as_datatype().as_raw(),)?
            $buffer.$pointer(), length, datatype.as_raw(),
            $target.rank, $target.displacement, count, target_type, $($op.as_raw(),)? $target.counter, $($rest),*
        )
    }};
}
pub(crate) use transfer;

/// # Safety
/// If `start` succeeds, it has stored an active request whose buffers live for `'a`.
pub(crate) unsafe fn request<'a, D: ?Sized, S: Scope<'a>>(
    scope: S,
    data: &'a D,
    start: impl FnOnce(&mut MPI_Request) -> c_int,
) -> Result<Request<'a, D, S>> {
    // SAFETY: the null request is a constant, and the caller promises the rest.
    unsafe { output(RSMPI_REQUEST_NULL, start).map(|started| Request::from_raw(started, data, scope)) }
}

/// The forms with a request. It completes when the buffers may be used again, which may be before the counter moves.
impl Window {
    /// `MPIX_Rput_notify`.
    pub fn immediate_put<'a, B: Buffer + ?Sized, S: Scope<'a>>(
        &self,
        scope: S,
        origin: &'a B,
        target: Target,
    ) -> Result<Request<'a, B, S>> {
        // SAFETY: the scope keeps the buffer borrowed until the request is complete.
        unsafe {
            request(scope, origin, |started| transfer!(MPIX_Rput_notify([origin.pointer], target; self.0, started)))
        }
    }

    /// `MPIX_Rget_notify`.
    pub fn immediate_get<'a, B: BufferMut + ?Sized, S: Scope<'a>>(
        &self,
        scope: S,
        result: &'a mut B,
        target: Target,
    ) -> Result<Request<'a, B, S>> {
        // SAFETY: the scope keeps the buffer borrowed until the request is complete.
        unsafe {
            let mut started = RSMPI_REQUEST_NULL;
            check(transfer!(MPIX_Rget_notify([result.pointer_mut], target; self.0, &mut started)))?;
            Ok(Request::from_raw(started, result, scope))
        }
    }

    /// `MPIX_Raccumulate_notify`. The operation is a predefined one.
    pub fn immediate_accumulate<'a, B: Buffer + ?Sized, S: Scope<'a>>(
        &self,
        scope: S,
        origin: &'a B,
        target: Target,
        op: impl Operation,
    ) -> Result<Request<'a, B, S>> {
        // SAFETY: the scope keeps the buffer borrowed until the request is complete.
        unsafe {
            request(
                scope,
                origin,
                |started| transfer!(MPIX_Raccumulate_notify([origin.pointer], target, op; self.0, started)),
            )
        }
    }

    /// `MPIX_Rget_accumulate_notify`. The operation is a predefined one.
    pub fn immediate_get_accumulate<'a, B: Buffer + ?Sized, R: BufferMut + ?Sized, S: Scope<'a>>(
        &self,
        scope: S,
        origin: &'a B,
        result: &'a mut R,
        target: Target,
        op: impl Operation,
    ) -> Result<Request<'a, R, S>> {
        // SAFETY: the scope keeps both buffers borrowed until the request is complete.
        unsafe {
            let mut started = RSMPI_REQUEST_NULL;
            check(transfer!(
                MPIX_Rget_accumulate_notify(origin, [result.pointer_mut], target, op; self.0, &mut started)
            ))?;
            Ok(Request::from_raw(started, result, scope))
        }
    }
}

/// The forms without a request, which cost less.
impl Window {
    /// `MPIX_Put_notify`.
    ///
    /// # Safety
    /// `origin` stays in place and unchanged until a flush or an unlock has completed the operation.
    pub unsafe fn put(&self, origin: &(impl Buffer + ?Sized), target: Target) -> Result<()> {
        // SAFETY: as the caller promises.
        check(unsafe { transfer!(MPIX_Put_notify([origin.pointer], target; self.0)) })
    }

    /// `MPIX_Get_notify`.
    ///
    /// # Safety
    /// `result` stays in place and unused until a flush or an unlock has completed the operation.
    pub unsafe fn get(&self, result: &mut (impl BufferMut + ?Sized), target: Target) -> Result<()> {
        // SAFETY: as the caller promises.
        check(unsafe { transfer!(MPIX_Get_notify([result.pointer_mut], target; self.0)) })
    }

    /// `MPIX_Accumulate_notify`.
    ///
    /// # Safety
    /// As for [`Self::put`].
    pub unsafe fn accumulate(&self, origin: &(impl Buffer + ?Sized), target: Target, op: impl Operation) -> Result<()> {
        // SAFETY: as the caller promises.
        check(unsafe { transfer!(MPIX_Accumulate_notify([origin.pointer], target, op; self.0)) })
    }

    /// `MPIX_Get_accumulate_notify`.
    ///
    /// # Safety
    /// As for [`Self::put`] and [`Self::get`].
    pub unsafe fn get_accumulate(
        &self,
        origin: &(impl Buffer + ?Sized),
        result: &mut (impl BufferMut + ?Sized),
        target: Target,
        op: impl Operation,
    ) -> Result<()> {
        // SAFETY: as the caller promises.
        check(unsafe { transfer!(MPIX_Get_accumulate_notify(origin, [result.pointer_mut], target, op; self.0)) })
    }
}
