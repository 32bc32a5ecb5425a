//! The memory of `MPI_Alloc_mem`. It is shared, so that neighbours can map a window that is made over it.
//!
//! A forked child must see it as it would see `malloc`'s: as its own copy. So the parent copies it just before a fork,
//! and the child moves the copy into its place.

use super::arena::{Allocation, Arena};
use super::slabs::Slabs;
use super::{capacity, huge_pages};
use rustix::mm::{self, MapFlags, ProtFlags};
use std::cell::RefCell;
use std::ffi::c_void;
use std::os::fd::AsRawFd;
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

#[derive(Default)]
enum State {
    #[default]
    Unused,
    Open(&'static Arena, Slabs),
    /// The slabs are the parent's to hand out and to release.
    Forked,
}

/// The standard library's, which a forked child can unlock whoever was waiting for it.
static POOL: Mutex<State> = Mutex::new(State::Unused);

fn lock() -> MutexGuard<'static, State> {
    POOL.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The address of a block, or None if the caller must find memory elsewhere. `huge_pages` is the number of ranks on the
/// host, if large blocks get those.
pub fn allocate(bytes: usize, alignment: usize, huge_pages: Option<usize>) -> Option<u64> {
    static WATCH_FORKS: Once = Once::new();
    // SAFETY: this library is never unloaded.
    WATCH_FORKS.call_once(|| _ = unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) });
    let mut state = lock();
    if let State::Unused = *state {
        *state = State::Open(Arena::open(None).ok()?, Slabs::default());
    }
    let State::Open(arena, slabs) = &mut *state else { return None };
    let prepare = |slab: &Allocation| {
        let asked = slab.area.part(0, slab.area.bytes().min(bytes as u64));
        huge_pages.into_iter().for_each(|ranks| huge_pages::back(&asked, || ranks));
    };
    slabs.take(arena, bytes, alignment, prepare)
}

/// `block` is from [`allocate`], and is freed once.
pub fn free(block: u64) {
    if let State::Open(_, slabs) = &mut *lock() {
        slabs.give_back(block);
    }
}

/// A slab, as a child is to get it.
struct Bequest {
    address: u64,
    bytes: usize,
    offset: u64,
    /// None if memory is too short. The child then shares the pages until it writes to them.
    copy: Option<*mut c_void>,
}

thread_local! {
    /// Held by the thread that forks, from just before until just after.
    static FORKING: RefCell<Option<(MutexGuard<'static, State>, Vec<Bequest>)>> = const { RefCell::new(None) };
}

extern "C" fn before_fork() {
    let (state, mut bequests) = (lock(), Vec::new());
    if let State::Open(arena, slabs) = &*state {
        let has_room = slabs.in_use().map(|slab| slab.area.bytes()).sum::<u64>() <= capacity::free_bytes() / 4;
        for slab in slabs.in_use() {
            let bytes = (slab.area.bytes() as usize).next_multiple_of(rustix::param::page_size());
            let copy = has_room.then(|| copy_of(arena, slab.offset, bytes)).flatten();
            bequests.push(Bequest { address: slab.area.address(), bytes, offset: slab.offset, copy });
        }
    }
    _ = FORKING.try_with(|forking| forking.replace(Some((state, bequests))));
}

fn copy_of(arena: &Arena, offset: u64, bytes: usize) -> Option<*mut c_void> {
    // SAFETY: the kernel chooses a free range, which nothing else uses.
    unsafe {
        let copy =
            mm::mmap_anonymous(std::ptr::null_mut(), bytes, ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE)
                .ok()?;
        let is_read = arena.file.read(offset, std::slice::from_raw_parts_mut(copy.cast(), bytes)).is_ok();
        if !is_read {
            _ = mm::munmap(copy, bytes);
        }
        is_read.then_some(copy)
    }
}

extern "C" fn in_parent() {
    let Ok(Some((_state, bequests))) = FORKING.try_with(RefCell::take) else { return };
    for Bequest { copy, bytes, .. } in bequests {
        // SAFETY: the copy is a mapping of this size, which only the child needs.
        _ = copy.map(|copy| unsafe { mm::munmap(copy, bytes) });
    }
}

/// The system calls are made directly: the memory hooks of Open MPI and UCX take locks that a lost thread may hold.
extern "C" fn in_child() {
    let Ok(Some((mut state, bequests))) = FORKING.try_with(RefCell::take) else { return };
    let inherited = std::mem::ManuallyDrop::new(std::mem::replace(&mut *state, State::Forked));
    let State::Open(arena, _) = &*inherited else { return };
    let (access, descriptor) = (libc::PROT_READ | libc::PROT_WRITE, arena.file.descriptor().as_raw_fd());
    let (moving, private) =
        (libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED, libc::MAP_PRIVATE | libc::MAP_FIXED | libc::MAP_NORESERVE);
    for &Bequest { address, bytes, offset, copy } in &bequests {
        // SAFETY: the range is whole pages of a slab, whose contents are replaced by the same. No other thread exists.
        unsafe {
            let is_moved =
                copy.is_some_and(|copy| libc::syscall(libc::SYS_mremap, copy, bytes, bytes, moving, address) != -1);
            if !is_moved && libc::syscall(libc::SYS_mmap, address, bytes, access, private, descriptor, offset) == -1 {
                libc::syscall(libc::SYS_munmap, address, bytes);
            }
        }
    }
    std::mem::forget(bequests);
}
