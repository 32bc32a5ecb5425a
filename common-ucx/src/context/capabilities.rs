//! Finds out what the transports can do, from the descriptions that UCX prints. No query does so on every version.
//!
//! UCX calls a transport on one device a resource, and an endpoint's use of a resource a lane.

use crate::Result;
use std::collections::BTreeSet;

/// What the transports of a process, or those to one peer, can do.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Capabilities {
    /// A network adapter does put and get, without the target's CPU.
    pub rdma: bool,
    /// A network adapter does the atomic operations.
    pub hardware_atomics: bool,
    /// Such as `rc_mlx5/mlx5_0:1,tcp/eth0`.
    pub transports: String,
}

impl Capabilities {
    /// From the text of `ucp_ep_print_info`.
    ///
    /// Newer versions leave put and get to the target's CPU unless an adapter's lane is chosen for them, as on EFA and on
    /// DC without DevX. Older ones do not print that choice. `ucp_ep_query` names the lanes, but not what they are for.
    pub(crate) fn of_endpoint(text: &str, version: (u32, u32, u32)) -> Self {
        let mut found = Self::default();
        let mut names = Vec::new();
        for (name, lane) in lanes(text) {
            let name = name.rsplit_once('.').map_or(name, |(name, _path)| name);
            found.rdma |= is_rdma(name) && (version < (1, 16, 0) || lane.contains(" rma"));
            found.hardware_atomics |= is_rdma(name) && lane.contains(" amo#");
            if !names.contains(&name) {
                names.push(name);
            }
        }
        Self { transports: names.join(","), ..found }
    }

    /// From a context's resources and, asked for only if one does RDMA, the text of `ucp_worker_print_info`.
    pub(crate) fn of_process(resources: &[String], worker: impl FnOnce() -> Result<String>) -> Result<Self> {
        let rdma = resources.iter().any(|resource| is_rdma(resource));
        let text = if rdma { worker()? } else { String::new() };
        let atomics = text.lines().find_map(|line| line.split_once(" atomics:")).map_or("", |(_, list)| list);
        let hardware_atomics = atomics.split(',').filter_map(numbered_resource).any(is_rdma);
        Ok(Self { rdma, hardware_atomics, transports: resources.join(",") })
    }
}

/// What the lanes of one endpoint are for.
pub(crate) struct Lanes {
    pub capabilities: Capabilities,
    /// Each pair of an adapter here and one at the peer that a lane joins.
    pub adapter_pairs: BTreeSet<(String, String)>,
    /// An adapter carries the messages, though perhaps nothing else.
    pub sends_by_adapter: bool,
    /// Puts go as messages over TCP.
    pub puts_by_tcp: bool,
}

impl Lanes {
    /// From the text of `ucp_ep_print_info`.
    pub fn of_endpoint(text: &str, version: (u32, u32, u32)) -> Self {
        let resource =
            lanes(text).find(|(_, lane)| lane.split_whitespace().any(|word| word == "am")).map(|(name, _)| name);
        let capabilities = Capabilities::of_endpoint(text, version);
        Self {
            puts_by_tcp: !capabilities.rdma && resource.is_some_and(|name| transport(name) == "tcp"),
            capabilities,
            adapter_pairs: adapter_pairs(text),
            sends_by_adapter: resource.is_some_and(|name| is_rdma(name) || name.starts_with("ud_")),
        }
    }
}

/// The resource of each lane that `ucp_ep_print_info` lists, and all that it says of the lane.
fn lanes(text: &str) -> impl Iterator<Item = (&str, &str)> {
    let lanes = text.lines().filter_map(|line| Some(line.split_once(" lane[")?.1.split_once("]:")?.1));
    lanes.filter_map(|lane| Some((numbered_resource(lane.split_whitespace().next()?)?, lane)))
}

fn adapter_pairs(text: &str) -> BTreeSet<(String, String)> {
    let pair = |(resource, lane): (&str, &str)| {
        let remote = lane.split_once("-> ").and_then(|(_, rest)| rest.split(['/', ' ']).next()).unwrap_or_default();
        Some((resource.split(['/', ':']).nth(1)?.into(), remote.into()))
    };
    lanes(text).filter(|(resource, _)| is_rdma(resource)).filter_map(pair).collect()
}

/// From the text of `ucp_context_print_info`.
pub(crate) fn resources(text: &str) -> Vec<String> {
    let lines = text.lines().filter(|line| line.contains(" resource "));
    lines.filter_map(|line| line.split_whitespace().find(|word| word.contains('/'))).map(String::from).collect()
}

/// From the same text: one bit for the memory domain of each RDMA resource.
pub(crate) fn adapter_domains(text: &str) -> u64 {
    let domain = |line: &str| {
        let index = line.split_once(" md ")?.1.split_whitespace().next()?.parse().ok()?;
        1u64.checked_shl(index).filter(|_| line.split_whitespace().any(is_rdma))
    };
    text.lines().filter(|line| line.contains(" resource ")).filter_map(domain).fold(0, |all, domain| all | domain)
}

/// The devices of the resources that `is_wanted` picks, in order and each once.
pub(crate) fn devices(resources: &[String], is_wanted: fn(&str) -> bool) -> Vec<&str> {
    let devices = resources.iter().filter(|resource| is_wanted(resource)).filter_map(|name| name.split_once('/'));
    devices.map(|(_transport, device)| device).collect::<BTreeSet<_>>().into_iter().collect()
}

