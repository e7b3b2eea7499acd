//! State that goes for good: `vacuum`, and `forget --item`.

mod forget;
mod lifetimes;
mod setup;
mod vacuum;
