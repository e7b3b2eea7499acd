//! Waiting until a projection has taken a command's events.

use std::time::Duration;

use indexmap::IndexMap;

use super::Executed;
use crate::ledger::checkpoint;
use crate::projection::FoldDef;
use crate::records::Records;
use crate::store::Address;
use crate::{Engine, Error, ErrorKind, Event, Result};

const LONGEST_PAUSE: Duration = Duration::from_millis(100);

impl Engine {
    /// Waits until a fold or a script has taken a command's events, so that its rows show them. This works on any
    /// journal, wherever the projection is fed. If `patience` runs out, the error is
    /// [`Deadline`](ErrorKind::Deadline), and the command is committed all the same.
    pub async fn wait_for<S>(&self, name: &str, executed: &Executed<S>, patience: Duration) -> Result<()> {
        self.check_can_wait_for(name)?;
        if let Some(fold) = self.app.folds.iter().find(|fold| fold.name == name) {
            let late =
                |_| Error::new(ErrorKind::Deadline, format_args!("`{name}` has not taken the events yet"));
            let reached = reach(&self.records, fold, &executed.events);
            return tokio::time::timeout(patience, reached).await.map_err(late)?;
        }
        #[cfg(feature = "postgres")]
        if let Some(place) = executed.place {
            return self.lanes()?.wait_for(name, place, patience).await;
        }
        Ok(())
    }

    pub(super) fn check_can_wait_for(&self, name: &str) -> Result<()> {
        let is_known =
            self.app.folds.iter().any(|fold| fold.name == name) || self.app.script_names().contains(&name);
        is_known
            .then_some(())
            .ok_or_else(|| Error::input(format_args!("there is no fold or script `{name}` to wait for")))
    }
}

async fn reach(records: &Records, fold: &FoldDef, events: &[Event]) -> Result<()> {
    // Other types need not move a checkpoint at all.
    let is_read = |event: &&Event| fold.reads(event);
    let lasts = IndexMap::<_, _>::from_iter(
        events.iter().filter(is_read).map(|event| (&event.stream, event.version)),
    );
    for (stream, last) in lasts {
        let Some(address) = checkpoint::address(fold, stream)? else { continue };
        let mut pause = Duration::from_millis(1);
        while checkpoint::version(fold, stream, &address, records.get_one(&address).await?.as_deref())?
            < Some(last)
        {
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }
    if fold.keyed_by_stream { Ok(()) } else { wait_for_rows(records, fold, events).await }
}

/// A checkpoint in the ledger may land before the rows of its commit.
async fn wait_for_rows(records: &Records, fold: &FoldDef, events: &[Event]) -> Result<()> {
    let read = events.iter().filter(|event| fold.reads(event));
    let rows = read.filter_map(|event| fold.row_of_event(event).ok()?.map(Address::row));
    records.wait_for_commits(&Vec::from_iter(indexmap::IndexSet::<_>::from_iter(rows))).await
}
