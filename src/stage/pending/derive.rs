//! Works out derived rows, after the members that they depend on have changed.
//!
//! One change can alter more of them than a commit holds, so they follow in commits of their own. Each of
//! those renews the parent row's token, on the token that was read before the members. A worker whose range
//! read missed a member that had yet to land may write a wrong row. But the task of that member's commit
//! comes later, puts the row right, and by its new token stops all who read too early.

use std::sync::Arc;

use async_trait::async_trait;

use super::parent::Parent;
use crate::commit::Observer;
use crate::dead_letter::{DeadLetter, Kind};
use crate::operator::{
    Derivation, Derived, DerivedRows, Late, MEMBERS, MemberReader, Outdated, SideKey, Source,
};
use crate::outbox::Outbox;
use crate::records::{Pause, Stamp, budget, check_limits, format, key_pace};
use crate::registry::Flag;
use crate::stage::side_state::SideState;
use crate::stage::view_rows::ViewRows;
use crate::store::{Address, Commit, Expect, Range, Record, Space, Write};
use crate::value::{Map, RowKey};
use crate::{Error, Item, Result, Text};

/// Rows are worked out up to this many, and this size, at a time. That bounds memory, and the reading between two
/// commits.
const ROWS_AT_ONCE: usize = 1000;
const BYTES_AT_ONCE: usize = 4 << 20;

/// A derived row as it should be, after its member's key.
type Wanted = (Text, RowKey, Derived);

/// One attempt, from a read of the parent row to the first commit that loses a race.
struct Pass<'a> {
    parent: &'a Parent<'a>,
    derived: &'a dyn DerivedRows,
    /// The late changes among its tasks, the earliest first.
    late: Vec<Late>,
    stored: Option<Arc<Record>>,
    /// With no parent there are no members, whatever a range read may still show.
    derivation: Option<Box<dyn Derivation + 'a>>,
    /// The most rows in one commit. It shrinks to fit the store, and to find a row that the store refuses.
    most_rows: usize,
    has_committed: bool,
}

/// An attempt that met another worker's commit.
struct Lost {
    has_committed: bool,
}

pub(super) async fn derive(
    parent: &Parent<'_>,
    derived: &dyn DerivedRows,
    mut left: Vec<Outdated>,
) -> Result<()> {
    let new_attempts =
        || parent.records.env.attempts(format!("the windows of `{}`", parent.address), Pause::Long);
    let mut attempts = new_attempts();
    loop {
        let attempt = Box::pin(attempt(parent, derived, &mut left));
        let Some(Lost { has_committed }) = parent.committer.in_turn(&parent.address, attempt).await? else {
            return Ok(());
        };
        parent.committer.lost_race_for(&parent.address);
        if has_committed {
            attempts = new_attempts();
        }
        attempts.lost().await?;
        key_pace::pay_debt().await;
        budget::wait().await;
    }
}

/// `None` if all the rows are right.
async fn attempt(
    parent: &Parent<'_>,
    derived: &dyn DerivedRows,
    left: &mut [Outdated],
) -> Result<Option<Lost>> {
    let (stored, key) = (parent.records.get_one(&parent.address).await?, &parent.address.row_key());
    // The view has been dropped and added again, and its rows are not ours.
    if stored.as_deref().and_then(format::generation_of) > Some(parent.rows.generation) {
        return Ok(None);
    }
    let (horizon, row) = (horizon(parent).await?, parent.rows.read(&parent.address, stored.as_deref())?);
    let derivation =
        row.map(|row| derived.derive(Source { key, parent: row, members: parent, horizon }, left));
    let (stored, derivation) = (stored.clone(), derivation.transpose()?);
    let mut late = Vec::from_iter(left.iter().flat_map(|task| task.late.clone()));
    late.sort_unstable();
    let mut pass =
        Pass { parent, derived, late, stored, derivation, most_rows: usize::MAX, has_committed: false };
    let is_done = pass.run(left).await?;
    Ok((!is_done).then_some(Lost { has_committed: pass.has_committed }))
}

/// This must be read after the parent row. Expiry renews that row's token, so the token then guards the
/// horizon too. By an older one, rows that have just expired would be written again.
async fn horizon(parent: &Parent<'_>) -> Result<Option<i64>> {
    parent.registry.current_horizon(parent.view).await
}

#[async_trait]
impl MemberReader for Parent<'_> {
    async fn page(&self, from: &str, descending: bool, limit: usize) -> Result<Vec<(Text, Item)>> {
        if descending && from.is_empty() {
            return Ok(Vec::new());
        }
        let (partition, after) =
            (self.rows.side_state(&self.address).partition(MEMBERS), (!from.is_empty()).then(|| from.into()));
        let range = Range { after, descending, limit, ..Range::new(Space::State, partition) };
        let page = self.records.range(range).next().await?.unwrap_or_default();
        Ok(page.into_iter().map(|(address, member)| (address.sk, SideState::body_of(&member))).collect())
    }
}

