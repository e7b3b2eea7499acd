//! Reading the whole journal in an order that never changes, and skips nothing.
//!
//! A position is drawn at insert, so one that commits late would turn up behind a reader. Events are
//! therefore ordered by *turn* first: the id of their transaction. A reader takes only the turns
//! below the oldest open transaction, among which nothing can appear any more.
//!
//! An event's turn is raised to that of the one before it in its stream, since a transaction may have
//! got its id long before it appends. That is safe, as its own lower id still holds readers back.
//! Turns also have the journal's `shift` added, so that they keep rising in another cluster.

use std::time::Duration;

use super::restore::{IS_RESTORED, restored};
use super::{PostgresJournal, event};
use crate::journal::Place;
use crate::postgres::{Argument, arguments, escape, field, only};
use crate::{Error, Event, Result};

const HORIZON: &str =
    "(SELECT pg_snapshot_xmin(pg_current_snapshot())::text::bigint + shift FROM {s}.rowfold_journal)";

/// How many waiting events are counted.
const MOST_COUNTED: i64 = 1_000_000;

const BLOCKER: &str = "
    SELECT pid::bigint, coalesce(application_name, ''), datname::text, extract(epoch FROM clock_timestamp() - xact_start)::bigint
    FROM pg_stat_activity WHERE backend_xid = xid(pg_snapshot_xmin(pg_current_snapshot()))
    UNION ALL
    SELECT NULL, gid, database::text, extract(epoch FROM clock_timestamp() - prepared)::bigint
    FROM pg_prepared_xacts WHERE transaction = xid(pg_snapshot_xmin(pg_current_snapshot()))";

/// The open transaction that keeps readers from events which are already committed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Blocker {
    /// Its server process, or `None` for a prepared transaction.
    pub pid: Option<i64>,
    /// Its `application_name`, or a prepared transaction's own name.
    pub name: String,
    /// Its database, which may be any of the cluster's.
    pub database: Option<String>,
    /// How long it has been open, if this role may see that.
    pub age: Option<Duration>,
}

/// What lies beyond a place.
pub(crate) struct Outlook {
    pub has_more: bool,
    /// Whether the first of it can be read now.
    pub is_ready: bool,
}

fn seconds(seconds: Option<i64>) -> Option<Duration> {
    seconds.map(|seconds| Duration::from_secs(seconds.max(0).cast_unsigned()))
}

impl PostgresJournal {
    /// After a restore into another cluster, lets new events sort after the old ones again. No event
    /// and no cursor changes. Gives false if there was no need.
    pub async fn accept_restore(&self) -> Result<bool> {
        let sql = format!(
            "UPDATE {{s}}.rowfold_journal
             SET cluster = (SELECT system_identifier FROM pg_control_system()),
                 shift = greatest(shift, (SELECT max(turn) + 1 FROM {{s}}.rowfold_events) - pg_snapshot_xmin(pg_current_snapshot())::text::bigint)
             WHERE {IS_RESTORED} RETURNING 1"
        );
        Ok(!self.postgres.query(&sql, Vec::new()).await?.is_empty())
    }

    /// Up to `limit` events of all streams, from just after a place, or from the start with `Place::default()`. The
    /// order never changes, and nothing can turn up behind a place that this has given. An empty page means that
    /// no more can be read for now. Events come as they are stored, with no upcaster applied.
    pub async fn read_all(&self, after: Place, limit: usize) -> Result<Vec<(Place, Event)>> {
        if limit == 0 {
            return Err(Error::misuse("a limit is 1 or more"));
        }
        self.check_format().await?;
        self.look_after(after).await?;
        self.read_after(after, limit).await
    }

    /// The last place that can be read now.
    pub(crate) async fn end(&self) -> Result<Place> {
        self.last_place(&format!("turn < {HORIZON}"), Vec::new()).await
    }

    /// The place that a reader has to reach to have seen these events.
    pub(crate) async fn place_of(&self, events: &[Event]) -> Result<Place> {
        let key = |event: &Event| (escape(&event.stream.to_text()), event.version.cast_signed());
        let (streams, versions): (Vec<_>, Vec<_>) = events.iter().map(key).unzip();
        self.last_place("(stream, version) IN (SELECT * FROM unnest($1, $2))", arguments![streams, versions])
            .await
    }

