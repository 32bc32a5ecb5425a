//! UCX, as the protocols see it.

mod device;
mod native;
mod peers;
mod wire;

pub use device::Device;
pub use native::{Keys, Native, register};
pub use peers::Peers;
pub use wire::GroupWire;

use crate::setup::Group;
use common_ucx::{Config, Pool, Workers};
use ompi_host::params::Settings;
use osc_proto::{Error, Result, error};
use parking_lot::Mutex;
use std::sync::{Arc, Weak};

const MESSAGE_ID: u16 = 0;

pub fn ucx_error(cause: common_ucx::Error) -> Error {
    error!(Other, "{cause}")
}

pub struct Fabric {
    pub pool: Arc<Pool>,
    /// Names this pool to its peers. A later session of the same process has another.
    pub id: u64,
    /// Kept here and not by the groups, which can outlive UCX.
    connected: Mutex<Vec<(Weak<Group>, Arc<Peers>)>>,
}

impl Fabric {
    pub fn open(settings: &Settings) -> Result<Arc<Self>> {
        let per_thread = settings.worker_per_thread && ompi_host::uses_threads();
        let mut config = Config {
            env_prefix: Some("MPI".into()),
            workers: if per_thread { Workers::PerThread } else { Workers::Shared },
            wakeup: true,
            ..Config::tuned()
        };
        if let Some(threshold) = settings.flush_threshold {
            config.max_outstanding_per_endpoint = (threshold as usize).max(1);
        }
        let pool = Pool::new(config).map_err(ucx_error)?;
        pool.set_handler(MESSAGE_ID, |header, data| ompi_host::guard(|| crate::registry::deliver(header, data)))
            .map_err(ucx_error)?;
        Ok(Arc::new(Self { pool, id: crate::shm::random_id(), connected: Mutex::default() }))
    }

    fn keep(&self, group: &Arc<Group>, peers: Arc<Peers>) {
        let mut connected = self.connected.lock();
        connected.retain(|(other, _)| other.strong_count() != 0 && other.as_ptr() != Arc::as_ptr(group));
        connected.push((Arc::downgrade(group), peers));
    }
}
