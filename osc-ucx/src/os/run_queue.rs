//! How long a thread has been ready to run without getting a CPU.

use std::fs::File;
use std::os::unix::fs::FileExt;

/// The kernel's account of one thread.
pub struct RunQueue(File);

impl RunQueue {
    /// None where the kernel keeps none, or `/proc` is missing.
    pub fn of_this_thread() -> Option<Self> {
        File::open("/proc/thread-self/schedstat").ok().map(Self)
    }

    /// Since the thread began. None once it has ended.
    pub fn waited_ns(&self) -> Option<u64> {
        let mut line = [0; 64];
        let length = self.0.read_at(&mut line, 0).ok()?;
        str::from_utf8(&line[..length]).ok()?.split(' ').nth(1)?.parse().ok()
    }
}
