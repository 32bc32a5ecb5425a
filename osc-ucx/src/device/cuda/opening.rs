//! Maps the device memory that another process of this host has exported.

use super::api::{self, Access, Context};
use super::driver::Cuda;
use super::export::{BY_CHUNKS, BY_HANDLE, BY_POOL, Export, File};
use osc_proto::{Result, error};
use parking_lot::Mutex;
use std::any::Any;
use std::collections::BTreeMap;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::{Arc, Weak};

/// Every chunk's size is a multiple of this.
const CHUNK_ALIGNMENT: usize = 2 << 20;

/// The process that has made an export.
#[derive(Clone, Copy)]
pub struct Exporter<'a> {
    /// It is never that of another process.
    pub identity: u64,
    /// Gives this process one of its descriptors.
    pub copy_descriptor: &'a dyn Fn(u32) -> Result<OwnedFd>,
}

/// Something that is open until it is dropped: memory at this address, or the pool with this handle.
pub(super) struct Opened {
    pub value: u64,
    _close: Box<dyn Any + Send + Sync>,
}

/// By context, exporter, and what tells an allocation or a pool from its others. Windows in one allocation share its mapping.
type Key = (Context, u64, Vec<u8>);

static SHARED: Mutex<BTreeMap<Key, Weak<Opened>>> = Mutex::new(BTreeMap::new());

fn shared(key: Key, open: impl FnOnce() -> Result<Opened>) -> Result<Arc<Opened>> {
    let mut shared = SHARED.lock();
    shared.retain(|_, opened| opened.strong_count() != 0);
    let opened = shared.get(&key).and_then(Weak::upgrade).map_or_else(|| open().map(Arc::new), Ok)?;
    shared.insert(key, Arc::downgrade(&opened));
    Ok(opened)
}

struct Opening<'a> {
    cuda: &'static Cuda,
    /// It is current.
    context: Context,
    export: &'a Export,
    exporter: Exporter<'a>,
}

impl Cuda {
    /// Maps all of the export's allocation.
    pub(super) fn open(&'static self, export: &Export, exporter: Exporter) -> Result<Arc<Opened>> {
        let context = self.known_context().map_err(|cause| error!(Other, "its memory is a device's, and {cause}"))?;
        self.gpu(context)?;
        let (_current, opening) = (self.enter(context)?, Opening { cuda: self, context, export, exporter });
        let key = |name: &[u8]| (context, exporter.identity, name.to_vec());
        let memory = key(&[&export.handle.0[..], &export.buffer.to_ne_bytes()].concat());
        match (export.way, export.files()) {
            (BY_HANDLE, _) => shared(memory, || opening.by_handle()),
            (BY_POOL, [file]) => {
                let pool = shared(key(&export.pool.to_ne_bytes()), || opening.pool(file))?;
                shared(memory, || opening.in_pool(pool))
            }
            (BY_CHUNKS, _) => opening.chunks().map(Arc::new),
            _ => Err(error!(Other, "its device memory is not described")),
        }
    }
}

impl Opening<'_> {
    fn opened(&self, value: u64, close: impl FnOnce(&'static api::Api) + Send + Sync + 'static) -> Opened {
        Opened { value, _close: Box::new(self.cuda.on_drop(self.context, close)) }
    }

    fn mapping(&self, base: u64, close: impl FnOnce(&'static api::Api) + Send + Sync + 'static) -> Opened {
        let cuda = self.cuda;
        cuda.opened.write().insert(base, (base + self.export.allocated_bytes, self.context));
        let listed = scopeguard::guard(base, |base| _ = cuda.opened.write().remove(&base));
        self.opened(base, move |api| {
            drop(listed);
            close(api);
        })
    }

    fn access(&self) -> Result<Access> {
        let mut device = 0;
        // SAFETY: it is an output.
        unsafe { (self.cuda.api.context_device)(&mut device) }.check("cuCtxGetDevice")?;
        Ok(Access::read_and_write(device))
    }

    fn by_handle(&self) -> Result<Opened> {
        let mut base = 0;
        // SAFETY: the driver checks the handle. Every area in the mapping holds it, so none is left when it is closed.
        unsafe {
            (self.cuda.api.open_handle)(&mut base, self.export.handle, api::LAZY_ENABLE_PEER_ACCESS)
                .check("cuIpcOpenMemHandle")?;
            Ok(self.mapping(base, move |api| _ = (api.close_handle)(base)))
        }
    }

    fn pool(&self, file: &File) -> Result<Opened> {
        let (api, file, mut pool) = (&self.cuda.api, (self.exporter.copy_descriptor)(file.descriptor as u32)?, 0);
        // SAFETY: the driver checks the descriptor. The memory that is opened in the pool holds it.
        unsafe {
            (api.import_pool)(&mut pool, file.as_raw_fd() as usize, api::HANDLE_TYPE_DESCRIPTOR, 0)
                .check("cuMemPoolImportFromShareableHandle")?;
            let opened = self.opened(pool as u64, move |api| _ = (api.destroy_pool)(pool));
            (api.allow_pool)(pool, &self.access()?, 1).check("cuMemPoolSetAccess").map(|()| opened)
        }
    }

    fn in_pool(&self, pool: Arc<Opened>) -> Result<Opened> {
        let mut base = 0;
        // SAFETY: as in `by_handle`.
        unsafe {
            (self.cuda.api.import_pointer)(&mut base, pool.value as usize, &self.export.handle)
                .check("cuMemPoolImportPointer")?;
            Ok(self.mapping(base, move |api| _ = ((api.free)(base), &pool)))
        }
    }

    fn chunks(&self) -> Result<Opened> {
        let (api, total, mut base) = (&self.cuda.api, self.export.allocated_bytes as usize, 0);
        let places = self.export.files().iter().scan(0, |end, &file| {
            *end += file.bytes;
            Some((*end - file.bytes, file))
        });
        let places: Vec<_> = places.collect();
        // SAFETY: the chunks are mapped in a range that is reserved for them, and that no area is left in when it is
        // closed. Unmapping a chunk that was never mapped only fails.
        unsafe {
            (api.reserve_addresses)(&mut base, total, CHUNK_ALIGNMENT, 0, 0).check("cuMemAddressReserve")?;
            let mapped = places.clone();
            let opened = self.mapping(base, move |api| {
                mapped.iter().for_each(|(offset, file)| _ = (api.unmap)(base + offset, file.bytes as usize));
                _ = (api.free_addresses)(base, total);
            });
            for (offset, File { descriptor, bytes }) in places {
                let (file, mut chunk) = ((self.exporter.copy_descriptor)(descriptor as u32)?, 0);
                (api.import_chunk)(&mut chunk, file.as_raw_fd() as usize, api::HANDLE_TYPE_DESCRIPTOR)
                    .check("cuMemImportFromShareableHandle")?;
                let mapped = (api.map)(base + offset, bytes as usize, 0, chunk, 0).check("cuMemMap");
                mapped.and((api.release_chunk)(chunk).check("cuMemRelease"))?;
            }
            (api.allow)(base, total, &self.access()?, 1).check("cuMemSetAccess").map(|()| opened)
        }
    }
}
