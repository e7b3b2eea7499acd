//! A commit of any size is one statement that locks and one that writes.

use super::{PostgresStore, indexed_pk, keys};
use crate::Result;
use crate::postgres::{Argument, Session, arguments, escape, field, only};
use crate::store::{Action, Commit, Expect, Found, Store, Token, Write, plain};

/// The keys come sorted, so writers lock in one order and do not deadlock.
const LOCK: &str = "
    SELECT n, token FROM unnest($1, $2, $3) WITH ORDINALITY AS wanted (r, p, s, n),
    LATERAL (SELECT token FROM {s}.rowfold_records WHERE (is_row, pk, sk) = (r, p, s) FOR UPDATE) AS found";

/// A record that was absent has no lock. If another writer has made it since, fewer are written.
const WRITE: &str = "
    WITH written AS (
        INSERT INTO {s}.rowfold_records AS old
        SELECT r, p, s, long_pk, token, owner, columns::jsonb, meta
        FROM unnest($1, $2, $3, $4, $5, $6, $7, $8) AS new (r, p, s, long_pk, token, owner, columns, meta)
        ON CONFLICT (is_row, pk, sk) DO ";
const REPLACE: &str = "UPDATE SET token = excluded.token, owner = excluded.owner, columns = excluded.columns, meta = excluded.meta";

const DELETE: &str = "
    DELETE FROM {s}.rowfold_records USING unnest($1, $2, $3) AS gone (r, p, s) WHERE (is_row, pk, sk) = (r, p, s)";

/// A write that puts nothing gets an empty record, which holds its place until it is deleted.
fn records(writes: &[&Write]) -> Vec<Argument> {
    let blank = Default::default();
    let fields = |write: &&Write| {
        let (record, mut meta, pk) =
            (write.record().unwrap_or(&blank), Vec::new(), escape(&write.address.pk));
        let columns = plain::encode(record, &mut meta);
        (
            (pk != indexed_pk(&write.address.pk)).then_some(pk),
            record.token.0.cast_signed(),
            escape(&record.owner),
            columns,
            Some(meta),
        )
    };
    let (long_pk, token, owner, columns, meta): (Vec<_>, Vec<_>, Vec<_>, Vec<_>, Vec<_>) =
        writes.iter().map(fields).collect();
    keys(writes.iter().map(|write| &write.address))
        .into_iter()
        .chain(arguments![long_pk, token, owner, columns, meta])
        .collect()
}

/// Gives whether every one was written.
async fn put(session: &mut Session, writes: &[&Write], on_conflict: &str) -> Result<bool> {
    if writes.is_empty() {
        return Ok(true);
    }
    let sql = format!("{WRITE} {on_conflict} RETURNING 1) SELECT count(*) FROM written");
    Ok(field::<i64>(only(&session.query(&sql, records(writes)).await?)?, 0)? == writes.len() as i64)
}

enum Attempt {
    Written,
    /// A token has changed, and nothing has been written.
    Stale,
    /// Some of the writes were made.
    Partial,
}

async fn try_write(session: &mut Session, writes: &[Write]) -> Result<Attempt> {
    let mut sorted: Vec<_> = writes.iter().collect();
    sorted.sort_unstable_by_key(|write| &write.address);
    let (mut absent, conditional): (Vec<_>, Vec<_>) =
        sorted.into_iter().partition(|write| write.expect == Expect::Absent);
    let mut tokens = vec![None; conditional.len()];
    if !conditional.is_empty() {
        for row in session.query(LOCK, keys(conditional.iter().map(|write| &write.address))).await? {
            tokens[field::<i64>(&row, 0)? as usize - 1] = Some(Token(field::<i64>(&row, 1)?.cast_unsigned()));
        }
    }
    if conditional.iter().zip(tokens).any(|(write, token)| {
        write.expect != Expect::Anything && Some(write.expect) != token.map(Expect::Token)
    }) {
        return Ok(Attempt::Stale);
    }
    let replaced: Vec<_> = conditional.iter().copied().filter(|write| write.record().is_some()).collect();
    if !(put(session, &absent, "NOTHING").await? && put(session, &replaced, REPLACE).await?) {
        return Ok(Attempt::Partial);
    }
    absent.retain(|write| write.record().is_none());
    absent.extend(conditional.iter().filter(|write| matches!(write.action, Action::Delete)));
    if !absent.is_empty() {
        session.query(DELETE, keys(absent.iter().map(|write| &write.address))).await?;
    }
    Ok(Attempt::Written)
}

impl PostgresStore {
    pub(super) async fn write(&self, writes: &[Write]) -> Result<Commit> {
        let mut session = self.postgres.begin().await?;
        match try_write(&mut session, writes).await? {
            Attempt::Written => return session.commit().await.map(|()| Commit::Done),
            // In a lent transaction this keeps the locks, so the next try wins with no need to sleep.
            Attempt::Stale => session.commit().await?,
            Attempt::Partial => session.roll_back().await?,
        }
        let found = self.get(&writes.iter().map(|write| write.address.clone()).collect::<Vec<_>>()).await?;
        let in_the_way = writes
            .iter()
            .zip(found)
            .enumerate()
            .filter(|(_, (write, found))| !write.expect.holds(found.as_deref()));
        Ok(Commit::Conflict(in_the_way.map(|(index, (_, found))| (index, Found::from(found))).collect()))
    }
}
