//! How each projection in a store is doing.

use std::time::Duration;

use super::HeldState;
use super::backfill::Progress;
use crate::engine::format;
use crate::engine::registry::Flaw;
use crate::{Engine, Result};

/// How one projection is doing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// Its name. It is empty for the line that counts records which could not be decoded.
    pub name: String,
    /// The table that it reads, if it is a view.
    pub table: Option<String>,
    /// Whether its rows can be trusted.
    pub state: State,
    /// Why it is not live.
    pub reason: Option<String>,
    /// How many items or streams an unfinished backfill has done.
    pub backfilled: Option<u64>,
    /// How far behind it is. This is known while it is halted, and if `follow` feeds it.
    pub lag: Option<Duration>,
    /// How many inputs hold up their shard.
    pub halted: u64,
    /// How many inputs wait for a redrive.
    pub parked: u64,
    /// How many inputs it declined.
    pub rejected: u64,
    /// How many items have come late.
    pub late: u64,
    /// Its watermark, once that has been advanced.
    pub watermark: Option<crate::time::Timestamp>,
}

/// Whether a projection's rows can be trusted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum State {
    /// Nothing is known to be wrong.
    #[default]
    Live,
    /// Some of its source has never reached it. Backfill it.
    Incomplete,
    /// Some rows may be wrong. Repair it.
    NeedsRepair,
}

impl std::fmt::Display for State {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Live => "live",
            Self::Incomplete => "incomplete",
            Self::NeedsRepair => "needs repair",
        })
    }
}

impl Engine {
    /// Every projection of the store and of the app, by name.
    pub async fn status(&self) -> Result<Vec<Status>> {
        let (catalog, now) = (self.catalog().await?, self.now().as_millisecond());
        let age = |at: i64| Duration::from_millis((now - at).max(0).cast_unsigned());
        let mut all = std::collections::BTreeMap::<String, Status>::new();
        all.extend(self.app.folds.iter().map(|fold| (fold.name.to_string(), Status::default())));
        for (name, entry) in catalog.live().collect::<Vec<_>>() {
            let (state, reason) = self.state_of(entry.generation).await?;
            let segments = self.partition(&Progress::partition(entry.generation)).await?;
            let done = segments
                .iter()
                .filter_map(|(address, record)| format::decode::<Progress>(address, record).ok());
            let backfilled = done.map(|progress| progress.done).reduce(u64::saturating_add);
            all.insert(
                name.into(),
                Status {
                    table: entry.table.clone(),
                    state,
                    reason,
                    backfilled,
                    watermark: entry.watermark.and_then(|at| crate::time::at(at).ok()),
                    ..Status::default()
                },
            );
        }
        for position in self.shard_positions().await?.iter().filter(|position| !position.has_ended) {
            for name in position.folds.iter().chain(&position.views) {
                all.entry(name.clone())
                    .and_modify(|status| status.lag = status.lag.max(position.reached.map(age)));
            }
        }
        self.each_held(|held| {
            let status = all.entry(held.projection.unwrap_or_default()).or_default();
            match held.state {
                HeldState::Halted => status.halted += 1,
                HeldState::Parked => status.parked += 1,
                HeldState::Rejected => status.rejected += 1,
                HeldState::Late => status.late += 1,
                HeldState::Discarded => {}
            }
            status.lag = status.lag.max(
                held.made.filter(|_| held.state == HeldState::Halted).map(|made| age(made.as_millisecond())),
            );
        })
        .await?;
        all.retain(|name, status| !name.is_empty() || status.halted + status.parked > 0);
        Ok(all.into_iter().map(|(name, status)| Status { name, ..status }).collect())
    }

    /// Repair fills in what is missing too, so it is named first.
    pub(crate) async fn state_of(&self, generation: u64) -> Result<(State, Option<String>)> {
        let marks = self.marks(generation, &Flaw::ALL).await?;
        let mut flaws = marks.iter().zip([State::NeedsRepair, State::Incomplete, State::Incomplete]);
        Ok(flaws
            .find_map(|(seen, state)| Some((state, Some(seen.standing()?.reason.clone()))))
            .unwrap_or_default())
    }
}
