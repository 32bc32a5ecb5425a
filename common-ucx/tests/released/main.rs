//! What version 0.1.0 released must keep working. `counter.rs` and `round_trip.rs` are its examples, byte for byte,
//! and `api.rs` uses each of its public items. If one of them fails to build, mend the crate, not the file.
#![allow(dead_code, unsafe_code, reason = "it is enough that this code builds")]
#![allow(clippy::type_complexity, reason = "signatures are spelled out")]

mod api;
mod counter;
mod round_trip;
