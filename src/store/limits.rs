//! What a store can take in one commit, and the capacity that it bills.

/// A store's limits. Sizes are counted as DynamoDB counts them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// Bytes in one record.
    pub record_bytes: usize,
    /// Writes in one commit.
    pub commit_writes: usize,
    /// Bytes in one commit.
    pub commit_bytes: usize,
    /// Commits to run at once.
    pub concurrency: usize,
    /// Whether a write costs less alone than as part of a larger commit.
    pub single_writes_are_cheaper: bool,
}

impl Limits {
    /// DynamoDB's.
    pub const DYNAMODB: Self = Self {
        record_bytes: 400 * 1024,
        commit_writes: 100,
        commit_bytes: 4_000_000,
        concurrency: 64,
        single_writes_are_cheaper: true,
    };

    /// For a store where large commits are cheapest. Records are bound as on DynamoDB, so that a
    /// trial on one store tells the truth about another.
    pub const BULK: Self = Self {
        commit_writes: 50_000,
        commit_bytes: 64 << 20,
        concurrency: 1,
        single_writes_are_cheaper: false,
        ..Self::DYNAMODB
    };
}

pub(crate) const READ_UNIT_BYTES: usize = 4096;
pub(crate) const WRITE_UNIT_BYTES: usize = 1024;

/// DynamoDB capacity units.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Units {
    /// Read units.
    pub read: f64,
    /// Write units.
    pub write: f64,
}

impl Units {
    pub(crate) fn add_part(&mut self, units: Self, fraction: f64) {
        self.read += units.read * fraction;
        self.write += units.write * fraction;
    }
}
