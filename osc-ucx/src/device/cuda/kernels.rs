//! Loads and launches the kernels of `kernels.cu`. The driver translates their PTX for its GPU.

use super::api::{Api, Stream};
use osc_data::{Element, Op, Reduction};
use osc_proto::memory::{Area, Rectangle, Rows};
use osc_proto::{Action, Result, error};
use std::ffi::{CStr, c_uint};
use std::sync::atomic::Ordering::SeqCst;

const PTX: &str = concat!(include_str!("kernels.ptx"), "\0");
const RECTANGLES_PER_LAUNCH: usize = 63;
const THREADS_PER_BLOCK: usize = 256;
/// Twice as many blocks as the largest GPUs run at once. Their threads then take several elements each.
const MOST_BLOCKS: usize = 2048;

const COPY: c_uint = 16;
const COMPARE_SWAP: c_uint = 17;
const UNSIGNED: c_uint = 0;
const SIGNED: c_uint = 1;
const FLOATING: c_uint = 2;

/// What `osc_ucx_combine` does to each element.
#[repr(C)]
#[derive(Clone, Copy)]
struct Formula {
    operation: c_uint,
    arithmetic: c_uint,
    size: usize,
}

#[repr(C)]
struct Table {
    formula: Formula,
    rectangles: [Rectangle; RECTANGLES_PER_LAUNCH],
}

const _: () = {
    assert!(size_of::<Table>() == 4048, "kernels.cu has the same table");
    assert!(Op::Sum.code() == 0 && Op::Bxor.code() == 9 && Op::Replace.code() == 12, "kernels.cu has the same codes");
};

impl Formula {
    fn of(action: Action) -> Option<Self> {
        use Element::*;
        let (operation, element) = match action {
            Action::Put | Action::Get => return Some(Self { operation: COPY, arithmetic: UNSIGNED, size: 8 }),
            Action::CompareSwap(element) => (COMPARE_SWAP, element),
            Action::Accumulate(reduction) | Action::Fetch(reduction) => {
                (reduction.op().code().into(), reduction.element())
            }
        };
        let is = |op: Op| operation == c_uint::from(op.code());
        let (arithmetic, size) = match element {
            _ if operation == COMPARE_SWAP => (UNSIGNED, element.size()),
            // Under the lock, a larger element may be replaced in parts.
            _ if is(Op::Replace) => (UNSIGNED, 1 << element.size().trailing_zeros().min(3)),
            I8 | I16 | I32 | I64 => (SIGNED, element.size()),
            U8 | U16 | U32 | U64 | Bool8 | Bool16 | Bool32 | Bool64 => (UNSIGNED, element.size()),
            F32 | F64 => (FLOATING, element.size()),
            ComplexF32 | ComplexF64 if is(Op::Sum) => (FLOATING, element.size() / 2),
            _ => return None,
        };
        (size.is_power_of_two() && size <= 8 && !is(Op::NoOp)).then_some(Self { operation, arithmetic, size })
    }
}

pub fn alignment_for(action: Action) -> Option<usize> {
    Formula::of(action).map(|formula| formula.size)
}

pub struct Kernels {
    api: &'static Api,
    combine: usize,
    await_counter: usize,
}

/// The thread has the context in which the kernels are loaded.
impl Kernels {
    /// Fails unless the kernels give the right answer to a small case in `staging`, which is pinned.
    pub fn load(api: &'static Api, stream: Stream, staging: &Area) -> Result<Self> {
        let mut module = 0;
        // SAFETY: the text ends with a zero, and the module is an output. It stays loaded.
        unsafe { (api.load_module)(&mut module, PTX.as_ptr().cast()) }.check("cuModuleLoadData")?;
        let find = |name: &CStr| {
            let mut function = 0;
            // SAFETY: the function is an output.
            unsafe { (api.get_function)(&mut function, module, name.as_ptr()) }.check("cuModuleGetFunction")?;
            Ok::<_, osc_proto::Error>(function)
        };
        let kernels = Self { api, combine: find(c"osc_ucx_combine")?, await_counter: find(c"osc_ucx_await_counter")? };
        kernels.try_out(stream, staging).map(|()| kernels)
    }

    fn try_out(&self, stream: Stream, staging: &Area) -> Result<()> {
        let (words, word) = (staging.words(), |index: u64| staging.address() + 8 * index);
        let [before, after] = [[1.5, 7.0, 2.5, 10.0, 20.0, 0.0, 0.0], [11.5, 7.0, 22.5, 10.0, 20.0, 1.5, 2.5]]
            .map(|all| all.map(f64::to_bits));
        words.iter().zip(before).for_each(|(word, value)| word.store(value, SeqCst));
        let [to, from, fetched] = [(0, 16), (3, 8), (5, 8)].map(|(first, pitch)| Rows { start: word(first), pitch });
        let sum = Action::Fetch(Reduction::new(Op::Sum, Element::F64).expect("doubles can be added"));
        // SAFETY: the words are pinned and aligned, and outlast the wait.
        unsafe {
            let started = self.start(stream, sum, &[Rectangle { to, from, fetched, width: 8, rows: 2 }]);
            let started = started.and_then(|()| self.await_counter(stream, [word(0), 2, 0]));
            started.and((self.api.await_stream)(stream).check("cuStreamSynchronize"))?;
        }
        let is_right = words.iter().zip(after).all(|(word, value)| word.load(SeqCst) == value);
        is_right.then_some(()).ok_or_else(|| error!(Other, "a trial gave a wrong sum"))
    }

    /// # Safety
    /// As for [`Gpu::start`](osc_proto::memory::Gpu::start).
    pub unsafe fn start(&self, stream: Stream, action: Action, rectangles: &[Rectangle]) -> Result<()> {
        let formula = Formula::of(action).expect("the action has an alignment, and so a kernel");
        rectangles.chunks(RECTANGLES_PER_LAUNCH).try_for_each(|chunk| {
            let mut table = Table { formula, rectangles: [Rectangle::default(); RECTANGLES_PER_LAUNCH] };
            table.rectangles[..chunk.len()].copy_from_slice(chunk);
            let most_bytes = chunk.iter().map(Rectangle::bytes).max().unwrap_or(0);
            let blocks = most_bytes.div_ceil(formula.size * THREADS_PER_BLOCK).clamp(1, MOST_BLOCKS);
            // SAFETY: as the caller promises.
            unsafe { self.launch(self.combine, [blocks, chunk.len(), THREADS_PER_BLOCK], stream, &table) }
        })
    }

    /// # Safety
    /// The counter's words are pinned until the stream has passed the kernel.
    pub unsafe fn await_counter(&self, stream: Stream, address_words_and_least: [u64; 3]) -> Result<()> {
        // SAFETY: as the caller promises.
        unsafe { self.launch(self.await_counter, [1; 3], stream, &address_words_and_least) }
    }

    /// # Safety
    /// `argument` is that of the kernel, and the memory that it names is valid.
    unsafe fn launch<T>(&self, kernel: usize, size: [usize; 3], stream: Stream, argument: &T) -> Result<()> {
        let ([blocks, lines, threads], arguments) =
            (size.map(|it| it as c_uint), [std::ptr::from_ref(argument).cast()]);
        // SAFETY: as the caller promises. The driver copies the argument.
        unsafe { (self.api.launch)(kernel, blocks, lines, 1, threads, 1, 1, 0, stream, arguments.as_ptr(), 0) }
            .check("cuLaunchKernel")
    }
}
