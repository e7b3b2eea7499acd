//! Which batches of a replay are priced.
//!
//! A priced batch is committed in DynamoDB's small transactions, which on another store can take four times as
//! long. So after the first records only some batches are, and each stands for those that follow it.

use std::sync::Arc;

use crate::store::{Bill, MeteredStore};

const ALL_PRICED_UP_TO: u64 = 10_000;
const THEN_ONE_BATCH_IN: u64 = 10;

pub(super) struct Pricing {
    store: Arc<MeteredStore>,
    pub bill: Bill,
    records: u64,
    /// The bill and the records of the last batch that was priced, and how many batches have come since.
    last: (Bill, u64),
    skipped: u64,
}

impl Pricing {
    /// What has been done so far is done once for a store, and is no part of the price of a record.
    pub fn start(store: Arc<MeteredStore>) -> Self {
        store.take_bill();
        Self { store, bill: Bill::new(), records: 0, last: Default::default(), skipped: 0 }
    }

    /// Call this after each batch, with its number of records.
    pub fn add_batch(&mut self, records: u64) {
        let mut part = 1.0;
        if self.store.is_metering() {
            (self.last, self.skipped) = ((self.store.take_bill(), records), 0);
        } else {
            self.skipped += 1;
            part = records as f64 / self.last.1.max(1) as f64;
        }
        for (account, units) in &self.last.0 {
            self.bill.entry(account.clone()).or_default().add_part(*units, part);
        }
        self.records += records;
        self.store.set_metering(self.records < ALL_PRICED_UP_TO || self.skipped + 1 == THEN_ONE_BATCH_IN);
    }
}
