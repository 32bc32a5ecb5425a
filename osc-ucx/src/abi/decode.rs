//! The general path of the data calls: checks any datatypes and buffers, and issues the operation.

use super::module::Module;
use crate::device::{Device, context_for_ucx};
use crate::window::LOWEST_ADDRESS;
use ffi_headers::mpi::{MPI_Datatype, MPI_Op};
use ompi_host::datatype::{self, Datatype};
use osc_data::{Element, Op, Reduction, Runs};
use osc_proto::memory::{Block, Buffer, Foreign, Place, Stream};
use osc_proto::window::Plain;
use osc_proto::{Action, Error, Habit, Operation, Result, Tuning, error};
use std::ffi::{c_int, c_void};

/// The origin or result arguments of a call. Like [`Target`], it is part of the interface of notified access.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Side {
    pub address: *const c_void,
    pub count: i64,
    pub datatype: MPI_Datatype,
}

/// The target arguments of a call.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Target {
    pub rank: c_int,
    pub displacement: i64,
    pub count: i64,
    pub datatype: MPI_Datatype,
}

impl Target {
    /// The rank and the displacement.
    #[inline(always)]
    pub fn place(self) -> (c_int, i64) {
        (self.rank, self.displacement)
    }
}

/// One side, with its datatype decoded.
#[derive(Default)]
struct Data {
    place: Place,
    bytes: usize,
    /// None for a mix of elements, or none at all.
    element: Option<Element>,
    /// The lowest address and the highest.
    first: u64,
    last: u64,
}

/// The unsafe functions take the arguments of the running call, whose handles are alive.
impl Data {
    #[inline(always)]
    unsafe fn new(role: &str, Side { address, count, datatype: handle }: Side) -> Result<Self> {
        let at = address as u64;
        let count = usize::try_from(count).map_err(|_| error!(Count, "the {role} count is {count}"))?;
        match datatype::dense(handle) {
            Some(element) => {
                let bytes = count.checked_mul(element.size()).filter(|&bytes| bytes <= isize::MAX as usize);
                let bytes = bytes.ok_or_else(|| too_large(role, count))?;
                Ok(Self {
                    place: Place::block(at),
                    bytes,
                    element: Some(element),
                    first: at,
                    last: at.wrapping_add(bytes as u64).wrapping_sub(1),
                })
            }
            None if count == 0 => Ok(Self::default()),
            // SAFETY: the handle is an argument of the call.
            None => Self::derived(role, at, count, unsafe { Datatype::from_raw(handle) }),
        }
    }

    #[inline(never)]
    fn derived(role: &str, at: u64, count: usize, datatype: Datatype<'_>) -> Result<Self> {
        let layout = datatype::layout(datatype).map_err(|cause| error!(Type, "{role}: {cause}"))?;
        let (bytes, span) = layout.measure(count).ok_or_else(|| too_large(role, count))?;
        let element = layout.element();
        let [first, last] = [span.start, span.end.wrapping_sub(1)].map(|edge| at.wrapping_add_signed(edge));
        Ok(Self { place: Place::typed(at, layout, count), bytes, element, first, last })
    }

    #[inline(always)]
    unsafe fn of_buffer(role: &str, side: Side) -> Result<Self> {
        // SAFETY: as the caller promises.
        let data = unsafe { Self::new(role, side) }?;
        if data.bytes != 0 && data.first < LOWEST_ADDRESS {
            return Err(error!(Buffer, "the {role} buffer of {} bytes starts at address {}", data.bytes, data.first));
        }
        Ok(data)
    }

    #[inline(always)]
    unsafe fn of_target(target: Target) -> Result<Self> {
        // SAFETY: as the caller promises.
        unsafe {
            Self::new("target", Side { address: std::ptr::null(), count: target.count, datatype: target.datatype })
        }
    }

