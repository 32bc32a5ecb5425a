//! What every kind of GPU has in common.

/// What lets UCX move device memory.
pub const CURE: &str = "use UCX 1.16 or later, or 1.15 with UCX_PROTO_ENABLE=y, with the GPU's transports in UCX_TLS";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Host,
    /// Pinned or managed memory, which the CPU may touch. The driver can reuse its addresses with no unmap that we see.
    Addressable,
    Device,
}
