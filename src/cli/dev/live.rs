//! A sample of a live table, and then its changes. This only reads.

use std::time::Duration;

use tokio::time::Instant;

use crate::cli::data::Part;
use crate::config::Config;
use crate::feed::sample::Sample;
use crate::feed::shards::{Read, Start, Stream};
use crate::source::SourceTables;
use crate::store::Segment;
use crate::{Error, Input, Result, Text, aws};

/// A shard allows five reads a second, and the deployed function needs four of them.
const BETWEEN_READS: Duration = Duration::from_secs(1);
const BETWEEN_LISTINGS: Duration = Duration::from_secs(10);

pub(super) struct LiveTable {
    pub real_name: Text,
    /// `None` if the table has no stream.
    stream: Option<Stream>,
    shards: indexmap::IndexMap<String, Shard>,
    next_read: Instant,
    next_listing: Instant,
}

struct Shard {
    /// `None` once the shard has ended.
    iterator: Option<String>,
    /// The last record that was read, to go on from if the iterator expires.
    last: Option<String>,
}

impl LiveTable {
    /// The stream is joined before the Scan, so that no change falls between the two.
    pub async fn open(config: &Config, real_name: &str, most: usize) -> Result<(Self, Part)> {
        let ((settings, client), tables) = (config.aws().await?, config.source_tables().await?);
        let key = tables.key_names(real_name).await?.iter().map(Text::from).collect();
        let described = aws::describe(client, real_name).await?;
        let streamed = described
            .filter(|table| table.stream_specification().is_some_and(|stream| stream.stream_enabled));
        let stream =
            streamed.and_then(|table| table.latest_stream_arn).map(|arn| Stream::new(settings, &arn));
        let now = Instant::now();
        let mut table = Self {
            real_name: real_name.into(),
            stream,
            shards: Default::default(),
            next_read: now,
            next_listing: now,
        };
        table.list_shards(Start::Latest).await?;

        let (mut items, mut cursor) = (Vec::new(), None);
        while items.len() < most {
            let page = tables.scan(real_name, Segment::WHOLE, cursor.as_deref(), most - items.len()).await?;
            items.extend(page.items.into_iter().map(|found| Sample::Item(found.item)));
            let Some(next) = page.next else { break };
            cursor = Some(next);
        }
        let samples = items.into_iter().zip(1..).collect();
        Ok((table, Part { name: real_name.into(), table: real_name.into(), key: Some(key), samples }))
    }

    pub fn has_a_stream(&self) -> bool {
        self.stream.is_some()
    }

    /// Starts on those that it does not know yet.
    async fn list_shards(&mut self, start: Start<'_>) -> Result<()> {
        let Some(stream) = &self.stream else { return Ok(()) };
        for listed in stream.shards().await?.0 {
            if !self.shards.contains_key(&listed.id) {
                let iterator = stream.iterator(&listed.id, start).await?;
                self.shards.insert(listed.id, Shard { iterator, last: None });
            }
        }
        self.next_listing = Instant::now() + BETWEEN_LISTINGS;
        Ok(())
    }

    /// Adds the changes since the last call. Their sequence numbers order them, so shards are read in any order.
    pub async fn read(&mut self, changes: &mut Vec<Input>) -> Result<()> {
        if Instant::now() < self.next_read {
            return Ok(());
        }
        self.next_read = Instant::now() + BETWEEN_READS;
        if Instant::now() >= self.next_listing {
            self.list_shards(Start::Oldest).await?;
        }
        let Some(stream) = &self.stream else { return Ok(()) };
        for (id, shard) in &mut self.shards {
            let Some(iterator) = &shard.iterator else { continue };
            match (stream.read(iterator).await?, &shard.last) {
                (Read::Records { records, next }, _) => {
                    shard.last = records.last().map(|(sequence, _)| sequence.clone()).or(shard.last.take());
                    shard.iterator = next;
                    changes.extend(records.into_iter().map(|(_, input)| input));
                }
                (Read::Expired, Some(last)) => {
                    shard.iterator = stream.iterator(id, Start::After(last)).await?
                }
                (Read::Expired | Read::Trimmed, _) => {
                    shard.iterator = stream.iterator(id, Start::Latest).await?;
                    let table = &self.real_name;
                    return Err(Error::input(format_args!(
                        "changes to `{table}` may have been missed; start `rowfold dev` again"
                    )));
                }
            }
        }
        Ok(())
    }
}
