//! One shard: its position moves only past records that are committed.

use std::time::Duration;

use tokio::time::Instant;

use crate::cli::output::tell;
use crate::feed::shards::{Read, Start, Stream};
use crate::registry::Flag;
use crate::registry::ShardPosition;
use crate::{Counts, Engine, Error, Result};

/// A shard may answer with empty pages before its records, so one such page proves little.
const EMPTY_PAGES_WHEN_IDLE: u32 = 5;
const RETENTION_MS: i64 = 24 * 3600 * 1000;
/// How often an idle shard's position is saved, to show that it is still being watched.
const HEARTBEAT_MS: i64 = 30_000;

#[derive(Default)]
pub(super) struct Totals {
    pub records: u64,
    pub counts: Counts,
    /// How often records had left the stream before they were read.
    pub gaps: u64,
}

#[derive(Clone, Copy)]
pub(super) struct Context<'a> {
    pub engine: &'a Engine,
    pub stream: &'a Stream,
}

impl Context<'_> {
    pub async fn report_gap(self, position: &ShardPosition, reason: &str, totals: &mut Totals) -> Result<()> {
        let catalog = self.engine.registry.catalog().await?;
        let is_fed = |name: &str| position.views.iter().chain(&position.folds).any(|fed| fed == name);
        for (_, entry) in catalog.live().filter(|(name, _)| is_fed(name)) {
            self.engine.registry.raise(entry.generation, Flag::NeedsRepair, reason).await?;
        }
        tell(
            "warning",
            format_args!("gap in the stream of `{}`: {reason}; run `rowfold repair`", position.table),
        );
        totals.gaps += 1;
        Ok(())
    }
}

pub(super) struct ShardReader {
    pub position: ShardPosition,
    pub parent: Option<String>,
    /// Whether it will get no more records. It is then read to its end, however many pages are empty.
    pub is_closed: bool,
    iterator: Option<String>,
    empty_pages: u32,
    /// How often in a row its next record has failed, and when to try again.
    halted: Option<(u32, Instant)>,
}

impl ShardReader {
    pub fn new(position: ShardPosition) -> Self {
        Self { position, parent: None, is_closed: false, iterator: None, empty_pages: 0, halted: None }
    }

    pub fn is_halted(&self) -> bool {
        self.halted.is_some()
    }

    pub fn is_idle(&self) -> bool {
        self.is_halted() || (!self.is_closed && self.empty_pages >= EMPTY_PAGES_WHEN_IDLE)
    }

    /// `None` while it waits to try a failed record again.
    pub async fn read(&mut self, Context { engine, stream }: Context<'_>) -> Result<Option<Read>> {
        if self.halted.is_some_and(|(_, retry_at)| retry_at > Instant::now()) {
            return Ok(None);
        }
        let ShardPosition { shard, sequence, reached, .. } = &self.position;
        let iterator = match (self.iterator.take(), sequence) {
            (Some(iterator), _) => Some(iterator),
            (None, Some(sequence)) => {
                engine.records.env.retry(|| stream.iterator(shard, Start::After(sequence))).await?
            }
            // Asked for its oldest record, a shard does not say what it has dropped.
            (None, None)
                if reached
                    .is_some_and(|at| engine.records.env.now().as_millisecond() - at > RETENTION_MS) =>
            {
                None
            }
            (None, None) => {
                let gone = || Error::unavailable(format_args!("the shard `{shard}` is gone"));
                Some(
                    engine
                        .records
                        .env
                        .retry(|| stream.iterator(shard, Start::Oldest))
                        .await?
                        .ok_or_else(gone)?,
                )
            }
        };
        let Some(iterator) = iterator else { return Ok(Some(Read::Trimmed)) };
        engine.records.env.retry(|| stream.read(&iterator)).await.map(Some)
    }

    pub async fn apply(
        &mut self,
        context: Context<'_>,
        page: Option<Read>,
        totals: &mut Totals,
    ) -> Result<()> {
        let (engine, mut position) = (context.engine, self.position.clone());
        let (now, mut iterator) = (engine.records.env.now().as_millisecond(), None);
        match page {
            None | Some(Read::Expired) => return Ok(()),
            Some(Read::Trimmed) => {
                context
                    .report_gap(
                        &position,
                        "records were trimmed from the stream before they were read",
                        totals,
                    )
                    .await?;
                (position.sequence, position.reached) = (None, Some(now));
            }
            Some(Read::Records { records, next }) if records.is_empty() => {
                self.empty_pages += 1;
                let is_due = self.is_idle() && position.reached.is_none_or(|at| now - at > HEARTBEAT_MS);
                position.reached = is_due.then_some(now).or(position.reached);
                (position.has_ended, iterator) = (next.is_none(), next);
            }
            Some(Read::Records { records, next }) => {
                let (sequences, inputs): (Vec<_>, Vec<_>) = records.into_iter().unzip();
                let report = engine.apply_batch(inputs).await;
                report.log();
                let done = report.failures().map(|(verdict, _)| verdict.input.unwrap_or(usize::MAX)).min();
                let done =
                    done.map_or(sequences.len(), |first| if first < sequences.len() { first } else { 0 });
                totals.counts += report.counts();
                totals.records += done as u64;
                position.sequence = sequences[..done].last().cloned().or(position.sequence);
                position.reached =
                    report.lag(engine.records.env.now()).map(|lag| now - lag).or(position.reached);
                self.empty_pages = 0;
                self.halted = (done < sequences.len()).then(|| {
                    let failures = self.halted.map_or(0, |(failures, _)| failures + 1);
                    (failures, Instant::now() + Duration::from_millis(500 << failures.min(6)))
                });
                if !self.is_halted() {
                    (position.has_ended, iterator) = (next.is_none(), next);
                }
            }
        }
        if position != self.position {
            engine.registry.save_position(&position).await?;
        }
        (self.position, self.iterator) = (position, iterator);
        Ok(())
    }
}
