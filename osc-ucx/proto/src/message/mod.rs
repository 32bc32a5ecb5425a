//! Operations that the target's CPU applies: batched by the origin, and carried by a ring or by a message stream.

mod execute;
mod inbox;
mod outbox;
mod ring;
mod scratch;
mod sender;
mod sequence;
mod stores;
mod stream;
pub mod wire;

pub use execute::{Fault, Outcome, Served, execute};
pub use inbox::Inbox;
pub(crate) use outbox::Level;
pub use outbox::Outbox;
pub use ring::{Neighbour, Ring};
pub(crate) use sender::Destination;
