//! One context of a GPU, with the stream, the staging and the kernels that the component has there.

use super::api::{self, Context, Status};
use super::context::Current;
use super::driver::Cuda;
use super::kernels::{self, Kernels};
use osc_proto::memory::{Area, Backing, Gpu, Pinned, Rectangle, SharedWords, Stream, WordStep};
use osc_proto::{Action, Result, Tuning};
use parking_lot::Mutex;
use std::any::Any;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Once};

/// From this width on, a row is worth a copy of its own. That runs beside the program's kernels, and needs none of the
/// GPU's cores.
const WIDE_BYTES: usize = 32 << 10;
/// So many narrow rows are copied that way too.
const FEW_ROWS: usize = 4;

pub struct CudaGpu {
    cuda: &'static Cuda,
    context: Context,
    stream: Stream,
    spare_stagings: Arc<Mutex<Vec<u64>>>,
    kernels: Option<Kernels>,
    /// Whether its streams can store and await words.
    has_word_steps: bool,
}

impl CudaGpu {
    pub fn open(cuda: &'static Cuda, context: Context) -> Result<Self> {
        let (_current, mut stream) = (cuda.enter(context)?, 0);
        // SAFETY: the stream is an output, and is never destroyed.
        let stream = unsafe {
            if (cuda.api.create_urgent_stream)(&mut stream, api::STREAM_NON_BLOCKING, api::URGENT) != Status::SUCCESS {
                (cuda.api.create_stream)(&mut stream, api::STREAM_NON_BLOCKING).check("cuStreamCreate")?;
            }
            Stream::new(stream)
        };
        let mut gpu =
            Self { cuda, context, stream, spare_stagings: Arc::default(), kernels: None, has_word_steps: false };
        if let Ok(staging) = gpu.staging() {
            // With one queue to the GPU, a stream that waits for a helper thread would block that thread's own work.
            let has_one_queue = std::env::var_os("CUDA_DEVICE_MAX_CONNECTIONS").is_some_and(|count| count == "1");
            gpu.has_word_steps = !has_one_queue && gpu.try_word_steps(&staging).is_ok_and(|works| works);
            gpu.kernels = Kernels::load(&cuda.api, stream.handle(), &staging).inspect_err(warn_of_kernels).ok();
        }
        Ok(gpu)
    }

    pub(super) fn enter(&self) -> Result<Current> {
        self.cuda.enter(self.context)
    }

    fn try_word_steps(&self, staging: &Area) -> Result<bool> {
        let (words, address) = (staging.words(), staging.address());
        words[0].store(0, SeqCst);
        let steps = [WordStep::Await { address, least: 0 }, WordStep::Store { address, value: 1 }];
        // SAFETY: the staging is pinned, and outlasts the wait.
        let started = steps.into_iter().try_for_each(|step| unsafe { self.start_on_words(self.stream, step) });
        started.and(self.synchronize(self.stream)).map(|()| words[0].load(SeqCst) == 1)
    }
}

fn warn_of_kernels(cause: &osc_proto::Error) {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        ompi_host::report(format_args!(
            "the GPU runs no kernels of osc-ucx ({cause}), so accumulates pass through the host"
        ));
    });
}

// SAFETY: the driver's copies and the kernels touch only their rectangles and words.
unsafe impl Gpu for CudaGpu {
    fn own_stream(&self) -> Stream {
        self.stream
    }

    fn has_kernels(&self) -> bool {
        self.kernels.is_some()
    }

    fn alignment_for(&self, action: Action) -> Option<usize> {
        kernels::alignment_for(action).filter(|_| self.has_kernels())
    }

