//! A record of the rows that one commit creates while a replacement is built.
//!
//! The switch finds rows by listing them, and a listing misses a write that has yet to land. The writer deletes
//! its intent once its commit has ended, if the switch has not begun by then. The switch sees to all others.

use crate::records::{Records, Stamp, format};
use crate::store::{Address, Expect, Record, Space, Token, Write};
use crate::value::codec::{self, Reader};
use crate::{Item, Result, Value};

const PARTITION: &str = "intents";

pub(crate) struct Intent {
    address: Address,
    token: Token,
    /// In place, even if the commit wrote their shadows.
    pub rows: Vec<Address>,
    /// Those of the replacement's stages.
    pub generations: Vec<u64>,
}

impl Intent {
    pub(super) fn new(rows: Vec<Address>, generations: Vec<u64>, Stamp { token, .. }: Stamp) -> Self {
        Self { address: Address::state(PARTITION, format!("{:016x}", token.0)), token, rows, generations }
    }

    pub async fn list(records: &Records) -> Result<Vec<Self>> {
        let listed = records.whole_partition(PARTITION).await?;
        listed.into_iter().map(|(address, record)| Self::read(address, &record)).collect()
    }

    fn read(address: Address, record: &Record) -> Result<Self> {
        format::check(&address, record)?;
        let mut reader = Reader(record.meta.get("body").and_then(Value::as_bytes).unwrap_or_default());
        let generations = (0..reader.count()?).map(|_| reader.count()).collect::<Result<_>>()?;
        let mut rows = Vec::new();
        while !reader.is_empty() {
            let row = Address::new(Space::Rows, reader.str()?, reader.str()?);
            rows.push(Address::of_stage(row.leading_name(), row.row_key()));
        }
        Ok(Self { address, token: record.token, rows, generations })
    }

    pub(super) fn create(&self, stamp: Stamp) -> Write {
        let mut body = Vec::new();
        codec::put_count(&mut body, self.generations.len() as u64);
        self.generations.iter().for_each(|generation| codec::put_count(&mut body, *generation));
        for key in self.rows.iter().flat_map(|row| [&row.pk, &row.sk]) {
            codec::put_bytes(&mut body, key.as_bytes());
        }
        let record = format::record(stamp, PARTITION.into(), Item::new(), [("body", Value::Binary(body))]);
        Write::set(self.address.clone(), Some(record))
    }

    pub fn removal(&self) -> Write {
        Write::delete(self.address.clone(), Expect::Token(self.token))
    }
}
