//! The UCP context, and what it says of this process.

use super::capabilities;
use super::settings::{self, Settings, UserSettings};
use crate::error::check;
use crate::ffi::{printed, version};
use crate::{Config, Result};
use ffi_headers::ucx::*;
use std::ptr;

/// Room in a segment for the largest header, and for UCX's own.
const SEGMENT_OVERHEAD: usize = 256;
const UCX_SEGMENT_BYTES: usize = 8192;
/// The data that fits one segment of every transport but TCP.
pub(crate) const USUAL_MESSAGE_BYTES: usize = UCX_SEGMENT_BYTES - SEGMENT_OVERHEAD;

pub(crate) struct Context {
    handle: ucp_context_h,
    pub facts: Facts,
}

/// What is known of a context once it is open. A pool still tells it after its shutdown.
#[derive(Clone, Default)]
pub(crate) struct Facts {
    /// Such as `tcp/lo`.
    pub resources: Vec<String>,
    /// One bit for each memory type.
    pub memory_types: u64,
    pub message_bytes: usize,
    /// `UCX_PROTO_ENABLE`.
    pub has_new_protocols: bool,
    /// One bit for the memory domain of each RDMA adapter.
    pub adapter_domains: u64,
    /// An adapter may let a put pass an earlier one on its way to this process's memory.
    pub has_relaxed_order: bool,
    /// The port to which [`Context::ordered`] has kept the context.
    pub chosen_port: Option<String>,
}

// SAFETY: the context is made with `mt_workers_shared`, so UCX locks it.
unsafe impl Send for Context {}
// SAFETY: as for `Send`.
unsafe impl Sync for Context {}

impl Context {
    pub fn new(config: &Config) -> Result<Self> {
        Self::with_settings(config, &[])
    }

    /// The `forced` settings hold whatever the user has set.
    pub(super) fn with_settings(config: &Config, forced: &[(String, String)]) -> Result<Self> {
        let user = UserSettings::read(config);
        // With two endpoints to one worker, as atomic operations need there, newer versions can log an error for a
        // socket that they replaced earlier in the same batch of events.
        let no_batches = (version() >= (1, 15, 0)).then(|| ("TCP_MAX_POLL".into(), "1".into()));
        let mut defaults: Vec<_> =
            no_batches.iter().chain(&config.defaults).filter(|(name, _)| user.get(name).is_none()).collect();
        // No message here goes by rendezvous. With UCX's older protocols, its lanes would only add adapters.
        let rails = ("MAX_RNDV_RAILS".into(), user.get("MAX_RMA_RAILS").unwrap_or("1".into()));
        defaults.push(&rails);
        defaults.extend(forced);
        // The two sizes only work as a pair: UCX refuses to send segments larger than it receives.
        if user.get("TCP_RX_SEG_SIZE").is_some() {
            defaults.retain(|(name, _)| name != "TCP_TX_SEG_SIZE");
        }
        let mut context = Self::open(config, &defaults)?;
        if !context.has(&["tcp"]) && defaults.iter().any(|(name, _)| name.starts_with("TCP_")) {
            // UCX would warn of settings that no transport took.
            defaults.retain(|(name, _)| !name.starts_with("TCP_"));
            drop(context);
            context = Self::open(config, &defaults)?;
        }
        let default = |wanted: &str| defaults.iter().find(|(name, _)| name == wanted).map(|(_, value)| value.clone());
        let setting = |name| user.get(name).or_else(|| default(name));
        let is_yes = |value: String| matches!(value.to_ascii_lowercase().as_str(), "y" | "yes" | "on" | "1");
        context.facts.has_new_protocols = setting("PROTO_ENABLE").map_or(version() >= (1, 16, 0), is_yes);
        if context.has(&["tcp"]) {
            let segment = setting("TCP_TX_SEG_SIZE").and_then(|value| settings::bytes(&value));
            context.facts.message_bytes = segment.unwrap_or(UCX_SEGMENT_BYTES).max(1024) - SEGMENT_OVERHEAD;
        }
        Ok(context)
    }

    fn open(config: &Config, defaults: &[&(String, String)]) -> Result<Self> {
        let mut settings = Settings::read(config)?;
        for (name, value) in defaults {
            settings.set(name, value)?;
        }
        let wakeup = if config.wakeup { UCP_FEATURE_WAKEUP } else { 0 };
        let estimate = if config.estimated_endpoints > 0 { UCP_PARAM_FIELD_ESTIMATED_NUM_EPS } else { 0 };
        let params = ucp_params_t {
            field_mask: (UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_MT_WORKERS_SHARED | estimate).into(),
            features: (UCP_FEATURE_AM | UCP_FEATURE_RMA | UCP_FEATURE_AMO32 | UCP_FEATURE_AMO64 | wakeup).into(),
            mt_workers_shared: 1,
            estimated_num_eps: config.estimated_endpoints,
            ..Default::default()
        };
        let mut handle = ptr::null_mut();
        // SAFETY: valid parameters and settings.
        check("init", unsafe {
            ucp_init_version(UCP_API_MAJOR, UCP_API_MINOR, &params, settings.handle(), &mut handle)
        })?;
        let mut context = Self { handle, facts: Facts { message_bytes: USUAL_MESSAGE_BYTES, ..Facts::default() } };

        let mut attributes =
            ucp_context_attr_t { field_mask: UCP_ATTR_FIELD_MEMORY_TYPES.into(), ..Default::default() };
        // SAFETY: a live context; UCX fills in only the named field.
        check("context_query", unsafe { ucp_context_query(handle, &mut attributes) })?;
        context.facts.memory_types = attributes.memory_types;
        // SAFETY: a live context and an open stream.
        let text = printed(|out| unsafe { ucp_context_print_info(handle, out) })?;
        context.facts.resources = capabilities::resources(&text);
        context.facts.adapter_domains = capabilities::adapter_domains(&text);
        // UCX decides by the CPU's model, and does not say how.
        context.facts.has_relaxed_order = context.facts.adapter_domains != 0;
        Ok(context)
    }

    pub fn handle(&self) -> ucp_context_h {
        self.handle
    }

    fn has(&self, transports: &[&str]) -> bool {
        self.facts.resources.iter().any(|resource| transports.contains(&capabilities::transport(resource)))
    }

    pub fn has_shared_memory(&self) -> bool {
        self.has(&["posix", "sysv", "xpmem"])
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: every worker and memory handle holds the context, so none is left.
        unsafe { ucp_cleanup(self.handle) }
    }
}
