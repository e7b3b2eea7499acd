//! What users type and read.

mod aws_setups;
mod check;
mod completions;
mod init;
mod large_output;
mod mistaken_views;
mod publishing;
mod replay;
mod rows;
mod setup;
mod usage_errors;