impl Pass<'_> {
    /// Gives false if the parent has changed.
    async fn run(&mut self, left: &mut [Outdated]) -> Result<bool> {
        loop {
            let (wanted, is_last) = self.next_rows(left).await?;
            let mut rest = &wanted[..];
            loop {
                let Some(count) = self.commit_first(rest, is_last).await? else { return Ok(false) };
                let done;
                (done, rest) = rest.split_at(count);
                if rest.is_empty() && is_last {
                    return Ok(true);
                }
                // One member may have had a row at another key, so it is done only once the next member comes.
                let is_done = |key: &&Text| rest.first().is_none_or(|(next, ..)| next > *key);
                if let Some(key) = done.iter().map(|(key, ..)| key).rfind(is_done) {
                    left.iter_mut().for_each(|task| task.advance_past(key));
                    self.save_progress(key).await?;
                }
                // Others queue for a hot row, so its turn is given up before the wait.
                if budget::is_spent() && self.parent.committer.is_hot(&self.parent.address) {
                    return Ok(false);
                }
                budget::wait().await;
                if rest.is_empty() {
                    break;
                }
            }
        }
    }

    async fn save_progress(&mut self, key: &Text) -> Result<()> {
        self.parent.advance(|work| {
            let mut left = Outdated::decode(work)?;
            left.advance_past(key);
            Ok(Some(left.encode()))
        })?;
        self.parent.backlog.save_if_due(self.parent.records).await
    }

    /// The next rows that are out of date, in order, and whether they are the last.
    async fn next_rows(&mut self, left: &[Outdated]) -> Result<(Vec<Wanted>, bool)> {
        let (mut wanted, mut bytes, mut is_last) = (Vec::<Wanted>::new(), 0, self.derivation.is_none());
        let most = ROWS_AT_ONCE.min(self.parent.records.paced_limits().commit_writes * 4);
        while let Some(derivation) = &mut self.derivation
            && !is_last
            && wanted.len() < most
            && bytes < BYTES_AT_ONCE
        {
            let next = derivation.next().await?;
            is_last = next.is_none();
            bytes += if let Some((_, _, Derived::Row(row))) = &next { row.size() } else { 0 };
            wanted.extend(next);
        }
        let is_reached = |member: &Text| is_last || wanted.last().is_some_and(|(last, ..)| member <= last);
        let removed =
            left.iter().flat_map(|task| &task.removed_rows).filter(|(member, _)| is_reached(member));
        let mut removed: Map<_, _> = removed.map(|(member, row)| (row, member)).collect();
        for (_, row, _) in &wanted {
            removed.remove(row);
        }
        wanted
            .extend(removed.into_iter().map(|(row, member)| (member.clone(), row.clone(), Derived::Absent)));
        wanted.sort_by(|a, b| (&a.0, &a.1).cmp(&(&b.0, &b.1)));
        Ok((wanted, is_last))
    }

    /// Makes the first of these rows right, and counts them. `None` if the parent has changed.
    async fn commit_first(&mut self, wanted: &[Wanted], are_last: bool) -> Result<Option<usize>> {
        let (mut done, mut refusal) = (0, None);
        let mut stored = self.read_first(wanted).await?;
        loop {
            let (stamp, count) = (self.parent.records.stamp(), stored.len());
            let changes = self.changes(&wanted[done..], &stored, refusal.as_ref(), stamp)?;
            // Rows that are right cost no commit. The next one that renews the parent covers them too.
            if changes.is_empty() && done + count < wanted.len() {
                (done, refusal) = (done + count, None);
                stored = self.read_first(&wanted[done..]).await?;
                continue;
            }
            let renewal = self.renewal(are_last && done + count == wanted.len(), stamp);
            let tapped = if self.parent.readers.app.taps.is_empty() { Vec::new() } else { changes.clone() };
            let late = self.late_rows(&wanted[done..done + count]);
            match self.commit(renewal, (changes, &late), count > 1, stamp).await {
                Ok(Some(Commit::Done)) => {
                    self.tell_taps(&tapped, &wanted[done..], &stored);
                    return Ok(Some(done + count));
                }
                Ok(Some(Commit::Conflict(_))) => return Ok(None),
                Err(error) if !error.is_poison() || count == 0 || refusal.is_some() => return Err(error),
                Err(error) if count == 1 => refusal = Some(error),
                Ok(None) | Err(_) => {
                    self.most_rows = count / 2;
                    stored.truncate(count / 2);
                }
            }
        }
    }

    fn late_rows(&self, wanted: &[Wanted]) -> Map<Address, Late> {
        let with_earliest = |(member, key, _): &Wanted| {
            let late = self.late.iter().find(|late| self.derived.reaches(late.time, member))?;
            Some((self.parent.rows.address(key.clone()), *late))
        };
        wanted.iter().filter_map(with_earliest).collect()
    }

    fn tell_taps(&self, committed: &[Write], wanted: &[Wanted], stored: &[Option<Arc<Record>>]) {
        let addresses = wanted.iter().map(|(_, key, _)| self.parent.rows.address(key.clone()));
        let before = Map::from_iter(addresses.zip(stored).filter(|_| !committed.is_empty()));
        for write in committed {
            let before = before.get(&write.address).and_then(|row| row.as_deref());
            self.parent.outbox.changed(write, before);
        }
    }

    /// As many of these rows as one commit can change. A plain read would not do: a row that looks right may
    /// be about to be replaced, by a commit of which only the parent has landed.
    async fn read_first(&mut self, wanted: &[Wanted]) -> Result<Vec<Option<Arc<Record>>>> {
        let Parent { records, rows, .. } = self.parent;
        let mut limits = records.paced_limits();
        limits.commit_writes -= usize::from(self.parent.has_readers());
        let most = Outbox::rows_in_a_commit(Some(rows.view), limits);
        let most = most.min(self.most_rows).min(records.env.pace.reads());
        let addresses = wanted.iter().take(most).map(|(_, key, _)| rows.address(key.clone()));
        records.get_committed(&addresses.collect::<Vec<_>>()).await
    }

    /// The writes for the rows that are not as they should be. `refusal` is why the store has refused them.
    fn changes(
        &self,
        wanted: &[Wanted],
        stored: &[Option<Arc<Record>>],
        refusal: Option<&Error>,
        stamp: Stamp,
    ) -> Result<Vec<Write>> {
        let (rows, mut writes, mut problem) = (self.parent.rows, Vec::new(), None);
        for ((_, key, derived), stored) in wanted.iter().zip(stored) {
            let columns = match (derived, refusal) {
                (Derived::Row(columns), None) => Some(columns),
                (Derived::Absent | Derived::Expired, _) => None,
                // Other items' values are in the row too, so no one input can be parked. The row is left out.
                (Derived::Row(_), Some(error)) | (Derived::Failed(error), _) => {
                    let letter =
                        DeadLetter::of_derived_row(&rows.listed_as(), &rows.address(key.clone()), error);
                    writes.push(letter.write(Kind::Rejected, stamp)?);
                    problem = Some(letter.reason);
                    None
                }
            };
            let is_right = match (stored.as_deref(), columns) {
                (None, columns) => columns.is_none(),
                (stored, Some(columns)) => rows.previous_columns(stored) == Some(columns),
                (stored, None) => rows.previous_columns(stored).is_some_and(Item::is_empty),
            };
            if !is_right {
                let change = (SideKey::DerivedRow(key.clone()), columns.cloned());
                writes.push(rows.side_state(&self.parent.address).write(change, stamp));
            }
        }
        writes.extend(
            problem.map(|reason| Flag::NeedsRepair.raise(rows.generation, &reason, stamp)).transpose()?,
        );
        Ok(writes)
    }

    /// `None` if the store wants a smaller commit.
    async fn commit(
        &mut self,
        renewal: Write,
        (changes, late): (Vec<Write>, &Map<Address, Late>),
        can_shrink: bool,
        stamp: Stamp,
    ) -> Result<Option<Commit>> {
        let Parent { records, rows, outbox, .. } = self.parent;

        let mut writes = vec![renewal.clone()];
        let told = self.parent.tell_readers(&changes, &mut writes, stamp)?;
        writes.extend(outbox.with_late_effects(rows.view, changes, late).await?);
        check_limits(&writes, records.limits())?;
        let outcome = records.commit_or_shrink(&writes, stamp.token, can_shrink).await?;
        if outcome == Some(Commit::Done) {
            self.parent.committed(&writes, told);
            self.stored = renewal.record().cloned().or(self.stored.take());
            (self.has_committed, self.most_rows) = (true, self.most_rows.saturating_mul(2));
        }
        Ok(outcome)
    }

    /// A check would not do. It would let a worker that read before some commit had ended write after this
    /// one.
    fn renewal(&self, is_last: bool, stamp: Stamp) -> Write {
        let address = self.parent.address.clone();
        let Some(stored) = self.stored.as_deref() else { return Write::check(address, None) };
        let cache = self.derivation.as_ref().map(|derivation| derivation.cache(is_last)).unwrap_or_default();
        Write::put(address, Expect::Token(stored.token), ViewRows::renewed(stored, cache, stamp))
    }
}
