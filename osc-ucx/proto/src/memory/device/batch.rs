//! Jobs that one GPU runs with one wait.
//!
//! Host memory passes through pinned staging: the CPU packs it when a job is added, and unpacks it after the wait.

use super::job::{Job, Operand};
use super::{Device, Gpu, Rectangle, is_same_gpu};
use crate::memory::{Area, Checked};
use crate::{Action, Result, Tuning};
use osc_data::Runs;
use std::collections::BTreeMap;
use std::sync::Arc;

/// Accumulates that touch different bytes of one target, so that one kernel does them in any order.
struct Stage {
    action: Action,
    rectangles: Vec<Rectangle>,
    /// The end of each span of addresses that they touch, by its start.
    touched: BTreeMap<u64, u64>,
}

impl Stage {
    fn admits(&self, job: &Job, target: &Operand) -> bool {
        let below = self.touched.range(..target.span.end).next_back();
        self.action == job.action && below.is_none_or(|(_, &end)| end <= target.span.start)
    }
}

pub(crate) struct Batch {
    gpu: Arc<dyn Gpu>,
    /// Puts and gets that have not started. They need no order.
    copies: Vec<Rectangle>,
    copied_bytes: usize,
    /// The accumulates on each rank, in order.
    stages: BTreeMap<u32, Vec<Stage>>,
    accumulates: usize,
    staging: Option<Area>,
    staged_bytes: usize,
    /// The CPU copies these out of the staging at the end.
    deliveries: Vec<Rectangle>,
    /// The GPU may be using the memory.
    is_running: bool,
}

impl Batch {
    pub fn new(gpu: Arc<dyn Gpu>) -> Self {
        let (copies, stages, deliveries) = Default::default();
        let (copied_bytes, accumulates, staged_bytes) = (0, 0, 0);
        Self {
            gpu,
            copies,
            copied_bytes,
            stages,
            accumulates,
            staging: None,
            staged_bytes,
            deliveries,
            is_running: false,
        }
    }

    pub fn has_room_for(&self, job: &Job) -> bool {
        is_same_gpu(&self.gpu, &job.gpu)
            && self.staged_bytes + job.sides.iter().map(Operand::staged_bytes).sum::<usize>() <= Tuning::STAGE_BYTES
            && self.accumulates < Tuning::DEVICE_BLOCKS
    }

    /// Adds a job that it has room for. An accumulate-class one names the rank whose lock it needs.
    pub fn add(&mut self, mut job: Job, locked_rank: Option<u32>) -> Result<()> {
        assert!(self.has_room_for(&job));
        for (index, side) in job.sides.iter_mut().enumerate().filter(|(_, side)| side.staged_bytes() != 0) {
            *side = self.stage(side, index == 1)?;
        }
        let Some(rank) = locked_rank else {
            job.append_to(&mut self.copies);
            self.copied_bytes += job.sides[0].bytes;
            return Ok(());
        };
        let (stages, target) = (self.stages.entry(rank).or_default(), &job.sides[job.target_side]);
        if !stages.last().is_some_and(|stage| stage.admits(&job, target)) {
            stages.push(Stage { action: job.action, rectangles: Vec::new(), touched: BTreeMap::new() });
        }
        let stage = stages.last_mut().expect("there is a stage");
        stage.touched.insert(target.span.start, target.span.end);
        job.append_to(&mut stage.rectangles);
        self.accumulates += job.sides.iter().map(|side| side.runs.len()).max().unwrap_or(1);
        Ok(())
    }

    /// Returns the packed stand-in for some host memory.
    fn stage(&mut self, host: &Operand, is_input: bool) -> Result<Operand> {
        let staging = match &self.staging {
            Some(staging) => staging,
            None => self.staging.insert(self.gpu.staging()?),
        };
        let first = staging.block(self.staged_bytes as u64, host.bytes).expect("the batch has room");
        let packed = Operand::packed(first as u64, host.bytes);
        self.staged_bytes += host.staged_bytes();
        if is_input {
            let mut copies = Vec::new();
            Rectangle::pair([&packed.runs, &host.runs, &[]], &mut copies);
            // SAFETY: one side is a checked operand, and the other lies in the staging, where nothing else uses it.
            copies.iter().for_each(|copy| unsafe { copy.copy_on_host() });
        } else {
            Rectangle::pair([&host.runs, &packed.runs, &[]], &mut self.deliveries);
        }
        Ok(packed)
    }

    /// Whether the puts and gets are so many or so large that they should not wait for a flush.
    pub fn is_worth_starting(&self) -> bool {
        self.copied_bytes >= Tuning::DEVICE_START_BYTES || self.copies.len() >= Tuning::DEVICE_BLOCKS
    }

    pub fn start_copies(&mut self) -> Result<()> {
        self.copied_bytes = 0;
        let copies = std::mem::take(&mut self.copies);
        self.start(Action::Put, &copies)
    }

    /// Starts the accumulates on a rank. The caller holds its accumulate lock until the next [`Self::synchronize`] is over.
    pub fn start_accumulates(&mut self, rank: u32) -> Result<()> {
        let stages = self.stages.remove(&rank).unwrap_or_default();
        stages.iter().try_for_each(|stage| self.start(stage.action, &stage.rectangles))
    }

    fn start(&mut self, action: Action, rectangles: &[Rectangle]) -> Result<()> {
        if rectangles.is_empty() {
            return Ok(());
        }
        self.is_running = true;
        // SAFETY: a job's sides are valid and aligned, and `add` has staged those on the host. A wait comes before the
        // operations count as complete, and before the staging is dropped.
        unsafe { self.gpu.start(self.gpu.own_stream(), action, rectangles) }
    }

    pub fn synchronize(&mut self) -> Result<()> {
        if std::mem::take(&mut self.is_running) { self.gpu.synchronize(self.gpu.own_stream()) } else { Ok(()) }
    }

    /// Waits, and hands the results to the host. All work must have started.
    pub fn finish(mut self) -> Result<()> {
        assert!(self.copies.is_empty() && self.stages.is_empty(), "all work has started");
        self.synchronize()?;
        // SAFETY: each goes from the staging, which the GPU has filled, to a checked operand.
        self.deliveries.iter().for_each(|copy| unsafe { copy.copy_on_host() });
        Ok(())
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        _ = self.synchronize();
    }
}

/// Has a GPU do `action` on device memory, with a packed source and result on the host, and waits for that. It gives
/// None, and has done nothing, if no GPU can.
///
/// # Safety
/// As for [`Checked::perform_raw`].
#[inline(never)]
pub(crate) unsafe fn perform_at_once(
    device: &dyn Device,
    target: &Checked<impl Runs>,
    action: Action,
    source: *const u8,
    result: *mut u8,
) -> Option<Result<()>> {
    let target = Operand::of(target)?;
    // The driver copies one block as fast as staging would.
    if !action.is_atomic() && matches!(target.runs[..], [run] if run.count == 1) {
        return None;
    }
    let source = Operand::packed(source as u64, action.source_bytes(target.bytes));
    let result = Operand::packed(result as u64, action.result_bytes(target.bytes));
    let job = Job::new(device, action, action.current_environment(), [target, source, result])?;
    let mut batch = Batch::new(job.gpu.clone());
    batch.add(job, Some(0)).ok()?;
    Some(batch.start_accumulates(0).and_then(|()| batch.finish()))
}
