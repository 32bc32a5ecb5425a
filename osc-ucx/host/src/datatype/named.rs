//! Predefined datatypes and operations, found from their handles by one probe of a table.
//!
//! Such a handle is the address of a global in the host, so the table holds for the life of the process.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use ffi_headers::mpi::{MPI_Datatype, MPI_Op};
use osc_data::{Element, Op};

// The classes of handle: a type without padding, a type with padding, and an operation. A slot of the table holds
// `address << 8 | (class + code)`. No class is 0, so an empty slot does not match a null handle.
pub(super) const DENSE: u8 = 64;
pub(super) const PADDED: u8 = 128;
pub(super) const OPERATION: u8 = 192;
const _: () = assert!(Element::ALL.len() <= 64);

/// With about 90 handles, one multiplier in 50 spreads them without a collision.
const SLOT_BITS: u32 = 10;

// Relaxed accesses suffice: a handle is looked up only for a window, whose creation came after `init`.
static SLOTS: [AtomicU64; 1 << SLOT_BITS] = [const { AtomicU64::new(0) }; 1 << SLOT_BITS];
static MULTIPLIER: AtomicU64 = AtomicU64::new(0);

#[inline(always)]
fn slot(address: u64, multiplier: u64) -> usize {
    (address.wrapping_mul(multiplier) >> (u64::BITS - SLOT_BITS)) as usize
}

/// The code of `address`, if it is one of the `codes` of `class`.
#[inline(always)]
fn probe(address: usize, class: u8, codes: usize) -> Option<u8> {
    let address = address as u64;
    let code = SLOTS[slot(address, MULTIPLIER.load(Relaxed))].load(Relaxed) ^ (address << 8 | u64::from(class));
    (code < codes as u64).then_some(code as u8)
}

/// The element of a named type that has no padding.
#[inline]
pub fn dense(handle: MPI_Datatype) -> Option<Element> {
    Element::from_code(probe(handle.addr(), DENSE, Element::ALL.len())?)
}

/// The element of any named type.
#[inline]
pub(super) fn element(handle: MPI_Datatype) -> Option<Element> {
    dense(handle).or_else(|| Element::from_code(probe(handle.addr(), PADDED, Element::ALL.len())?))
}

/// `None` for a user's operation and for `MPI_OP_NULL`.
#[inline]
pub fn op(handle: MPI_Op) -> Option<Op> {
    Op::from_code(probe(handle.addr(), OPERATION, Op::ALL.len())?)
}

/// Fills the table with addresses, each with its class plus its code.
pub(super) fn fill(mut entries: Vec<(u64, u8)>) {
    entries.sort_unstable();
    entries.dedup_by_key(|entry| entry.0);
    let multiplier = perfect_multiplier(&entries);
    MULTIPLIER.store(multiplier, Relaxed);
    for (address, value) in entries {
        SLOTS[slot(address, multiplier)].store(address << 8 | u64::from(value), Relaxed);
    }
}

fn perfect_multiplier(entries: &[(u64, u8)]) -> u64 {
    let mut multiplier = 1u64;
    loop {
        multiplier = multiplier.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let mut taken = [false; 1 << SLOT_BITS];
        if entries.iter().all(|entry| !std::mem::replace(&mut taken[slot(entry.0, multiplier)], true)) {
            return multiplier;
        }
    }
}
