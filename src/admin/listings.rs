//! Goes through some listings, and saves its place after each page. So a run can be cut off at any moment.

use serde::{Deserialize, Serialize};

use crate::records::{Cursor, Listed, Records, format};
use crate::store::{Address, Space, Write};
use crate::value::name_of;
use crate::{Result, Text};

pub(super) const PARTITION: &str = "listings";

#[derive(Default, Serialize, Deserialize)]
struct Place {
    /// How many listings are done.
    done: usize,
    cursor: Cursor,
}

pub(super) struct Listings<'a> {
    records: &'a Records,
    address: Address,
    /// Each is a half of the store, and an owner.
    all: Vec<(Space, Text)>,
    place: Place,
}

impl<'a> Listings<'a> {
    /// `job` tells this from other work on the same listings.
    pub async fn resumed(records: &'a Records, job: &str, all: Vec<(Space, Text)>) -> Result<Self> {
        let names = Vec::from_iter([job].into_iter().chain(all.iter().map(|(_, owner)| owner.as_str())));
        let address = Address::state(PARTITION, name_of(&names));
        let saved = records.get_one(&address).await?.map(|record| format::decode(&address, &record));
        Ok(Self { records, all, place: saved.transpose()?.unwrap_or_default(), address })
    }

    /// The page may be empty. Call [`save`](Self::save) once it is dealt with.
    pub async fn next(&mut self) -> Result<Option<(Text, Vec<Listed>)>> {
        Ok(self.next_numbered().await?.map(|(index, page)| (self.all[index].1.clone(), page)))
    }

    /// The same, with the listing's place among the others.
    pub async fn next_numbered(&mut self) -> Result<Option<(usize, Vec<Listed>)>> {
        let index = self.place.done;
        let Some((space, owner)) = self.all.get(index) else { return Ok(None) };
        let mut listing = self.records.list(*space, owner);
        listing.cursor = self.place.cursor.clone();
        let page = listing.next().await?.unwrap_or_default();
        self.place = match listing.cursor {
            Cursor::End => Place { done: self.place.done + 1, cursor: Cursor::Start },
            cursor => Place { cursor, ..self.place },
        };
        Ok(Some((index, page)))
    }

    pub async fn save(&self) -> Result<()> {
        let record = format::encode(self.records.stamp(), PARTITION, &self.place)?;
        self.records.overwrite(&[Write::set(self.address.clone(), Some(record))]).await
    }

    pub async fn remove(self) -> Result<()> {
        self.records.overwrite(&[Write::set(self.address, None)]).await
    }
}
