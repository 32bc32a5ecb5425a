//! The workers of a pool: the service worker, and those leased to threads.

use crate::context::Context;
use crate::endpoint::Worker;
use crate::worker::{Common, FreeList, Lease, at_thread_exit};
use crate::{Completion, Config, Error, Result, Workers};
use parking_lot::{Mutex, RwLock};
use std::any::Any;
use std::cell::{Cell, RefCell};
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

/// One call of progress in this many also visits the workers of other threads.
const SWEEP_INTERVAL: u32 = 16;

type Leases = ManuallyDrop<RefCell<Vec<Lease<Worker>>>>;

thread_local! {
    /// With no destructor of its own, it can be used for as long as the thread runs.
    static LEASES: Leases = const { ManuallyDrop::new(RefCell::new(Vec::new())) };
    static PROGRESS_CALLS: Cell<u32> = const { Cell::new(0) };
}

pub(crate) struct WorkerSet {
    /// Taken at shutdown.
    pub context: RwLock<Option<Arc<Context>>>,
    pub common: Arc<Common>,
    pub free_list: Arc<FreeList<Worker>>,
    pub service: OnceLock<Arc<Worker>>,
    /// The service worker's, once published.
    pub address: OnceLock<Box<[u8]>>,
    pub shared_memory: bool,
    /// What must outlast operations that are under way.
    pub kept: Mutex<Vec<(Completion, Arc<dyn Any + Send + Sync>)>>,
    has_kept: AtomicBool,
    creation: Mutex<()>,
    mode: Workers,
}

impl WorkerSet {
    pub fn new(context: Context, config: &Config) -> Result<Self> {
        Ok(Self {
            shared_memory: context.has_shared_memory(),
            context: RwLock::new(Some(Arc::new(context))),
            common: Arc::new(Common::new(config)?),
            free_list: FreeList::new(),
            service: OnceLock::new(),
            address: OnceLock::new(),
            kept: Mutex::default(),
            has_kept: AtomicBool::new(false),
            creation: Mutex::new(()),
            mode: config.workers,
        })
    }

    pub fn context(&self) -> Result<Arc<Context>> {
        self.context.read().clone().ok_or(Error::Closed)
    }

    #[inline]
    pub fn service(&self) -> Result<&Arc<Worker>> {
        self.service.get().map_or_else(|| self.create_service(), Ok)
    }

    #[cold]
    fn create_service(&self) -> Result<&Arc<Worker>> {
        let _creating = self.creation.lock();
        // Held so that shutdown either sees the worker or prevents it.
        let context = self.context.read();
        if self.service.get().is_none() {
            let _ = self.service.set(Worker::new(context.as_ref().ok_or(Error::Closed)?, &self.common, None)?);
            self.common.wakeup.signal();
        }
        self.service.get().ok_or(Error::Closed)
    }

    /// The calling thread's worker, if it has one of its own.
    pub fn leased(&self) -> Option<Arc<Worker>> {
        let find = |leases: &Leases| {
            leases.borrow().iter().find(|lease| lease.is_from(&self.free_list)).map(|lease| lease.worker.clone())
        };
        LEASES.with(find)
    }

    /// The worker for the calling thread's operations.
    pub fn current(&self) -> Result<Arc<Worker>> {
        if self.mode == Workers::Shared {
            return self.service().cloned();
        }
        self.leased().map_or_else(|| self.lease(), Ok)
    }

    /// As [`Self::current`], without the cost of a reference count. `act` must run no code of the user's.
    #[inline]
    pub fn with_current<T>(&self, mut act: impl FnMut(&Worker) -> Result<T>) -> Result<T> {
        if self.mode == Workers::Shared {
            return act(self.service()?);
        }
        let on_lease = |leases: &Leases| {
            leases.borrow().iter().find(|lease| lease.is_from(&self.free_list)).map(|lease| act(&lease.worker))
        };
        LEASES.with(on_lease).unwrap_or_else(|| act(&*self.current()?))
    }

    #[cold]
    fn lease(&self) -> Result<Arc<Worker>> {
        let service = self.service()?.clone();
        let lease = self.free_list.lease(|| Worker::new(&self.context()?, &self.common, Some(service)))?;
        let worker = lease.worker.clone();
        LEASES.with(|leases| {
            let mut leases = leases.borrow_mut();
            leases.retain(|lease| !lease.is_stale());
            leases.push(lease);
        });
        at_thread_exit(|| drop(LEASES.with(|leases| leases.take())));
        Ok(worker)
    }

    /// Keeps `resource` at least until `completion` has ended. Progress then releases it.
    pub fn keep_until(&self, completion: Completion, resource: Arc<dyn Any + Send + Sync>) {
        self.kept.lock().push((completion, resource));
        self.release_kept();
    }

    #[cold]
    fn release_kept(&self) {
        let mut kept = self.kept.lock();
        kept.retain(|(completion, _)| !completion.has_ended());
        self.has_kept.store(!kept.is_empty(), Relaxed);
    }

    pub fn all(&self) -> Vec<Arc<Worker>> {
        let mut workers = self.free_list.select(|_| true);
        workers.extend(self.service.get().cloned());
        workers
    }

    pub fn progress(&self) -> usize {
        let Some(service) = self.service.get() else { return 0 };
        let mut events = service.progress();
        if self.mode == Workers::PerThread {
            // An idle worker is visited only once in `SWEEP_INTERVAL` calls: on TCP each visit is a system call.
            let own = self.leased();
            let sweep = PROGRESS_CALLS.replace(PROGRESS_CALLS.get().wrapping_add(1)).is_multiple_of(SWEEP_INTERVAL);
            events += own.filter(|worker| sweep || worker.has_requests()).map_or(0, |worker| worker.progress());
            events += if sweep { self.progress_busy() } else { 0 };
        }
        if self.has_kept.load(Relaxed) {
            self.release_kept();
        }
        events
    }

    /// Progresses the thread workers that have requests in flight.
    pub fn progress_busy(&self) -> usize {
        self.free_list.select(Worker::has_requests).iter().map(|worker| worker.progress()).sum()
    }
}
