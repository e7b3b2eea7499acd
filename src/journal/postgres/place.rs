//! An event's place in the whole journal, and the check that places can still be compared. `order` has the
//! rules.

use crate::Error;

/// Where an event stands in the order that lanes read a Postgres journal in.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
pub struct Place {
    pub(crate) turn: i64,
    pub(crate) position: i64,
}

impl Place {
    /// The event's `position` column.
    pub fn position(self) -> i64 {
        self.position
    }
}

/// Whether this is another cluster, or one that has not come to some event's turn yet. It needs the
/// row of `rowfold_journal` in scope.
pub(super) const IS_RESTORED: &str = "cluster <> (SELECT system_identifier FROM pg_control_system()) OR
    coalesce((SELECT max(turn) FROM {s}.rowfold_events) > shift + greatest(
    pg_snapshot_xmax(pg_current_snapshot())::text::bigint - 1, pg_current_xact_id_if_assigned()::text::bigint), false)";

pub(super) fn restored() -> Error {
    Error::misuse(
        "the journal was restored into another cluster, where new events could sort before old ones; run `rowfold accept-restore` once",
    )
}
