//! How large and how deep a layout may be.

/// The most levels of loops and lists that a layout may have, once those that add nothing are gone.
pub const MAX_DEPTH: usize = 128;
/// The most packed bytes in one transfer.
pub const MAX_BYTES: usize = (1 << 62) - 1;

/// Why a datatype has no layout.
#[derive(Clone, Copy, Debug, Eq, PartialEq, thiserror::Error)]
pub enum LayoutError {
    /// It is larger than [`MAX_BYTES`], or an offset overflows.
    #[error("its size passes 2^62 bytes, or an offset in it does not fit in 64 bits")]
    Overflow,
    /// It is deeper than [`MAX_DEPTH`].
    #[error("it nests more than {MAX_DEPTH} levels deep")]
    TooDeep,
}

#[inline]
pub fn within_limit(bytes: Option<usize>) -> Result<usize, LayoutError> {
    bytes.filter(|&bytes| bytes <= MAX_BYTES).ok_or(LayoutError::Overflow)
}
