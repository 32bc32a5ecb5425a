//! Makes sure that native writes are in the target's memory, where an acknowledgement does not say so.
//!
//! An adapter acknowledges a write before it has crossed PCIe. Usually nothing can pass it there, but in three cases
//! something can. A read never does, so in those cases a flush *reads back* once the writes are acknowledged.
//!
//! | case | what could pass the write | the read |
//! |---|---|---|
//! | several adapters | anything through another adapter | a get through each, and an atomic where those are used |
//! | relaxed ordering | a later put | a get |
//! | device memory | anything to host memory, such as a release or a counter | a get from that device memory |

use super::target::NativeTarget;
use crate::Result;
use crate::memory::{NativeFlush, NativeMemory, WriteOrder};
use crate::statistics::Statistic;
use crate::sync::word::{HOST, NEXT_TICKET};
use crate::transport::NativeAccess;
use std::sync::Arc;

impl NativeAccess {
    /// Says whether something could pass a put to the target's host memory after its acknowledgement.
    #[inline]
    pub(in crate::route) fn lets_puts_be_passed(&self) -> bool {
        self.has_several_adapters || self.state.memory.write_order() == WriteOrder::Relaxed
    }

    /// Starts a read. Once that is complete, the acknowledged puts to host memory are in that memory.
    pub(in crate::route) fn start_read_behind_puts(&self) -> Result<()> {
        self.state.memory.start_read_back(self.state.address_of(HOST))
    }
}

impl NativeTarget {
    /// Notes a put to `address` that has started, if it will need a read behind it.
    #[inline]
    pub(super) fn count_put(&self, memory: &Arc<dyn NativeMemory>, address: u64) {
        match memory.write_order() {
            WriteOrder::OnDevice => self.writes.count_to_device(memory, address),
            WriteOrder::Strict if !self.access.has_several_adapters => {}
            WriteOrder::Strict | WriteOrder::Relaxed => _ = self.writes.count(),
        }
    }

    /// Notes a write to the state region or to a counter in the same way.
    pub(super) fn count_word(&self) {
        if self.access.lets_puts_be_passed() {
            self.writes.count();
        }
    }

    /// Says whether a write that is acknowledged could still be passed.
    #[inline]
    pub fn has_writes_to_land(&self) -> bool {
        self.writes.last_under_way().is_some()
    }

    /// Starts to complete the earlier operations of all threads, and gives None if none is pending.
    #[inline]
    pub fn flush(self: &Arc<Self>) -> Result<Option<NativeFlush>> {
        match self.writes.last_under_way() {
            Some(last) => self.flush_and_read_back(last).map(Some),
            None => self.access.peer.flush(),
        }
    }

    #[inline(never)]
    fn flush_and_read_back(self: &Arc<Self>, last: u64) -> Result<NativeFlush> {
        // The worklist may keep the flush after the window has gone.
        let (target, mut pending, mut is_reading) = (Arc::downgrade(self), self.access.peer.flush()?, false);
        Ok(Box::new(move || {
            let Some(target) = target.upgrade() else { return Ok(true) };
            while pending.as_mut().map_or(Ok(true), |poll| poll())? {
                if std::mem::replace(&mut is_reading, true) {
                    target.writes.note_landing(last);
                    return Ok(true);
                }
                target.start_reads()?;
                pending = target.access.peer.flush()?;
            }
            Ok(false)
        }))
    }

    /// Pauses until the earlier puts are in the target's memory, if anything could overtake them.
    pub async fn land_puts(&self) -> Result<()> {
        let Some(last) = self.writes.last_under_way() else { return Ok(()) };
        let state = &self.access.state;
        state.settle().await?;
        self.start_reads().and(state.settle().await).inspect(|()| self.writes.note_landing(last))
    }

    /// Pauses until the earlier atomics and puts of state words are in the target's memory, if a get or a message could
    /// overtake them. That is possible only with a second adapter.
    pub async fn land_words(&self) -> Result<()> {
        if !self.access.has_several_adapters {
            return Ok(());
        }
        self.writes.count();
        self.land_puts().await
    }

    fn start_reads(&self) -> Result<()> {
        for write in self.writes.last_to_each_device() {
            write.memory.start_read_back(write.address)?;
        }
        if self.access.lets_puts_be_passed() {
            self.access.start_read_behind_puts()?;
        }
        if self.access.has_several_adapters && self.uses_atomics {
            Statistic::NicAtomics.add(1);
            self.access.state.start_add(NEXT_TICKET, 0)?;
        }
        Ok(())
    }
}
