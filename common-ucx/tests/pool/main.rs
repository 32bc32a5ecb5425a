//! Tests over real UCX. Each runs in a process of its own for each transport, and fails if UCX prints anything.
#![allow(unsafe_code)]
#![cfg(not(loom))]

mod device;
mod failure;
mod harness;
mod memory;
mod messages;
mod operations;
mod settings;
mod sleep;
mod threads;
