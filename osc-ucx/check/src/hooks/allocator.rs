//! `free` and `realloc`, which must not be given the buffer of an open operation.

use std::ffi::c_void;
use std::mem::transmute;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use call_site::Site;

use crate::checker::Checker;
use crate::entry;
use crate::pages;
use crate::thread::{self, Inside};

/// The bytes of a block, if the checker runs.
unsafe fn extent(block: *mut c_void) -> Option<Range<u64>> {
    Checker::running().filter(|_| !block.is_null())?;
    // SAFETY: the block comes from `malloc`.
    Some(block as u64..block as u64 + unsafe { libc::malloc_usable_size(block) } as u64)
}

fn note_free(range: &Range<u64>, call: &'static str) {
    let (Some(checker), Some(inside)) = (Checker::running(), Inside::enter()) else { return };
    thread::before_free(checker, &inside);
    let has_open_buffer = checker.tracker().has_open_buffer(range);
    let site = has_open_buffer.then(Site::of_this_call);
    checker.tracker().free(range, call, site);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn free(block: *mut c_void) {
    /// The search for `free` may free an error text, which is then leaked.
    fn find(name: &std::ffi::CStr) -> usize {
        static IS_SEARCHING: AtomicBool = AtomicBool::new(false);
        if IS_SEARCHING.swap(true, Relaxed) { 0 } else { entry::next(name) }
    }
    // SAFETY: the block is the program's to free, and this is the function's signature.
    unsafe {
        if let Some(range) = extent(block).filter(|range| thread::are_several() || pages::may_matter(range)) {
            note_free(&range, "free");
        }
        transmute::<usize, Option<unsafe extern "C" fn(*mut c_void)>>(displaced!(find, "free"))
            .inspect(|free| free(block));
    }
}

hooks! { "", entry::next;
    // Whether the block moves is luck, so it counts as freed.
    realloc(block: *mut c_void, size: usize) -> *mut c_void = |realloc| {
        extent(block).filter(pages::may_matter).inspect(|range| note_free(range, "realloc"));
        realloc(block, size)
    };
}
