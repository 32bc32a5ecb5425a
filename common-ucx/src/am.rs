//! Sending active messages.
//!
//! A message first tries UCX's short path, which keeps nothing of the caller's. If that refuses, it becomes a request.

use crate::endpoint::{Endpoint, Envelope, MAX_HEADER_BYTES, State};
use crate::error::check;
use crate::ffi::{Started, bytes, notifying};
use crate::{Error, Peer, Result};
use ffi_headers::ucx::*;
use std::ffi::c_void;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, OnceLock};

enum Payload<'a> {
    /// Valid only during the call.
    Transient(&'a [u8]),
    Owned(Vec<u8>),
    /// Valid until the message is delivered.
    Borrowed(*const u8, usize),
}

/// Finds or opens the endpoint for a message.
type Way = fn(&Peer) -> Result<&Arc<Endpoint>>;

impl Peer {
    /// Sends an eager message to the peer's handler `id`. It neither blocks nor progresses, and both slices are free
    /// on return. A later failure shows in [`Self::failure`]. Messages may arrive in any order.
    pub fn send(&self, id: u16, header: &[u8], data: &[u8]) -> Result<()> {
        // SAFETY: the payload is not `Borrowed`.
        unsafe { self.send_by(Self::for_messages, id, header, Payload::Transient(data)) }
    }

    /// As [`Self::send`], for a message that the peer may leave unread for long. Once a peer's receive buffers are full,
    /// an adapter holds up everything behind the next message. So this one takes a connection of its own.
    pub fn send_aside(&self, id: u16, header: &[u8], data: &[u8]) -> Result<()> {
        // SAFETY: the payload is not `Borrowed`.
        unsafe { self.send_by(Self::endpoint_aside, id, header, Payload::Transient(data)) }
    }

    /// As [`Self::send`], but never copies `data`, which comes back through [`Pool::buffer`](crate::Pool::buffer).
    pub fn send_owned(&self, id: u16, header: &[u8], data: Vec<u8>) -> Result<()> {
        // SAFETY: the payload is not `Borrowed`.
        unsafe { self.send_by(Self::for_messages, id, header, Payload::Owned(data)) }
    }

    /// As [`Self::send`], but never copies the data.
    ///
    /// # Safety
    /// The data stays valid and unchanged until the peer's handler has run, or no send is in flight.
    pub unsafe fn send_borrowed(&self, id: u16, header: &[u8], data: *const u8, len: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.send_by(Self::for_messages, id, header, Payload::Borrowed(data, len)) }
    }

    /// Messages to this peer whose data UCX has yet to take.
    pub fn sends_in_flight(&self) -> usize {
        self.endpoints().map(|endpoint| endpoint.sends.load(Acquire)).sum()
    }

    /// # Safety
    /// As for [`dispatch`].
    #[inline]
    unsafe fn send_by(&self, way: Way, id: u16, header: &[u8], payload: Payload) -> Result<()> {
        let worker = self.workers.service()?;
        let is_postponed = self.must_wait_to_connect(worker) && header.len() <= MAX_HEADER_BYTES;
        let Some(peer) = is_postponed.then(|| self.this.upgrade()).flatten() else {
            // SAFETY: the caller's promise.
            return unsafe { dispatch(way(self)?, id, header, payload) };
        };
        let (first, len) = payload.bytes();
        // SAFETY: the payload is valid during this call.
        let (header, data) = (header.to_vec(), unsafe { bytes(first.cast(), len) }.to_vec());
        worker.lock().tables.postponed.borrow_mut().push(Box::new(move || {
            // SAFETY: the payload is not `Borrowed`.
            let sent = way(&peer).and_then(|endpoint| unsafe { dispatch(endpoint, id, &header, Payload::Owned(data)) });
            sent.unwrap_or_else(|error| peer.note_failure(error));
        }));
        Ok(())
    }

    fn for_messages(&self) -> Result<&Arc<Endpoint>> {
        self.endpoint(self.workers.service()?)
    }
}

/// # Safety
/// A `Borrowed` payload is valid as [`Peer::send_borrowed`] asks.
unsafe fn dispatch(endpoint: &Arc<Endpoint>, id: u16, header: &[u8], payload: Payload) -> Result<()> {
    if header.len() > MAX_HEADER_BYTES {
        return Err(Error::Invalid("a message header has at most 128 bytes"));
    }
    let state = endpoint.worker.lock();
    let params = ucp_request_param_t { op_attr_mask: UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL, ..Default::default() };
    // SAFETY: the worker is locked, and with this flag UCX keeps no pointer.
    match unsafe { send_eager(endpoint.handle(&state)?, id, header, payload.bytes(), params) } {
        // SAFETY: the caller's promise.
        Started::Failed(UCS_ERR_NO_RESOURCE) => unsafe { enqueue(endpoint, &state, id, header, payload) },
        Started::Failed(status) => Err(endpoint.start_error("send", status)),
        Started::Done | Started::Request(_) => {
            endpoint.worker.common.recycle(payload.into_buffer());
            Ok(())
        }
    }
}

impl Payload<'_> {
    fn bytes(&self) -> (*const u8, usize) {
        match self {
            Self::Transient(data) => (data.as_ptr(), data.len()),
            Self::Owned(data) => (data.as_ptr(), data.len()),
            Self::Borrowed(data, len) => (*data, *len),
        }
    }

    fn into_buffer(self) -> Vec<u8> {
        if let Self::Owned(buffer) = self { buffer } else { Vec::new() }
    }
}

