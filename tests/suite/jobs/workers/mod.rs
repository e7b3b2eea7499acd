//! Direct jobs, and the workers that run them.

mod claims;
mod command_line;
mod enqueueing;
mod kinds;
mod leases;
mod retries;
mod scheduling;
pub mod setup;
