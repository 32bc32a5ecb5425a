//! The calls that `-fsanitize=thread` puts in the place of atomic instructions. They also order threads.

use std::ffi::c_int;
use std::sync::Mutex;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU16, AtomicU32, AtomicU64, fence};

use super::loads::access;
use crate::entry::Caller;
use crate::thread::{self, Point};

const RELAXED: c_int = 0;

/// Relaxed atomics order nothing, unless the program also uses fences.
static HAS_FENCES: AtomicBool = AtomicBool::new(false);

pub extern "C" fn note_fence() {
    HAS_FENCES.store(true, SeqCst);
    fence(SeqCst);
}

export!("__tsan_atomic_thread_fence" => note_fence);
export!("__tsan_atomic_signal_fence" => note_fence);

trait Word: Copy {
    /// Replaces the value by what `change` makes of it, if anything, in one step. Returns the old value.
    unsafe fn update(place: *mut Self, change: impl FnMut(Self) -> Option<Self>) -> Self;
}

macro_rules! words {
    ($($word:ty: $atomic:ty),*) => {$(
        impl Word for $word {
            unsafe fn update(place: *mut Self, change: impl FnMut(Self) -> Option<Self>) -> Self {
                // SAFETY: the program uses this word atomically.
                unsafe { <$atomic>::from_ptr(place) }.fetch_update(SeqCst, SeqCst, change).unwrap_or_else(|old| old)
            }
        }
    )*};
}

words!(u8: AtomicU8, u16: AtomicU16, u32: AtomicU32, u64: AtomicU64);

impl Word for u128 {
    unsafe fn update(place: *mut Self, mut change: impl FnMut(Self) -> Option<Self>) -> Self {
        static ALONE: Mutex<()> = Mutex::new(());
        let _alone = ALONE.lock();
        // SAFETY: all atomic uses of so wide a word come here.
        unsafe {
            let old = place.read();
            change(old).inspect(|&new| place.write(new));
            old
        }
    }
}

unsafe fn run<W: Word>(
    place: *mut W,
    order: c_int,
    stores: bool,
    caller: Caller,
    change: impl FnMut(W) -> Option<W>,
) -> W {
    let orders = || thread::are_several() && (order != RELAXED || HAS_FENCES.load(SeqCst));
    if stores {
        access(caller, true, place.addr(), size_of::<W>());
        if orders() {
            thread::release(Point::of(place.addr()));
        }
    }
    // SAFETY: the place is that of the program's atomic instruction.
    let old = unsafe { W::update(place, change) };
    if orders() {
        thread::acquire(Point::of(place.addr()));
    }
    if !stores {
        access(caller, false, place.addr(), size_of::<W>());
    }
    old
}

macro_rules! atomics {
    ($($bits:literal: $word:ty),*) => {$(
        const _: () = {
            unsafe extern "C" fn load(place: *mut $word, order: c_int, caller: Caller) -> $word {
                // SAFETY: the arguments are the call's.
                unsafe { run(place, order, false, caller, |_| None) }
            }
            unsafe extern "C" fn swap_if(place: *mut $word, expected: $word, new: $word, order: c_int, _: c_int,
                caller: Caller) -> $word {
                // SAFETY: the arguments are the call's.
                unsafe { run(place, order, true, caller, |old| (old == expected).then_some(new)) }
            }
            unsafe extern "C" fn try_swap(place: *mut $word, expected: *mut $word, new: $word, order: c_int, _: c_int,
                caller: Caller) -> c_int {
                // SAFETY: the arguments are the call's.
                unsafe { let wanted = expected.read();
                let old = swap_if(place, wanted, new, order, order, caller);
                // After a success, `expected` may lie in what has just been handed to another thread.
                let is_swapped = old == wanted;
                if !is_swapped { expected.write(old); }
                is_swapped.into() }
            }
            export!("__tsan_atomic", $bits, "_load" => load);
            export!("__tsan_atomic", $bits, "_compare_exchange_val" => swap_if);
            export!("__tsan_atomic", $bits, "_compare_exchange_strong" => try_swap);
            export!("__tsan_atomic", $bits, "_compare_exchange_weak" => try_swap);
            atomics!(@changes $bits $word,
                "_store" => |_, new| new,
                "_exchange" => |_, new| new,
                "_fetch_add" => <$word>::wrapping_add,
                "_fetch_sub" => <$word>::wrapping_sub,
                "_fetch_and" => |old, mask| old & mask,
                "_fetch_or" => |old, mask| old | mask,
                "_fetch_xor" => |old, mask| old ^ mask,
                "_fetch_nand" => |old, mask| !(old & mask));
        };
    )*};
    (@changes $bits:literal $word:ty, $($name:literal => $change:expr),*) => {$(
        const _: () = {
            unsafe extern "C" fn change(place: *mut $word, operand: $word, order: c_int, caller: Caller) -> $word {
                let change: fn($word, $word) -> $word = $change;
                // SAFETY: the arguments are the call's.
                unsafe { run(place, order, true, caller, |old| Some(change(old, operand))) }
            }
            export!("__tsan_atomic", $bits, $name => change);
        };
    )*};
}

atomics!(8: u8, 16: u16, 32: u32, 64: u64, 128: u128);
