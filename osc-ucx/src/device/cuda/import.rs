//! How long another process's device memory stays open. Its owner may free it only when no process has it open.
//!
//! `MPI_Win_free` closes what its window has opened before its barrier. `MPI_Win_detach` has no barrier, so the owner
//! *withdraws* the memory, and waits until its openers have closed it.

use super::driver::Cuda;
use super::export::Export;
use super::opening::{Exporter, Opened};
use osc_proto::memory::{Area, Backing, SharedWords};
use osc_proto::{Result, error};
use parking_lot::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::*};
use std::sync::{Arc, Weak};

/// The other bits of the word count the openers.
const WITHDRAWN: u64 = 1 << 63;

/// A word beside an export, which the owner and the openers share.
#[derive(Clone)]
pub struct Openers(pub SharedWords);

impl Openers {
    /// For the owner. Returns whether nobody has the memory open, and so nobody ever will.
    pub fn withdraw(&self) -> bool {
        self.0[0].fetch_or(WITHDRAWN, SeqCst) & !WITHDRAWN == 0
    }

    fn is_withdrawn(&self) -> bool {
        self.0[0].load(SeqCst) & WITHDRAWN != 0
    }
}

/// This process counts as an opener while this lives.
struct Opener(Openers);

impl Opener {
    fn join(openers: Openers) -> Option<Self> {
        openers.0[0].fetch_add(1, SeqCst);
        OPENERS.fetch_add(1, Relaxed);
        Some(Self(openers)).filter(|opener| !opener.0.is_withdrawn())
    }
}

impl Drop for Opener {
    fn drop(&mut self) {
        OPENERS.fetch_sub(1, Relaxed);
        self.0.0[0].fetch_sub(1, SeqCst);
    }
}

/// The memory is closed before the opener leaves.
type Hold = Mutex<Option<(Arc<Opened>, Option<Opener>)>>;

static OPENERS: AtomicUsize = AtomicUsize::new(0);
/// The holds that have an opener.
static WITHDRAWABLE: Imports = Imports { holds: Mutex::new(Vec::new()), is_closed: AtomicBool::new(false) };

/// Whether this process has memory open that can be withdrawn.
#[inline]
pub fn has_openers() -> bool {
    OPENERS.load(Relaxed) != 0
}

/// Closes what its owners have withdrawn, and returns whether there was any. They have detached it, and MPI allows no
/// access to it then.
pub fn close_withdrawn() -> bool {
    let holds: Vec<_> = WITHDRAWABLE.holds.lock().iter().filter_map(Weak::upgrade).collect();
    let is_withdrawn = |(_, opener): &mut (_, Option<Opener>)| opener.as_ref().is_some_and(|it| it.0.is_withdrawn());
    holds.iter().filter(|hold| hold.lock().take_if(is_withdrawn).is_some()).count() != 0
}

/// What one window has opened.
#[derive(Default)]
pub struct Imports {
    holds: Mutex<Vec<Weak<Hold>>>,
    is_closed: AtomicBool,
}

impl Imports {
    fn add(&self, hold: &Arc<Hold>) {
        let mut holds = self.holds.lock();
        holds.retain(|hold| hold.strong_count() != 0);
        holds.push(Arc::downgrade(hold));
    }

    /// Closes everything, although areas may still refer to it.
    ///
    /// # Safety
    /// No area that was imported for this window is accessed again. The driver reuses their addresses.
    pub unsafe fn close(&self) {
        self.is_closed.store(true, Relaxed);
        self.holds.lock().drain(..).filter_map(|hold| hold.upgrade()).for_each(|hold| *hold.lock() = None);
    }
}

impl Cuda {
    /// The area keeps the memory open, until `imports` is closed or the memory is withdrawn from its `openers`.
    pub fn import(
        &'static self,
        export: &Export,
        bytes: u64,
        (exporter, openers): (Exporter, Option<Openers>),
        imports: &Imports,
    ) -> Result<Area> {
        // The barrier of `MPI_Win_free` may open a route, only to signal.
        if imports.is_closed.load(Relaxed) {
            return Ok(Area::default());
        }
        let join = |openers| Opener::join(openers).ok_or_else(|| error!(Range, "it is detached"));
        let opener = openers.map(join).transpose()?;
        if export.offset.saturating_add(bytes) > export.allocated_bytes {
            return Err(error!(Range, "it does not lie in the allocation that is described"));
        }
        let (mapping, is_withdrawable) = (self.open(export, exporter)?, opener.is_some());
        let (start, hold) = (mapping.value + export.offset, Arc::new(Mutex::new(Some((mapping, opener)))));
        imports.add(&hold);
        if is_withdrawable {
            WITHDRAWABLE.add(&hold);
        }
        // SAFETY: the bytes lie in the allocation. The hold keeps that open for as long as MPI allows access to it.
        Ok(unsafe { Area::new(start as _, bytes as usize, Backing::Device, Some(hold)) })
    }
}
