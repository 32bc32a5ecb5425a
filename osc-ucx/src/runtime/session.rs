//! What lives from the first window until MPI is finalized.

use super::{habits, registry, stall};
use crate::device::Device;
use crate::os::shm::{Allocation, Arena, CrossMemory};
use crate::os::{can_start_thread, now, without_signals};
use crate::transport::Fabric;
use common_ucx::memory_hooks;
use ompi_host::params::Settings;
use osc_proto::epoch::PendingLocks;
use osc_proto::format::kind;
use osc_proto::memory::{self, Backing};
use osc_proto::{Result, error};
use parking_lot::Mutex;
use std::sync::{Arc, OnceLock};

pub struct Session {
    pub settings: Settings,
    /// UCX, or why it did not start. It starts on first need, which windows within one host do not have.
    fabric: OnceLock<Result<Arc<Fabric>>>,
    /// Some on a host with GPUs.
    pub device: Option<Arc<Device>>,
    pub started: u64,
    pub pending_locks: Arc<PendingLocks>,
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
            CrossMemory::permit();
        }
        if settings.opal_mem_hooks
            && ompi_host::memory_hooks::install(|start, bytes| memory_hooks::unmapped(start.cast(), bytes))
        {
            memory_hooks::take_over_unmap_events();
        }
        let fabric = OnceLock::new();
        let open_pool =
            || fabric.get_or_init(|| open_fabric(&settings)).as_ref().ok().map(|fabric| fabric.pool.clone());
        let device = Device::find(open_pool).map(Arc::new);
        Ok(Self { settings, fabric, device, started: now(), pending_locks: Arc::default() })
    }

    /// Lets the next window start another session.
    pub(super) fn take() -> Option<Arc<Self>> {
        SESSION.lock().take()
    }

    /// The fabric, if something has needed it and it has started.
    pub fn running_fabric(&self) -> Option<&Arc<Fabric>> {
        self.fabric.get()?.as_ref().ok()
    }

    /// Whether the user's choice of UCX transports turns shared memory off. It does so only if it leaves another way,
    /// and UCX would abort if it could not start its thread.
    pub fn is_sharing_ruled_out_by_ucx(&self) -> bool {
        !Fabric::is_shared_memory_chosen()
            && (self.running_fabric().is_some() || can_start_thread())
            && self.connected_fabric().is_ok_and(|fabric| !fabric.pool.allows_shared_memory())
    }

    /// The fabric, if it can reach another process. The first call starts UCX.
    pub fn connected_fabric(&self) -> Result<&Arc<Fabric>> {
        let open = || {
            let fabric = open_fabric(&self.settings)?;
            if let Some(device) = &self.device {
                device.note_ucx(&fabric.pool);
            }
            Ok(fabric)
        };
        match self.fabric.get_or_init(open) {
            Ok(fabric) if fabric.pool.reaches_other_processes() => Ok(fabric),
            Ok(_) => Err(error!(Other, "UCX has no transport to other processes: check UCX_TLS and UCX_NET_DEVICES")),
            Err(cause) => Err(error!(Other, "{cause}")),
        }
    }

    /// `osc_ucx_stall_seconds`, unless that is off.
    pub fn stall_ns(&self) -> Option<u64> {
        self.settings.stall.map(|stall| u64::try_from(stall.as_nanos()).unwrap_or(u64::MAX))
    }

    pub fn arena(&self) -> Result<&'static Arena> {
        Arena::open(self.settings.backing_directory.as_deref())
    }

    /// Memory for a state region or a region log, which neighbours can map if it `is_shared` and there is an arena.
    pub fn allocate(&self, is_shared: bool, bytes: usize) -> Result<Allocation> {
        match self.arena() {
            Ok(arena) if is_shared => arena.allocate(bytes),
            _ => Allocation::private(bytes),
        }
    }

    /// What kind of memory the program is about to expose at `address`.
    pub fn backing_at(&self, address: u64, bytes: usize) -> Result<Backing> {
        // A null base and a negative size are refused later.
        let device = self.device.as_ref().filter(|_| address != 0 && (1..=isize::MAX as usize).contains(&bytes));
        Ok(if device.map_or(Ok(false), |device| device.holds(address))? { Backing::Device } else { Backing::Private })
    }

    pub fn device_copier(&self) -> Option<Arc<dyn memory::Device>> {
        self.device.clone().map(|device| device as Arc<dyn memory::Device>)
    }
}

fn open_fabric(settings: &Settings) -> Result<Arc<Fabric>> {
    // UCX may start its thread here.
    without_signals(|| Fabric::open(settings, |header, data| registry::deliver(header, data, report_handler)))
}

fn report_handler(message_kind: u16) -> Option<registry::Handler> {
    match message_kind {
        kind::WARNING => Some(|header, line| habits::receive_warning(header.sequence, line)),
        kind::QUESTION | kind::STANDING => Some(stall::inquiry::receive),
        _ => None,
    }
}
