//! Moves a window's info, with its subscriptions, to a later window. Building them takes half of a window's making.

use ffi_headers::mca::opal_infosubscriber_t_class as CLASS;

use crate::{Win, object, version};

/// An `opal_infosubscriber_t` of our own. After its header it has a hash table and an info, and neither points to it.
pub struct Subscriptions(Box<[usize]>);

impl Subscriptions {
    /// Takes those of `win`, and leaves it none. Version 6 has subscriptions of its own, so there this gives None.
    ///
    /// # Safety
    /// The window's free has succeeded, and the host has not yet released the window.
    pub unsafe fn take(win: Win) -> Option<Self> {
        // SAFETY: the class has made the window, so it is initialised, and it never changes.
        let (construct, bytes) = unsafe { (CLASS.cls_construct?, CLASS.cls_sizeof) };
        (!version::knows_memory_kinds()).then(|| {
            let mut own = Self(vec![0; bytes.div_ceil(size_of::<usize>())].into());
            // SAFETY: the object has the class's size, and its info is null. The host checks for that when it frees one.
            unsafe {
                construct(own.0.as_mut_ptr().cast());
                own.swap(win);
            }
            own
        })
    }

    /// Trades places with those of `win`.
    ///
    /// # Safety
    /// The window is being made, and the result outlives every use of the info that it was made with.
    pub unsafe fn trade(mut self, win: Win) -> Self {
        // SAFETY: as the caller promises.
        unsafe { self.swap(win) };
        self
    }

    unsafe fn swap(&mut self, win: Win) {
        let header = object::header_size();
        // SAFETY: a window starts with an object of this class, and no other thread uses it now.
        unsafe {
            let own = self.0.as_mut_ptr().cast::<u8>().add(header);
            std::ptr::swap_nonoverlapping(own, win.raw().cast::<u8>().add(header), CLASS.cls_sizeof - header);
        }
    }
}

impl Drop for Subscriptions {
    fn drop(&mut self) {
        // SAFETY: the object was constructed, and this is its last use.
        unsafe { CLASS.cls_destruct.inspect(|destruct| destruct(self.0.as_mut_ptr().cast())) };
    }
}
