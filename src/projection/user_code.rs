//! Calling the user's code.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::{Error, Result};

/// Runs the user's code, so that a panic fails one input and not the process.
pub(crate) fn guarded<T>(what: &str, code: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(code)).unwrap_or_else(|panic| Err(panicked(what, &*panic)))
}

pub(crate) fn panicked(what: &str, panic: &dyn Any) -> Error {
    let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
    Error::poison(format_args!("`{what}` panicked: {}", text.unwrap_or("no message")))
}
