//! The settings under which writes reach a peer's memory in order, or can be put in order by a read.

use super::settings::UserSettings;
use super::ucp::Context;
use super::{adapters, capabilities};
use crate::{Config, Result, version};

const RELAXED_ORDERING: &str = "IB_PCI_RELAXED_ORDERING";
/// UCX takes no more names in a list of devices.
const MOST_DEVICES: usize = 64;

impl Context {
    /// See [`Pool::ordered`](crate::Pool::ordered). Only an open context tells which adapters UCX can use, so one that
    /// has any is opened a second time.
    pub fn ordered(config: &Config, rank_on_host: usize) -> Result<Self> {
        let survey = Self::new(config)?;
        let ports = capabilities::devices(&survey.facts.resources, capabilities::is_rdma);
        if ports.is_empty() {
            return Ok(survey);
        }
        let user = UserSettings::read(config);
        let fence_mode = fence_mode(survey.facts.has_new_protocols, version());
        let may_use_all = asks_for_adapters(&user) && orders_adapters(survey.facts.has_new_protocols, version());
        let chosen_port = if may_use_all { None } else { adapters::choose(&ports, rank_on_host) };
        let mut forced = Vec::from_iter(fence_mode.map(|mode| ("FENCE_MODE".to_owned(), mode.to_owned())));
        if let Some(port) = &chosen_port {
            // TCP stays, for peers that the port does not reach.
            let sockets = capabilities::devices(&survey.facts.resources, |name| capabilities::transport(name) == "tcp");
            let devices: Vec<_> = [port.as_str()].into_iter().chain(sockets).take(MOST_DEVICES).collect();
            forced.push(("NET_DEVICES".into(), devices.join(",")));
        }
        drop(survey);
        let mut context = Self::with_strict_order(config, &user, forced)?;
        context.facts.chosen_port = chosen_port;
        Ok(context)
    }

    /// Turns relaxed ordering off, unless the user has a say in it, or the adapter cannot do without.
    fn with_strict_order(config: &Config, user: &UserSettings, forced: Vec<(String, String)>) -> Result<Self> {
        let wish = user.get(RELAXED_ORDERING);
        let is_off = |value: &str| matches!(value.to_ascii_lowercase().as_str(), "n" | "no" | "off" | "0");
        if wish.as_deref().is_none_or(is_off) {
            let strict = [&forced[..], &[(RELAXED_ORDERING.into(), "no".into())]].concat();
            if let Some(mut context) =
                Self::with_settings(config, &strict).ok().filter(|it| it.facts.adapter_domains != 0)
            {
                context.facts.has_relaxed_order = false;
                return Ok(context);
            }
        }
        Self::with_settings(config, &forced)
    }
}

fn asks_for_adapters(user: &UserSettings) -> bool {
    user.get("NET_DEVICES").is_some() || user.get("MAX_RMA_RAILS").is_some_and(|rails| rails != "1")
}

/// Whether a get can be made to follow the puts through every adapter.
///
/// With the older protocols, it takes the one lane that they took. The newer ones choose a lane for each kind and size
/// of operation, and only the endpoints' fence remembers those lanes after a flush.
fn orders_adapters(has_new_protocols: bool, version: (u32, u32, u32)) -> bool {
    !has_new_protocols || version >= (1, 19, 0)
}

/// UCX's usual fence does nothing after a flush, and otherwise waits for every message to every peer.
fn fence_mode(has_new_protocols: bool, version: (u32, u32, u32)) -> Option<&'static str> {
    match version {
        _ if has_new_protocols && version >= (1, 19, 0) => Some("ep_based"),
        _ if version >= (1, 14, 0) => Some("weak"),
        _ => None,
    }
}
