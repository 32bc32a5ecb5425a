//! The caller's memory.

use super::{Checked, Piece, Place, Space};
use std::marker::PhantomData;
use zerocopy::IntoBytes;

/// Memory of the caller that an operation reads or writes. The default is empty.
#[derive(Clone, Default)]
pub struct Buffer {
    place: Place,
    bytes: usize,
    is_on_device: bool,
}

impl Buffer {
    /// A buffer of `bytes` packed bytes.
    ///
    /// # Safety
    /// The caller issues the buffer and its clones in one operation at most. The parts of the first `bytes` at `place`
    /// that it moves stay valid, for reading as a source and for writing as a result, until it is complete at the
    /// origin. They are host memory, unless [`Self::on_device`] says otherwise.
    #[inline(always)]
    pub unsafe fn new(place: Place, bytes: usize) -> Self {
        Self { place, bytes, is_on_device: false }
    }

    /// Says whether any of the buffer lies in the memory of a GPU, which only that GPU's driver may then touch.
    #[inline]
    pub fn on_device(self, is_on_device: bool) -> Self {
        Self { is_on_device, ..self }
    }

    #[inline]
    pub(crate) fn is_on_device(&self) -> bool {
        self.is_on_device
    }

    /// Where it lies.
    #[inline]
    pub fn place(&self) -> &Place {
        &self.place
    }

    /// Its packed size.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The address of some of the packed bytes, if the buffer is contiguous.
    #[inline(always)]
    pub(crate) fn block(&self, from: usize, bytes: usize) -> Option<*mut u8> {
        self.check(from, bytes);
        self.place.typed.is_none().then_some(self.place.at.wrapping_add(from as u64) as *mut u8)
    }

    #[inline(always)]
    fn check(&self, from: usize, bytes: usize) {
        assert!(from <= self.bytes && bytes <= self.bytes - from, "an operation runs past its buffer");
    }

    /// Some bytes of a contiguous source, which are to be sent from where they lie.
    #[inline]
    pub fn lend(&self, from: usize, bytes: usize) -> Option<Lent<'_>> {
        self.block(from, bytes).map(|first| Lent { first, bytes, lender: PhantomData })
    }

    /// A part of the buffer, which lies in `space`.
    #[inline]
    pub(crate) fn part<'a>(&'a self, space: Space<'a>, from: usize, bytes: usize) -> Checked<'a, Piece<'a>> {
        self.check(from, bytes);
        // SAFETY: the range is within the buffer, which `new` vouches for.
        unsafe { Checked::new(space, self.place.at, self.place.piece(from, bytes)) }
    }

    /// # Safety
    /// `packed` is writable for `bytes`.
    #[inline(always)]
    pub(crate) unsafe fn pack(&self, from: usize, bytes: usize, packed: *mut u8) {
        // SAFETY: `block` checks the range against the buffer, and the caller vouches for `packed`.
        unsafe {
            match self.block(from, bytes) {
                Some(first) => osc_data::copy(packed, first, bytes),
                None => self.gather(from, bytes, packed),
            }
        }
    }

    #[inline(never)]
    unsafe fn gather(&self, from: usize, bytes: usize, packed: *mut u8) {
        // SAFETY: as in `pack`, which has checked the range.
        unsafe { osc_data::gather(self.place.at as *const u8, &self.place.piece(from, bytes), packed) }
    }

    #[inline(always)]
    pub(crate) fn append_to(&self, from: usize, bytes: usize, packed: &mut Vec<u8>) {
        reserve(packed, bytes);
        // SAFETY: the spare capacity holds `bytes`, and `pack` fills all of them.
        unsafe {
            self.pack(from, bytes, packed.as_mut_ptr().add(packed.len()));
            packed.set_len(packed.len() + bytes);
        }
    }

    #[inline]
    pub(crate) fn unpack(&self, from: usize, packed: &[u8]) {
        // SAFETY: a slice is readable.
        unsafe { self.unpack_raw(from, packed.len(), packed.as_ptr()) }
    }

    /// # Safety
    /// `packed` is readable for `bytes`.
    #[inline]
    pub(crate) unsafe fn unpack_raw(&self, from: usize, bytes: usize, packed: *const u8) {
        // SAFETY: `block` checks the range against the buffer, and the caller vouches for `packed`.
        unsafe {
            match self.block(from, bytes) {
                Some(first) => osc_data::copy(first, packed, bytes),
                None => osc_data::scatter(self.place.at as *mut u8, &self.place.piece(from, bytes), packed),
            }
        }
    }
}

/// Appends a value field by field. `extend_from_slice` would first build it on the stack, and then stall on reading it.
#[inline(always)]
pub(crate) fn append<T: IntoBytes>(packed: &mut Vec<u8>, value: T) {
    reserve(packed, size_of::<T>());
    // SAFETY: the spare capacity holds the value, which has no padding.
    unsafe {
        packed.as_mut_ptr().add(packed.len()).cast::<T>().write_unaligned(value);
        packed.set_len(packed.len() + size_of::<T>());
    }
}

/// The compiler does not always inline the test in `Vec::reserve`.
#[inline(always)]
fn reserve(packed: &mut Vec<u8>, bytes: usize) {
    if packed.capacity() - packed.len() < bytes {
        packed.reserve(bytes);
    }
}

/// Bytes that a message is sent from without a copy. They are a source buffer's, which lasts until its operation is
/// complete, or a window's, which may not change while a get reads them. Either way, the message has been
/// received by then, or the transport is drained.
///
/// The bytes can be sent only while their lender is there:
///
/// ```
/// # use osc_proto::{memory::Buffer, transport::{Payload, Wire}};
/// fn send(wire: &dyn Wire, source: Buffer) {
///     let lent = source.lend(0, 8).unwrap();
///     wire.send(0, &[], Payload::Lent(lent));
///     drop(source);
/// }
/// ```
///
/// ```compile_fail,E0505
/// # use osc_proto::{memory::Buffer, transport::{Payload, Wire}};
/// fn send(wire: &dyn Wire, source: Buffer) {
///     let lent = source.lend(0, 8).unwrap();
///     drop(source);
///     wire.send(0, &[], Payload::Lent(lent));
/// }
/// ```
#[derive(Clone, Copy)]
pub struct Lent<'a> {
    first: *const u8,
    bytes: usize,
    lender: PhantomData<&'a [u8]>,
}

impl<'a> Lent<'a> {
    /// The target's bytes, if they are one block that this CPU can address.
    ///
    /// # Safety
    /// They stay valid until a message that is sent from them has been received, which can be later than `'a`.
    pub(crate) unsafe fn of_window(target: &Checked<'a, osc_data::Run>) -> Option<Self> {
        target.as_local_block().map(|first| Self { first, bytes: target.bytes(), lender: PhantomData })
    }

    /// The bytes, which stay valid until the receiver's handler has run or the transport is drained.
    pub fn as_ptr(self) -> *const [u8] {
        std::ptr::slice_from_raw_parts(self.first, self.bytes)
    }
}
