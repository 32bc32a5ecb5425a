//! The live windows of this process, by the number that their messages carry.

use super::events::{Event, Listener};
use super::roster::Roster;
use crate::os::shm::Neighbour;
use crate::transport::GroupWire;
use ffi_headers::mpi::MPI_Win;
use ompi_host::Win;
use osc_proto::channel::{Desk, Inbox, Ring};
use osc_proto::format::{Header, Records, kind};
use osc_proto::window::Window;
use osc_proto::{Result, error};
use parking_lot::RwLock;
use std::sync::Arc;
use zerocopy::FromBytes;

/// The rest of a number is a generation, so that a late acknowledgement finds no newer window.
const INDEX_BITS: u32 = 20;

/// A window whose creation has succeeded.
pub trait Registered: Send + Sync {
    fn window(&self) -> &Window;
    fn win(&self) -> Win;
    fn wire(&self) -> &GroupWire;
    fn roster(&self) -> &dyn Roster;
    fn listener(&self) -> Option<&dyn Listener>;
    /// Gives it the observed slots for a while, or takes them back. A window that always has them keeps them.
    fn set_observed(&self, is_observed: bool);
}

struct Slot {
    id: u32,
    inbox: Option<Arc<Inbox>>,
    window: Option<Arc<dyn Registered>>,
}

struct Registry {
    slots: Vec<Slot>,
    free: Vec<u32>,
}

static REGISTRY: RwLock<Registry> = RwLock::new(Registry { slots: Vec::new(), free: Vec::new() });

fn index(id: u32) -> usize {
    id as usize % (1 << INDEX_BITS)
}

impl Registry {
    #[inline]
    fn find(&self, id: u32) -> Option<&Slot> {
        self.slots.get(index(id)).filter(|slot| slot.id == id)
    }
}

/// The place of a window that is being made. Dropping it gives the place up.
pub struct Reservation(u32);

impl Reservation {
    /// From now on, other ranks' operations are served.
    pub fn new(inbox: Arc<Inbox>) -> Result<Self> {
        let mut registry = REGISTRY.write();
        let id = match registry.free.pop() {
            Some(id) => id,
            None if registry.slots.len() >> INDEX_BITS != 0 => {
                return Err(error!(NoMemory, "there are 2^{INDEX_BITS} windows"));
            }
            None => {
                let id = registry.slots.len() as u32;
                registry.slots.push(Slot { id, inbox: None, window: None });
                id
            }
        };
        registry.slots[index(id)].inbox = Some(inbox);
        Ok(Self(id))
    }

    pub fn id(&self) -> u32 {
        self.0
    }

    /// Hands the window to the registry, which keeps it until [`remove`] or [`clear`].
    pub fn complete(self, window: Arc<dyn Registered>) {
        REGISTRY.write().slots[index(self.0)].window = Some(window);
        std::mem::forget(self);
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        remove(self.0);
    }
}

pub fn remove(id: u32) -> Option<Arc<dyn Registered>> {
    let mut registry = REGISTRY.write();
    let next = id.wrapping_add(1 << INDEX_BITS);
    let slot = std::mem::replace(&mut registry.slots[index(id)], Slot { id: next, inbox: None, window: None });
    registry.free.push(next);
    drop(registry);
    slot.window
}

pub fn window(id: u32) -> Option<Arc<dyn Registered>> {
    REGISTRY.read().find(id)?.window.clone()
}

/// Passes an event to the window's listener, if it has one.
#[cold]
pub fn tell(id: u32, event: Event<'_>) {
    if let Some(listener) = window(id).as_ref().and_then(|window| window.listener()) {
        listener.hear(event);
    }
}

pub fn windows() -> Vec<Arc<dyn Registered>> {
    REGISTRY.read().slots.iter().filter_map(|slot| slot.window.clone()).collect()
}

/// Whether `win` is a window of this component.
#[cold]
pub fn holds(win: MPI_Win) -> bool {
    REGISTRY.read().slots.iter().filter_map(|slot| slot.window.as_ref()).any(|window| window.win().raw() == win)
}

/// Drops the windows that the program never freed.
pub fn clear() {
    let ids: Vec<_> = REGISTRY.read().slots.iter().filter(|slot| slot.window.is_some()).map(|slot| slot.id).collect();
    ids.into_iter().for_each(|id| drop(remove(id)));
}

/// Copies a part of what an origin shows at this process's desk. Returns false if there is none to claim.
pub fn help_copying(desk: &Desk) -> bool {
    let registry = REGISTRY.read();
    desk.help(|id| Some(&registry.find(id)?.inbox.as_ref()?.exposure), Neighbour::memory_of)
}

/// Applies the next batch of a ring, unless something stands in its way.
#[inline]
pub fn serve_ring(ring: &Ring) -> bool {
    let registry = REGISTRY.read();
    ring.serve(|id| Some(&registry.find(id)?.inbox.as_ref()?.exposure))
}

/// Takes a message that belongs to no protocol, and says whether it made sense.
pub type Handler = fn(Header, &[u8]) -> bool;

/// The handler for active messages. `report_handler` gives the handlers of the kinds that only serve reports.
#[inline]
pub fn deliver(header: &[u8], data: &[u8], report_handler: impl Fn(u16) -> Option<Handler>) {
    let is_understood = Header::read_from_prefix(header).is_ok_and(|(header, record)| {
        if let Some(handle) = report_handler(header.kind) {
            return handle(header, data);
        }
        let registry = REGISTRY.read();
        let slot = registry.find(header.window);
        // Both calls may send, so the registry must be free.
        if header.is_response() {
            let window = slot.and_then(|slot| slot.window.clone());
            drop(registry);
            // An acknowledgement that only returns credit can come after the window is freed.
            window.is_none_or(|window| window.window().receive_reply(header, data))
        } else {
            let inbox = slot.and_then(|slot| slot.inbox.clone());
            drop(registry);
            // So can a post or an offer, if the program never ended its epoch or freed its window.
            inbox.map_or(matches!(header.kind, kind::POST | kind::OFFER), |inbox| {
                inbox.receive(header, Records(record, data))
            })
        }
    });
    if !is_understood {
        ompi_host::abort("received a message that is malformed or for no window");
    }
}
