//! Keeps each decoded layout in an attribute of its datatype. Since reading an attribute is slow, each thread also has a
//! small cache of the latest ones, with two entries for each hash of a handle.
//!
//! The attribute owns one count of the `Arc`, and a thread's entry owns none. So an entry is trusted only while no
//! attribute has been deleted from a handle with the same hash. That also tells a new type from an old one at its address.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicI32, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use ffi_headers::mpi::{MPI_Datatype, MPI_KEYVAL_INVALID};
use osc_data::{Element, Layout};
use parking_lot::Mutex;

use super::query::{self, Datatype, Type};
use super::{DatatypeError, decode};

const SET_BITS: u32 = 6;
const SETS: usize = 1 << SET_BITS;
/// A type that is cheap to decode gets its attribute only on one miss in this many. One that is used once then rarely
/// pays for it, and one that lives on soon has it.
const CHEAP_MISSES: u8 = 16;

static KEY: AtomicI32 = AtomicI32::new(MPI_KEYVAL_INVALID);
/// Held to create the key and to set an attribute: a second set would delete a value that is in use.
static WRITING: Mutex<()> = Mutex::new(());
static DELETIONS: [AtomicU64; SETS] = [const { AtomicU64::new(0) }; SETS];

#[derive(Clone, Copy)]
struct CachedLayout {
    handle: usize,
    deletions: u64,
    layout: *const Layout,
}

struct ThreadCache {
    /// Two entries a set, the newer first, so that the origin and target types of one call never evict each other.
    sets: [[Cell<CachedLayout>; 2]; SETS],
    cheap_misses: Cell<u8>,
}

thread_local! {
    static THREAD_CACHE: ThreadCache = const {
        const EMPTY: CachedLayout = CachedLayout { handle: 0, deletions: u64::MAX, layout: std::ptr::null() };
        ThreadCache { sets: [const { [const { Cell::new(EMPTY) }; 2] }; SETS], cheap_misses: Cell::new(0) }
    };
}

pub fn init() {
    let _writing = WRITING.lock();
    if KEY.load(Ordering::Relaxed) == MPI_KEYVAL_INVALID {
        KEY.store(query::create_key(Some(delete)).unwrap_or(MPI_KEYVAL_INVALID), Ordering::Release);
    }
}

pub fn reset() {
    KEY.store(MPI_KEYVAL_INVALID, Ordering::Release);
    for deletions in &DELETIONS {
        deletions.fetch_add(1, Ordering::Release);
    }
}

#[inline]
fn set_of(handle: MPI_Datatype) -> usize {
    ((handle.addr() as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - SET_BITS)) as usize
}

/// The layout of any datatype. It outlives the type, which the user may free as soon as the call returns.
#[inline]
pub fn layout(datatype: Datatype) -> Result<Arc<Layout>, DatatypeError> {
    let handle = datatype.raw();
    let set = set_of(handle);
    let deletions = DELETIONS[set].load(Ordering::Acquire);
    let current = |entry: &CachedLayout| entry.handle == handle.addr() && entry.deletions == deletions;
    match THREAD_CACHE.with(|cache| cache.sets[set].iter().map(Cell::get).find(current)) {
        // SAFETY: the attribute has not been deleted, and cannot be while the caller is using the type.
        Some(entry) => Ok(unsafe { share(entry.layout) }),
        None => miss(datatype, set, deletions),
    }
}

#[inline(never)]
fn miss(datatype: Datatype, set: usize, deletions: u64) -> Result<Arc<Layout>, DatatypeError> {
    let (handle, datatype) = (datatype.raw(), Type::new(datatype).ok_or(DatatypeError::Null)?);
    let key = KEY.load(Ordering::Acquire);
    let layout = if let Some(element) = datatype.named_element() {
        Arc::as_ptr(of_element(element))
    } else if key == MPI_KEYVAL_INVALID {
        return Ok(Arc::new(decode::decode(datatype)?.layout));
    } else if let Some(value) = datatype.attribute(key)? {
        value.cast_const().cast()
    } else {
        let decoded = decode::decode(datatype)?;
        let layout = Arc::new(decoded.layout);
        if decoded.was_cheap && !cheap_miss_is_due() {
            return Ok(layout);
        }
        attach(datatype, key, layout)?
    };
    THREAD_CACHE.with(|cache| {
        let [newer, older] = &cache.sets[set];
        older.set(newer.replace(CachedLayout { handle: handle.addr(), deletions, layout }));
    });
    // SAFETY: the attribute, or the table of elements, owns a count.
    Ok(unsafe { share(layout) })
}

fn cheap_miss_is_due() -> bool {
    THREAD_CACHE
        .with(|cache| cache.cheap_misses.replace((cache.cheap_misses.get() + 1) % CHEAP_MISSES) == CHEAP_MISSES - 1)
}

fn of_element(element: Element) -> &'static Arc<Layout> {
    static LAYOUTS: [OnceLock<Arc<Layout>>; Element::ALL.len()] = [const { OnceLock::new() }; Element::ALL.len()];
    LAYOUTS[usize::from(element.code())].get_or_init(|| Arc::new(Layout::of(element)))
}

/// Returns the attribute's value: `layout`, unless another thread came first.
fn attach(datatype: Type, key: c_int, layout: Arc<Layout>) -> Result<*const Layout, DatatypeError> {
    let _writing = WRITING.lock();
    if let Some(value) = datatype.attribute(key)? {
        return Ok(value.cast_const().cast());
    }
    // SAFETY: the attribute gets the count of `layout` that `delete` drops.
    unsafe { datatype.set_attribute(key, Arc::as_ptr(&layout).cast_mut().cast()) }?;
    Ok(Arc::into_raw(layout))
}

/// # Safety
/// `layout` must point into a live `Arc`.
#[inline]
unsafe fn share(layout: *const Layout) -> Arc<Layout> {
    // SAFETY: passed on to the caller.
    unsafe {
        Arc::increment_strong_count(layout);
        Arc::from_raw(layout)
    }
}

/// May run during finalize, so it calls no PMPI.
unsafe extern "C" fn delete(handle: MPI_Datatype, _key: c_int, value: *mut c_void, _state: *mut c_void) -> c_int {
    DELETIONS[set_of(handle)].fetch_add(1, Ordering::Release);
    // SAFETY: this is the count that `attach` gave to the attribute.
    drop(unsafe { Arc::from_raw(value.cast_const().cast::<Layout>()) });
    0
}