    /// A datatype with absolute addresses can join memory of both kinds, which the device's copies can cope with.
    fn is_on(&self, device: &Device) -> Result<bool> {
        let is_typed = self.place.typed.is_some();
        if self.bytes == 0 || !is_typed {
            return Ok(self.bytes != 0 && device.holds(self.first)?);
        }
        let mut found = Ok(device.holds(self.first)? || device.holds(self.last)?);
        if self.last.wrapping_sub(self.first) > Tuning::DEVICE_PAGE_BYTES && matches!(found, Ok(false)) {
            self.place.piece(0, self.bytes).all(|run| {
                let last = run.offset.wrapping_add(run.stride.wrapping_mul(run.count as i64 - 1));
                let holds = |offset| device.holds(self.place.at.wrapping_add_signed(offset));
                // Two or three fields can happen to be evenly spaced.
                let middle = run.offset.wrapping_add(if run.count > 1 { run.stride } else { 0 });
                found = holds(run.offset).and_then(|is| Ok(is || holds(middle)? || holds(last)?));
                matches!(found, Ok(false))
            });
        }
        found
    }

    /// # Safety
    /// The data is a buffer of the call.
    #[inline(always)]
    unsafe fn into_buffer(self, device: Option<&Device>) -> Result<Buffer> {
        let is_on_device = device.map_or(Ok(false), |device| self.is_on(device))?;
        // SAFETY: MPI obliges the user to keep a buffer until its operation is complete at the origin.
        Ok(unsafe { Buffer::new(self.place, self.bytes) }.on_device(is_on_device))
    }
}

#[cold]
fn too_large(role: &str, count: usize) -> Error {
    error!(Count, "{count} of the {role} datatype are too large")
}

/// As for send and receive, the receiving side may be the longer one.
#[inline(always)]
fn check_fit((sender, sent): (&str, &Data), (receiver, room): (&str, &Data)) -> Result<()> {
    if sent.bytes <= room.bytes {
        return Ok(());
    }
    Err(error!(Type, "the {sender}'s {} bytes do not fit the {receiver}'s {}", sent.bytes, room.bytes))
}

/// Issues an operation on the first `bytes` of the target.
#[inline(always)]
unsafe fn issue(
    module: &Module,
    action: Action,
    to: Target,
    target: Place,
    range: std::ops::Range<usize>,
    [source, result]: [Data; 2],
    counter: Option<u32>,
) -> Result<()> {
    let device = module.device.as_deref();
    // Many derived datatypes are one block, which can take the way of plain data.
    let is_plain = [&target, &source.place, &result.place].iter().all(|place| place.typed.is_none());
    if is_plain && device.is_none() && target.at == 0 && range.start == 0 && range.end != 0 {
        let (source, result) = (source.place.at as *const u8, result.place.at as *mut u8);
        // SAFETY: as below, and with no device both are host memory.
        return unsafe { issue_plain(module, to, Plain { action, bytes: range.end, source, result, counter }) };
    }
    // SAFETY: both are buffers of the call.
    let (source, result) = unsafe { (source.into_buffer(device)?, result.into_buffer(device)?) };
    let mut operation = Operation::new(action, target, range, source, result).notifying(counter);
    // UCX needs the device's context for device memory, and also for managed memory, which it copies by the driver.
    let _lent = device.filter(|_| operation.has_device_buffer()).map(Device::lend_to_ucx);
    let _context = device.filter(|_| !operation.has_device_buffer()).and_then(|_| context_for_ucx());
    module.window.issue(to.rank as u32, to.displacement, &mut operation)
}

#[inline(never)]
unsafe fn issue_plain(module: &Module, to: Target, plain: Plain) -> Result<()> {
    // SAFETY: as the caller promises.
    unsafe { module.window.issue_plain(to.rank as u32, to.displacement, plain) }
}

#[inline(never)]
pub unsafe fn put(module: &Module, origin: Side, to: Target, counter: Option<u32>) -> Result<()> {
    // SAFETY: the arguments are the call's.
    let (source, target) = unsafe { (Data::of_buffer("origin", origin)?, Data::of_target(to)?) };
    check_fit(("origin", &source), ("target", &target))?;
    // SAFETY: the arguments are the call's.
    unsafe { issue(module, Action::Put, to, target.place, 0..source.bytes, [source, Data::default()], counter) }
}

