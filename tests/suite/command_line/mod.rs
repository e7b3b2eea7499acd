//! What users type and read.

mod check;
mod completions;
mod init;
mod replay;
mod rows;
mod setup;
mod usage_errors;
