//! Reading records by their addresses, with retries.

use std::sync::Arc;

use futures_util::TryStreamExt;
use indexmap::IndexSet;

use super::access::Records;
use super::attempts::Pause;
use crate::store::{Address, Record};
use crate::value::Map;
use crate::{Error, Result};

type Found = Option<Arc<Record>>;

impl Records {
    /// The addresses must be distinct. Throttling loses nothing that has been read.
    pub async fn get(&self, addresses: &[Address]) -> Result<Vec<Found>> {
        let mut records = vec![None; addresses.len()];
        let (mut unread, mut asked) = (Vec::from_iter(0..addresses.len()), std::borrow::Cow::from(addresses));
        while !unread.is_empty() {
            for (index, record) in self.get_some(&asked).await? {
                records[unread[index]] = Some(record);
            }
            unread.retain(|index| records[*index].is_none());
            asked = unread.iter().map(|index| addresses[*index].clone()).collect();
        }
        Ok(records.into_iter().flatten().collect())
    }

    /// Reads as many of the first records as the store's capacity allows, and at least one. Each answer has
    /// its address's index.
    pub async fn get_some(&self, addresses: &[Address]) -> Result<Vec<(usize, Found)>> {
        let pace = &self.env.pace;
        let read = || async {
            let asked = addresses.len().min(pace.reads());
            let answers = self.store.get_some(&addresses[..asked]).await;
            match &answers {
                Ok(answers) if answers.is_empty() || answers.iter().any(|(index, _)| *index >= asked) => {
                    return Err(Error::misuse("the store's `get` must answer for every address"));
                }
                Ok(answers) => pace.read(asked, answers.len()),
                Err(error) if error.is_throttling() => pace.read(asked, 0),
                Err(_) => {}
            }
            answers
        };
        self.env.retry(read).await
    }

    pub async fn get_one(&self, address: &Address) -> Result<Found> {
        Ok(self.get(std::slice::from_ref(address)).await?.pop().flatten())
    }

    /// Like [`get`](Self::get), for a list that may name an address twice.
    pub async fn get_with_repeats(&self, addresses: &[Address]) -> Result<Vec<Found>> {
        let distinct = Vec::from_iter(IndexSet::<_>::from_iter(addresses.iter().cloned()));
        let records: Map<_, _> = distinct.iter().zip(self.get(&distinct).await?).collect();
        Ok(addresses.iter().map(|address| records.get(address).cloned().flatten()).collect())
    }

    /// Reads each record once no commit has yet to write it. So the answer includes every commit of which any
    /// part was seen before this call. The addresses must be distinct.
    pub async fn get_committed(&self, addresses: &[Address]) -> Result<Vec<Found>> {
        if self.store.commits_appear_whole() {
            return self.get(addresses).await;
        }
        let mut reads = Vec::new();
        for (index, chunk) in addresses.chunks(self.limits().commit_writes).enumerate() {
            reads.push(async move { Ok::<_, Error>((index, self.get_committed_chunk(chunk).await?)) });
        }
        let mut chunks: Vec<_> = self.side_by_side(reads).try_collect().await?;
        chunks.sort_unstable_by_key(|(index, _)| *index);
        Ok(chunks.into_iter().flat_map(|(_, records)| records).collect())
    }

    pub async fn get_one_committed(&self, address: &Address) -> Result<Found> {
        Ok(self.get_committed(std::slice::from_ref(address)).await?.pop().flatten())
    }

    /// Waits until the writes that are under way at these addresses have landed.
    pub async fn wait_for_commits(&self, addresses: &[Address]) -> Result<()> {
        if self.store.commits_appear_whole() { Ok(()) } else { self.get_committed(addresses).await.map(drop) }
    }

    /// Waits until every commit that is under way has landed, for a caller that cannot know what they write.
    pub async fn wait_for_all_commits(&self) {
        if !self.store.commits_appear_whole() {
            self.env.sleep(super::LONGEST_COMMIT).await;
        }
    }

    /// The records need not be read at one moment. So where some are busy or large, fewer are asked for at
    /// once.
    async fn get_committed_chunk(&self, addresses: &[Address]) -> Result<Vec<Found>> {
        let (pace, mut records, mut most) = (&self.env.pace, Vec::new(), addresses.len());
        let new_attempts = || self.env.attempts("a record that is being written", Pause::Longest);
        let mut attempts = new_attempts();
        while records.len() < addresses.len() {
            let rest = &addresses[records.len()..];
            let read = || async move {
                let asked = rest.len().min(most).min(pace.committed_reads());
                let answer = self.store.get_committed(&rest[..asked]).await;
                match &answer {
                    Ok(Some(found)) if found.len() != asked => {
                        return Err(Error::misuse(
                            "the store's `get_committed` must answer for every address",
                        ));
                    }
                    Ok(_) => pace.read(2 * asked, 2 * asked),
                    Err(error) if error.is_throttling() => pace.read(2 * asked, 0),
                    Err(_) => {}
                }
                answer
            };
            match self.env.retry(read).await {
                Ok(Some(found)) => {
                    records.extend(found);
                    (most, attempts) = (2 * most.min(addresses.len()), new_attempts());
                }
                Ok(None) => {
                    most = most.div_ceil(2);
                    attempts.lost().await?;
                }
                Err(error) if error.is_poison() && most > 1 => most /= 2,
                Err(error) => return Err(error),
            }
        }
        Ok(records)
    }
}
