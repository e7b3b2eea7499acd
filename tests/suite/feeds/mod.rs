//! Feeds as AWS delivers them, as people save them, and as nobody should write them.

mod decoding;
mod failure_messages;
mod files;
mod fuzzing;
mod reported_inputs;
mod setup;
mod shapes;
