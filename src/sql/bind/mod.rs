//! Binds the parser's expressions to the plan's. Whatever has no meaning here is refused by name.

mod aggregate;
mod binder;
mod call;
mod expression;
mod literal;
mod path;
mod time;

pub(super) use binder::{Binder, WindowOrder};
pub(super) use literal::interval;
