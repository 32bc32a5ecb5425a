//! The ways from an origin to a target. Each is a type that implements [`Route`] and owns what it needs.
//!
//! | route | data | locks | signals |
//! |---|---|---|---|
//! | [`mapped`] | loads and stores | this CPU, or the adapter | a store |
//! | [`ring`] | batches in a ring, or cross-memory attach | this CPU, or the adapter | a store, or behind the batches |
//! | [`message`] | batches in messages | a batch | a message |
//! | [`native`] | RDMA, offers, or messages | the adapter, or a batch | a message |
//!
//! No route waits. What it cannot finish at once, it returns as a [`Step`](crate::step::Step).

mod atomics;
mod connect;
mod counters;
mod device_queue;
mod in_place;
mod interface;
mod lock_messages;
mod mapped;
mod message;
mod native;
mod origin;
mod regions;
mod ring;
mod shared_copy;
#[allow(unsafe_code)]
mod staged;
#[allow(unsafe_code)]
mod timing;
mod window_outbox;

pub(crate) use connect::connect;
pub(crate) use counters::CounterPlace;
pub(crate) use interface::{LockWords, Mark, Route, Shortcut};
pub(crate) use message::send_signal;
pub(crate) use origin::Origin;
pub(crate) use regions::tell_watchers;
