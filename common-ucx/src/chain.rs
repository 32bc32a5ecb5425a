//! A list that only grows, and that readers walk without a lock.

use std::sync::OnceLock;

pub(crate) struct Chain<T>(OnceLock<Box<(T, Chain<T>)>>);

impl<T> Chain<T> {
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
