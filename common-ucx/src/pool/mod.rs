//! The pool: one context, its workers and its peers.

#[allow(unsafe_code)]
mod memory;
mod shutdown;
mod sleep;

use crate::context::{Context, Facts, USUAL_MESSAGE_BYTES, keeps_shared_memory};
use crate::endpoint::{Endpoint, Scope, Worker};
use crate::peer::WorkerSet;
use crate::worker::Handler;
use crate::{Address, Capabilities, Completion, Config, Error, Peer, Result, checksum};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::Duration;

/// One UCP context, with its workers and its peers. Any thread may use it.
pub struct Pool {
    workers: Arc<WorkerSet>,
    peers: Mutex<FxHashMap<u64, Arc<Peer>>>,
    handlers: Mutex<Vec<Arc<Handler>>>,
    /// For device copies.
    loopback: Mutex<Option<Arc<Endpoint>>>,
    facts: Facts,
    shutdown_timeout: Duration,
}

impl Pool {
    /// Opens the UCX context. Workers come on first need.
    pub fn new(config: Config) -> Result<Arc<Self>> {
        Self::with_context(&config, Context::new)
    }

    /// As [`Self::new`], for a program that counts on the order in which flushed writes reach a peer's memory.
    ///
    /// Unless the user has set UCX otherwise, the pool uses one RDMA adapter, near the process's CPUs, and turns PCIe's
    /// relaxed ordering off. `rank_on_host` spreads the processes of a host over its adapters. What is still out of
    /// order, [`RemoteMemory::read_back_nb`](crate::RemoteMemory::read_back_nb) puts right.
    pub fn ordered(config: Config, rank_on_host: usize) -> Result<Arc<Self>> {
        Self::with_context(&config, |config| Context::ordered(config, rank_on_host))
    }

    fn with_context(config: &Config, open: impl FnOnce(&Config) -> Result<Context>) -> Result<Arc<Self>> {
        if config.max_outstanding_per_endpoint == 0 || config.max_outstanding_per_worker == 0 {
            return Err(Error::Invalid("a bound on outstanding operations must be at least 1"));
        }
        let context = open(config)?;
        Ok(Arc::new(Self {
            peers: Mutex::default(),
            handlers: Mutex::default(),
            loopback: Mutex::default(),
            facts: context.facts.clone(),
            shutdown_timeout: config.shutdown_timeout,
            workers: Arc::new(WorkerSet::new(context, config)?),
        }))
    }

    /// Whether UCX's settings, from whatever source, left this context a shared-memory transport.
    pub fn allows_shared_memory(&self) -> bool {
        self.workers.shared_memory
    }

    /// Whether the user's list of transports keeps shared memory. It starts nothing of UCX, and is false if in doubt.
    pub fn is_shared_memory_chosen(config: &Config) -> bool {
        keeps_shared_memory(config)
    }

    /// Whether any transport carries messages to another process. Those that only copy memory do not.
    pub fn reaches_other_processes(&self) -> bool {
        let only_copy = ["self", "cma", "knem", "cuda_", "gdr_", "rocm_", "ze_"];
        self.facts.resources.iter().any(|resource| !only_copy.iter().any(|start| resource.starts_with(start)))
    }

    /// The port, such as `mlx5_0:1`, that [`Self::ordered`] has chosen if there were several adapters.
    pub fn chosen_port(&self) -> Option<&str> {
        self.facts.chosen_port.as_deref()
    }

    /// What this process's transports can do. It needs a worker only if one of them does RDMA.
    pub fn fabric(&self) -> Result<Capabilities> {
        Capabilities::of_process(&self.facts.resources, || self.workers.service()?.describe())
    }

    /// The most data that a message can carry, beside any header, without UCX splitting it on TCP.
    pub fn preferred_message_bytes(&self) -> usize {
        self.facts.message_bytes
    }

    /// As [`Self::preferred_message_bytes`], for the transport that carries messages to `peer`. This opens an endpoint.
    pub fn message_bytes_to(&self, peer: &Peer) -> Result<usize> {
        let lanes = peer.endpoint(self.workers.service()?)?.lanes()?;
        Ok(if lanes.capabilities.rdma || lanes.sends_by_adapter {
            USUAL_MESSAGE_BYTES
        } else {
            self.facts.message_bytes
        })
    }

    /// Sets what runs, with a message's header and data, for each message sent to `id`.
    ///
    /// Handlers run one at a time, in any thread's progress, or inside the send of a message to oneself. They may send,
    /// but not wait. The slices are unaligned. It fails after [`Self::address`], since UCX drops unexpected messages.
    pub fn set_handler(&self, id: u16, handler: impl Fn(&[u8], &[u8]) + Send + Sync + 'static) -> Result<()> {
        let mut handlers = self.handlers.lock();
        if self.workers.address.get().is_some() {
            return Err(Error::Invalid("handlers must be set before the address is published"));
        } else if handlers.iter().any(|handler| handler.id == id) {
            return Err(Error::Invalid("this message id has a handler already"));
        }
        handlers.push(Arc::new(Handler { id, code: Box::new(handler), common: self.workers.common.clone() }));
        Ok(())
    }

