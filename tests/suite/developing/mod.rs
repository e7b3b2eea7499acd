//! The commands for writing a view, testing it, reading its rows and finding out why they are as they are.

mod dev;
mod explain;
mod rows_by_key;
mod server;
mod setup;
mod test_files;
mod types;
mod why;