    async fn last_place(&self, condition: &str, arguments: Vec<Argument>) -> Result<Place> {
        let sql = format!(
            "SELECT turn, position FROM {{s}}.rowfold_events WHERE {condition} ORDER BY turn DESC, position DESC LIMIT 1"
        );
        let rows = self.postgres.query(&sql, arguments).await?;
        rows.first()
            .map_or(Ok(Place::default()), |row| Ok(Place { turn: field(row, 0)?, position: field(row, 1)? }))
    }

    pub(crate) async fn read_after(&self, place: Place, limit: usize) -> Result<Vec<(Place, Event)>> {
        let sql = format!(
            "{} WHERE (turn, position) > ($1, $2) AND turn < {HORIZON} ORDER BY turn, position LIMIT $3",
            event::SELECT
        );
        self.postgres
            .query(&sql, arguments![place.turn, place.position, i64::try_from(limit).unwrap_or(i64::MAX)])
            .await?
            .iter()
            .map(event::decode)
            .collect()
    }

    /// Also makes sure that the place is one of this journal's, and that it can be read on from.
    pub(crate) async fn look_after(&self, place: Place) -> Result<Outlook> {
        let sql = format!(
            "SELECT {IS_RESTORED}, $2 = 0 OR EXISTS (SELECT FROM {{s}}.rowfold_events WHERE (turn, position) = ($1, $2)),
                    (SELECT turn < {HORIZON} FROM {{s}}.rowfold_events WHERE (turn, position) > ($1, $2) ORDER BY turn, position LIMIT 1)
             FROM {{s}}.rowfold_journal"
        );
        let rows = self.postgres.query(&sql, arguments![place.turn, place.position]).await?;
        match (field(only(&rows)?, 0)?, field(only(&rows)?, 1)?, field::<Option<bool>>(only(&rows)?, 2)?) {
            (true, ..) => Err(restored()),
            (_, false, _) => Err(Error::misuse(format_args!(
                "its cursor is at position {}, which this journal does not have; if the journal was restored from an older backup, `rerun` it, then `verify`",
                place.position
            ))),
            (_, true, next) => Ok(Outlook { has_more: next.is_some(), is_ready: next == Some(true) }),
        }
    }

    /// The place just before every event whose position is this or later. `None` if there is none.
    pub(crate) async fn place_before(&self, position: i64) -> Result<Option<Place>> {
        let sql = "
            SELECT coalesce(before.turn, 0), coalesce(before.position, 0)
            FROM (SELECT turn, position FROM {s}.rowfold_events WHERE position >= $1 ORDER BY turn, position LIMIT 1) AS first
            LEFT JOIN LATERAL (
                SELECT turn, position FROM {s}.rowfold_events WHERE (turn, position) < (first.turn, first.position)
                ORDER BY turn DESC, position DESC LIMIT 1
            ) AS before ON true";
        let rows = self.postgres.query(sql, arguments![position]).await?;
        rows.first().map(|row| Ok(Place { turn: field(row, 0)?, position: field(row, 1)? })).transpose()
    }

    /// How many events lie beyond a place, how long the oldest has waited, and what holds any back.
    pub(crate) async fn backlog(&self, place: Place) -> Result<(u64, Option<Duration>, Option<Blocker>)> {
        let sql = format!(
            "SELECT count(*), extract(epoch FROM clock_timestamp() - min(appended_at))::bigint, coalesce(max(turn) >= {HORIZON}, false)
             FROM (SELECT turn, appended_at FROM {{s}}.rowfold_events WHERE (turn, position) > ($1, $2) ORDER BY turn, position LIMIT $3) AS waiting"
        );
        let rows = self.postgres.query(&sql, arguments![place.turn, place.position, MOST_COUNTED]).await?;
        let waiting = only(&rows)?;
        let blockers =
            if field(waiting, 2)? { self.postgres.query(BLOCKER, Vec::new()).await? } else { Vec::new() };
        let blocker = |row| {
            Ok(Blocker {
                pid: field(row, 0)?,
                name: field(row, 1)?,
                database: field(row, 2)?,
                age: seconds(field(row, 3)?),
            })
        };
        Ok((
            field::<i64>(waiting, 0)?.cast_unsigned(),
            seconds(field(waiting, 1)?),
            blockers.first().map(blocker).transpose()?,
        ))
    }
}
