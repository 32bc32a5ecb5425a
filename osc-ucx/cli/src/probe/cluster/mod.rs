//! A job with one rank on each host. The hosts form a ring, in which each is the origin to the next.

mod assumptions;
pub mod checks;
mod contest;
mod link;
pub mod rank;
pub mod record;
pub mod speed;
mod turn;
mod windows;
