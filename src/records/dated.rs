//! Records that say only when something last happened.

use super::access::Records;
use super::format;
use crate::store::{Address, Write};
use crate::time::Timestamp;
use crate::{Item, Result};

impl Records {
    /// The record is listed under its `pk`.
    pub async fn note_now(&self, address: Address) -> Result<()> {
        let stamp = self.stamp();
        let fields = [("at", stamp.now.as_millisecond().into())];
        let note = format::record(stamp, address.pk.clone(), Item::new(), fields);
        self.overwrite(&[Write::set(address, Some(note))]).await
    }

    pub async fn last_noted(&self, addresses: &[Address]) -> Result<Vec<Option<Timestamp>>> {
        let time = |at: u64| Timestamp::from_millisecond(at.cast_signed()).ok();
        Ok(self.get(addresses).await?.iter().map(|note| time(note.as_ref()?.meta.count("at")?)).collect())
    }
}
