//! The built functions, driven through Lambda's Runtime API.

mod expiry;
mod partial_failures;
mod setup;
mod table_binding;
mod telemetry;
