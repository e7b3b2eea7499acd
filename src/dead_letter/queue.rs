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
    /// The letters of a page that can be read.
    fn readable(page: Vec<Listed>) -> impl Iterator<Item = StoredLetter> {
        page.into_iter().filter_map(|listed| StoredLetter::read_all(vec![listed]).ok()?.pop())
    }

    pub async fn remove_all(self, is_picked: impl Fn(&DeadLetter) -> bool) -> Result<()> {
        for (_, partition) in Kind::all_partitions() {
            let mut pages = self.0.partition(partition);
            while let Some(page) = pages.next().await? {
                let removals = Self::readable(page)
                    .filter(|stored| is_picked(&stored.letter))
                    .map(|stored| stored.removal());
                self.0.commit_each(removals.collect(), self.0.stamp().token).await?;
            }
        }
        Ok(())
    }

    /// Moves letters to the stage that `rename` gives. If that has one for the same input, it is the newer.
    pub async fn move_all(self, rename: impl Fn(&DeadLetter) -> Option<String>) -> Result<()> {
        for (kind, partition) in Kind::all_partitions() {
            let mut pages = self.0.partition(partition);
            while let Some(page) = pages.next().await? {
                for StoredLetter { address, letter, .. } in Vec::from_iter(Self::readable(page)) {
                    let Some(projection) = rename(&letter) else { continue };
                    let moved = letter.under(projection);
                    let swap = |there: Option<Arc<Record>>, stamp| {
                        let copy = Write { expect: Expect::Absent, ..moved.write(kind, stamp)? };
                        let removal = Write::set(address.clone(), None);
                        Ok((if there.is_some() { vec![removal] } else { vec![copy, removal] }, ()))
                    };
                    self.0
                        .compare_and_swap(&moved.address(kind)?, ("a dead letter", Pause::Long), swap)
                        .await?;
                }
            }
        }
        Ok(())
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