pub unsafe fn put_on_stream(module: &Module, origin: Side, to: Target, counter: Option<u32>, on: Stream) -> Result<()> {
    // SAFETY: the arguments are the call's.
    let (source, target) = unsafe { (Data::of_buffer("origin", origin)?, Data::of_target(to)?) };
    check_fit(("origin", &source), ("target", &target))?;
    let (range, device) = (0..source.bytes, module.device.as_deref());
    // SAFETY: it is a buffer of the call.
    let source = unsafe { source.into_buffer(device) }?;
    let operation = Operation::new(Action::Put, target.place, range, source, Buffer::default()).notifying(counter);
    let _lent = device.map(Device::lend_to_ucx);
    module.window.put_on_stream(to.rank as u32, to.displacement, operation, on)
}

#[inline(never)]
pub unsafe fn get(module: &Module, origin: Side, from: Target, counter: Option<u32>) -> Result<()> {
    // SAFETY: the arguments are the call's.
    let (result, target) = unsafe { (Data::of_buffer("origin", origin)?, Data::of_target(from)?) };
    check_fit(("target", &target), ("origin", &result))?;
    // SAFETY: the arguments are the call's.
    unsafe { issue(module, Action::Get, from, target.place, 0..target.bytes, [Data::default(), result], counter) }
}

#[inline(always)]
fn predefined_op(handle: MPI_Op) -> Result<Op> {
    datatype::op(handle).ok_or_else(|| error!(Op, "the operation is not a predefined one"))
}

/// The reduction of `source` into `target`.
#[inline(always)]
fn reduction(op: Op, source: &Data, target: &Data) -> Result<Reduction> {
    let element = match (target.element, source.element) {
        // Copies need no arithmetic, so the host lets any mix of types through for them.
        (element, _) if matches!(op, Op::Replace | Op::NoOp) => {
            element.filter(|&element| source.element == Some(element) || source.bytes == 0).unwrap_or(Element::U8)
        }
        (Some(element), other) if source.bytes == 0 || other == Some(element) => element,
        _ if target.bytes == 0 => {
            return Ok(Reduction::new(Op::NoOp, Element::U8).expect("any element can be left alone"));
        }
        (target, source) => return Err(error!(Type, "the origin has elements {source:?}, but the target {target:?}")),
    };
    Reduction::new(op, element)
        .ok_or_else(|| error!(Op, "the operation {op:?} is not defined for elements of type {element:?}"))
}

#[inline(never)]
pub unsafe fn accumulate(module: &Module, origin: Side, to: Target, op: MPI_Op, counter: Option<u32>) -> Result<()> {
    let op = Some(predefined_op(op)?)
        .filter(|&op| op != Op::NoOp)
        .ok_or_else(|| error!(Op, "MPI_NO_OP needs a result buffer"))?;
    // SAFETY: the arguments are the call's.
    let (source, target) = unsafe { (Data::of_buffer("origin", origin)?, Data::of_target(to)?) };
    check_fit(("origin", &source), ("target", &target))?;
    let action = Action::Accumulate(reduction(op, &source, &target)?);
    // SAFETY: the arguments are the call's.
    unsafe { issue(module, action, to, target.place, 0..source.bytes, [source, Data::default()], counter) }
}

