//! The bank example, as its built program: HTTP, the journal, a projection and an effect.

mod serving;
mod setup;
mod transfers;
