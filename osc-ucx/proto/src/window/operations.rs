//! The general path of an operation: its checks, its wait for the epoch, and its way to the route.

use super::Window;
use crate::epoch::{Admission, Link};
use crate::memory::{Stream, is_within};
use crate::{Action, Error, Operation, Result, error};
use osc_data::Runs;

impl Window {
    /// Starts a put, a get or an accumulate-class operation. After an error, nothing has been written.
    ///
    /// An operation of no bytes does nothing, except that it still notifies.
    #[inline]
    pub fn issue(&self, rank: u32, displacement: i64, operation: &mut Operation) -> Result<()> {
        let (targets, origin) = (&self.targets, &self.targets.origin);
        let (link, admission) = self.admit(rank, displacement, operation)?;
        if operation.range.is_empty() && operation.counter.is_none() && admission != Admission::OnStream {
            return Ok(());
        }
        match admission {
            Admission::Now => {}
            Admission::AfterLock => self.passive().lock_for_lock_all(link)?,
            Admission::AfterPost if targets.keep_until_post(link, operation) => return Ok(()),
            Admission::AfterPost => link.await_post(origin),
            Admission::OnStream => return self.on_stream().record(link, operation),
            // No later call is bound to complete the operation.
            Admission::OutsideEpoch => return targets.transfer_now(link, operation),
        }
        // A notification also stands for the puts that streams have yet to do.
        if operation.counter.is_some() && link.uses_device() {
            targets.finish_stream_accesses()?;
        }
        let issued = origin.run(link.issue(origin, operation, targets.epoch(link)));
        targets.touch(link);
        issued
    }

    /// `MPIX_Put_notify_stream`: a notified put, which the stream does when it gets there.
    pub fn put_on_stream(&self, rank: u32, displacement: i64, mut operation: Operation, stream: Stream) -> Result<()> {
        assert!(operation.action == Action::Put && operation.counter.is_some(), "the operation is a notified put");
        let (link, admission) = self.admit(rank, displacement, &mut operation)?;
        if admission == Admission::AfterLock {
            self.passive().lock_for_lock_all(link)?;
        }
        self.on_stream().put(link, operation, stream)
    }

    /// Fails as [`Self::issue`] would, and moves nothing. It may ask the target whether the memory is attached.
    pub fn check(&self, rank: u32, displacement: i64, mut operation: Operation) -> Result<()> {
        let origin = &self.targets.origin;
        let (link, admission) = self.admit(rank, displacement, &mut operation)?;
        match admission {
            Admission::AfterLock => self.passive().lock_for_lock_all(link)?,
            Admission::AfterPost => link.await_post(origin),
            Admission::Now | Admission::OnStream | Admission::OutsideEpoch => {}
        }
        if origin.plan.is_dynamic() { origin.run(link.route.check_attached(origin, &operation)) } else { Ok(()) }
    }

    /// Checks the counter, the epoch and the range, and makes the operation's target relative to the window.
    #[inline(always)]
    fn admit(&self, rank: u32, displacement: i64, operation: &mut Operation) -> Result<(&Link, Admission)> {
        let link = self.targets.link(rank)?;
        if let Some(counter) = operation.counter.filter(|&counter| !self.may_notify(link, counter)) {
            self.check_counter(link, counter)?;
        }
        let admission = self.targets.check_epoch(link)?;
        if self.targets.origin.plan.is_dynamic() {
            operation.target.at = operation.target.at.wrapping_add_signed(displacement);
        } else if !operation.range.is_empty() {
            let at =
                displacement.checked_mul(link.unit as i64).and_then(|at| at.checked_add(operation.target.at as i64));
            let at = at.filter(|&at| is_inside(link.size, at, operation));
            operation.target.at = at.ok_or_else(|| out_of_range(link, displacement, operation))? as u64;
        }
        Ok((link, admission))
    }
}

#[inline(always)]
fn is_inside(size: u64, at: i64, operation: &Operation) -> bool {
    match operation.target.typed {
        // Neither number is above half of the range, so their sum cannot wrap.
        None => at >= 0 && at as u64 + operation.range.end as u64 <= size,
        Some(_) => is_within(size, at as u64, &operation.piece()),
    }
}

#[cold]
fn out_of_range(link: &Link, displacement: i64, operation: &Operation) -> Error {
    let span = operation.piece().span();
    let at = i128::from(displacement) * i128::from(link.unit) + i128::from(operation.target.at as i64);
    let (start, end) = (at + i128::from(span.start), at + i128::from(span.end));
    let (unit, size) = (link.unit, link.size);
    error!(
        Range,
        "bytes {start}..{end} (displacement {displacement}, unit {unit}) lie outside the target's {size} bytes"
    )
}
