//! A row that has pending tasks, with what working on it takes.

use crate::Result;
use crate::commit::{Backlog, Committer, Observer, PendingRecord};
use crate::outbox::Outbox;
use crate::records::{Records, Stamp};
use crate::registry::Registry;
use crate::stage::graph::Readers;
use crate::stage::view_rows::ViewRows;
use crate::store::{Address, Token, Write};

pub(super) struct Parent<'a> {
    pub records: &'a Records,
    pub registry: &'a Registry,
    pub committer: &'a Committer,
    pub outbox: &'a Outbox,
    pub backlog: &'a Backlog,
    pub readers: Readers<'a>,
    /// The batches that wait for this work.
    pub batches: &'a [u64],
    pub view: usize,
    pub rows: ViewRows<'a>,
    pub address: Address,
    /// Each task's record, and what it has left to do. All of them are done in one go.
    pub tasks: Vec<(Token, Vec<u8>)>,
}

impl Parent<'_> {
    /// Records what is left of each task, or with `None` that it is done.
    pub fn advance(&self, left: impl Fn(&[u8]) -> Result<Option<Vec<u8>>>) -> Result<()> {
        for (record, work) in &self.tasks {
            self.backlog.advance(*record, (self.rows.generation, &self.address.in_place()), left(work)?);
        }
        Ok(())
    }

    /// In the app, or only in the store.
    pub fn has_readers(&self) -> bool {
        self.readers.graph.has_readers(self.view) || !self.lacked_readers().is_empty()
    }

    fn lacked_readers(&self) -> Vec<u64> {
        self.registry.lacked_readers(&[self.view], self.readers.states)
    }

    /// Adds the pending record that tells other stages of these changes to rows, if any reads them.
    pub fn tell_readers(
        &self,
        changes: &[Write],
        writes: &mut Vec<Write>,
        stamp: Stamp,
    ) -> Result<Option<PendingRecord>> {
        let pending =
            self.readers.pending_record((self.view, &self.lacked_readers()), changes, self.batches, stamp)?;
        writes.extend(pending.iter().map(|pending| pending.create(stamp)));
        Ok(pending)
    }

    /// Tells the cache, the outbox and the backlog of a commit.
    pub fn committed(&self, writes: &[Write], pending: Option<PendingRecord>) {
        self.backlog.add(pending);
        let is_cached = |write: &&Write| write.address == self.address;
        writes.iter().filter(is_cached).for_each(|write| self.committer.remember(write));
        self.outbox.written(writes);
    }
}