#[inline(never)]
pub unsafe fn get_accumulate(
    module: &Module,
    origin: Side,
    into: Side,
    to: Target,
    op: MPI_Op,
    counter: Option<u32>,
) -> Result<()> {
    let op = predefined_op(op)?;
    // SAFETY: the arguments are the call's.
    let source = unsafe { if op == Op::NoOp { Data::default() } else { Data::of_buffer("origin", origin)? } };
    // SAFETY: the arguments are the call's.
    let (result, target) = unsafe { (Data::of_buffer("result", into)?, Data::of_target(to)?) };
    check_fit(("origin", &source), ("target", &target))?;
    check_fit(("target", &target), ("result", &result))?;
    let reduction = reduction(op, &source, &target)?;
    let end = if op == Op::NoOp { target.bytes } else { source.bytes };
    // SAFETY: the arguments are the call's.
    unsafe {
        // Where the origin is shorter than the target, the rest is only read.
        if end < target.bytes {
            let read = Action::Fetch(Reduction::new(Op::NoOp, reduction.element()).expect("any element can be read"));
            // Neither half may be done if the other is refused.
            if module.window.plan().is_dynamic() || counter.is_some() {
                let result = Data::of_buffer("result", into)?.into_buffer(module.device.as_deref())?;
                let whole =
                    Operation::new(Action::Get, target.place.clone(), 0..target.bytes, Buffer::default(), result);
                module.window.check(to.rank as u32, to.displacement, whole.notifying(counter))?;
            }
            issue(
                module,
                read,
                to,
                target.place.clone(),
                end..target.bytes,
                [Data::default(), Data::of_buffer("result", into)?],
                None,
            )?;
        }
        issue(module, Action::Fetch(reduction), to, target.place, 0..end, [source, result], counter)
    }
}

/// The element of a compare-and-swap. Comparing bits has a meaning for any one that has no padding.
unsafe fn swapped_element(module: &Module, to: Target) -> Result<Element> {
    let refusal = || error!(Type, "the datatype is no predefined integer, logical or byte type");
    // SAFETY: the handle is an argument of the call.
    let predefined = datatype::predefined(unsafe { Datatype::from_raw(to.datatype) });
    let is_one = |data: &Data| data.first == 0 && data.element.is_some_and(|element| element.size() == data.bytes);
    // SAFETY: the arguments are the call's.
    let element = unsafe { predefined.or_else(|| Data::of_target(to).ok().filter(is_one)?.element) };
    let is_plain = |element: &Element| element.size() == element.extent() && *element != Element::LongDouble;
    let element = element
        .filter(is_plain)
        .filter(|element| 2 * element.size() <= Tuning::STACK_SOURCE_BYTES)
        .ok_or_else(refusal)?;
    if predefined.is_none() {
        module.window.tolerate(Habit::DerivedTypeInAtomic, refusal)?;
    }
    if !element.allows_compare_and_swap() {
        module.window.tolerate(Habit::SwapOfOtherType, refusal)?;
    }
    Ok(element)
}

#[inline(never)]
pub unsafe fn compare_and_swap(
    module: &Module,
    operands: [*const c_void; 2],
    result: *mut c_void,
    to: Target,
) -> Result<()> {
    // SAFETY: the arguments are the call's.
    let element = unsafe { swapped_element(module, to)? };
    let (bytes, mut packed) = (element.size(), [0u8; Tuning::STACK_SOURCE_BYTES]);
    for ((role, address), copy) in ["origin", "compare"].into_iter().zip(operands).zip(packed.chunks_mut(bytes)) {
        // SAFETY: the arguments are the call's.
        let address = unsafe { Data::of_buffer(role, Side { address, count: 1, datatype: to.datatype })?.first };
        let is_on_device = module.device.as_ref().map_or(Ok(false), |device| device.holds(address))?;
        // SAFETY: the operand is a buffer of the call, of one element.
        unsafe {
            match module.device.as_ref().filter(|_| is_on_device) {
                None => osc_data::copy(copy.as_mut_ptr(), address as *const u8, bytes),
                Some(device) => device.read(&[Block { address, bytes }], copy.as_mut_ptr())?,
            }
        }
    }
    let first = packed.as_ptr() as u64;
    let source = Data { place: Place::block(first), bytes: 2 * bytes, element: Some(element), first, last: first };
    // SAFETY: the arguments are the call's.
    let result = unsafe { Data::of_buffer("result", Side { address: result, count: 1, datatype: to.datatype })? };
    // SAFETY: every route is done with a source of `STACK_SOURCE_BYTES` on return, which `tuning.rs` asserts.
    unsafe { issue(module, Action::CompareSwap(element), to, Place::block(0), 0..bytes, [source, result], None) }
}
