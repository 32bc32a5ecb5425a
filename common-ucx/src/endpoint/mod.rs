//! An endpoint: the connection from one worker to one peer, and the operations in flight on it.

mod completion;
pub(crate) mod counters;
#[allow(unsafe_code)]
mod operation;
#[allow(unsafe_code)]
mod progress;
#[allow(unsafe_code)]
pub(crate) mod request;
#[allow(unsafe_code)]
mod spares;
#[allow(unsafe_code)]
mod ucp;

pub use completion::Completion;
pub(crate) use completion::Scope;
pub(crate) use operation::{Action, Operation, widen};
pub use operation::{AtomicOp, Word};
pub use ucp::MAX_HEADER_BYTES;
pub(crate) use ucp::{Endpoint, Envelope, FirstFailure, Key, Mode, State, Worker};
