//! The check that places in the journal can still be compared. `order` has the rules.

use crate::Error;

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
