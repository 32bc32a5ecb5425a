//! A list that only grows, and that readers walk without a lock.
//!
//! Every peer has one, mostly with one entry, so it must be small: the boxcar crate's takes 480 bytes when empty.

use std::sync::OnceLock;

pub(crate) struct AppendList<T>(OnceLock<Box<(T, AppendList<T>)>>);

impl<T> AppendList<T> {
    pub const fn new() -> Self {
        Self(OnceLock::new())
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        std::iter::successors(self.0.get(), |node| node.1.0.get()).map(|node| &node.0)
    }

    pub fn push(&self, value: T) -> &T {
        let mut value = Some(value);
        let mut tail = self;
        loop {
            let node = tail.0.get_or_init(|| Box::new((value.take().expect("stored once"), Self::new())));
            if value.is_none() {
                return &node.0;
            }
            tail = &node.1;
        }
    }
}
