//! Reading the queue. Each partition is in order of priority and time, so no search scans the store.

use std::collections::HashSet;

use futures_util::future::try_join_all;

use crate::engine::outbox::{DEAD, Parcel, Stored};
use crate::store::{Address, Range, Space};
use crate::{Engine, Result};

/// How many due parcels one search takes from each partition.
const FIND: usize = 64;

pub(super) enum Next {
    Parcel,
    /// Pass over the keys that start with this.
    After(String),
    Stop,
}

impl Engine {
    pub(super) async fn walk(
        &self,
        partition: String,
        page: usize,
        mut visit: impl FnMut(&Address, Result<Stored>) -> Result<Next>,
    ) -> Result<()> {
        let (mut range, mut passed) =
            (Range { limit: page, ..Range::new(Space::State, partition) }, String::new());
        while let Some(page) = Some(self.next_in(&mut range).await?).filter(|page| !page.is_empty()) {
            for (address, record) in page {
                if *address.sk > *passed {
                    match visit(&address, Stored::read(&address, &record))? {
                        Next::Parcel => {}
                        Next::After(prefix) => passed = prefix + "~",
                        Next::Stop => return Ok(()),
                    }
                }
            }
            range.after = range.after.max(Some(passed.as_str().into()));
        }
        Ok(())
    }

    /// The parcels that can start now, most urgent first, and how many could not be read.
    pub(super) async fn find_due(&self, in_hand: &HashSet<Address>) -> Result<(Vec<Stored>, u64)> {
        let now = self.now().as_millisecond();
        let search = |partition| async move {
            let (mut due, mut unreadable) = (Vec::new(), 0);
            let visit = |address: &Address, stored: Result<Stored>| {
                if address.sk.starts_with(DEAD) {
                    return Ok(Next::Stop);
                }
                let Ok(stored) = stored.inspect_err(|error| tracing::warn!(%error, "a job cannot be read"))
                else {
                    unreadable += 1;
                    return Ok(Parcel::row_queue(address).map_or(Next::Parcel, Next::After));
                };
                let holds_others_up = stored.parcel.number.is_some() || stored.parcel.due > now;
                let next = if holds_others_up { Next::After(stored.parcel.queue()) } else { Next::Parcel };
                due.extend(Some(stored).filter(|it| it.parcel.is_ready(now) && !in_hand.contains(address)));
                Ok(if due.len() < FIND { next } else { Next::Stop })
            };
            self.walk(partition, FIND + 8, visit).await.map(|()| (due, unreadable))
        };
        let (found, unreadable): (Vec<_>, Vec<u64>) =
            try_join_all(Parcel::partitions().map(search)).await?.into_iter().unzip();
        // Beyond the first partition that was cut short, something unread may be more urgent.
        let end = found.iter().filter_map(|due| Some(due.get(FIND - 1)?.address.sk.clone())).min();
        let mut due: Vec<_> = found.into_iter().flatten().collect();
        due.retain(|stored| end.as_ref().is_none_or(|end| stored.address.sk <= *end));
        due.sort_by(|a, b| a.address.sk.cmp(&b.address.sk));
        Ok((due, unreadable.iter().sum()))
    }
}
