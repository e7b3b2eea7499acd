//! The stored rows that one derived stage reads, as far as one pass over some refreshes has read them.

use std::sync::Arc;

use indexmap::IndexSet;

use crate::ledger::DerivedId;
use crate::plan::Branch;
use crate::records::{Listed, Records};
use crate::registry::ViewState;
use crate::stage::router::Router;
use crate::stage::view_rows::ViewRows;
use crate::store::{Address, Range, Record, Space};
use crate::value::{Map, RowKey};
use crate::{Error, Result, Text};

/// A stretch ends with the page that takes it past this size.
const MOST_STRETCH_BYTES: usize = 2 << 20;
/// Nothing says how wide the rows are until some are read. So each page is at most four times all before it.
const FIRST_PAGE: usize = 32;

pub(super) type Row = Arc<Record>;

/// One branch, and the stages that it reads.
#[derive(Clone, Copy)]
pub(super) struct Sides<'a> {
    pub branch: &'a Branch,
    pub left: ViewRows<'a>,
    /// The left again, if the branch is no join.
    pub right: ViewRows<'a>,
}

impl<'a> Sides<'a> {
    pub fn of(router: &'a Router, states: &[ViewState], view: usize, branch: u32) -> Result<Self> {
        let rows = |view: usize| ViewRows::new(&router.app.views[view], states[view]);
        let found =
            router.app.views[view].branches.iter().zip(router.graph.inputs(view)).nth(branch as usize);
        let (branch, (left, right)) =
            found.ok_or_else(|| Error::damaged("pending work names a branch that its view lacks"))?;
        Ok(Self { branch, left: rows(*left), right: rows(right.unwrap_or(*left)) })
    }

    pub fn left_row(self, id: &DerivedId) -> Address {
        address(self.left, &id.partition, &id.left)
    }

    pub fn right_row(self, id: &DerivedId) -> Address {
        address(self.right, &id.partition, &id.right)
    }
}

fn address(rows: ViewRows<'_>, partition: &str, sk: &str) -> Address {
    rows.address(RowKey { pk: rows.view.name.clone() + partition, sk: sk.into() })
}

/// The record, if it is a row that readers of the stage see.
pub(super) fn visible(rows: ViewRows<'_>, address: &Address, record: Option<&Row>) -> Result<Option<Row>> {
    let stored = rows.read(address, record.map(AsRef::as_ref))?;
    Ok(record.filter(|_| stored.is_some_and(|row| !row.columns.is_empty())).cloned())
}

/// The records of a partition that are strictly between two keys.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Bounds {
    pub space: Space,
    pub pk: Text,
    pub after: Option<Text>,
    pub before: Option<Text>,
}

/// A stretch of one partition.
pub(super) struct Stretch {
    pub records: Vec<Listed>,
    pub has_ended: bool,
}

impl Stretch {
    pub async fn read(
        records: &Records,
        Bounds { space, pk, after, before }: Bounds,
        most: usize,
    ) -> Result<Self> {
        let (mut pages, mut all) = (records.range(Range { after, ..Range::new(space, pk) }), Vec::new());
        let mut bytes = 0;
        while all.len() < most && bytes < MOST_STRETCH_BYTES {
            pages.range.limit = (most - all.len()).min(FIRST_PAGE.max(all.len() * 4));
            // A short page does not prove that there are no more. Only an empty one does.
            let Some(page) = pages.next().await? else { return Ok(Self { records: all, has_ended: true }) };
            bytes += page.iter().map(|(address, record)| record.size(address)).sum::<usize>();
            all.extend(page);
            if let Some(end) =
                before.as_ref().and_then(|before| all.iter().position(|(address, _)| address.sk >= *before))
            {
                all.truncate(end);
                return Ok(Self { records: all, has_ended: true });
            }
        }
        Ok(Self { records: all, has_ended: false })
    }
}

/// All of this was read after the commits that left the refreshes had ended. Nothing older may be put here.
#[derive(Default)]
pub(super) struct ReadRows {
    records: Map<Address, Option<Row>>,
    /// The partitions that have been read whole, by their `pk`.
    pub whole: Map<Text, Vec<Listed>>,
}

impl ReadRows {
    pub fn add(&mut self, found: &[Listed]) {
        self.records.extend(found.iter().map(|(address, record)| (address.clone(), Some(record.clone()))));
    }

    /// Reads those of these that it lacks.
    pub async fn read(&mut self, records: &Records, wanted: Vec<Address>) -> Result<()> {
        let lacking = Vec::from_iter(IndexSet::<_>::from_iter(
            wanted.into_iter().filter(|address| !self.records.contains_key(address)),
        ));
        let found = records.get(&lacking).await?;
        self.records.extend(lacking.into_iter().zip(found));
        Ok(())
    }

    pub fn row(&self, rows: ViewRows<'_>, address: &Address) -> Result<Option<Row>> {
        visible(rows, address, self.records.get(address).and_then(Option::as_ref))
    }
}
