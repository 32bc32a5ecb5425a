//! How much memory can be promised. A request that cannot be met must fail now, and not fault later.

use rustix::process::{Resource, getrlimit};
use std::fs::read_to_string;
use std::path::Path;
use std::sync::LazyLock;

fn number_in(path: impl AsRef<Path>) -> Option<u64> {
    read_to_string(path).ok()?.trim().parse().ok()
}

/// The host's memory and swap, or the limit of this process's control group if that is less.
pub fn memory_limit() -> u64 {
    static LIMIT: LazyLock<u64> = LazyLock::new(|| {
        let host = rustix::system::sysinfo();
        let groups = read_to_string("/proc/self/cgroup").unwrap_or_default();
        let limits = groups.lines().filter_map(|line| match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => Some(("/sys/fs/cgroup", group, "memory.max")),
            [_, "memory", group] => Some(("/sys/fs/cgroup/memory", group, "memory.limit_in_bytes")),
            _ => None,
        });
        let limits = limits.flat_map(|(root, group, file)| {
            Path::new(group).ancestors().filter_map(move |group| number_in(format!("{root}{}/{file}", group.display())))
        });
        limits.fold((host.totalram + host.totalswap) * u64::from(host.mem_unit), u64::min)
    });
    *LIMIT
}

/// Whether the kernel refuses pages on first touch, with SIGBUS, once its commit limit is reached.
pub fn is_commit_strict() -> bool {
    number_in("/proc/sys/vm/overcommit_memory") == Some(2)
}

/// Growing a file past this raises SIGXFSZ.
pub fn file_size_limit() -> u64 {
    getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX)
}

/// Mappings fail once they add up to this.
pub fn address_space_limit() -> u64 {
    getrlimit(Resource::As).current.unwrap_or(u64::MAX)
}
