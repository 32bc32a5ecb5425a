//! Making a window, and what it keeps: its memory, its group and its hints.

mod create;
mod export;
mod files;
mod greeting;
mod group;
mod hints;
mod part;
mod platform;
mod query;
mod roster;
mod segment;
#[allow(unsafe_code)]
mod served;
#[allow(unsafe_code)]
mod shown_hints;
mod stepping_aside;

pub use create::{Created, create};
pub use hints::asks_for_device_memory;
pub use part::call_name;
pub use served::{LOWEST_ADDRESS, ServedWindow};
pub use shown_hints::forget_spare_info;
pub use stepping_aside::steps_aside;