/// # Safety
/// The endpoint's worker is locked, and the header and data live as long as `params` lets UCX keep them.
unsafe fn send_eager(
    ep: ucp_ep_h,
    id: u16,
    header: &[u8],
    (data, count): (*const u8, usize),
    mut params: ucp_request_param_t,
) -> Started {
    params.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS | UCP_OP_ATTR_FIELD_MEMORY_TYPE;
    params.flags = UCP_AM_SEND_FLAG_EAGER;
    params.memory_type = UCS_MEMORY_TYPE_HOST;
    // SAFETY: the caller's promise.
    unsafe { ucp_am_send_nbx(ep, id.into(), header.as_ptr().cast(), header.len(), data.cast(), count, &params) }.into()
}

/// Transient data goes as a generic datatype that reads through the envelope. So it needs a copy only if UCX has
/// not taken it all by the end of the call.
///
/// # Safety
/// As for `dispatch`; `state` belongs to the worker of `endpoint`.
unsafe fn enqueue(endpoint: &Arc<Endpoint>, state: &State, id: u16, header: &[u8], payload: Payload) -> Result<()> {
    let (ep, common) = (endpoint.handle(state)?, &endpoint.worker.common);
    let (data, len) = payload.bytes();
    let indirect = if let Payload::Transient(&[_, ..]) = payload { Some(envelope_datatype()?) } else { None };
    let mut filled = Envelope {
        header: [0; MAX_HEADER_BYTES],
        data,
        len,
        buffer: payload.into_buffer(),
        endpoint: endpoint.clone(),
    };
    filled.header[..header.len()].copy_from_slice(header);
    let envelope = state.tables.spare_envelopes.place(filled);
    let mut params = notifying(Some(send_ended), envelope);
    let mut source = (data, len);
    if let Some(datatype) = indirect {
        params.op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE;
        params.datatype = datatype;
        source = (envelope.cast_const().cast(), 1);
    }
    // SAFETY: the worker is locked. The envelope lives until the callback, which cannot run before the next progress.
    unsafe {
        let started = send_eager(ep, id, &(&(*envelope).header)[..header.len()], source, params);
        if let Started::Request(_) = started {
            if indirect.is_some() {
                let mut copy = common.buffer();
                copy.extend_from_slice(std::slice::from_raw_parts(data, len));
                ((*envelope).data, (*envelope).buffer) = (copy.as_ptr(), copy);
            }
            common.sends.fetch_add(1, Relaxed);
            endpoint.sends.fetch_add(1, Relaxed);
            endpoint.worker.request_started();
            return Ok(());
        }
        common.recycle(state.tables.spare_envelopes.take(envelope).buffer);
        if let Started::Failed(status) = started { Err(endpoint.start_error("send", status)) } else { Ok(()) }
    }
}

unsafe extern "C" fn send_ended(request: *mut c_void, status: ucs_status_t, envelope: *mut c_void) {
    // SAFETY: the envelope of `enqueue` and its request come back once, with the worker locked.
    let Envelope { endpoint, buffer, .. } = unsafe {
        ucp_request_free(request);
        let endpoint = (*envelope.cast::<Envelope>()).endpoint.clone();
        endpoint.worker.lock().tables.spare_envelopes.take(envelope.cast())
    };
    let _ = endpoint.report("send", status);
    endpoint.worker.common.recycle(buffer);
    endpoint.sends.fetch_sub(1, Release);
    endpoint.worker.common.sends.fetch_sub(1, Release);
    endpoint.worker.request_ended();
}

/// The datatype whose one element is an envelope, and whose packed form is that envelope's data.
fn envelope_datatype() -> Result<ucp_datatype_t> {
    extern "C" fn start(_context: *mut c_void, envelope: *const c_void, _count: usize) -> *mut c_void {
        envelope.cast_mut()
    }
    unsafe extern "C" fn size(envelope: *mut c_void) -> usize {
        // SAFETY: the envelope outlives its send.
        unsafe { (*envelope.cast::<Envelope>()).len }
    }
    unsafe extern "C" fn pack(envelope: *mut c_void, offset: usize, to: *mut c_void, room: usize) -> usize {
        // SAFETY: the envelope's data is valid during its send, and UCX gives `room` bytes at `to`.
        unsafe {
            let len = room.min(size(envelope).saturating_sub(offset));
            ptr::copy_nonoverlapping((*envelope.cast::<Envelope>()).data.add(offset), to.cast(), len);
            len
        }
    }
    extern "C" fn finish(_envelope: *mut c_void) {}

    static DATATYPE: OnceLock<Result<ucp_datatype_t>> = OnceLock::new();
    let create = || {
        let operations = ucp_generic_dt_ops_t {
            start_pack: Some(start),
            packed_size: Some(size),
            pack: Some(pack),
            finish: Some(finish),
            ..Default::default()
        };
        let mut datatype = 0;
        // SAFETY: UCX copies the table; the datatype is never received into.
        check("dt_create_generic", unsafe { ucp_dt_create_generic(&operations, ptr::null_mut(), &mut datatype) })?;
        Ok(datatype)
    };
    DATATYPE.get_or_init(create).clone()
}