pub(crate) fn transport(resource: &str) -> &str {
    resource.split_once('/').map_or(resource, |(transport, _device)| transport)
}

fn numbered_resource(word: &str) -> Option<&str> {
    word.split_once(':').map(|(_number, resource)| resource)
}

pub(crate) fn is_rdma(resource: &str) -> bool {
    ["rc_verbs", "rc_mlx5", "dc_mlx5", "gga_mlx5", "srd", "ugni_rdma"].contains(&transport(resource))
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    fn summary(found: Capabilities) -> (bool, bool, String) {
        (found.rdma, found.hardware_atomics, found.transports)
    }

    #[test]
    fn only_an_adapter_lane_counts_as_rdma_or_hardware_atomics() {
        let of = |lanes: &[&str]| {
            let lines = lanes.iter().enumerate().map(|(index, lane)| format!("#   lane[{index}]:  {lane}\n"));
            summary(Capabilities::of_endpoint(&lines.collect::<String>(), (1, 18, 0)))
        };
        let sysv = "2:sysv/memory.0 md[2] -> md[2]/sysv/sysdev[255] amo#0 am am_bw#0";
        let verbs = "4:rc_verbs/rxe0:1.0 md[4] -> md[4]/ib/sysdev[255] rma_bw#0 am";
        let mlx5 = "7:rc_mlx5/mlx5_0:1.1 md[4] -> md[4]/ib/sysdev[0] rma#0 amo#0 am";
        let datagram = "5:ud_verbs/rxe0:1.0 md[4] -> md[4]/ib/sysdev[255] am wireup";
        assert_eq!(of(&[sysv, datagram]), (false, false, "sysv/memory,ud_verbs/rxe0:1".into()));
        assert_eq!(of(&[sysv, verbs]), (true, false, "sysv/memory,rc_verbs/rxe0:1".into()));
        assert_eq!(of(&[mlx5, mlx5]), (true, true, "rc_mlx5/mlx5_0:1".into()));
    }

    #[test]
    fn an_adapter_that_carries_only_messages_is_no_rdma() {
        let lane = "#   lane[0]:  3:dc_mlx5/mlx5_0:1.0 md[4] -> md[4]/ib/sysdev[0] amo#0 am am_bw#0";
        assert!(!Capabilities::of_endpoint(lane, (1, 16, 0)).rdma);
        assert!(Capabilities::of_endpoint(lane, (1, 13, 1)).rdma);
    }

    #[test]
    fn an_adapter_sets_the_size_of_messages_even_if_it_does_no_rdma() {
        let sends_by_adapter = |first: &str| {
            let text =
                format!("#  lane[0]:  {first} md[4] -> md[4]/ib/sysdev[0] am\n#  lane[1]:  1:tcp/eth0.0 am_bw#0");
            Lanes::of_endpoint(&text, (1, 18, 0)).sends_by_adapter
        };
        assert!(
            ["3:srd/rdmap0s6:1.0", "3:dc_mlx5/mlx5_0:1.0", "3:ud_verbs/rxe0:1.0"].into_iter().all(sends_by_adapter)
        );
        assert!(!sends_by_adapter("2:tcp/eth1.0"));
    }

    #[test]
    fn only_the_memory_domains_of_adapters_count() {
        let text = "#  md 2  :  component 4  mlx5_0\n#  resource 0  :  md 1  dev 0  flags -- tcp/eth0\n\
                    #  resource 1  :  md 12 dev 1  flags -- rc_mlx5/mlx5_0:1";
        assert_eq!(adapter_domains(text), 1 << 12);
    }

    #[test]
    fn adapters_count_at_both_ends_and_ports_do_not() {
        let count = |second: &str| {
            let first = "#  lane[0]:  7:rc_mlx5/mlx5_0:1.0 md[4] -> md[4]/ib/sysdev[0] amo#0 am";
            adapter_pairs(&format!("{first}\n#  lane[1]:  {second} rma_bw#0")).len()
        };
        assert_eq!(count("8:dc_mlx5/mlx5_0:2.0 md[4] -> md[4]/ib/sysdev[0]"), 1);
        assert_eq!(count("2:tcp/eth0.0 md[1] -> md[1]/tcp/sysdev[0]"), 1);
        assert_eq!(count("9:rc_mlx5/mlx5_1:1.0 md[5] -> md[4]/ib/sysdev[0]"), 2);
        assert_eq!(count("7:rc_mlx5/mlx5_0:1.0 md[4] -> md[5]/ib/sysdev[1]"), 2);
    }

    #[test]
    fn a_process_has_hardware_atomics_if_its_worker_chose_an_adapter_for_them() {
        let listed =
            resources("#  resource 0  :  md 4  dev 3  flags -- dc_mlx5/mlx5_0:1\n#  md 4  :  component 4  mlx5_0");
        let of = |atomics: &str| {
            summary(Capabilities::of_process(&listed, || Ok(format!("#  atomics: {atomics}"))).unwrap())
        };
        assert_eq!(of("0:self/memory, 3:dc_mlx5/mlx5_0:1"), (true, true, "dc_mlx5/mlx5_0:1".into()));
        assert!(!of("0:self/memory, 2:sysv/memory").1);
    }
}
