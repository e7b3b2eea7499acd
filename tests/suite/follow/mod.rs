//! The `follow` command, on the emulator's stream and on a fake one that splits, expires and trims.

mod fake_stream;
mod missed_records;
mod resuming;
mod shard_order;
