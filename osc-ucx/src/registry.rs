//! The live windows of this process, by the number that their messages carry.

use crate::module::Module;
use osc_proto::message::wire::{Header, Records, kind};
use osc_proto::message::{Inbox, Ring};
use osc_proto::{Result, error};
use parking_lot::RwLock;
use std::sync::Arc;
use zerocopy::FromBytes;

/// The rest of a number is a generation, so that a late acknowledgement finds no newer window.
const INDEX_BITS: u32 = 20;

struct Slot {
    id: u32,
    inbox: Option<Arc<Inbox>>,
    module: Option<Arc<Module>>,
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

/// A window's place in the registry.
pub struct Entry(u32);

impl Entry {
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
                registry.slots.push(Slot { id, inbox: None, module: None });
                id
            }
        };
        registry.slots[index(id)].inbox = Some(inbox);
        Ok(Self(id))
    }

    pub fn id(&self) -> u32 {
        self.0
    }

    /// Hands the module to the registry, which keeps it until [`remove`] or [`clear`].
    pub fn complete(self, module: Arc<Module>) {
        REGISTRY.write().slots[index(self.0)].module = Some(module);
        std::mem::forget(self);
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        remove(self.0);
    }
}

pub fn remove(id: u32) -> Option<Arc<Module>> {
    let mut registry = REGISTRY.write();
    let next = id.wrapping_add(1 << INDEX_BITS);
    let slot = std::mem::replace(&mut registry.slots[index(id)], Slot { id: next, inbox: None, module: None });
    registry.free.push(next);
    drop(registry);
    slot.module
}

pub fn modules() -> Vec<Arc<Module>> {
    REGISTRY.read().slots.iter().filter_map(|slot| slot.module.clone()).collect()
}

/// Drops the windows that the program never freed.
pub fn clear() {
    modules().iter().for_each(|module| drop(remove(module.id)));
}

/// Applies the next batch of a ring.
#[inline]
pub fn serve_ring(ring: Ring) -> bool {
    let registry = REGISTRY.read();
    ring.serve(|id| Some(&registry.find(id)?.inbox.as_ref()?.exposure))
}

/// The handler for active messages.
pub fn deliver(header: &[u8], data: &[u8]) {
    let is_understood = Header::read_from_prefix(header).is_ok_and(|(header, record)| {
        if header.kind == kind::WARNING {
            return crate::habits::receive_warning(header.sequence, data);
        }
        let registry = REGISTRY.read();
        let slot = registry.find(header.window);
        // Both calls may send, so the registry must be free.
        if header.kind == kind::REPLY {
            let module = slot.and_then(|slot| slot.module.clone());
            drop(registry);
            // An acknowledgement that only returns credit can come after the window is freed.
            module.is_none_or(|module| module.window.receive_reply(header, data))
        } else {
            let inbox = slot.and_then(|slot| slot.inbox.clone());
            drop(registry);
            // So can the post of an epoch that the program never ended.
            inbox.map_or(header.kind == kind::POST, |inbox| inbox.receive(header, Records(record, data)))
        }
    });
    if !is_understood {
        ompi_host::abort("received a message that is malformed or for no window");
    }
}
