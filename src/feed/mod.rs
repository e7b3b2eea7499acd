//! Payloads to changes: every shape in which AWS delivers a table's records.
//!
//! A *feed* is the way that a table's changes come: a DynamoDB stream, or Kinesis. A *record* is one
//! change as AWS sends it, and its [`Position`] orders it among the changes to its item.

mod decode;
#[cfg(feature = "cli")]
pub(crate) mod files;
#[cfg(feature = "cli")]
mod frames;
mod input;
mod position;
mod record;
#[cfg(feature = "cli")]
pub(crate) mod sample;
#[cfg(feature = "cli")]
pub(crate) mod shards;

#[cfg(feature = "cli")]
pub(crate) use decode::Pointer;
pub(crate) use decode::{Decoder, Piece};
pub(crate) use input::split_arn;
pub use input::{Change, ChangeKind, Input, Unreadable};
pub(crate) use position::{Order, Position, StreamName};
