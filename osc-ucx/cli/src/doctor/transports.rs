//! What a host's UCX transports and memlock limit hold back.

use crate::probe::report::LoadedUcx;

/// Below this, registering the windows of a real job fails.
const AMPLE_MEMLOCK: u64 = 1 << 30;

fn has(ucx: &LoadedUcx, starts: &[&str]) -> bool {
    ucx.transports.iter().any(|transport| starts.iter().any(|start| transport.starts_with(start)))
}

pub fn has_rdma(ucx: &LoadedUcx) -> bool {
    has(ucx, &["rc_", "dc_", "ud_", "srd"])
}

pub fn findings(ucx: &LoadedUcx, has_rdma_device: bool) -> impl Iterator<Item = String> {
    let checks = [
        (ucx.transports.is_empty(), "UCX has no transport: check UCX_TLS and UCX_NET_DEVICES."),
        (
            !ucx.transports.is_empty() && !has(ucx, &["posix", "sysv", "xpmem"]),
            "UCX_TLS has no shared-memory transport, which turns off every same-host shortcut: add sm to it.",
        ),
        (
            has_rdma(ucx) && !has(ucx, &["rc_", "dc_"]),
            "UCX has only datagram transports on the adapter, so every operation takes its target's CPU: allow rc or \
             dc in UCX_TLS, if the adapter has them.",
        ),
        (
            has_rdma_device && !has_rdma(ucx),
            "This host has an RDMA device that UCX does not use: check UCX_TLS, UCX_NET_DEVICES and that UCX has verbs \
             support.",
        ),
    ];
    checks.into_iter().filter(|(applies, _)| *applies).map(|(_, finding)| finding.into())
}

pub fn memlock_text(limit: Option<u64>) -> String {
    limit.map_or("unlimited".into(), |limit| format!("{} KiB", limit / 1024))
}

/// For a host that uses RDMA.
pub fn memlock_finding(limit: Option<u64>) -> Option<String> {
    (limit? < AMPLE_MEMLOCK).then(|| {
        format!(
            "The memlock limit of {} bounds the memory that RDMA can reach: set `ulimit -l unlimited` for jobs.",
            memlock_text(limit)
        )
    })
}
