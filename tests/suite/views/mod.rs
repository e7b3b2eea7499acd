//! What a view promises, through the library.

mod aws_types;
mod change_order;
mod definitions;
mod disputed_order;
mod kept_expiries;
mod replacing;
mod retraction;
mod setup;
mod shared_keys;
mod spread;
mod values;
