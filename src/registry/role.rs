//! Who is using a store, which decides what they may do to its registry.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// Adds new projections, but none that was dropped: a deployment that still has one must not bring it
    /// back.
    Worker,
    /// Adds whatever is missing.
    Admin,
    /// Adds whatever is missing, and takes its feed for the whole history of its tables.
    Replay,
    /// Adds nothing.
    Inspector,
}