    fn staging(&self) -> Result<Area> {
        let (cuda, spare) = (self.cuda, self.spare_stagings.clone());
        let mut address = spare.lock().pop().unwrap_or(0);
        if address == 0 {
            let _current = self.enter()?;
            // SAFETY: the address is an output.
            unsafe { (cuda.api.allocate_pinned)(&mut address, Tuning::STAGE_BYTES) }.check("cuMemAllocHost")?;
        }
        // Freeing pinned memory waits for all streams, and a stream may be waiting for this thread. So all is kept.
        let owner = scopeguard::guard(address, move |address| spare.lock().push(address));
        // SAFETY: the memory is never freed, and has no other user until its owner is dropped.
        Ok(unsafe { Area::new(address as _, Tuning::STAGE_BYTES, Backing::Driver, Some(Arc::new(owner))) })
    }

    unsafe fn start(&self, stream: Stream, action: Action, rectangles: &[Rectangle]) -> Result<()> {
        let (_current, stream, joined) = (self.enter()?, stream.handle(), rectangles.iter().map(|it| it.joined()));
        let is_for_kernel = |it: &Rectangle| action != Action::Put || self.has_kernels() && it.width < WIDE_BYTES;
        let (mut for_kernel, mut for_driver): (Vec<_>, Vec<_>) = joined.partition(is_for_kernel);
        if action == Action::Put && for_kernel.iter().map(|it| it.rows).sum::<usize>() <= FEW_ROWS {
            for_driver.append(&mut for_kernel);
        }
        // SAFETY: as the caller promises. The context is current.
        unsafe {
            self.cuda.start_copies(&for_driver, stream)?;
            self.kernels.as_ref().map_or(Ok(()), |kernels| kernels.start(stream, action, &for_kernel))
        }
    }

    fn synchronize(&self, stream: Stream) -> Result<()> {
        let _current = self.enter()?;
        // SAFETY: the stream is live.
        unsafe { (self.cuda.api.await_stream)(stream.handle()) }.check("cuStreamSynchronize")
    }

    fn is_idle(&self, stream: Stream) -> Result<bool> {
        let _current = self.enter()?;
        // SAFETY: the stream is live.
        match unsafe { (self.cuda.api.query_stream)(stream.handle()) } {
            Status::NOT_READY => Ok(false),
            status => status.check("cuStreamQuery").map(|()| true),
        }
    }

    fn pin(&self, words: &SharedWords) -> Option<Pinned> {
        let (cuda, context, kept, first) = (self.cuda, self.context, words.clone(), words.as_ptr() as u64);
        let (_current, mut address) = (self.enter().ok().filter(|_| self.has_word_steps)?, 0);
        // SAFETY: the registration keeps the words mapped, and the address is an output.
        unsafe {
            // UCX registers what the adapter reaches, and keeps it so for longer than the window's streams use it.
            let registration: Box<dyn Any + Send + Sync> =
                match (cuda.api.register)(first, 8 * words.len(), api::REGISTER_PORTABLE_AND_MAPPED) {
                    Status::SUCCESS => {
                        Box::new(cuda.on_drop(context, move |api| _ = (api.unregister)(kept.as_ptr() as u64)))
                    }
                    Status::ALREADY_REGISTERED => Box::new(kept),
                    _ => return None,
                };
            ((cuda.api.registered_address)(&mut address, first, 0) == Status::SUCCESS)
                .then_some(Pinned { address, registration })
        }
    }

    unsafe fn start_on_words(&self, stream: Stream, step: WordStep) -> Result<()> {
        let (_current, api, stream) = (self.enter()?, &self.cuda.api, stream.handle());
        // SAFETY: as the caller promises. With no flags, a store follows a barrier and a wait is for at least its value.
        unsafe {
            match step {
                WordStep::Store { address, value } => {
                    (api.store_word)(stream, address, value, 0).check("cuStreamWriteValue64")
                }
                WordStep::Await { address, least } => {
                    (api.await_word)(stream, address, least, 0).check("cuStreamWaitValue64")
                }
                WordStep::AwaitCounter { address, words, least } => {
                    self.kernels.as_ref().expect("the GPU has kernels").await_counter(stream, [address, words, least])
                }
            }
        }
    }
}
