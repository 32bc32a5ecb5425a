//! Reads the info given at creation, and shows the values in effect through `MPI_Win_get_info`.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::ffi::{CStr, CString, c_char};
use std::marker::PhantomData;
use std::ptr;

use ffi_headers::{mca, mpi};

use crate::{Win, guard, object, version};

/// The info argument of a call that makes a window. It is the host's inner object, which from 5.0 on is no `MPI_Info`.
#[derive(Clone, Copy, Debug)]
pub struct Info<'a>(*mut mca::opal_info_t, PhantomData<&'a ()>);

impl Info<'_> {
    /// Wraps a pointer.
    ///
    /// # Safety
    /// `info` is null, or an info object that is not freed during the result's lifetime.
    pub unsafe fn from_raw(info: *mut mca::opal_info_t) -> Self {
        Self(info, PhantomData)
    }

    /// The value of `key`, if it is set.
    pub fn get_string(self, key: &CStr) -> Option<String> {
        // SAFETY: a non-null info is live.
        (!self.0.is_null()).then(|| unsafe { version::info_value(self.0, key) })?
    }

    /// How many keys it has. This is far quicker than [`Self::keys`].
    pub fn key_count(self) -> usize {
        // SAFETY: an info starts with the list of its keys, and MPI lets no other thread change it during a call.
        if self.0.is_null() { 0 } else { unsafe { object::items(self.0.cast()) }.count() }
    }

    /// How many keys it has, and the last. The host adds keys at the end, so this changes whenever the keys do.
    pub fn outline(self) -> (usize, Option<String>) {
        let count = self.key_count();
        // SAFETY: the info is live, and has so many keys.
        (count, count.checked_sub(1).and_then(|last| unsafe { version::info_key(self.0, last as _) }))
    }

    /// Its keys.
    pub fn keys(self) -> Vec<String> {
        // SAFETY: the info is live, and has so many keys.
        (0..self.key_count()).filter_map(|number| unsafe { version::info_key(self.0, number as _) }).collect()
    }
}

/// Reads a window's own info, where the host also keeps the keys of `MPI_Win_set_info` that nobody has subscribed to.
pub fn of_window<T>(win: Win, read: impl FnOnce(Info) -> T) -> T {
    read(Info(win.info(), PhantomData))
}

/// Reads a truth value as Open MPI does: true, false, yes or no in any case, or a number.
pub fn parse_bool(text: &str) -> Option<bool> {
    let text = text.trim();
    let is = |words: [&str; 2]| words.iter().any(|word| text.eq_ignore_ascii_case(word));
    match text.parse::<u64>() {
        Ok(number) => Some(number != 0),
        Err(_) if is(["true", "yes"]) => Some(true),
        Err(_) => is(["false", "no"]).then_some(false),
    }
}

/// Answers `MPI_Win_set_info` for the published keys.
pub trait Subscriber {
    /// The user asks for `value`. Returns the value in effect afterwards, or `None` to hide the key.
    fn set(win: Win, key: &str, value: &str) -> Option<Cow<'static, str>>;
}

thread_local! {
    /// While `publish` subscribes, the answer to the host's immediate call back.
    static PUBLISHING: Cell<Option<*const c_char>> = const { Cell::new(None) };
    /// The latest answer, which the host copies as soon as the callback returns.
    static ANSWER: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

/// Whether the host itself answers the keys about kinds of memory, as version 6 does if the job has asked for any.
pub fn host_shows_memory_kinds(win: Win) -> bool {
    // SAFETY: the window and its info are live.
    version::knows_memory_kinds() && unsafe { version::info_value(win.info(), c"mpi_memory_alloc_kinds") }.is_some()
}

/// Shows each value under its key, whatever the user gave at creation, and sends later changes of the keys to `S`.
///
/// Open MPI 4 can show only the user's own text after `MPI_Win_set_info`. So there, a key whose new value is not
/// the one in effect is hidden until it is set again.
pub fn publish<S: Subscriber>(win: Win, pairs: &[(&CStr, CString)]) {
    // Version 4 searches the info five times for each subscription, so there the values are added afterwards.
    let adds_later = version::echoes_set_info();
    // SAFETY: the window and its info are live, and the host copies the strings.
    unsafe {
        for (key, value) in pairs.iter().filter(|(key, _)| version::can_subscribe(key)) {
            PUBLISHING.set(Some(if adds_later { ptr::null() } else { value.as_ptr() }));
            mca::opal_infosubscribe_subscribe(win.raw(), key.as_ptr(), value.as_ptr(), answer::<S>);
            PUBLISHING.set(None);
            if let Some(requested) = version::requested_value_key(key) {
                mca::opal_info_delete(win.info(), requested.as_ptr().cast());
            }
        }
        for (key, value) in pairs.iter().filter(|_| adds_later) {
            mca::opal_info_set(win.info(), key.as_ptr(), value.as_ptr());
        }
    }
}

unsafe extern "C" fn answer<S: Subscriber>(
    win: mpi::MPI_Win,
    key: *const c_char,
    value: *const c_char,
) -> *const c_char {
    if let Some(answer) = PUBLISHING.get() {
        return answer;
    }
    // SAFETY: the host passes the window that subscribed, and two C strings.
    let (win, key, value) = unsafe { (Win::from_raw(win), CStr::from_ptr(key), CStr::from_ptr(value)) };
    guard(|| {
        let value = value.to_string_lossy();
        let effective = S::set(win, &key.to_string_lossy(), &value);
        let shown = effective.filter(|effective| !version::echoes_set_info() || means_the_same(effective, &value));
        shown.map_or(ptr::null(), |text| {
            let answer = keep_answer(&text);
            if !version::echoes_set_info() {
                // Before 5.0.4, the host stores an answer only if it differs from the user's value.
                // SAFETY: the window's info is live, the host has not locked it, and it copies both strings.
                unsafe { mca::opal_info_set(win.info(), key.as_ptr(), answer) };
            }
            answer
        })
    })
}

/// A C string that lasts until the thread's next. It is leaked if the thread's locals are gone, as in `atexit`.
fn keep_answer(text: &str) -> *const c_char {
    let bytes = || [text.as_bytes(), b"\0"].concat();
    let keep = |answer: &RefCell<Vec<u8>>| {
        answer.replace(bytes());
        answer.borrow().as_ptr()
    };
    ANSWER.try_with(keep).unwrap_or_else(|_| bytes().leak().as_ptr()).cast()
}

/// Whether two values differ only in spelling: as truth values, or in the order of a list.
fn means_the_same(effective: &str, requested: &str) -> bool {
    let within = |part: &str, whole: &str| part.split(',').all(|a| whole.split(',').any(|b| a.trim() == b.trim()));
    match effective {
        "true" | "false" => parse_bool(effective) == parse_bool(requested),
        _ => within(effective, requested) && within(requested, effective),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn truth_values() {
        assert_eq!(["true", " YES ", "2"].map(parse_bool), [Some(true); 3]);
        assert_eq!(["False", "no", "0"].map(parse_bool), [Some(false); 3]);
        assert_eq!(["", "maybe", "1x"].map(parse_bool), [None; 3]);
    }

    #[test]
    fn spelling_is_no_difference() {
        assert!(means_the_same("true", "1") && means_the_same("rar,waw", "waw, rar"));
        assert!(!means_the_same("false", "maybe") && !means_the_same("rar,waw", "rar") && !means_the_same("64", "8"));
    }
}
