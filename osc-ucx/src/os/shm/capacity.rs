//! How much memory the host can spare, and the limits of this process.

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

/// The memory in all and the part of it that is free: of the host, and of each control group that has a limit.
fn stocks() -> impl Iterator<Item = (u64, u64)> {
    let of_group = |[limit, used, statistics]: &[String; 3]| {
        let (limit, used, statistics) = (number_in(limit)?, number_in(used)?, read_to_string(statistics).ok()?);
        Some((limit, limit.saturating_sub(used.saturating_sub(cached_bytes(&statistics)))))
    };
    let host = read_to_string("/proc/meminfo").unwrap_or_default();
    let of_host = ["MemTotal:", "MemAvailable:"].map(|name| field(&host, name).unwrap_or(0) << 10).into();
    [of_host].into_iter().chain(GROUPS.iter().filter_map(of_group))
}

/// The cached files in a control group's statistics, which the kernel drops to make room. In cgroup v1, only the
/// `total_` forms include the groups below it. cgroup v2 has no such forms, and always includes those groups.
fn cached_bytes(statistics: &str) -> u64 {
    let bytes = |name| field(statistics, &format!("total_{name}")).or_else(|| field(statistics, name));
    ["inactive_file", "active_file"].into_iter().filter_map(bytes).sum()
}

/// The number after the word `name`.
fn field(text: &str, name: &str) -> Option<u64> {
    text.split_whitespace().skip_while(|&word| word != name).nth(1)?.parse().ok()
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
    let address_space = getrlimit(Resource::As).current.unwrap_or(u64::MAX);
    Tuning::KEPT_BYTES.min(address_space / Tuning::KEPT_PART_OF_ADDRESS_SPACE)
}

/// Growing a file past this raises SIGXFSZ.
pub fn file_size_limit() -> u64 {
    getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX)
}

#[test]
fn cached_files_of_child_groups_count_in_both_versions() {
    assert_eq!(cached_bytes("inactive_file 1\nactive_file 2\ntotal_inactive_file 100\ntotal_active_file 200\n"), 300);
    assert_eq!(cached_bytes("anon 7\ninactive_file 100\nactive_file 200\n"), 300);
}
