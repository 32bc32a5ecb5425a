//! Another process, as one pool sees it.

use crate::chain::Chain;
use crate::completion::Scope;
use crate::link::{Health, Link, Mode};
use crate::worker::Worker;
use crate::workers::WorkerSet;
use crate::{Capabilities, Completion, Error, Result, packed, version};
use std::sync::{Arc, OnceLock};

/// Finds the address of the peer with this identity. It runs on the thread that first uses the peer.
pub type Lookup = Arc<dyn Fn(u64) -> Result<Vec<u8>> + Send + Sync>;

/// Where a peer's address, the result of its [`Pool::address`](crate::Pool::address), comes from.
#[derive(Clone)]
pub enum Address<'a> {
    Known(&'a [u8]),
    Lookup(Lookup),
    /// From [`Pool::exchange`](crate::Pool::exchange) or [`Peer::set_address`].
    Later,
}

pub struct Peer {
    id: u64,
    detect_failure: bool,
    address: OnceLock<Box<[u8]>>,
    lookup: OnceLock<Lookup>,
    health: OnceLock<Arc<Health>>,
    links: Chain<Arc<Link>>,
    pub(crate) workers: Arc<WorkerSet>,
}

impl Peer {
    pub(crate) fn new(workers: Arc<WorkerSet>, id: u64, detect_failure: bool) -> Self {
        let (address, lookup, health) = Default::default();
        Self { id, detect_failure, address, lookup, health, links: Chain::new(), workers }
    }

    pub fn id(&self) -> u64 {
        self.id
    }

    pub fn has_address(&self) -> bool {
        self.address.get().is_some()
    }

    /// The first address, and the first look-up callback, stay.
    pub fn set_address(&self, address: Address) {
        match address {
            Address::Known(bytes) => _ = self.address.get_or_init(|| bytes.into()),
            Address::Lookup(lookup) => _ = self.lookup.set(lookup),
            Address::Later => {}
        }
    }

    /// The first failure of a connection, send or operation. From then on every use of the peer returns it.
    pub fn failure(&self) -> Option<Error> {
        self.health.get()?.get().cloned()
    }

    /// What UCX chose for the service worker's endpoint, which this opens.
    pub fn capabilities(&self) -> Result<Capabilities> {
        self.link(self.workers.service()?)?.capabilities().cloned()
    }

    /// Starts to complete, here and at the peer, the operations that any thread has started. It does not block.
    ///
    /// It says nothing of messages.
    pub fn flush(&self) -> Completion {
        self.completion(Scope::Remote)
    }

    /// As [`Self::flush`], but only until buffers are free, results are in and callbacks have run. It sends nothing.
    pub fn flush_local(&self) -> Completion {
        self.completion(Scope::Local)
    }

    /// Orders every thread's earlier operations on this peer before all later ones.
    ///
    /// It waits for them, since UCX's own fence orders nothing between workers.
    pub fn fence(&self, idle: &mut dyn FnMut()) -> Result<()> {
        self.flush().wait(idle)
    }

    fn completion(&self, scope: Scope) -> Completion {
        let mut completion = Completion::default();
        self.links().for_each(|link| completion.include(link, scope));
        completion
    }

    pub(crate) fn links(&self) -> impl Iterator<Item = &Arc<Link>> {
        self.links.iter()
    }

    pub(crate) fn link(&self, worker: &Arc<Worker>) -> Result<&Arc<Link>> {
        self.find(worker, false).map_or_else(|| self.connect(worker, false), Ok)
    }

    /// The ordinary endpoint comes first on every process, since UCX pairs endpoints in the order of their creation.
    pub(crate) fn link_for_atomics(&self, worker: &Arc<Worker>) -> Result<&Arc<Link>> {
        let link = self.link(worker)?;
        if link.mode == Mode::Watched && version() >= (1, 15, 0) { self.connect(worker, true) } else { Ok(link) }
    }

    fn find(&self, worker: &Arc<Worker>, atomics_only: bool) -> Option<&Arc<Link>> {
        self.links().find(|link| Arc::ptr_eq(&link.worker, worker) && (link.mode == Mode::AtomicsOnly) == atomics_only)
    }

    #[cold]
    fn connect(&self, worker: &Arc<Worker>, atomics_only: bool) -> Result<&Arc<Link>> {
        self.failure().map_or(Ok(()), Err)?;
        let address = self.resolve()?;
        let mode = if atomics_only { Mode::AtomicsOnly } else { self.mode(address) };
        let _locked = worker.lock();
        if let Some(link) = self.find(worker, atomics_only) {
            return Ok(link);
        }
        let health = self.health.get_or_init(Arc::default).clone();
        Ok(self.links.push(Link::connect(worker, address, health, mode)?))
    }

    /// Detection rules out shared memory and `self`. Where it costs neither it is always on: without it UCX cannot
    /// close an endpoint to a peer that has gone.
    fn mode(&self, address: &[u8]) -> Mode {
        let is_self = self.workers.address.get().is_some_and(|own| packed::unseal(own) == Some(address));
        if self.detect_failure || !(self.workers.shared_memory || is_self) { Mode::Watched } else { Mode::Plain }
    }

    fn resolve(&self) -> Result<&[u8]> {
        let missing = |reason: String| Error::NoAddress { peer: self.id, reason };
        if let (None, Some(lookup)) = (self.address.get(), self.lookup.get()) {
            self.set_address(Address::Known(&lookup(self.id).map_err(|error| missing(error.to_string()))?));
        }
        let address = self.address.get().ok_or_else(|| missing("none was given".into()))?;
        packed::unseal(address).ok_or_else(|| missing("the one given is damaged, cut short or padded".into()))
    }
}
