//! Lambda's stream mappings: those that an app needs, and what is wrong with those that a function has.

mod feeds;
mod filter;
mod problems;

#[cfg(feature = "cli")]
pub(crate) use feeds::feeds_with_keys;
#[cfg(feature = "lambda")]
pub(crate) use feeds::flag_unfed_old_views;
pub(crate) use feeds::{Feed, feeds};
pub(crate) use problems::Mappings;
