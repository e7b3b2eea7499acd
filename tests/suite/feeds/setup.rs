//! The view and the records that the feed tests share.

use serde_json::{Value as Json, json};

use crate::support::{item, record};

pub const COPY: &str = "CREATE VIEW copy AS SELECT * FROM t";

/// Three records of `t`, whose texts could confuse a reader that looks for brackets or for `Records`.
pub fn inserts() -> Vec<Json> {
    [(1, "é \"]}\\"), (2, "Records"), (3, "")]
        .map(|(id, text)| record("t", "INSERT", id, &item(json!({ "id": id, "text": text }))))
        .into()
}
