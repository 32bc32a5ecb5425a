//! The limits, counts and spare buffers of a whole pool.

use super::callback;
use super::wakeup::Wakeup;
use crate::{Config, Result};
use parking_lot::Mutex;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

const SPARE_BUFFERS: usize = 64;
const LARGEST_SPARE_BYTES: usize = 1 << 20;

/// What the workers of one pool have in common.
#[derive(Default)]
pub(crate) struct Common {
    pub endpoint_bound: u64,
    pub worker_bound: u64,
    pub wakeup: Wakeup,
    pub failures: AtomicU64,
    pub panics: AtomicU64,
    pub sends: AtomicUsize,
    buffers: Mutex<Vec<Vec<u8>>>,
}

impl Common {
    pub fn new(config: &Config) -> Result<Self> {
        Ok(Self {
            endpoint_bound: config.max_outstanding_per_endpoint as u64,
            worker_bound: config.max_outstanding_per_worker as u64,
            wakeup: Wakeup::new(config.wakeup)?,
            ..Self::default()
        })
    }

    pub fn run_callback(&self, code: impl FnOnce()) {
        if !callback::run(code) {
            self.panics.fetch_add(1, Relaxed);
        }
    }

    pub fn buffer(&self) -> Vec<u8> {
        self.buffers.lock().pop().unwrap_or_default()
    }

    pub fn recycle(&self, mut buffer: Vec<u8>) {
        if (1..=LARGEST_SPARE_BYTES).contains(&buffer.capacity()) {
            buffer.clear();
            let mut spares = self.buffers.lock();
            if spares.len() < SPARE_BUFFERS {
                spares.push(buffer);
            }
        }
    }
}
