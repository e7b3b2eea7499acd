//! A commit of any size takes a few statements: one that locks, and one for each kind of write. If all its records
//! are there already, one statement does it all.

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

/// Arguments 1 to 8 are the records, 9 has the tokens that they must have, and 10 what to do with each. It locks as
/// [`LOCK`] does, and writes nothing unless every token is right.
const SWAP: &str = "
    WITH locked AS MATERIALIZED (
        SELECT found.ctid AS place, new.*
        FROM unnest($1, $2, $3, $4, $5, $6, $7, $8, $9, $10) AS new (r, p, s, long_pk, token, owner, columns, meta, old, action),
        LATERAL (SELECT ctid, token FROM {s}.rowfold_records WHERE (is_row, pk, sk) = (r, p, s) FOR UPDATE) AS found
        WHERE found.token = new.old
    ), ready AS MATERIALIZED (SELECT * FROM locked WHERE (SELECT count(*) FROM locked) = cardinality($9))";
/// Naming the places in an array keeps the planner from reading the whole table, whatever the statistics say.
const SWAP_PUTS: &str = ", put AS (
        UPDATE {s}.rowfold_records AS old SET token = ready.token, owner = ready.owner, columns = ready.columns::jsonb, meta = ready.meta
        FROM ready WHERE old.ctid = ANY (ARRAY(SELECT place FROM ready WHERE action = 'put')) AND old.ctid = ready.place RETURNING 1
    )";
const SWAP_DELETES: &str = ", gone AS (
        DELETE FROM {s}.rowfold_records WHERE ctid = ANY (ARRAY(SELECT place FROM ready WHERE action = 'delete')) RETURNING 1
    )";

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

/// The writes must be sorted, and `tokens` are those that they expect.
async fn swap(session: &mut Session, writes: &[&Write], tokens: Vec<i64>) -> Result<Attempt> {
    let name = |write: &&Write| match write.action {
        Action::Put(_) => "put",
        Action::Delete => "delete",
        Action::Check => "check",
    };
    let actions = Vec::from_iter(writes.iter().map(name).map(String::from));
    let (mut sql, mut done) =
        (SWAP.to_owned(), "(SELECT count(*) FROM ready WHERE action = 'check')".to_owned());
    for (action, part, result) in [("put", SWAP_PUTS, "put"), ("delete", SWAP_DELETES, "gone")] {
        if actions.iter().any(|own| own == action) {
            (sql, done) = (sql + part, format!("{done} + (SELECT count(*) FROM {result})"));
        }
    }
    let all = records(writes).into_iter().chain(arguments![tokens, actions]).collect();
    Ok(match field::<i64>(only(&session.query(&format!("{sql} SELECT {done}"), all).await?)?, 0)? as usize {
        count if count == writes.len() => Attempt::Written,
        0 => Attempt::Stale,
        // An edit by hand keeps a record's token, and may have moved it since the statement began.
        _ => Attempt::Partial,
    })
}

async fn try_write(session: &mut Session, writes: &[Write]) -> Result<Attempt> {
    let mut sorted: Vec<_> = writes.iter().collect();
    sorted.sort_unstable_by_key(|write| &write.address);
    let token = |write: &&Write| {
        if let Expect::Token(Token(token)) = write.expect { Some(token.cast_signed()) } else { None }
    };
    if let Some(tokens) = sorted.iter().map(token).collect() {
        return swap(session, &sorted, tokens).await;
    }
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