    /// The service worker's address, by which peers reach this pool.
    pub fn address(&self) -> Result<&[u8]> {
        if let Some(address) = self.workers.address.get() {
            return Ok(address);
        }
        let service = self.workers.service()?;
        let mut handlers = self.handlers.lock();
        handlers.drain(..).try_for_each(|handler| service.set_handler(handler))?;
        let address = checksum::with_checksum(&service.address()?);
        Ok(self.workers.address.get_or_init(|| address))
    }

    /// The one handle for the process `id`. No endpoint is opened before the first use.
    ///
    /// `detect_failure` rules out shared memory, so it is for other hosts. The first call decides, and both
    /// sides must choose alike. A pool without shared memory always detects failure.
    pub fn peer(&self, id: u64, address: Address, detect_failure: bool) -> Arc<Peer> {
        let make = || Peer::new(self.workers.clone(), id, detect_failure);
        let peer = self.peers.lock().entry(id).or_insert_with(make).clone();
        peer.set_address(address);
        peer
    }

    /// The handle that [`Self::peer`] has made for `id`, if it has.
    pub fn find_peer(&self, id: u64) -> Option<Arc<Peer>> {
        self.peers.lock().get(&id).cloned()
    }

    /// Gives each of `peers` its address. `all_gather` takes ours and returns theirs, in the same order.
    ///
    /// A group skips this when all its members find [`Peer::has_address`] true of each other.
    pub fn exchange(&self, peers: &[Arc<Peer>], all_gather: impl FnOnce(&[u8]) -> Result<Vec<Vec<u8>>>) -> Result<()> {
        let addresses = all_gather(self.address()?)?;
        if addresses.len() != peers.len() || addresses.iter().any(|address| checksum::verified(address).is_none()) {
            return Err(Error::Invalid("the exchange must return one whole address for each peer"));
        }
        peers.iter().zip(&addresses).for_each(|(peer, address)| peer.set_address(Address::Known(address)));
        Ok(())
    }

    /// Runs handlers and callbacks that are due, and returns how many events there were. It skips workers that other
    /// threads are using, and does nothing inside a handler or callback.
    pub fn progress(&self) -> usize {
        self.workers.progress()
    }

    /// As [`Peer::flush`], for every peer.
    pub fn flush(&self) -> Completion {
        flush(&self.workers.all())
    }

    /// As [`Self::flush`], for the calling thread's worker alone.
    pub fn flush_worker(&self) -> Completion {
        flush(self.workers.leased().or_else(|| self.workers.service.get().cloned()).as_slice())
    }

    /// An empty buffer for [`Peer::send_owned`], recycled if there is one.
    pub fn buffer(&self) -> Vec<u8> {
        self.workers.common.buffer()
    }

    /// Messages whose data UCX has yet to take.
    pub fn sends_in_flight(&self) -> usize {
        self.workers.common.sends.load(Acquire)
    }

    /// How many peers have failed. A peer that shuts down before us counts too.
    pub fn failure_count(&self) -> u64 {
        self.workers.common.failures.load(Acquire)
    }

    /// How many handlers and completion callbacks have panicked.
    pub fn panic_count(&self) -> u64 {
        self.workers.common.panics.load(Relaxed)
    }

    /// How many workers there are: the service worker, and the thread workers whether in use or idle.
    pub fn worker_count(&self) -> usize {
        self.workers.context().map_or(0, |_| self.workers.all().len())
    }

    /// How many thread workers wait for a new thread, since their own has exited.
    pub fn idle_worker_count(&self) -> usize {
        self.workers.free_list.idle_count()
    }

    /// How many endpoints have been opened, over all workers.
    pub fn endpoint_count(&self) -> usize {
        self.workers.all().iter().map(|worker| worker.endpoints.lock().len()).sum()
    }

    /// Remote memories whose key is unpacked, summed over all workers.
    pub fn key_count(&self) -> usize {
        self.workers.all().iter().map(|worker| worker.lock().tables.keys.borrow().len()).sum()
    }

    /// Unflushed writes and unfinished reads, over all workers.
    pub fn outstanding_operations(&self) -> u64 {
        self.workers.all().iter().map(|worker| worker.lock().tables.outstanding.get()).sum()
    }
}

fn flush(workers: &[Arc<Worker>]) -> Completion {
    let mut completion = Completion::default();
    for worker in workers {
        let endpoints = worker.endpoints.lock().clone();
        endpoints.iter().for_each(|endpoint| completion.include(endpoint, Scope::Remote));
    }
    completion
}
