//! Storing and listing dead letters.

use std::sync::Arc;

use super::letter::{DeadLetter, Kind};
use crate::records::{Listed, Pause, Records};
use crate::store::{Address, Expect, Record, Token, Write};
use crate::value::Map;
use crate::{Result, StreamId};

#[derive(Clone, Copy)]
pub(crate) struct DeadLetters<'a>(pub &'a Records);

/// A letter, as it was read.
pub(crate) struct StoredLetter {
    pub address: Address,
    token: Token,
    pub letter: DeadLetter,
}

impl StoredLetter {
    pub fn read_all(page: Vec<Listed>) -> Result<Vec<Self>> {
        let read = |(address, record): Listed| {
            Ok(Self { letter: DeadLetter::read(&address, &record)?, token: record.token, address })
        };
        page.into_iter().map(read).collect()
    }

    /// The write that removes it, unless it has been stored again since.
    pub fn removal(&self) -> Write {
        Write::delete(self.address.clone(), Expect::Token(self.token))
    }
}

impl DeadLetters<'_> {
    /// Makes the writes that `change` gives for each letter that can be read, each alone.
    async fn change_all(
        self,
        change: impl Fn(Kind, Listed, DeadLetter) -> Result<Option<Write>>,
    ) -> Result<()> {
        for (kind, partition) in Kind::all_partitions() {
            let mut pages = self.0.partition(partition);
            while let Some(page) = pages.next().await? {
                let of_record = |(address, record): Listed| {
                    let letter = DeadLetter::read(&address, &record).ok()?;
                    change(kind, (address, record), letter).transpose()
                };
                let writes = page.into_iter().filter_map(of_record).collect::<Result<_>>()?;
                self.0.commit_each(writes, self.0.stamp().token).await?;
            }
        }
        Ok(())
    }

    pub async fn remove_all(self, is_picked: impl Fn(Kind, &DeadLetter) -> bool) -> Result<()> {
        self.change_all(|kind, (address, _), letter| {
            Ok(is_picked(kind, &letter).then(|| Write::set(address, None)))
        })
        .await
    }

    /// Copies letters to the stage that `rename` gives for theirs, unless that has one for the same input.
    pub async fn copy_all(self, rename: impl Fn(&str) -> Option<String>) -> Result<()> {
        let copy = |kind, _, mut letter: DeadLetter| {
            let Some(stage) = rename(&letter.projection) else { return Ok(None) };
            letter.projection = stage;
            Ok(Some(Write { expect: Expect::Absent, ..letter.write(kind, self.0.stamp())? }))
        };
        self.change_all(copy).await
    }

    /// Stores a held letter. One without a copy of its input never replaces one with: the record may have
    /// been acknowledged because that copy was parked.
    pub async fn hold(self, letter: &DeadLetter) -> Result<()> {
        if letter.has_copy() {
            return self.0.overwrite(&[letter.write(Kind::Held, self.0.stamp())?]).await;
        }
        let address = letter.address(Kind::Held)?;
        let keep_any_copy = |stored: Option<Arc<Record>>, stamp| {
            let older = stored.as_ref().and_then(|record| DeadLetter::read(&address, record).ok());
            let mut kept = older.filter(DeadLetter::has_copy).unwrap_or_else(|| letter.clone());
            kept.is_parked |= letter.is_parked;
            Ok((
                vec![Write {
                    expect: Expect::unchanged(stored.as_deref()),
                    ..kept.write(Kind::Held, stamp)?
                }],
                (),
            ))
        };
        self.0.compare_and_swap(&address, ("a note", Pause::Long), keep_any_copy).await
    }

    /// Removes the letters about a view's derived rows, once a repair has made all of those.
    pub async fn clear_derived_rows(self, view: &str) -> Result<()> {
        for partition in Kind::Rejected.partitions() {
            let mut pages = self.0.partition(partition);
            while let Some(page) = pages.next().await? {
                let mut letters = StoredLetter::read_all(page)?;
                letters
                    .retain(|stored| stored.letter.projection == view && stored.letter.is_of_a_derived_row());
                self.0
                    .commit_each(letters.iter().map(StoredLetter::removal).collect(), self.0.stamp().token)
                    .await?;
            }
        }
        Ok(())
    }

    /// The versions that an administrator has told a fold to pass over, by stream.
    pub async fn discarded_versions(self, fold: &str) -> Result<Map<StreamId, Vec<u64>>> {
        let mut discarded = Map::<_, Vec<_>>::default();
        for partition in Kind::Discarded.partitions() {
            for StoredLetter { letter, .. } in
                StoredLetter::read_all(self.0.whole_partition(&partition).await?)?
            {
                if let Some(version) = letter.version.filter(|_| letter.projection == fold) {
                    discarded.entry(letter.subject.parse()?).or_default().push(version);
                }
            }
        }
        Ok(discarded)
    }
}
