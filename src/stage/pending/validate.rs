//! Checks that a row still keeps the best of its members, after a commit that changed or read some has ended.
//!
//! A refill reads members by range, and may have missed one that had yet to land. Whichever of the two
//! commits ends last is followed by this check, which sees both.

use super::parent::Parent;
use crate::commit::Observer;
use crate::operator::{Context, Output, SideKey};
use crate::records::{SMALL_COMMIT, check_limits};
use crate::stage::members::FirstMembers;
use crate::store::{Address, Commit, Expect, Record, Write};
use crate::{Result, Value};

/// The row's record, two pending records, a ranking copy that moves, an outbox sequence and an outbox batch.
const OTHER_WRITES: usize = 7;

/// What a row becomes, and the members that this rests on.
struct Correction {
    output: Output,
    read: Vec<FirstMembers>,
}

/// Gives false after a lost race. That may have been on the pending record, which must then be read again.
pub(super) async fn validate(parent: &Parent<'_>, key: &[Value]) -> Result<bool> {
    let mut must_make_room = false;
    // A correction changes members too, so it is checked in its turn.
    while let Some(stored) = parent.records.get_one(&parent.address).await?
        && let Some(correction) = correction(parent, key, &stored, must_make_room).await?
    {
        match commit(parent, &stored, correction, !must_make_room).await {
            Err(error) if error.is_poison() && !must_make_room => must_make_room = true,
            Ok(None) => must_make_room = true,
            Ok(Some(Commit::Done)) => must_make_room = false,
            Ok(Some(Commit::Conflict(_))) => return Ok(false),
            Err(error) => return Err(error),
        }
    }
    Ok(true)
}

/// `None` if the row is right. With `must_make_room`, it only spills values, so that the next correction
/// fits.
async fn correction(
    parent: &Parent<'_>,
    key: &[Value],
    stored: &Record,
    must_make_room: bool,
) -> Result<Option<Correction>> {
    let Parent { records, rows, address, .. } = parent;
    if rows.own(Some(stored)).is_none() {
        return Ok(None);
    }
    let (mut row, mut read) = (rows.open(key, address, Some(stored))?, Vec::new());
    let room = records.room_in_a_small_commit(OTHER_WRITES);
    if !must_make_room || row.make_room(room) == 0 {
        for source in row.refill_sources() {
            let mut members = FirstMembers::new(rows.side_state(address), source);
            members.read_more(records, 1).await?;
            members.offer_to(&mut *row);
            read.push(members);
        }
    }
    let output = row.finish(&Context::without_counters(&address.row_key(), Some(&stored.columns)))?;
    let moves_a_member = output.side_state.iter().any(|(key, _)| matches!(key, SideKey::Member(..)));
    Ok(moves_a_member.then_some(Correction { output, read }))
}

/// `None` if the store lacks the capacity for so large a commit.
async fn commit(
    parent: &Parent<'_>,
    stored: &Record,
    Correction { output, read }: Correction,
    can_make_room: bool,
) -> Result<Option<Commit>> {
    let Parent { records, rows, address, backlog, outbox, tasks, .. } = parent;
    let (stamp, side_state) = (records.stamp(), rows.side_state(address));
    let is_member = |(key, _): &&(SideKey, _)| matches!(key, SideKey::Member(..));
    let members: Vec<Address> =
        output.side_state.iter().filter(is_member).map(|(key, _)| side_state.address(key)).collect();
    let record = output.row.map(|row| rows.record(row, Some(stored), stamp));
    let row = Write { expect: Expect::Token(stored.token), ..Write::set(address.clone(), record) };
    let mut writes = outbox.with_effects(rows.view, vec![row.clone()]).await?;
    for change in output.side_state {
        let mut write = side_state.write(change, stamp);
        read.iter().for_each(|members| members.guard(&mut write));
        writes.push(write);
    }
    // If this worker dies, whoever takes the task up must wait for these writes too.
    let pending = tasks.first().map(|(record, _)| *record);
    writes.extend(pending.and_then(|record| backlog.extend(record, &members, stamp)));
    let told = parent.tell_readers(std::slice::from_ref(&row), &mut writes, stamp)?;
    check_limits(&writes, records.limits())?;
    let outcome =
        records.commit_or_shrink(&writes, stamp.token, can_make_room && writes.len() > SMALL_COMMIT).await?;
    if outcome == Some(Commit::Done) {
        pending.into_iter().for_each(|record| backlog.was_extended(record, stamp));
        outbox.changed(&row, Some(stored));
        parent.committed(&writes, told);
    }
    Ok(outcome)
}
