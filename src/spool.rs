//! Sorts more items than memory holds, by spilling them to a private SQLite file.
//!
//! A build without SQLite keeps them all in memory.

use std::collections::VecDeque;
use std::marker::PhantomData;
use std::sync::{Mutex, PoisonError};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::value::codec::{self, Reader};
use crate::{Error, Item, Result, Text};

type Entry = (Text, Vec<u8>);

/// Takes items in any order, each under the name of a group.
pub(crate) struct Spool<T>(Mutex<Filling>, PhantomData<fn(T) -> T>);

impl<T> Default for Spool<T> {
    fn default() -> Self {
        Self(Mutex::default(), PhantomData)
    }
}

/// An [`Item`] inside something that is spooled.
#[derive(Clone, PartialEq)]
pub(crate) struct Packed(pub Item);

impl Serialize for Packed {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&codec::item_bytes(&self.0))
    }
}

impl<'de> Deserialize<'de> for Packed {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Reader(Deserialize::deserialize(deserializer)?).item().map(Self).map_err(serde::de::Error::custom)
    }
}

fn damaged(error: postcard::Error) -> Error {
    Error::damaged(format_args!("the scratch file is damaged: {error}"))
}

#[derive(Default)]
struct Filling {
    entries: Vec<Entry>,
    bytes: usize,
    disk: Option<disk::Disk>,
}

/// Gives the groups in order of their names, and each group's items in the order they were pushed.
pub(crate) struct Groups<T> {
    entries: VecDeque<Entry>,
    disk: Option<disk::Disk>,
    current: Option<Text>,
    items: PhantomData<fn() -> T>,
}

impl<T: Serialize + DeserializeOwned> Spool<T> {
    pub fn push(&self, group: &str, item: &T) -> Result<()> {
        let bytes = postcard::to_allocvec(item).map_err(damaged)?;
        let mut filling = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        filling.bytes += size_of::<Entry>() + group.len() + bytes.capacity();
        filling.entries.push((group.into(), bytes));
        if filling.bytes > disk::SPILL_BYTES { filling.spill() } else { Ok(()) }
    }

    pub fn is_empty(&self) -> bool {
        let filling = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        filling.entries.is_empty() && filling.disk.is_none()
    }

    /// A spool with the same groups and each item changed, which can take further items.
    pub fn map<U: Serialize + DeserializeOwned>(self, change: impl Fn(T) -> U) -> Result<Spool<U>> {
        let (mut groups, mapped) = (self.into_groups()?, Spool::default());
        while let Some(group) = groups.next_group()? {
            while let Some(item) = groups.next_item()? {
                mapped.push(&group, &change(item))?;
            }
        }
        Ok(mapped)
    }

    pub fn into_groups(self) -> Result<Groups<T>> {
        let mut filling = self.0.into_inner().unwrap_or_else(PoisonError::into_inner);
        if filling.disk.is_some() {
            filling.spill()?;
        }
        filling.entries.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(Groups { entries: filling.entries.into(), disk: filling.disk, current: None, items: PhantomData })
    }
}

impl Filling {
    fn spill(&mut self) -> Result<()> {
        let disk = self.disk.take().map_or_else(disk::Disk::new, Ok)?;
        self.bytes = 0;
        self.disk.insert(disk).append(std::mem::take(&mut self.entries))
    }
}

impl<T: DeserializeOwned> Groups<T> {
    /// Moves to the next group, past whatever is left of this one.
    pub fn next_group(&mut self) -> Result<Option<Text>> {
        while self.next_bytes()?.is_some() {}
        self.current = self.entries.front().map(|(group, _)| group.clone());
        Ok(self.current.clone())
    }

    /// The next item of the current group.
    pub fn next_item(&mut self) -> Result<Option<T>> {
        self.next_bytes()?.map(|bytes| postcard::from_bytes(&bytes).map_err(damaged)).transpose()
    }

    /// The first item of each of the next groups, up to this many. Empty at the end.
    pub fn firsts(&mut self, most: usize) -> Result<Vec<(Text, T)>> {
        let mut firsts = Vec::new();
        while firsts.len() < most
            && let Some(group) = self.next_group()?
        {
            firsts.extend(self.next_item()?.map(|item| (group, item)));
        }
        Ok(firsts)
    }

