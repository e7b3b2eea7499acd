//! The program's exit codes.

/// How a command that ran to its end went.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Exit {
    Done = 0,
    /// Records failed, or drift was found.
    Failed = 1,
    /// The usage, the views or the input are bad.
    Refused = 2,
}

impl Exit {
    pub fn failed_if(has_failed: bool) -> Self {
        if has_failed { Self::Failed } else { Self::Done }
    }
}
