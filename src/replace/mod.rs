//! `CREATE OR REPLACE VIEW`: a new definition is built beside the old one, and then takes over its rows.
//!
//! | Phase | The old definition | The new one |
//! |---|---|---|
//! | Building | Runs from its stored SQL, and serves | Is listed as `VIEW:next`, and keeps **shadows** of its rows in the state |
//! | Switching | Is listed as dropped | Goes on in its shadows. Each write is **mirrored** in place, and the other rows are copied |
//! | Over | Is listed as `VIEW:next`, dropped, and is swept away | Is listed as `VIEW`, and works in place |
//!
//! Rows switch one by one, each whole. All the views that an app replaces, and those that read them, go through
//! the phases together.
//!
//! A worker learns of a new phase late. So each commit to those rows tests a **fence**, a record that changes with
//! the phase, and each read of a shadow is followed by a look at the catalog. `store` adds both to the engine's
//! own requests, with the mirrors.
//!
//! `versions` decides what an app replaces, and `phases` has the changes to the catalog. `admin/backfill/switch.rs`
//! drives the switch, and `admin/retire.rs` the sweep.

mod fence;
mod intent;
mod mirror;
mod phases;
mod store;
mod versions;

pub(crate) use fence::Fence;
pub(crate) use intent::Intent;
pub(crate) use phases::{abandon, begin, finish, start_switch};
pub(crate) use store::FencedStore;
pub(crate) use versions::add_versions;
