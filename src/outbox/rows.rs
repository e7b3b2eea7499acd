//! Effects for rows that are written outside a batch: by a repair, or as derived rows.

use super::post_commit::Outbox;
use super::sequence::Sequence;
use crate::Result;
use crate::commit::Observer;
use crate::operator::Late;
use crate::plan::ViewDef;
use crate::records::check_limits;
use crate::store::{Action, Address, Commit, Expect, Limits, Space, Write};
use crate::value::Map;

/// A row with effects also writes its sequence and an outbox batch.
const WRITES_FOR_A_ROW_WITH_EFFECTS: usize = 3;

type Beside<'a> = dyn Fn(&[Write]) -> Result<Option<Write>> + Sync + 'a;

fn changes_a_row(write: &Write) -> bool {
    write.address.space == Space::Rows && !matches!(write.action, Action::Check)
}

impl Outbox {
    /// Adds the writes that store the effects of these writes to a view's rows. A shadow has none.
    pub async fn with_effects(&self, view: &ViewDef, writes: Vec<Write>) -> Result<Vec<Write>> {
        self.with_late_effects(view, writes, &Map::default()).await
    }

    /// The same, where late changes have reached some of the rows.
    pub async fn with_late_effects(
        &self,
        view: &ViewDef,
        mut writes: Vec<Write>,
        late: &Map<Address, Late>,
    ) -> Result<Vec<Write>> {
        if !view.has_effects() {
            return Ok(writes);
        }
        let projection = &*view.name;
        let rows = writes.iter().filter(|write| changes_a_row(write)).map(|write| &write.address);
        let addresses: Vec<_> =
            rows.flat_map(|row| [row.clone(), Sequence::of_row(projection, row)]).collect();
        let (records, stamp, mut added) =
            (self.records.get(&addresses).await?, self.records.stamp(), Vec::new());
        let read = addresses.as_chunks().0.iter().zip(records.as_chunks().0);
        for (write, ([_, address], [old, stored])) in
            writes.iter_mut().filter(|write| changes_a_row(write)).zip(read)
        {
            let (old, new) = (old.as_deref(), write.record().map(AsRef::as_ref));
            // A ranked copy is among the rows, but has another owner.
            if new.or(old).is_some_and(|row| row.owner != projection) {
                continue;
            }
            let mut sequence = Sequence::read(address, stored.as_deref())?;
            sequence.push_change(view, (old, new), late.get(&write.address).copied())?;
            added.extend(sequence.finish(stamp)?.conditional(address, stored.as_deref()));
            // The effects show the old row, so they are only true if it is still there.
            if write.expect == Expect::Anything {
                write.expect = Expect::unchanged(old);
            }
        }
        writes.append(&mut added);
        Ok(writes)
    }

    /// The same for a projection of the app, which may be a fold.
    pub async fn with_effects_of(&self, projection: &str, writes: Vec<Write>) -> Result<Vec<Write>> {
        match self.view(projection) {
            Some(view) => self.with_effects(view, writes).await,
            None => Ok(writes),
        }
    }

    fn view(&self, name: &str) -> Option<&ViewDef> {
        self.app.own_stages().find(|view| view.name == name)
    }

    /// How many rows of a view, or with `None` of a fold, one commit can write, besides one other record.
    pub fn rows_in_a_commit(view: Option<&ViewDef>, limits: Limits) -> usize {
        let writes_per_row =
            if view.is_some_and(ViewDef::has_effects) { WRITES_FOR_A_ROW_WITH_EFFECTS } else { 1 };
        ((limits.commit_writes - 1) / writes_per_row).max(1)
    }

    /// Makes any number of writes to a projection, with their effects, in commits that each also test
    /// `guard`. It is tested even if there are no writes. Gives false once it fails. `beside` may add one more
    /// write to each commit.
    pub async fn commit_guarded(
        &self,
        projection: &str,
        guard: Write,
        writes: Vec<Write>,
        beside: &Beside<'_>,
    ) -> Result<bool> {
        let limits = self.records.limits();
        let most = Self::rows_in_a_commit(self.view(projection), self.records.paced_limits());
        let (mut rest, mut count) = (&writes[..], most);
        loop {
            count = count.min(rest.len());
            let mut commit = self
                .with_effects_of(projection, [std::slice::from_ref(&guard), &rest[..count]].concat())
                .await?;
            commit.extend(beside(&rest[..count])?);
            match check_limits(&commit, limits) {
                Err(_) if count > 1 => {
                    count /= 2;
                    continue;
                }
                fits => fits?,
            }
            if self.records.send(&commit).await? != Commit::Done {
                return Ok(false);
            }
            self.written(&commit);
            (rest, count) = (&rest[count..], most);
            if rest.is_empty() {
                return Ok(true);
            }
        }
    }
}
