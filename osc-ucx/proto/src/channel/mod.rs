//! This module carries operations that the target's CPU applies.
//!
//! The origin writes each operation as a *record*, and collects records in *batches*. A *carrier* takes the batches to
//! the target in order: a ring in shared memory, or a stream of active messages. Each batch has a number, its *ticket*,
//! and a flush waits until a ticket is done.

mod execute;
mod offered;
mod outbox;
mod ring;
mod sender;
mod sequence;
mod shared_copy;
mod stream;
mod ticket;

pub(crate) use outbox::{Level, Outbox};
pub use ring::{Doorbell, Ring, RingSender, RingTarget};
pub(crate) use ring::{Producer, Reach, cross_memory_cost};
pub(crate) use sender::{Carrier, Destination, Intent};
pub use shared_copy::{CopyHelper, Desk};
pub(crate) use shared_copy::{CopyOrder, PAGE_BYTES};
pub(crate) use stream::Stream;
pub use stream::{Grants, Inbox};
pub(crate) use ticket::Ticket;
