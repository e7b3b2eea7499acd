//! An era is a stretch of the journal in which no event type changed its shape. Each is a partition,
//! and only the newest takes new events.

use crate::postgres::{Session, arguments, field, only};
use crate::projection::{Declared, Shapes};
use crate::{Error, Result};

/// The trigger waits for appends that are under way. Attaching, unlike `PARTITION OF`, lets reads go on.
const MINT: &str = "
    SELECT format('CREATE TRIGGER closed BEFORE INSERT ON %1$I.%2$I FOR EACH ROW EXECUTE FUNCTION %1$I.rowfold_refuse()', $1, 'rowfold_era_' || $2 - 1)
    WHERE $2 > 1 UNION ALL
    SELECT format('CREATE TABLE %1$I.%2$I (LIKE %1$I.rowfold_events); ALTER TABLE %1$I.rowfold_events ATTACH PARTITION %1$I.%2$I FOR VALUES IN (%3$s)',
                  $1, 'rowfold_era_' || $2, $2)";

const SAVE: &str = "INSERT INTO {s}.rowfold_eras VALUES ($1, $2::jsonb) ON CONFLICT (era) DO UPDATE SET shapes = excluded.shapes";

pub(super) const FORMAT: &str = "SELECT format FROM {s}.rowfold_journal";

pub(super) fn check_format(rows: &[tokio_postgres::Row]) -> Result<()> {
    super::super::check_format(field(only(rows)?, 0)?)
}

/// The era that these shapes write to, which may be a closed one. The caller holds the lock.
pub(super) async fn settle(session: &mut Session, schema: &str, shapes: &Shapes) -> Result<i64> {
    check_format(&session.query(FORMAT, Vec::new()).await?)?;
    let mut eras = Vec::<(i64, Declared)>::new();
    for row in
        session.query("SELECT era, shapes::text FROM {s}.rowfold_eras ORDER BY era DESC", Vec::new()).await?
    {
        eras.push((field(&row, 0)?, serde_json::from_str(field(&row, 1)?).map_err(Error::damaged)?));
    }
    if let Some((era, _)) = eras.iter().find(|(_, known)| shapes.fit(known)) {
        return Ok(*era);
    }
    let (newest, mut known) = eras.into_iter().next().unwrap_or_default();
    // A type that is only new changes nothing for older deployments, so they may go on writing.
    let era = newest + i64::from(shapes.drift_from(&known)? || newest == 0);
    if era > newest {
        session.run_generated(MINT, arguments![schema.to_owned(), era]).await?;
    }
    known.extend(shapes.declared.clone());
    session
        .query(SAVE, arguments![era, serde_json::to_string(&known).map_err(Error::misuse)?])
        .await
        .map(|_| era)
}
