//! A stage's canonical text.
//!
//! Stores keep its digest, and refuse a view whose digest differs. So the text of a view that a release has
//! accepted must never change, and formatting, case and comments must not show in it.

use super::logical::WindowSpec;
use super::stage::{Rows, Stage};
use crate::Value;

pub(super) fn definition(stage: &Stage) -> String {
    let Stage { table, filter, key, rows, aggregates, projection, ranking, options, .. } = stage;
    let mut parts = vec![format!("from {}", Value::from(&**table))];
    parts.extend(filter.iter().map(|filter| format!("where {filter}")));
    parts.extend(key.iter().map(|part| format!("key {part}")));
    parts.push(format!("partition {}", options.partition_parts));
    match rows {
        Rows::Items => parts.push(format!("per-item {}", projection.has_all_attributes)),
        Rows::Groups { having } => parts.extend(having.iter().map(|having| format!("having {having}"))),
        Rows::Windows(WindowSpec { time, carried, is_half_open, min_inputs }) => {
            parts.push(format!("window {time} {is_half_open} {min_inputs}"));
            parts.extend(carried.iter().map(|part| format!("carry {part}")));
        }
    }
    parts.extend(aggregates.iter().map(|aggregate| format!("aggregate {aggregate}")));
    parts.extend(ranking.iter().map(ToString::to_string));
    parts.extend(options.lateness.map(|lateness| format!("lateness {lateness}")));
    parts.extend(options.retention.map(|retention| format!("retention {retention}")));
    parts.extend(
        projection.columns.iter().map(|(name, expr)| format!("column {} {expr}", Value::from(&**name))),
    );
    parts.extend(options.keep_expired.then(|| "keep-expired".into()));
    // A deployment that does not publish would lose changes, so it must be refused. The target may change.
    parts.extend(options.publish.as_ref().map(|_| "publishes".into()));
    format!("(sql ({}))", parts.join(") ("))
}
