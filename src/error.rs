//! The one error type, and the one place where errors are sorted.

use std::fmt::Display;
use std::sync::Arc;

/// The result of anything in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Any error of the user's own code.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// What went wrong: a kind to act on, and a message that names the cause.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: Arc<str>,
    is_throttling: bool,
}

/// The kinds of [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A service was throttled, slow or out of reach. Try again later.
    Unavailable,
    /// Other writers kept winning the race for a row. Try again later.
    Contended,
    /// Time ran out before this input was committed. Deliver it again.
    Deadline,
    /// An append expected another version than the stream has. Reload and decide again.
    WrongVersion,
    /// An aggregate has declined a command, or its id was used for another. Nothing was appended.
    Refused,
    /// A job's lease ran out before its handler had finished. Stop working on it.
    LeaseLost,
    /// An input or a projection's code fails every time. Fix either, then redrive.
    Poison,
    /// Versions of a stream are in neither the feed nor the journal.
    Hole,
    /// A row, an event or a commit is larger than the store takes.
    TooLarge,
    /// A number needs more than 38 significant digits, or is out of range.
    Overflow,
    /// Something in the store is not as the engine left it. Verify, then repair.
    Damaged,
    /// A file or payload cannot be read.
    Input,
    /// A definition or a setting cannot work. The message gives the cure.
    Misuse,
}

impl Error {
    /// An error of the given kind, for stores and journals written outside this crate.
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self { kind, message: message.to_string().into(), is_throttling: false }
    }

    /// An [`Unavailable`](ErrorKind::Unavailable) for want of capacity. The engine slows down and waits it
    /// out.
    pub fn throttled(message: impl Display) -> Self {
        Self { is_throttling: true, ..Self::unavailable(message) }
    }

    pub(crate) fn is_throttling(&self) -> bool {
        self.is_throttling
    }

    /// What kind of error this is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Whether the same call may succeed later, with nothing fixed.
    pub fn is_transient(&self) -> bool {
        matches!(self.kind, ErrorKind::Unavailable | ErrorKind::Contended | ErrorKind::Deadline)
    }

    /// Whether the fault lies with one input, so that parking it lets the others go on.
    pub fn is_poison(&self) -> bool {
        use ErrorKind::{Damaged, Hole, Input, Overflow, Poison, TooLarge};
        matches!(self.kind, Poison | Hole | TooLarge | Overflow | Damaged | Input)
    }

    pub(crate) fn context(self, place: impl Display) -> Self {
        Self { message: format!("{place}: {}", self.message).into(), ..self }
    }

    pub(crate) fn misuse(message: impl Display) -> Self {
        Self::new(ErrorKind::Misuse, message)
    }

    pub(crate) fn poison(message: impl Display) -> Self {
        Self::new(ErrorKind::Poison, message)
    }

    pub(crate) fn input(message: impl Display) -> Self {
        Self::new(ErrorKind::Input, message)
    }

    pub(crate) fn damaged(message: impl Display) -> Self {
        Self::new(ErrorKind::Damaged, message)
    }

    pub(crate) fn unavailable(message: impl Display) -> Self {
        Self::new(ErrorKind::Unavailable, message)
    }

    pub(crate) fn too_large(message: impl Display) -> Self {
        Self::new(ErrorKind::TooLarge, message)
    }

    pub(crate) fn newer_format(what: impl Display, found: impl Display) -> Self {
        Self::misuse(format_args!("{what} has format {found}, written by a newer rowfold; upgrade this one"))
    }
}
