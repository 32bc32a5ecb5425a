//! Telling whether two processes are on one host, and whether they can open each other's `/proc` entries.

use crate::os::{hash, random_id};
use rustix::process::DumpableBehavior;
use std::os::unix::fs::MetadataExt;
use std::sync::LazyLock;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// Where a process runs. A field is zero if `/proc` does not tell.
#[repr(C)]
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
pub struct Host {
    boot: u64,
    name: u64,
    network_namespace: u64,
    /// The user namespace; for a process that is not dumpable, a number of its own.
    enclosure: u64,
}

impl Host {
    /// The same for the life of the process.
    pub fn own() -> Self {
        static OWN: LazyLock<Host> = LazyLock::new(|| {
            let namespace = |kind| std::fs::metadata(format!("/proc/self/ns/{kind}")).map_or(0, |found| found.ino());
            let is_dumpable = rustix::process::dumpable_behavior() == Ok(DumpableBehavior::Dumpable);
            Host {
                boot: std::fs::read("/proc/sys/kernel/random/boot_id").map_or(0, hash),
                name: hash(rustix::system::uname().nodename()),
                network_namespace: namespace("net"),
                enclosure: if is_dumpable { namespace("user") } else { random_id() },
            }
        });
        *OWN
    }

    /// Containers on one kernel count as hosts of their own only if they have both their own names and their own networks.
    pub fn is_same(&self, other: &Self) -> bool {
        let shares_network =
            self.boot != 0 && self.network_namespace != 0 && self.network_namespace == other.network_namespace;
        self.boot == other.boot && (self.name == other.name || shares_network)
    }

    /// UCX's shared memory needs this, and ends the process without it.
    pub fn shares_proc_with(&self, other: &Self) -> bool {
        self.is_same(other) && self.enclosure == other.enclosure
    }
}
