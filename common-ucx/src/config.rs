//! What a pool is made from.

use std::time::Duration;

/// Which worker carries a thread's put, get and atomic operations.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Workers {
    /// The service worker: the one that the whole pool has for messages.
    Shared,
    /// One of its own, which goes back to the pool when the thread exits.
    PerThread,
}

/// The settings of a [`Pool`](crate::Pool).
#[derive(Clone, Debug)]
pub struct Config {
    /// With `"MPI"`, `MPI_UCX_TLS` overrides `UCX_TLS` for this pool.
    pub env_prefix: Option<String>,
    /// Whether threads share a worker.
    pub workers: Workers,
    /// Needed by [`Pool::sleep`](crate::Pool::sleep).
    pub wakeup: bool,
    /// Unflushed writes and unfinished reads on one endpoint at which the next operation waits.
    pub max_outstanding_per_endpoint: usize,
    /// The same over all the endpoints of one worker.
    pub max_outstanding_per_worker: usize,
    /// How many peers to expect; UCX chooses its transports by it. 0 leaves it open.
    pub estimated_endpoints: usize,
    /// UCX settings, named without `UCX_`, that apply unless the environment or a `ucx.conf` sets them.
    pub defaults: Vec<(String, String)>,
    /// How long shutdown waits for unfinished work.
    pub shutdown_timeout: Duration,
}

impl Config {
    /// Makes a message of [`preferred_message_bytes`](crate::Pool::preferred_message_bytes) one TCP segment.
    pub const TUNED_DEFAULTS: &[(&str, &str)] = &[("TCP_TX_SEG_SIZE", "64K"), ("TCP_RX_SEG_SIZE", "64K")];

    /// The default configuration with [`Self::TUNED_DEFAULTS`].
    pub fn tuned() -> Self {
        let defaults = Self::TUNED_DEFAULTS.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        Self { defaults, ..Self::default() }
    }
}

impl Default for Config {
    fn default() -> Self {
        Self {
            env_prefix: None,
            workers: Workers::PerThread,
            wakeup: false,
            max_outstanding_per_endpoint: 1024,
            max_outstanding_per_worker: 8192,
            estimated_endpoints: 0,
            defaults: Vec::new(),
            shutdown_timeout: Duration::from_secs(1),
        }
    }
}
