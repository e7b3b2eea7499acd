//! The error of a conversion between a value and a user's type, in either direction.

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct Mismatch(pub String);
