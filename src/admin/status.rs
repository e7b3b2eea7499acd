//! How each projection in a store is doing.

use std::collections::BTreeMap;
use std::time::Duration;

use super::backfill::done_so_far;
use super::held::{Held, HeldInputs, HeldState};
use crate::commit::{PendingRecord, Reach};
use crate::projection::{is_hidden, view_of};
use crate::records::Records;
use crate::registry::{Registry, State, StoredClock};
use crate::time::SignedDuration;
use crate::{App, Result};

/// How one projection is doing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// Its name. It is empty for the line that counts records which could not be decoded.
    pub name: String,
    /// If it is a view: the table that it reads, or the first of those that feed it.
    pub table: Option<String>,
    /// Whether its rows can be trusted.
    pub state: State,
    /// Why it is not live.
    pub reason: Option<String>,
    /// How many items or streams an unfinished backfill has done.
    pub backfilled: Option<u64>,
    /// How many changes to the rows that it reads or joins are still to be worked through.
    pub pending: u64,
    /// How many rows those have reached so far, where one reaches many.
    pub pending_rows_done: u64,
    /// How far behind it is. This is known while it is halted, and if `follow` feeds it.
    pub lag: Option<Duration>,
    /// How many inputs hold up their shard. This counts those of the views that it reads.
    pub halted: u64,
    /// How many inputs wait for a redrive. This counts those of the views that it reads.
    pub parked: u64,
    /// How many inputs it declined.
    pub rejected: u64,
    /// How many items have come late.
    pub late: u64,
    /// Its watermark, once that has been advanced.
    pub watermark: Option<crate::time::Timestamp>,
    /// If it uses `now()`: the time that its clock has been moved to.
    pub clock: Option<crate::time::Timestamp>,
    /// Whether workers have queued for one of this view's rows within the last hour. The option `spread` helps.
    pub has_hot_row: bool,
}

const HOT_OF_LATE: SignedDuration = SignedDuration::from_hours(1);

pub(super) async fn status(app: &App, records: &Records, registry: &Registry) -> Result<Vec<Status>> {
    let (catalog, now) = (registry.catalog().await?, records.env.now().as_millisecond());
    let age = |at: i64| Duration::from_millis((now - at).max(0).cast_unsigned());
    // A fold that has only run in Lambda is not in the catalog.
    let mut all: BTreeMap<_, _> =
        app.folds.iter().map(|fold| (fold.name.to_string(), Status::default())).collect();
    for (name, entry) in Vec::from_iter(catalog.live().filter(|(name, _)| !is_hidden(name))) {
        let ((state, reason), mut by_table) = (registry.health_of(&catalog, name).await?, BTreeMap::new());
        // The stages of one table share a scan.
        for (_, stage) in Vec::from_iter(catalog.stages_of(name)) {
            let done = by_table.entry(&stage.table).or_default();
            *done = done_so_far(records, registry, stage.generation).await?.max(*done);
        }
        let backfilled = by_table.into_values().flatten().reduce(u64::saturating_add);
        let (table, watermark) =
            (entry.table.clone(), entry.watermark.and_then(|at| crate::time::at(at).ok()));
        all.insert(name.into(), Status { table, state, reason, backfilled, watermark, ..Status::default() });
    }
    for (name, entry) in Vec::from_iter(
        catalog.replacements().filter(|(name, _)| !is_hidden(name) && catalog.has_only_replacement(name)),
    ) {
        let (state, reason) = registry.health_of(&catalog, &name).await?;
        all.insert(name, Status { table: entry.table.clone(), state, reason, ..Status::default() });
    }
    if catalog.live().any(|(_, entry)| !entry.reads.is_empty()) {
        for (generation, refreshes) in
            PendingRecord::list(records).await?.into_iter().flat_map(|record| record.refreshes)
        {
            let stage = catalog.live().find(|(_, stage)| stage.generation == generation);
            if let Some(status) = stage.and_then(|(stage, _)| all.get_mut(view_of(stage))) {
                status.pending +=
                    refreshes.iter().filter(|refresh| !matches!(refresh.reach, Reach::Written(_))).count()
                        as u64;
                status.pending_rows_done += refreshes.iter().map(|refresh| refresh.done).sum::<u64>();
            }
        }
    }
    let derived = Vec::from_iter(catalog.live().filter(|(_, stage)| !stage.reads.is_empty()));
    let addresses = Vec::from_iter(derived.iter().map(|(_, stage)| StoredClock::address(stage.generation)));
    for ((name, stage), stored) in derived.into_iter().zip(records.get(&addresses).await?) {
        if let Some((status, stored)) = all.get_mut(view_of(name)).zip(stored) {
            status.clock =
                status.clock.into_iter().chain([StoredClock::read(stage.generation, Some(&stored))?]).min();
        }
    }
    let stages = Vec::from_iter(catalog.live().filter(|(_, stage)| stage.is_view()));
    for ((name, _), last) in
        stages.iter().zip(registry.last_hot(stages.iter().map(|(_, stage)| stage.generation)).await?)
    {
        let is_hot = last.is_some_and(|last| records.env.now().duration_since(last) < HOT_OF_LATE);
        all.entry(view_of(name).into()).and_modify(|status| status.has_hot_row |= is_hot);
    }
    for position in registry.shard_positions().await?.iter().filter(|position| !position.has_ended) {
        for name in position.folds.iter().chain(&position.views) {
            all.entry(view_of(name).into())
                .and_modify(|status| status.lag = status.lag.max(position.reached.map(age)));
        }
    }
    let count = |Held { projection, state, made, .. }| {
        let status = all.entry(projection.unwrap_or_default()).or_default();
        match state {
            HeldState::Halted => {
                status.halted += 1;
                status.lag = status.lag.max(made.map(|made| age(made.as_millisecond())));
            }
            HeldState::Parked => status.parked += 1,
            HeldState::Rejected => status.rejected += 1,
            HeldState::Late => status.late += 1,
            HeldState::Discarded => {}
        }
    };
    HeldInputs { records, registry }.each(count).await?;
    let own = all.clone();
    for (name, status) in &mut all {
        for upstream in catalog.with_upstream(name).iter().skip(1).filter_map(|view| own.get(*view)) {
            (status.halted, status.parked) =
                (status.halted + upstream.halted, status.parked + upstream.parked);
            status.lag = status.lag.max(upstream.lag);
        }
    }
    all.retain(|name, status| !name.is_empty() || status.halted + status.parked > 0);
    Ok(all.into_iter().map(|(name, status)| Status { name, ..status }).collect())
}
