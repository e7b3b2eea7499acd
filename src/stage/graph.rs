//! Which of an app's stages read which, and what a change to a row leaves for its readers to do.

use super::view_rows::ViewRows;
use crate::commit::{Lineage, PendingRecord, PendingTask, Reach, Refresh, Refreshes};
use crate::ledger::DerivedId;
use crate::plan::{Branch, ViewDef};
use crate::records::Stamp;
use crate::registry::ViewState;
use crate::store::{Action, Address, Write};
use crate::{App, Result};

/// The partition of an index whose join key is NULL. Its rows match none.
pub(crate) const NO_JOIN_KEY: &str = "#!";

/// Stages are known by their places in the app, where each comes after those that it reads.
pub(crate) struct Graph {
    /// For each stage, what each of its branches reads: the left stage, and any right one.
    inputs: Vec<Vec<(usize, Option<usize>)>>,
    readers: Vec<Vec<Reader>>,
}

struct Reader {
    view: usize,
    branch: u32,
    is_right: bool,
}

impl Graph {
    pub(super) fn new(views: &[ViewDef]) -> Self {
        // While a view is replaced, two stages have one name. Each definition reads the nearer one.
        let of_view = |(index, view): (usize, &ViewDef)| {
            let place =
                |name: &str| views[..index].iter().rposition(|view| view.name == name).unwrap_or_default();
            let of_branch =
                |branch: &Branch| (place(branch.left()), branch.lookup().map(|lookup| place(&lookup.right)));
            view.branches.iter().map(of_branch).collect()
        };
        let inputs: Vec<Vec<_>> = views.iter().enumerate().map(of_view).collect();
        let mut readers = Vec::from_iter(views.iter().map(|_| Vec::new()));
        for (view, branches) in inputs.iter().enumerate() {
            for (branch, (left, right)) in (0..).zip(branches) {
                readers[*left].push(Reader { view, branch, is_right: false });
                right.iter().for_each(|right| readers[*right].push(Reader { view, branch, is_right: true }));
            }
        }
        Self { inputs, readers }
    }

    pub fn inputs(&self, view: usize) -> &[(usize, Option<usize>)] {
        &self.inputs[view]
    }

    pub fn has_readers(&self, view: usize) -> bool {
        !self.readers[view].is_empty()
    }

    /// Whether a stage reads another, or is read.
    pub fn is_linked(&self, view: usize) -> bool {
        self.has_readers(view) || !self.inputs[view].is_empty()
    }

    pub fn has_links(&self) -> bool {
        self.inputs.iter().any(|branches| !branches.is_empty())
    }

    /// A stage, and all that it reads, directly or not. Each comes after those that it reads.
    pub fn upstream(&self, view: usize) -> Vec<usize> {
        let mut is_in = vec![false; view + 1];
        for stage in (0..=view).rev() {
            is_in[stage] = stage == view
                || self.readers[stage].iter().any(|reader| is_in.get(reader.view) == Some(&true));
        }
        (0..=view).filter(|stage| is_in[*stage]).collect()
    }

    /// These stages, and all that read them, directly or not.
    pub fn downstream(&self, views: impl IntoIterator<Item = usize>) -> Vec<usize> {
        let mut is_in = vec![false; self.readers.len()];
        views.into_iter().for_each(|view| is_in[view] = true);
        for stage in 0..is_in.len() {
            for reader in &self.readers[stage] {
                is_in[reader.view] |= is_in[stage];
            }
        }
        (0..is_in.len()).filter(|stage| is_in[*stage]).collect()
    }
}

/// Whether a row was there before a commit, and is after it.
#[derive(Clone, Copy)]
pub(crate) struct Presence {
    pub before: bool,
    pub after: bool,
}

/// What a branch must work out again after a change to one of its left rows, or to a row that is an item.
pub(crate) fn refreshes_for(
    branch: &Branch,
    id: &DerivedId,
    Presence { before, after }: Presence,
) -> impl Iterator<Item = Refresh> {
    let (is_item, has_entries, has_matches) = match branch.lookup().map(|lookup| lookup.pairing) {
        None => (true, before && branch.fans_out(), false),
        // A pair whose right row goes is found from that row's side, unless its left row has gone too.
        Some(pairing) => (
            pairing.has_single_rows(),
            pairing.has_pairs() && before && !after,
            pairing.has_pairs() && after && id.partition != NO_JOIN_KEY,
        ),
    };
    let reaches = [(has_matches, Reach::RightRows), (is_item, Reach::Item), (has_entries, Reach::Entries)];
    reaches.into_iter().filter(|(is_needed, _)| *is_needed).map(|(_, reach)| Refresh::new(reach, id.clone()))
}

/// Tells the stages that read a row of a change to it.
#[derive(Clone, Copy)]
pub(crate) struct Readers<'a> {
    pub app: &'a App,
    pub graph: &'a Graph,
    pub states: &'a [ViewState],
}

impl<'a> Readers<'a> {
    pub fn rows(self, view: usize) -> ViewRows<'a> {
        ViewRows::new(&self.app.views[view], self.states[view])
    }

    pub fn row_changed(self, view: usize, row: &Address, presence: Presence, refreshes: &mut Refreshes) {
        let Some(partition) = self.rows(view).partition_of(row) else { return };
        for Reader { view, branch, is_right } in &self.graph.readers[view] {
            let (state, mut id) = (
                self.states[*view],
                DerivedId { branch: *branch, partition: partition.into(), ..DerivedId::default() },
            );
            if !state.is_registered() || (*is_right && partition == NO_JOIN_KEY) {
                continue;
            }
            let all = refreshes.entry(state.generation).or_default();
            if *is_right {
                id.right.clone_from(&row.sk);
                all.push(Refresh::new(Reach::LeftRows, id));
            } else {
                id.left.clone_from(&row.sk);
                all.extend(refreshes_for(&self.app.views[*view].branches[*branch as usize], &id, presence));
            }
        }
        refreshes.retain(|_, all| !all.is_empty());
    }

    /// The pending record that must go with these writes, for a caller that does not know what they replace.
    /// `lacked` are the view's readers that the app lacks.
    pub fn pending_record(
        self,
        (view, lacked): (usize, &[u64]),
        writes: &[Write],
        batches: &[u64],
        stamp: Stamp,
    ) -> Result<Option<PendingRecord>> {
        let (space, mut refreshes) = (self.rows(view).space(), Refreshes::default());
        let changes = Vec::from_iter(
            writes
                .iter()
                .filter(|write| write.address.space == space && !matches!(write.action, Action::Check)),
        );
        for write in &changes {
            let after = write.record().is_some_and(|row| !row.columns.is_empty());
            self.row_changed(view, &write.address, Presence { before: true, after }, &mut refreshes);
        }
        let record = if lacked.is_empty() || changes.is_empty() {
            PendingRecord::new(stamp, Vec::new(), Vec::new())
        } else {
            let written = changes.iter().map(|write| write.address.clone()).collect();
            PendingRecord::new(stamp, written, lacked.iter().copied().map(PendingTask::to_flag).collect())
        };
        let record =
            record.with_refreshes(refreshes, Lineage { batches: batches.into(), is_first: false })?;
        Ok(record.has_work().then_some(record))
    }
}
