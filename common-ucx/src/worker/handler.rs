//! Receiving active messages.

use super::common::Common;
use crate::ffi::bytes;
use ffi_headers::ucx::*;
use std::ffi::c_void;
use std::sync::Arc;

pub(crate) struct Handler {
    pub id: u16,
    pub code: Box<HandlerFn>,
    pub common: Arc<Common>,
}

type HandlerFn = dyn Fn(&[u8], &[u8]) + Send + Sync;

impl Handler {
    /// What makes UCX call this handler. It must outlive the worker that gets these.
    pub fn params(self: &Arc<Self>) -> ucp_am_handler_param_t {
        ucp_am_handler_param_t {
            field_mask: (UCP_AM_HANDLER_PARAM_FIELD_ID
                | UCP_AM_HANDLER_PARAM_FIELD_FLAGS
                | UCP_AM_HANDLER_PARAM_FIELD_CB
                | UCP_AM_HANDLER_PARAM_FIELD_ARG)
                .into(),
            id: self.id.into(),
            flags: UCP_AM_FLAG_WHOLE_MSG,
            cb: Some(receive),
            arg: Arc::as_ptr(self).cast_mut().cast(),
        }
    }
}

unsafe extern "C" fn receive(
    handler: *mut c_void,
    header: *const c_void,
    header_len: usize,
    data: *mut c_void,
    len: usize,
    params: *const ucp_am_recv_param_t,
) -> ucs_status_t {
    // SAFETY: UCX passes the registered argument, and pointers that are valid during the call.
    unsafe {
        if (*params).recv_attr & u64::from(UCP_AM_RECV_ATTR_FLAG_RNDV) != 0 {
            // No pool sends these. Success would drop the message and tell its sender that it arrived.
            return UCS_ERR_UNSUPPORTED;
        }
        let handler = &*handler.cast::<Handler>();
        handler.common.run_callback(|| (handler.code)(bytes(header, header_len), bytes(data, len)));
    }
    UCS_OK
}
