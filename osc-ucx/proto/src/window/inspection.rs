//! What a window can tell a report. Nothing here changes anything or waits for another rank.

use super::Window;
use crate::channel::Grants;
use crate::sync::EpochStatus;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

impl Window {
    /// Where this rank stands towards `target`, if that is a rank.
    pub fn status(&self, target: u32) -> Option<EpochStatus> {
        let words = self.targets.origin.state().words();
        EpochStatus::read(self.ranks(), target, |word| Some(words.get(word)?.load(Relaxed)))
    }

    /// Whether these addresses of a dynamic window's `target` lie in a region that this rank has mapped. This takes
    /// the lock of those regions, so a handler must not ask.
    pub fn has_mapped_region(&self, target: u32, addresses: Range<u64>) -> bool {
        self.targets.links.get(target).is_some_and(|link| link.route.has_mapped_region(addresses))
    }

    /// The bytes of one displacement of a `target` that this rank has reached.
    pub fn displacement_unit(&self, target: u32) -> Option<u64> {
        self.targets.links.get(target).map(|link| link.unit)
    }

    /// Whether the window has had stream calls, which a GPU or a helper thread may yet carry out.
    pub fn has_stream_calls(&self) -> bool {
        self.targets.has_streams()
    }

    /// The requests for this rank's lock that came by message. None while another thread serves messages.
    pub fn grants(&self) -> Option<Grants> {
        self.targets.origin.inbox.grants()
    }
}
