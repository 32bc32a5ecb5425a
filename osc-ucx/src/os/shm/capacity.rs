//! How much memory can be promised. A request that cannot be met must fail now, and not fault later.

use osc_proto::Tuning;
use rustix::process::{Resource, getrlimit};
use std::fs::read_to_string;
use std::path::Path;
use std::sync::LazyLock;

fn number_in(path: impl AsRef<Path>) -> Option<u64> {
    read_to_string(path).ok()?.trim().parse().ok()
}

/// The files with the limit, the use and the statistics of each control group that this process is in, directly or not.
static GROUPS: LazyLock<Vec<[String; 3]>> = LazyLock::new(|| {
    let groups = read_to_string("/proc/self/cgroup").unwrap_or_default();
    let groups = groups.lines().filter_map(|line| match line.splitn(3, ':').collect::<Vec<_>>()[..] {
        [_, "", group] => Some(("/sys/fs/cgroup", group, ["memory.max", "memory.current", "memory.stat"])),
        [_, "memory", group] => {
            Some(("/sys/fs/cgroup/memory", group, ["memory.limit_in_bytes", "memory.usage_in_bytes", "memory.stat"]))
        }
        _ => None,
    });
    let files = groups.flat_map(|(root, group, files)| {
        Path::new(group).ancestors().map(move |group| files.map(|file| format!("{root}{}/{file}", group.display())))
    });
    files.collect()
});

/// The host's memory and swap, or the limit of this process's control group if that is less.
pub fn memory_limit() -> u64 {
    static LIMIT: LazyLock<u64> = LazyLock::new(|| {
        let (host, limits) = (rustix::system::sysinfo(), GROUPS.iter().filter_map(|[limit, ..]| number_in(limit)));
        limits.fold((host.totalram + host.totalswap) * u64::from(host.mem_unit), u64::min)
    });
    *LIMIT
}

/// The memory in all and the part of it that is free: of the host, and of each control group that has a limit.
fn stocks() -> impl Iterator<Item = (u64, u64)> {
    let of_group = |[limit, used, statistics]: &[String; 3]| {
        let (limit, used, statistics) = (number_in(limit)?, number_in(used)?, read_to_string(statistics).ok()?);
        // The kernel drops cached files to make room.
        let cached = field(&statistics, "inactive_file") + field(&statistics, "active_file");
        Some((limit, limit.saturating_sub(used.saturating_sub(cached))))
    };
    let host = read_to_string("/proc/meminfo").unwrap_or_default();
    let of_host = (field(&host, "MemTotal:") << 10, field(&host, "MemAvailable:") << 10);
    [of_host].into_iter().chain(GROUPS.iter().filter_map(of_group))
}

/// The number after the word `name`, or zero.
fn field(text: &str, name: &str) -> u64 {
    text.split_whitespace().skip_while(|&word| word != name).nth(1).and_then(|number| number.parse().ok()).unwrap_or(0)
}

/// What can be taken now without swapping.
pub fn free_bytes() -> u64 {
    stocks().map(|(_, free)| free).min().unwrap_or(0)
}

/// Whether so much may be taken before the program touches it, which it may never do. That is an eighth of what is
/// free, and never the second half of all memory.
pub fn can_spare(bytes: u64) -> bool {
    stocks().all(|(total, free)| bytes <= free / 8 && free - bytes >= total / 2)
}

/// None if the kernel has no transparent huge pages.
pub fn huge_page_bytes() -> Option<usize> {
    static BYTES: LazyLock<Option<u64>> =
        LazyLock::new(|| number_in("/sys/kernel/mm/transparent_hugepage/hpage_pmd_size"));
    BYTES.map(|bytes| bytes as usize)
}

/// How much freed memory may be kept for reuse.
pub fn kept_bytes() -> u64 {
    Tuning::KEPT_BYTES.min(address_space_limit() / Tuning::KEPT_PART_OF_ADDRESS_SPACE)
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
fn address_space_limit() -> u64 {
    getrlimit(Resource::As).current.unwrap_or(u64::MAX)
}
