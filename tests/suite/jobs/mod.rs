//! Effects, the workers that run jobs, and sinks.

pub mod effects;
pub mod setup;
mod sinks;
pub mod workers;
