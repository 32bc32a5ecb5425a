//! How neighbours find a window's device memory: its owner describes it in its shared file.
//!
//! A description is the word of its [`Openers`], and then an [`Export`].

use crate::device::{Export, Exported, Exporter, Imports, Openers};
use crate::os::shm::Neighbour;
use crate::runtime::Session;
use osc_proto::memory::Area;
use osc_proto::{Result, error};
use std::sync::atomic::Ordering::Relaxed;
use zerocopy::{FromBytes, IntoBytes};

pub const DESCRIPTION_BYTES: u64 = 8 + size_of::<Export>() as u64;

pub struct Description {
    pub area: Area,
    exported: Exported,
}

impl Description {
    /// Describes `memory`, which is a device's. None if no neighbour can open it.
    pub fn new(session: &Session, memory: &Area) -> Option<Self> {
        let exported = session.device.as_ref()?.export(memory)?;
        let area = session.arena().ok()?.allocate(DESCRIPTION_BYTES as usize).ok()?.area;
        let values = <[u64]>::ref_from_bytes(exported.export.as_bytes()).ok()?;
        area.words()[1..].iter().zip(values).for_each(|(word, &value)| word.store(value, Relaxed));
        Some(Self { area, exported })
    }

    /// Whether `memory` is still the allocation that this describes.
    pub fn is_current(&self, session: &Session, memory: &Area) -> bool {
        session.device.as_ref().is_some_and(|device| device.is_current(&self.exported.export, memory))
    }

    /// Lets no more neighbours open the memory. Returns whether none has it open.
    pub fn withdraw(&self) -> bool {
        Openers(self.area.words()).withdraw()
    }
}

impl Drop for Description {
    fn drop(&mut self) {
        // That is so in a window that was never freed. Its openers will still write their word.
        if !self.withdraw() {
            std::mem::forget(self.area.clone());
        }
    }
}

/// Opens the `bytes` that `owner` has described. A region `is_withdrawable`, and the part of a fixed window is not.
pub fn open(
    session: &Session,
    owner: &Neighbour,
    description: &Area,
    bytes: u64,
    is_withdrawable: bool,
    imports: &Imports,
) -> Result<Area> {
    let device =
        session.device.as_ref().ok_or_else(|| error!(Other, "its memory is a device's, and this rank has none"))?;
    let values: Vec<_> = description.words()[1..].iter().map(|word| word.load(Relaxed)).collect();
    let export = Export::ref_from_bytes(values.as_bytes()).expect("the description has the size of an export");
    let exporter = Exporter { identity: owner.identity(), copy_descriptor: &|number| owner.copy_descriptor(number) };
    device.import(export, bytes, (exporter, is_withdrawable.then(|| Openers(description.words()))), imports)
}
