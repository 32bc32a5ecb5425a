//! The processor's control and status registers. Each architecture has the same six methods.
//!
//! No `asm!` here is marked `nomem`, so the compiler moves no load or store across one.

#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(not(any(target_arch = "x86_64", target_arch = "aarch64")), path = "portable.rs")]
mod processor;

pub use processor::Registers;
