//! The view that the command line tests share.

pub const TOTAL: &str = "CREATE VIEW total AS SELECT count(*) AS n FROM orders;";
