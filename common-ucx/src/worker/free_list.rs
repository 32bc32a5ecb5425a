//! The hand-over of workers between threads.

use crate::sync::{Mutex, lock};
use crate::{Error, Result};
use std::sync::Arc;

/// Owns every worker, leased or idle, so that an exited thread's operations stay within reach.
pub(crate) struct FreeList<W>(Mutex<Lists<W>>);

struct Lists<W> {
    all: Vec<Arc<W>>,
    idle: Vec<Arc<W>>,
    closed: bool,
}

/// One thread's use of a worker.
pub(crate) struct Lease<W> {
    pub worker: Arc<W>,
    free_list: Arc<FreeList<W>>,
}

impl<W> FreeList<W> {
    pub fn new() -> Arc<Self> {
        Arc::new(Self(Mutex::new(Lists { all: Vec::new(), idle: Vec::new(), closed: false })))
    }

    /// Takes an idle worker, or else makes one. That takes milliseconds, so the list is unlocked meanwhile.
    pub fn lease(self: &Arc<Self>, create: impl FnOnce() -> Result<Arc<W>>) -> Result<Lease<W>> {
        let idle = lock(&self.0).idle.pop();
        let worker = idle.map_or_else(|| self.add(create()?), Ok)?;
        Ok(Lease { worker, free_list: self.clone() })
    }

    fn add(&self, worker: Arc<W>) -> Result<Arc<W>> {
        let mut lists = lock(&self.0);
        if lists.closed {
            return Err(Error::Closed);
        }
        lists.all.push(worker.clone());
        Ok(worker)
    }

    pub fn select(&self, wanted: impl Fn(&W) -> bool) -> Vec<Arc<W>> {
        lock(&self.0).all.iter().filter(|worker| wanted(worker)).cloned().collect()
    }

    pub fn idle_count(&self) -> usize {
        lock(&self.0).idle.len()
    }

    /// Gives up every worker that was ever leased, and refuses new leases.
    pub fn close(&self) -> Vec<Arc<W>> {
        let mut lists = lock(&self.0);
        lists.closed = true;
        lists.idle.clear();
        std::mem::take(&mut lists.all)
    }
}

impl<W> Lease<W> {
    pub fn is_from(&self, free_list: &Arc<FreeList<W>>) -> bool {
        Arc::ptr_eq(&self.free_list, free_list)
    }

    pub fn is_stale(&self) -> bool {
        lock(&self.free_list.0).closed
    }
}

impl<W> Drop for Lease<W> {
    fn drop(&mut self) {
        let mut lists = lock(&self.free_list.0);
        if !lists.closed {
            lists.idle.push(self.worker.clone());
        }
    }
}
