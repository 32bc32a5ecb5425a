//! What the component needs from each maker of GPUs.

use osc_proto::memory::{Block, Gpu, Stream};
use osc_proto::{Result, error};
use std::ops::Range;
use std::sync::Arc;

/// What lets UCX move device memory.
pub const CURE: &str = "use UCX 1.16 or later, or 1.15 with UCX_PROTO_ENABLE=y, with the GPU's transports in UCX_TLS";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Host,
    /// Pinned or managed memory, which the CPU may touch. The driver can reuse its addresses with no unmap that we see.
    Addressable,
    Device,
}

/// A maker that gives no [`Gpu`] gets copies that wait, and its accumulates pass through the host.
///
/// # Safety
/// A read that succeeds has written all of `packed`.
pub unsafe trait Maker: Send + Sync {
    /// The name that MPI gives to its kind of memory.
    fn name(&self) -> Option<&'static str>;
    /// For memory that the program hands over.
    fn kind_at(&self, address: u64) -> Result<Kind>;
    /// # Safety
    /// The blocks are valid, and `packed` is writable for their sum.
    unsafe fn read(&self, blocks: &[Block], packed: *mut u8) -> Result<()>;
    /// # Safety
    /// The blocks may be overwritten, and `packed` is readable for their sum.
    unsafe fn write(&self, blocks: &[Block], packed: *const u8) -> Result<()>;

    fn gpu_at(&self, _addresses: Range<u64>) -> Option<Arc<dyn Gpu>> {
        None
    }

    fn gpu_of(&self, _: Stream) -> Result<Arc<dyn Gpu>> {
        Err(error!(Unsupported, "only the streams of NVIDIA's GPUs can order operations"))
    }
}
