//! What lives from the first window until MPI is finalized.

use crate::fabric::{Device, Fabric};
use crate::progress::{self, ProgressThread};
use crate::shm::{Arena, Neighbour};
use crate::{registry, summary};
use common_ucx::memory_hooks;
use ompi_host::params::Settings;
use osc_proto::memory::Foreign;
use osc_proto::{Result, error};
use parking_lot::Mutex;
use std::sync::{Arc, Weak};

pub struct Session {
    pub settings: Settings,
    /// Or why UCX did not start. Windows within one host do without it.
    pub fabric: Result<Arc<Fabric>>,
    /// Some where UCX supports device memory.
    pub device: Option<Arc<Device>>,
    pub started: u64,
    thread: Mutex<Weak<ProgressThread>>,
}

static SESSION: Mutex<Option<Arc<Session>>> = Mutex::new(None);

impl Session {
    pub fn current() -> Option<Arc<Self>> {
        SESSION.lock().clone()
    }

    pub fn start() -> Result<Arc<Self>> {
        let mut session = SESSION.lock();
        match &*session {
            Some(session) => Ok(session.clone()),
            None => Ok(session.insert(Arc::new(Self::new()?)).clone()),
        }
    }

    fn new() -> Result<Self> {
        let settings = Settings::read().map_err(|message| error!(Argument, "{message}"))?;
        // Without a directory, ranks that have no shared memory use messages. With one, the user must hear of it.
        settings.backing_directory.as_deref().map(|directory| Arena::open(Some(directory))).transpose()?;
        ompi_host::datatype::init();
        if settings.cross_memory {
            Neighbour::permit_cross_memory();
        }
        if settings.opal_mem_hooks
            && ompi_host::memory_hooks::install(|start, bytes| memory_hooks::unmapped(start.cast(), bytes))
        {
            memory_hooks::take_over_unmap_events();
        }
        let fabric = Fabric::open(&settings);
        let device = fabric.as_ref().ok().and_then(|fabric| Device::of(&fabric.pool)).map(Arc::new);
        Ok(Self { settings, fabric, device, started: progress::now(), thread: Mutex::default() })
    }

    /// Calls no MPI function and waits for no peer.
    pub fn end() {
        let Some(session) = SESSION.lock().take() else { return };
        if let Some(thread) = session.thread.lock().upgrade() {
            thread.stop();
        }
        summary::write(&session);
        progress::forget_requests();
        registry::clear();
        progress::forget_agenda();
        drop(session);
        ompi_host::memory_hooks::remove();
        ompi_host::datatype::reset();
    }

    /// The fabric, if it can reach another process.
    pub fn connected_fabric(&self) -> Result<&Arc<Fabric>> {
        match &self.fabric {
            Ok(fabric) if fabric.pool.reaches_other_processes() => Ok(fabric),
            Ok(_) => Err(error!(Other, "UCX has no transport to other processes: check UCX_TLS and UCX_NET_DEVICES")),
            Err(cause) => Err(error!(Other, "{cause}")),
        }
    }

    pub fn arena(&self) -> Result<&'static Arena> {
        Arena::open(self.settings.backing_directory.as_deref())
    }

    pub fn device_copier(&self) -> Option<Arc<dyn Foreign>> {
        self.device.clone().map(|device| device as Arc<dyn Foreign>)
    }

    /// The thread runs while anyone holds it.
    pub fn progress_thread(&self) -> Result<Arc<ProgressThread>> {
        let mut slot = self.thread.lock();
        let thread = match slot.upgrade() {
            Some(thread) => thread,
            None => Arc::new(ProgressThread::spawn(self.connected_fabric()?.pool.clone())?),
        };
        *slot = Arc::downgrade(&thread);
        Ok(thread)
    }
}
