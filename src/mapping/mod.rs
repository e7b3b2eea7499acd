//! Lambda's stream mappings: those that an app needs, and what is wrong with those that a function has.

mod feeds;
mod filter;
#[cfg(feature = "lambda")]
mod gaps;
mod problems;

#[cfg(feature = "cli")]
pub(crate) use feeds::feeds_with_keys;
pub(crate) use feeds::starves_old_views;
pub(crate) use feeds::{Feed, feeds};
pub(crate) use problems::Mappings;

/// Why a view may have missed changes.
pub(crate) const NO_MAPPING: &str = "its table's stream has had no mapping, and keeps changes for only a day";
