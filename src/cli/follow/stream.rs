//! One table's stream: which shards there are, and which may be read.

use std::time::Duration;

use tokio::time::Instant;

use super::shard::{Context, ShardReader, Totals};
use crate::cli::session::warn_unless_live;
use crate::config::Config;
use crate::feed::shards::Stream;
use crate::registry::ShardPosition;
use crate::{Engine, Error, Result, aws};

/// New shards are also looked for whenever one ends.
const LISTING_PAUSE: Duration = Duration::from_secs(10);

pub(super) struct Follower<'a> {
    engine: &'a Engine,
    config: &'a Config,
    stream: Stream,
    /// What every position of this stream starts as.
    blank: ShardPosition,
    shards: Vec<ShardReader>,
    next_listing: Instant,
    /// Whether the stream has been turned off, so that no shard will follow these.
    is_closed: bool,
}

async fn latest_stream(config: &Config, table: &str) -> Result<Stream> {
    let (settings, client) = config.aws().await?;
    let found = aws::describe(client, table).await?;
    let found =
        found.ok_or_else(|| Error::misuse(format_args!("DynamoDB has no table `{table}` in this region")))?;
    let lacks = || {
        Error::misuse(format_args!(
            "`{table}` has no stream; turn one on, with the view type NEW_AND_OLD_IMAGES"
        ))
    };
    Ok(Stream::new(settings, &found.latest_stream_arn.ok_or_else(lacks)?))
}

impl<'a> Follower<'a> {
    pub async fn open(engine: &'a Engine, config: &'a Config, table: &str) -> Result<Self> {
        let stream = latest_stream(config, table).await?;
        let views = engine
            .app
            .own_stages()
            .filter(|view| !view.is_derived() && engine.router.real_name(&view.table) == table);
        let holds_events = config.events_table().is_none_or(|events| events == table);
        let folds = engine.app.folds.iter().filter(|_| holds_events).map(|fold| fold.name.to_string());
        let blank = ShardPosition {
            table: table.into(),
            stream_arn: stream.arn.clone(),
            folds: folds.collect::<std::collections::BTreeSet<_>>().into_iter().collect(),
            views: views.map(|view| view.name.to_string()).collect(),
            ..ShardPosition::default()
        };
        let mut shards = Vec::new();
        for saved in engine
            .registry
            .shard_positions()
            .await?
            .into_iter()
            .filter(|saved| saved.table == table && saved.folds == blank.folds)
        {
            shards.push(ShardReader::new(ShardPosition { views: blank.views.clone(), ..saved }));
        }
        let names = [&blank.views[..], &blank.folds].concat();
        if shards.is_empty() {
            engine
                .registrar()
                .flag_those_older_than_the_stream(&names, crate::feed::split_arn(&stream.arn).1)
                .await?;
        }
        for name in &names {
            warn_unless_live(engine, name).await?;
        }
        Ok(Self { engine, config, stream, blank, shards, next_listing: Instant::now(), is_closed: false })
    }

    pub fn is_idle(&self) -> bool {
        self.next_listing > Instant::now()
            && self.shards.iter().all(|shard| shard.is_idle() || !self.is_ready(shard))
    }

    pub fn halted_shards(&self) -> u64 {
        self.shards.iter().filter(|shard| shard.is_halted()).count() as u64
    }

    /// A parent is read to its end before its children.
    fn is_ready(&self, shard: &ShardReader) -> bool {
        let is_open_parent = |other: &ShardReader| {
            Some(&other.position.shard) == shard.parent.as_ref() && !other.position.has_ended
        };
        !shard.position.has_ended && !self.shards.iter().any(is_open_parent)
    }

    /// Takes one page from each shard that is ready.
    pub async fn poll(&mut self, totals: &mut Totals) -> Result<()> {
        if self.next_listing <= Instant::now() {
            self.list(totals).await?;
        }
        let ready: Vec<_> = self.shards.iter().map(|shard| self.is_ready(shard)).collect();
        let context = Context { engine: self.engine, stream: &self.stream };
        let mut readers: Vec<_> = self
            .shards
            .iter_mut()
            .zip(ready)
            .filter_map(|(shard, is_ready)| is_ready.then_some(shard))
            .collect();
        // Pages are read at once but applied in turn, since shards would only fight over the same rows.
        for chunk in readers.chunks_mut(16) {
            let pages =
                futures_util::future::join_all(chunk.iter_mut().map(|shard| shard.read(context))).await;
            for (shard, page) in chunk.iter_mut().zip(pages) {
                shard.apply(context, page?, totals).await?;
                if shard.position.has_ended {
                    self.next_listing = Instant::now();
                }
            }
        }
        Ok(())
    }

    async fn forget_shards(
        &mut self,
        is_gone: impl Fn(&ShardPosition) -> bool,
        totals: &mut Totals,
    ) -> Result<()> {
        let context = Context { engine: self.engine, stream: &self.stream };
        while let Some(gone) = self.shards.iter().position(|reader| is_gone(&reader.position)) {
            let position = &self.shards[gone].position;
            if !position.has_ended || position.stream_arn != self.stream.arn {
                let reason = "a shard is gone or its stream was replaced, and changes may not have been read";
                context.report_gap(position, reason, totals).await?;
            }
            self.engine.registry.remove_position(position).await?;
            self.shards.swap_remove(gone);
        }
        Ok(())
    }

    async fn list(&mut self, totals: &mut Totals) -> Result<()> {
        if self.is_closed && self.shards.iter().all(|shard| shard.position.has_ended) {
            self.stream = latest_stream(self.config, &self.blank.table).await?;
            self.blank.stream_arn.clone_from(&self.stream.arn);
        }
        let (listed, is_closed) = self.stream.shards().await?;
        // These go first, since a new stream may use the same names for its shards.
        let arn = self.stream.arn.clone();
        self.forget_shards(|position| position.stream_arn != arn, totals).await?;
        let context = Context { engine: self.engine, stream: &self.stream };
        let knows = |shards: &[ShardReader], id: &str| shards.iter().any(|shard| shard.position.shard == id);
        let has_history = !self.shards.is_empty();
        for shard in &listed {
            if !knows(&self.shards, &shard.id) {
                let parent =
                    shard.parent.as_ref().filter(|parent| !listed.iter().any(|other| other.id == **parent));
                if has_history && parent.is_some_and(|parent| !knows(&self.shards, parent)) {
                    context
                        .report_gap(&self.blank, "a whole shard left the stream before it was read", totals)
                        .await?;
                }
                let position = ShardPosition {
                    shard: shard.id.clone(),
                    reached: Some(self.engine.records.env.now().as_millisecond()),
                    ..self.blank.clone()
                };
                self.engine.registry.save_position(&position).await?;
                self.shards.push(ShardReader::new(position));
            }
            let reader = self.shards.iter_mut().find(|reader| reader.position.shard == shard.id);
            if let Some(reader) = reader {
                // Its last sequence number is no sign: a listing may lack it, and emulators give one for open
                // shards.
                let has_child = listed.iter().any(|other| other.parent.as_ref() == Some(&shard.id));
                (reader.parent, reader.is_closed) = (shard.parent.clone(), has_child || is_closed);
            }
        }
        self.forget_shards(|position| listed.iter().all(|shard| shard.id != position.shard), totals).await?;
        (self.is_closed, self.next_listing) = (is_closed, Instant::now() + LISTING_PAUSE);
        Ok(())
    }
}
