//! Sending active messages.
//!
//! A message first tries UCX's short path, which keeps nothing of the caller's. If that refuses, it becomes a request.

use crate::error::{Started, check};
use crate::link::{Link, notifying};
use crate::worker::{Common, State};
use crate::{Error, Peer, Result};
use ffi_headers::ucx::*;
use std::cell::RefCell;
use std::ffi::c_void;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, OnceLock};

pub const MAX_HEADER_BYTES: usize = 128;
/// How many buffers, and how many envelopes, are kept for reuse.
const SPARES: usize = 64;
const LARGEST_SPARE_BYTES: usize = 1 << 20;

enum Payload<'a> {
    /// Valid only during the call.
    Transient(&'a [u8]),
    Owned(Vec<u8>),
    /// Valid until the message is delivered.
    Borrowed(*const u8, usize),
}

/// What UCX reads until a send is complete.
struct Envelope {
    header: [u8; MAX_HEADER_BYTES],
    data: *const u8,
    len: usize,
    buffer: Vec<u8>,
    link: Option<Arc<Link>>,
}

#[derive(Default)]
#[allow(clippy::vec_box, reason = "UCX keeps an envelope's address")]
pub(crate) struct Outbox(RefCell<Vec<Box<Envelope>>>);

impl Peer {
    /// Sends an eager message to the peer's handler `id`. It neither blocks nor progresses, and both slices are free
    /// on return. A later failure shows in [`Self::failure`]. Messages may arrive in any order.
    pub fn send(&self, id: u16, header: &[u8], data: &[u8]) -> Result<()> {
        self.dispatch(id, header, Payload::Transient(data))
    }

    /// As [`Self::send`], but never copies `data`, which comes back through [`Pool::buffer`](crate::Pool::buffer).
    pub fn send_owned(&self, id: u16, header: &[u8], data: Vec<u8>) -> Result<()> {
        self.dispatch(id, header, Payload::Owned(data))
    }

    /// As [`Self::send`], but never copies the data.
    ///
    /// # Safety
    /// The data stays valid and unchanged until the peer's handler has run, or no send is in flight.
    pub unsafe fn send_borrowed(&self, id: u16, header: &[u8], data: *const u8, len: usize) -> Result<()> {
        self.dispatch(id, header, Payload::Borrowed(data, len))
    }

    /// Messages to this peer whose data UCX has yet to take.
    pub fn sends_in_flight(&self) -> usize {
        self.links().map(|link| link.sends.load(Acquire)).sum()
    }

    fn dispatch(&self, id: u16, header: &[u8], payload: Payload) -> Result<()> {
        if header.len() > MAX_HEADER_BYTES {
            return Err(Error::Invalid("a message header has at most 128 bytes"));
        }
        let link = self.link(self.workers.service()?)?;
        let state = link.worker.lock();
        let params = ucp_request_param_t { op_attr_mask: UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL, ..Default::default() };
        // SAFETY: the worker is locked, and with this flag UCX keeps no pointer.
        match unsafe { send_eager(link.endpoint(&state)?, id, header, payload.bytes(), params) } {
            Started::Failed(UCS_ERR_NO_RESOURCE) => enqueue(link, &state, id, header, payload),
            Started::Failed(status) => Err(link.refusal("send", status)),
            Started::Done | Started::Request(_) => {
                link.worker.common.recycle(payload.into_buffer());
                Ok(())
            }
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
    endpoint: ucp_ep_h,
    id: u16,
    header: &[u8],
    (data, count): (*const u8, usize),
    mut params: ucp_request_param_t,
) -> Started {
    params.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS | UCP_OP_ATTR_FIELD_MEMORY_TYPE;
    params.flags = UCP_AM_SEND_FLAG_EAGER;
    params.memory_type = UCS_MEMORY_TYPE_HOST;
    // SAFETY: the caller's promise.
    unsafe { ucp_am_send_nbx(endpoint, id.into(), header.as_ptr().cast(), header.len(), data.cast(), count, &params) }
        .into()
}

/// Transient data goes as a generic datatype that reads through the envelope. So it needs a copy only if UCX has
/// not taken it all by the end of the call.
fn enqueue(link: &Arc<Link>, state: &State, id: u16, header: &[u8], payload: Payload) -> Result<()> {
    let (endpoint, common) = (link.endpoint(state)?, &link.worker.common);
    let (data, len) = payload.bytes();
    let indirect = if let Payload::Transient(&[_, ..]) = payload { Some(envelope_datatype()?) } else { None };
    let mut filled =
        Envelope { header: [0; MAX_HEADER_BYTES], data, len, buffer: payload.into_buffer(), link: Some(link.clone()) };
    filled.header[..header.len()].copy_from_slice(header);
    let envelope = Box::into_raw(state.outbox.take(filled));
    let mut params = notifying(Some(send_ended), envelope);
    let mut source = (data, len);
    if let Some(datatype) = indirect {
        params.op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE;
        params.datatype = datatype;
        source = (envelope.cast_const().cast(), 1);
    }
    // SAFETY: the worker is locked. The envelope lives until the callback, which cannot run before the next progress.
    unsafe {
        let started = send_eager(endpoint, id, &(&(*envelope).header)[..header.len()], source, params);
        if let Started::Request(_) = started {
            if indirect.is_some() {
                let mut copy = common.buffer();
                copy.extend_from_slice(std::slice::from_raw_parts(data, len));
                ((*envelope).data, (*envelope).buffer) = (copy.as_ptr(), copy);
            }
            common.sends.fetch_add(1, Relaxed);
            link.sends.fetch_add(1, Relaxed);
            link.worker.request_started();
            return Ok(());
        }
        state.outbox.put_back(Box::from_raw(envelope), common);
        if let Started::Failed(status) = started { Err(link.refusal("send", status)) } else { Ok(()) }
    }
}

unsafe extern "C" fn send_ended(request: *mut c_void, status: ucs_status_t, envelope: *mut c_void) {
    // SAFETY: the envelope of `enqueue` and its request come back once, with the worker locked.
    let mut envelope = unsafe {
        ucp_request_free(request);
        Box::from_raw(envelope.cast::<Envelope>())
    };
    let Some(link) = envelope.link.take() else { return };
    let _ = link.report("send", status);
    link.worker.lock().outbox.put_back(envelope, &link.worker.common);
    link.sends.fetch_sub(1, Release);
    link.worker.common.sends.fetch_sub(1, Release);
    link.worker.request_ended();
}

impl Outbox {
    fn take(&self, contents: Envelope) -> Box<Envelope> {
        let Some(mut envelope) = self.0.borrow_mut().pop() else { return Box::new(contents) };
        *envelope = contents;
        envelope
    }

    fn put_back(&self, mut envelope: Box<Envelope>, common: &Common) {
        envelope.link = None;
        common.recycle(std::mem::take(&mut envelope.buffer));
        let mut spares = self.0.borrow_mut();
        if spares.len() < SPARES {
            spares.push(envelope);
        }
    }
}

impl Common {
    pub fn buffer(&self) -> Vec<u8> {
        self.buffers.lock().pop().unwrap_or_default()
    }

    fn recycle(&self, mut buffer: Vec<u8>) {
        if (1..=LARGEST_SPARE_BYTES).contains(&buffer.capacity()) {
            buffer.clear();
            let mut spares = self.buffers.lock();
            if spares.len() < SPARES {
                spares.push(buffer);
            }
        }
    }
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
