//! One target of a window, with its route resolved.

use super::epoch::{Access, Cell};
use super::{Domain, Window};
use crate::dynamic::{RecentRegion, Replica};
use crate::exposure::Extent;
use crate::message::{Destination, Outbox};
use crate::platform::{Connection, NativeAccess, Path};
use crate::sync::State;
use parking_lot::Mutex;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};

/// Aligned, so that threads which only read a link share no cache line with anything that changes.
#[repr(C, align(64))]
pub(crate) struct Link {
    /// The fast path may touch this many bytes from `direct_base`. Zero sends everything down the general path.
    pub direct_bytes: u64,
    pub direct_base: u64,
    pub unit: u64,
    /// The state, if the shortest path may use this link.
    pub(super) short: Option<State>,
    pub(super) access: Cell<Access>,
    pub state: Option<State>,
    /// Every lock and operation is complete when it returns.
    pub is_immediate: bool,
    pub on_device: bool,
    pub rank: u32,
    pub size: u64,
    pub address: u64,
    /// The target's number for the window.
    pub(super) window: u32,
    pub path: Path,
    pub outbox: Option<Arc<Outbox>>,
    pub native: Option<NativeAccess>,
    /// Whether it is on the window's list for `flush_all`.
    pub(super) is_touched: AtomicBool,
    /// Whether the program has locked the target inside `lock_all`.
    pub(super) has_inner_lock: AtomicBool,
    /// The target's posts that this rank has used, modulo two.
    pub(super) posts: AtomicU64,
    pub replica: Mutex<Replica>,
    pub recent_region: RecentRegion,
}

impl Link {
    pub(super) fn new(window: &Window, rank: u32, connection: Connection) -> Self {
        let Connection { address, size, unit, on_device, state, path, native } = connection;
        let mapping = match (&path, &window.inbox.exposure.extent) {
            (Path::Mapped(base), _) | (Path::Own, Extent::Fixed { base, on_device: false, .. }) => Some(*base),
            _ => None,
        };
        let direct = mapping.filter(|_| window.shape.domain == Domain::Cpu && state.is_some());
        // Where there is a device, every buffer's type must be looked up first.
        let is_short = direct.is_some() && !window.shape.is_threaded && window.inbox.exposure.device.is_none();
        let on_device =
            on_device || matches!(path, Path::Ring(_)) && size != 0 && window.platform.is_hidden(rank, address);
        let outbox = match &path {
            Path::Own | Path::Mapped(_) => None,
            Path::Ring(ring) => Some(ring.clone()),
            Path::Message | Path::Rdma => {
                let own_id = window.platform.window_id(window.rank());
                Some(Outbox::for_stream(window.inbox.wire.clone(), rank, window.rank(), own_id))
            }
        };
        Self {
            direct_bytes: direct.map_or(0, |_| size),
            direct_base: direct.map_or(0, |base| base.address()),
            unit: unit.into(),
            short: state.filter(|_| is_short),
            state,
            access: Cell::default(),
            is_immediate: outbox.is_none() && window.shape.domain == Domain::Cpu,
            on_device,
            rank,
            size,
            address,
            window: window.platform.window_id(rank),
            path,
            outbox,
            native,
            is_touched: AtomicBool::new(false),
            has_inner_lock: AtomicBool::new(false),
            posts: AtomicU64::new(0),
            replica: Mutex::default(),
            recent_region: RecentRegion::default(),
        }
    }

    /// The address of `bytes`, which are not zero, if the target is mapped and they are inside it.
    #[inline(always)]
    pub(super) fn direct_address(&self, displacement: i64, bytes: usize) -> Option<*mut u8> {
        let offset = (displacement as u64).checked_mul(self.unit)?;
        (offset.checked_add(bytes as u64)? <= self.direct_bytes).then(|| (self.direct_base + offset) as *mut u8)
    }

    /// `is_reachable` says that cross-memory attach reaches what the batch touches.
    #[inline]
    pub fn destination(&self, is_reachable: bool) -> Destination {
        Destination {
            window: self.window,
            reachable: self.state.filter(|_| is_reachable).map(|state| (self.address, state)),
        }
    }
}