    fn next_bytes(&mut self) -> Result<Option<Vec<u8>>> {
        if let Some(disk) = self.disk.as_mut().filter(|_| self.entries.is_empty()) {
            self.entries = disk.next_page()?.into();
        }
        let current = &self.current;
        Ok(self.entries.pop_front_if(|(group, _)| Some(&*group) == current.as_ref()).map(|(_, bytes)| bytes))
    }
}

#[cfg(feature = "sqlite")]
mod disk {
    use rusqlite::params;

    use super::Entry;
    use crate::sqlite::Database;
    use crate::{Result, Text};

    pub const SPILL_BYTES: usize = if cfg!(test) { 2000 } else { 8 << 20 };
    const PAGE_BYTES: usize = SPILL_BYTES / 8;

    pub struct Disk {
        database: Database,
        /// The group and the row id that reading has reached.
        last: Option<(Text, i64)>,
    }

    impl Disk {
        pub fn new() -> Result<Self> {
            let database = Database::open("".as_ref(), true)?;
            let schema = "PRAGMA cache_size = -8192; PRAGMA journal_mode = OFF; CREATE TABLE spool (name TEXT, item BLOB)";
            database.with(|connection| connection.execute_batch(schema))?;
            Ok(Self { database, last: None })
        }

        pub fn append(&mut self, entries: Vec<Entry>) -> Result<()> {
            self.database.with(|connection| {
                let transaction = connection.transaction()?;
                let mut insert = transaction.prepare("INSERT INTO spool VALUES (?1, ?2)")?;
                entries
                    .iter()
                    .try_for_each(|(group, item)| insert.execute(params![&**group, item]).map(drop))?;
                drop(insert);
                transaction.commit()
            })
        }

        pub fn next_page(&mut self) -> Result<Vec<Entry>> {
            // Two seeks, since SQLite would walk a large group from its start to compare the pair.
            const QUERIES: [&str; 2] = [
                "SELECT name, item, rowid FROM spool WHERE name = ?1 AND rowid > ?2 ORDER BY rowid",
                "SELECT name, item, rowid FROM spool WHERE name > ?1 AND ?2 = ?2 ORDER BY name, rowid",
            ];
            self.database.with(|connection| {
                if self.last.is_none() {
                    connection.execute_batch("CREATE INDEX sorted ON spool (name)")?;
                }
                let (last, mut page, mut bytes) = (self.last.get_or_insert_default(), Vec::new(), 0);
                for query in QUERIES {
                    let mut statement = connection.prepare_cached(query)?;
                    let mut rows = statement.query(params![&*last.0, last.1])?;
                    while bytes < PAGE_BYTES
                        && let Some(row) = rows.next()?
                    {
                        let (group, item) =
                            (Text::from(row.get_ref(0)?.as_str()?), row.get::<_, Vec<u8>>(1)?);
                        bytes += size_of::<Entry>() + group.len() + item.len();
                        *last = (group.clone(), row.get(2)?);
                        page.push((group, item));
                    }
                }
                Ok(page)
            })
        }
    }
}

#[cfg(not(feature = "sqlite"))]
mod disk {
    use super::Entry;
    use crate::Result;

    pub const SPILL_BYTES: usize = isize::MAX.cast_unsigned();

    pub struct Disk(Vec<Entry>);

    impl Disk {
        pub fn new() -> Result<Self> {
            Ok(Self(Vec::new()))
        }

        pub fn append(&mut self, entries: Vec<Entry>) -> Result<()> {
            self.0.extend(entries);
            Ok(())
        }

        pub fn next_page(&mut self) -> Result<Vec<Entry>> {
            self.0.sort_by(|a, b| a.0.cmp(&b.0));
            Ok(std::mem::take(&mut self.0))
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn groups_come_in_order_whether_or_not_they_spill() {
        for count in [0, 5, 3000_u32] {
            let (spool, mut expected) = (Spool::default(), BTreeMap::<_, Vec<_>>::new());
            for n in 0..count {
                let group = ["b", "", "a\0b", "a", "é"][(n * n % 7 % 5) as usize];
                spool.push(group, &Packed(Item::new().with("n", n))).unwrap();
                expected.entry(Text::from(group)).or_default().push(u64::from(n));
            }
            let (mut groups, mut found) = (spool.into_groups().unwrap(), Vec::new());
            while let Some(group) = groups.next_group().unwrap() {
                found.push((
                    group,
                    std::iter::from_fn(|| groups.next_item().unwrap()?.0.count("n")).collect::<Vec<_>>(),
                ));
            }
            assert_eq!(found, expected.into_iter().collect::<Vec<_>>());
        }
    }
}
