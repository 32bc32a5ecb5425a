//! The info that Open MPI shows for a window. One that the program has never touched serves the next such window.

use super::hints::{Hints, check_spelling};
use ompi_host::info::{self, Subscriber};
use ompi_host::{Subscriptions, Win};
use parking_lot::Mutex;

/// The info of a freed window, and the hints that it shows.
static SPARE: Mutex<Option<(Hints, Subscriptions)>> = Mutex::new(None);

#[derive(Default)]
pub struct ShownHints {
    /// This is the outline of the info when the window was made.
    outline: (usize, Option<String>),
    /// The program has given no key, and has set none that the component knows.
    pub is_untouched: bool,
    /// This is the window's first, empty info, if a spare one has taken its place. The host's select still points to it.
    displaced: Option<Subscriptions>,
}

impl ShownHints {
    /// Shows the hints. Their changes go to `S`.
    ///
    /// # Safety
    /// The window is being made.
    pub unsafe fn new<S: Subscriber>(win: Win, hints: &Hints) -> Self {
        let is_untouched = info::of_window(win, |info| info.key_count() == 0);
        let spare = SPARE.lock().take_if(|(shown, _)| is_untouched && shown == hints);
        // SAFETY: the window is being made, and what it had is kept until its free.
        let displaced = spare.map(|(_, subscriptions)| unsafe { subscriptions.trade(win) });
        if displaced.is_none() {
            hints.publish::<S>(win);
        }
        Self { outline: info::of_window(win, |info| info.outline()), is_untouched, displaced }
    }

    /// Looks for keys that the component does not know. The host keeps those of `MPI_Win_set_info`, and tells nobody.
    pub fn review(&mut self, win: Win, warns: bool) {
        info::of_window(win, |info| {
            let has_changed = info.outline() != self.outline;
            self.is_untouched &= !has_changed;
            if has_changed && warns {
                check_spelling(info);
            }
        });
    }

    /// Keeps the info for a later window, if it is untouched.
    ///
    /// # Safety
    /// As for [`Subscriptions::take`].
    pub unsafe fn retire(&mut self, win: Win, hints: &Hints) {
        self.displaced = None;
        // SAFETY: as the caller promises.
        if let Some(subscriptions) = self.is_untouched.then(|| unsafe { Subscriptions::take(win) }).flatten() {
            *SPARE.lock() = Some((hints.clone(), subscriptions));
        }
    }
}

/// Frees the spare info, while the host still can.
pub fn forget_spare_info() {
    *SPARE.lock() = None;
}
