//! What [`select`] says about typical operations, for verbose mode and for the manual.

use super::{Buffers, Epoch, Facts, Grain, Kind, select};
use crate::memory::Backing;
use crate::policy::{Domain, RouteKind};

const WORD: Facts = Facts {
    kind: Kind::Put,
    bytes: 8,
    has_result: false,
    is_notified: false,
    epoch: Epoch::Shared,
    buffers: Buffers::Host,
    backing: Backing::Private,
    target: Grain::Block,
    origin: Grain::Block,
    is_on_adapter_integers: false,
    has_adapter_integers: false,
    is_target_attentive: true,
    suits_a_gpu: false,
};
const LARGE: Facts = Facts { bytes: 1 << 20, ..WORD };
const FROM_GPU: Facts = Facts { buffers: Buffers::DeviceForAdapters, ..LARGE };
const FETCH: Facts = Facts { kind: Kind::AtomicWrite, has_result: true, ..WORD };

const EXAMPLES: [(&str, Facts); 14] = [
    ("put, 8 B", WORD),
    ("put, 8 B, notified", Facts { is_notified: true, ..WORD }),
    ("put, 1 MiB", LARGE),
    ("put, 1 MiB, finely strided target", Facts { target: Grain::Dense, ..LARGE }),
    ("put, 1 MiB, finely strided origin", Facts { origin: Grain::Dense, ..LARGE }),
    ("put, 1 MiB, from a GPU", Facts { suits_a_gpu: true, ..FROM_GPU }),
    ("get, 1 MiB", Facts { kind: Kind::Get, has_result: true, ..LARGE }),
    ("get, 1 MiB, finely strided target", Facts { kind: Kind::Get, has_result: true, target: Grain::Dense, ..LARGE }),
    ("accumulate, 8 B", Facts { kind: Kind::AtomicWrite, ..WORD }),
    ("accumulate, 1 MiB", Facts { kind: Kind::AtomicWrite, ..LARGE }),
    ("accumulate, 1 MiB, from a GPU", Facts { kind: Kind::AtomicWrite, ..FROM_GPU }),
    (
        "accumulate, 1 MiB, from GPU to GPU",
        Facts { kind: Kind::AtomicWrite, backing: Backing::Device, suits_a_gpu: true, ..FROM_GPU },
    ),
    ("fetch and add", FETCH),
    (
        "fetch and add, integers of the adapter",
        Facts { has_adapter_integers: true, is_on_adapter_integers: true, ..FETCH },
    ),
];

/// The lines of a Markdown table of the protocols on a route, with a column for each kind of epoch.
pub fn table(route: RouteKind, domain: Domain) -> Vec<String> {
    let row = |cells: [&str; 4]| format!("| {:38} | {:17} | {:14} | {:14} |", cells[0], cells[1], cells[2], cells[3]);
    let mut lines = vec![row(["operation", "lock", "start", "fence"]), row(["---"; 4])];
    for (name, facts) in EXAMPLES.iter().filter(|(_, facts)| !facts.has_adapter_integers || domain != Domain::Cpu) {
        let [lock, start, fence] = [Epoch::Shared, Epoch::Start, Epoch::Fence].map(|epoch| match epoch {
            Epoch::Start | Epoch::Fence if facts.is_notified => "-".into(),
            _ => format!("{:?}", select(route, domain, &Facts { epoch, ..*facts })),
        });
        lines.push(row([name, &lock, &start, &fence]));
    }
    lines
}
