//! The memory of `MPI_Alloc_mem`. It is shared, so that neighbours can map a window that is made over it.
//!
//! A forked child must see it as it would see `malloc`'s: as its own copy.

use super::arena::Arena;
use super::bequest::Bequest;
use super::slabs::Slabs;
use std::cell::RefCell;
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

struct Pool {
    /// The ranks on this host.
    ranks: usize,
    /// None until the first allocation.
    open: Option<(&'static Arena, Slabs)>,
}

/// None before [`start`], and in a forked child. The child can unlock this kind of mutex, whoever was waiting for it.
static POOL: Mutex<Option<Pool>> = Mutex::new(None);

type Guard = MutexGuard<'static, Option<Pool>>;

thread_local! {
    /// Held by the thread that forks, from just before until just after.
    static FORKING: RefCell<Option<(Guard, Option<Bequest>)>> = const { RefCell::new(None) };
}

fn lock() -> Guard {
    POOL.lock().unwrap_or_else(PoisonError::into_inner)
}

/// It takes no memory yet. A later session keeps the pool of the first.
pub fn start(ranks: usize) {
    static WATCH_FORKS: Once = Once::new();
    // SAFETY: this library is never unloaded.
    WATCH_FORKS.call_once(|| _ = unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) });
    lock().get_or_insert(Pool { ranks, open: None });
}

/// The address of a block, or None if the caller must find memory elsewhere.
pub fn allocate(bytes: usize, alignment: usize) -> Option<u64> {
    let mut pool = lock();
    let open = &mut pool.as_mut()?.open;
    let (arena, slabs) = match open {
        Some(open) => open,
        None => open.insert((Arena::open(None).ok()?, Slabs::default())),
    };
    slabs.take(arena, bytes, alignment)
}

/// `block` is from [`allocate`], and is freed once.
pub fn free(block: u64) {
    if let Some(Pool { open: Some((_, slabs)), .. }) = &mut *lock() {
        slabs.give_back(block);
    }
}

extern "C" fn before_fork() {
    let pool = lock();
    let bequeath = |Pool { ranks, open, .. }: &Pool| {
        open.as_ref().map(|(arena, slabs)| Bequest::of(&arena.file, slabs.in_use(), *ranks))
    };
    let bequest = pool.as_ref().and_then(bequeath);
    _ = FORKING.try_with(|forking| forking.replace(Some((pool, bequest))));
}

extern "C" fn in_parent() {
    _ = FORKING.try_with(RefCell::take);
}

extern "C" fn in_child() {
    let Ok(Some((mut pool, bequest))) = FORKING.try_with(RefCell::take) else { return };
    // The slabs are the parent's to hand out and to release.
    std::mem::forget(pool.take());
    // SAFETY: this is the child, which has no other thread.
    bequest.into_iter().for_each(|bequest| unsafe { bequest.inherit() });
}
