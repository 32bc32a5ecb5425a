//! An operation in the form that a GPU runs.

use super::{Device, Gpu, Rectangle, is_same_gpu};
use crate::memory::{Buffer, Checked, Operation, Piece, Space};
use crate::{Action, Tuning};
use float_env::Environment;
use osc_data::{Op, Run, Runs};
use smallvec::SmallVec;
use std::ops::Range;
use std::sync::Arc;

/// Checked memory. The offsets of its runs are addresses.
#[derive(Default)]
pub(super) struct Operand {
    pub runs: SmallVec<[Run; 1]>,
    pub bytes: usize,
    pub span: Range<u64>,
    pub is_on_host: bool,
}

impl Operand {
    /// None for a layout whose list of runs would take too much memory.
    pub fn of(memory: &Checked<impl Runs>) -> Option<Self> {
        let ((at, layout), mut runs) = (memory.layout(), SmallVec::new());
        layout.for_each(|run| {
            if runs.len() <= Tuning::DEVICE_BLOCKS {
                runs.push(Run { offset: run.offset.wrapping_add(at as i64), ..run });
            }
        });
        let span = at.wrapping_add_signed(layout.span().start)..at.wrapping_add_signed(layout.span().end);
        let operand = Self { runs, bytes: layout.bytes(), span, is_on_host: memory.is_local() };
        (operand.runs.len() <= Tuning::DEVICE_BLOCKS).then_some(operand)
    }

    pub fn packed(address: u64, bytes: usize) -> Self {
        let runs = (bytes != 0).then(|| Run::block(address as i64, bytes)).into_iter().collect();
        Self { runs, bytes, span: address..address + bytes as u64, is_on_host: true }
    }

    fn is_aligned(&self, alignment: usize) -> bool {
        let edges = |run: &Run| run.offset as usize | run.len | if run.count > 1 { run.stride as usize } else { 0 };
        self.runs.iter().all(|run| edges(run).is_multiple_of(alignment))
    }

    /// What it takes of a batch's staging, through which host memory passes.
    pub fn staged_bytes(&self) -> usize {
        if self.is_on_host { self.bytes.next_multiple_of(Tuning::STAGE_ALIGNMENT) } else { 0 }
    }
}

/// Its memory stays valid until the operation is complete, if whoever runs it keeps the target's area.
pub(crate) struct Job {
    pub(super) gpu: Arc<dyn Gpu>,
    /// A put stands for any copy.
    pub(super) action: Action,
    /// These are `to`, `from` and `fetched` of its rectangles.
    pub(super) sides: [Operand; 3],
    /// Which of them is the operation's target.
    pub(super) target_side: usize,
}

impl Job {
    /// None unless one GPU can do all of the operation.
    pub fn plan<'a>(device: &'a dyn Device, target: &Checked<'a, Piece<'a>>, operation: &Operation) -> Option<Self> {
        let Operation { action, range, source, result, environment, .. } = operation;
        let operand = |buffer: &Buffer, bytes| match bytes {
            0 => Some(Operand::default()),
            _ if buffer.is_on_device() => Operand::of(&buffer.part(Space::Foreign(device), range.start, bytes)),
            _ => Operand::of(&buffer.part(Space::Local, range.start, bytes)),
        };
        let source = operand(source, action.source_bytes(range.len()))?;
        let result = operand(result, action.result_bytes(range.len()))?;
        Self::new(device, *action, *environment, [Operand::of(target)?, source, result])
    }

    pub(super) fn new(
        device: &dyn Device,
        action: Action,
        environment: Environment,
        [target, source, result]: [Operand; 3],
    ) -> Option<Self> {
        let target_side = usize::from(!action.writes());
        let (action, sides) = match action {
            _ if action.is_atomic() && target.is_on_host => return None,
            // The kernel finds the value to compare with behind the new one, as staging packs them.
            Action::CompareSwap(_) if !source.is_on_host => return None,
            Action::Accumulate(reduction) if reduction.op() == Op::NoOp => return None,
            Action::Accumulate(reduction) if reduction.op() == Op::Replace => (Action::Put, [target, source, result]),
            _ if !action.writes() => (Action::Put, [result, target, source]),
            _ => (action, [target, source, result]),
        };
        let on_device = || sides.iter().filter(|side| !side.is_on_host && side.bytes != 0);
        let mut gpus = on_device().map(|side| device.gpu_at(side.span.clone()));
        let gpu = gpus.next()??;
        let is_possible = gpus.all(|other| other.is_some_and(|other| is_same_gpu(&gpu, &other)))
            && sides.iter().map(Operand::staged_bytes).sum::<usize>() <= Tuning::STAGE_BYTES;
        // A GPU rounds to nearest and keeps tiny numbers, whatever the caller's CPU is set to.
        let can_compute =
            |alignment| environment == Environment::default() && on_device().all(|it| it.is_aligned(alignment));
        (is_possible && (action == Action::Put || gpu.alignment_for(action).is_some_and(can_compute))).then_some(Self {
            gpu,
            action,
            sides,
            target_side,
        })
    }

    pub fn gpu(&self) -> &Arc<dyn Gpu> {
        &self.gpu
    }

    /// Whether it is a copy that `gpu` does without the host.
    pub fn is_copy_within(&self, gpu: &Arc<dyn Gpu>) -> bool {
        self.action == Action::Put
            && is_same_gpu(&self.gpu, gpu)
            && self.sides.iter().all(|side| side.staged_bytes() == 0)
    }

    /// Appends the rectangles of a job that needs no staging.
    pub fn append_to(&self, rectangles: &mut Vec<Rectangle>) {
        Rectangle::pair(self.sides.each_ref().map(|side| &side.runs[..]), rectangles);
    }
}
