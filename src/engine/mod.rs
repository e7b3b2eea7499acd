//! The [`Engine`]: it builds the components once, and hands each public call to the one that does the work.
//!
//! Its other public methods are in the `api.rs` of `read`, `admin`, `jobs` and `command`, and in
//! `lanes` and `config`.

mod builder;
mod command_counts;
mod facade;

pub use builder::EngineBuilder;
pub(crate) use command_counts::CommandCounters;
pub use command_counts::CommandCounts;
pub use facade::Engine;
