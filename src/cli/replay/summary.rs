//! What a replay ends with: its counts, its price on DynamoDB, and a look at the rows.

use std::collections::BTreeMap;
use std::time::Duration;

use indicatif::HumanCount;

use crate::cli::output::{counted, tell};
use crate::cli::price::{Price, by_projection, decimal, dollars, total, units_item};
use crate::cli::rows::preview;
use crate::cli::session::{Session, warn_unless_live};
use crate::cli::warnings::of_an_unread_table;
use crate::store::Bill;
use crate::{Counts, Engine, Item, Report, Result, Text};

#[derive(Default)]
pub(super) struct Totals {
    pub records: u64,
    pub counts: Counts,
    unread: BTreeMap<Text, u64>,
    pub bill: Bill,
}

impl Totals {
    pub fn add(&mut self, records: usize, report: Report) {
        self.records += records as u64;
        self.counts += report.counts();
        report
            .unread_tables
            .into_iter()
            .for_each(|(table, count)| *self.unread.entry(table).or_default() += count);
    }
}

pub(super) async fn print(
    session: &Session,
    engine: &Engine,
    totals: &Totals,
    took: Duration,
    batch_size: u32,
    is_refused: bool,
) -> Result<()> {
    let (out, Counts { applied, duplicate, overtaken, ignored, rejected, parked, failed, edited_events, .. }) =
        (&session.out, totals.counts);
    for (table, count) in &totals.unread {
        tell("warning", of_an_unread_table(table, *count));
    }
    if let count @ 1.. = totals.counts.ordered_by_time {
        let items = counted(count, "item");
        tell(
            "warning",
            format_args!(
                "the changes to {items} were ordered by creation time where that was clear, since their sequence numbers or streams say otherwise, and a replay reads no table; `rowfold verify` checks the rows"
            ),
        );
    }
    if edited_events > 0 {
        tell(
            "warning",
            format_args!(
                "{} edited or removed after being written; folds do not see that",
                counted(edited_events, "event")
            ),
        );
    }
    if rejected + parked + failed > 0 && !matches!(session.config.store, crate::config::Url::Memory) {
        tell("note", "`rowfold parked` lists what is halted, parked, rejected or late");
    }
    if engine.app.has_jobs() && !matches!(session.config.store, crate::config::Url::Memory) {
        tell("note", "a replay stores effects and delivers none; `rowfold jobs work` does");
    }
    for name in engine.app.names() {
        warn_unless_live(engine, name).await?;
    }
    let price = |units| Price { units, records: totals.records };
    let (whole, parts) = (price(total(totals.bill.values())), by_projection(engine, &totals.bill));
    if session.options.json {
        let parts: Item = parts.iter().map(|(name, units)| (name, price(*units).to_item())).collect();
        let estimate = whole.to_item().with("projections", parts);
        let unread: Item = totals.unread.clone().into_iter().collect();
        let summary =
            Item::new().with("store", session.config.store.to_string()).with("records", totals.records);
        let mut summary: Item = summary.into_iter().chain(Item::from_serde(&totals.counts)?).collect();
        summary.insert(
            "consumed",
            session.config.store.table().map(|_| units_item(engine.records.store.consumed())),
        );
        out.line(
            summary
                .with("estimate", estimate)
                .with("unread_tables", unread)
                .with("seconds", decimal(took.as_secs_f64())),
        );
        return Ok(());
    }
    if is_refused && totals.records == 0 {
        return Ok(());
    }
    out.line(format_args!(
        "Replayed {} into {} in {:.1} s",
        counted(totals.records, "record"),
        session.config.store,
        took.as_secs_f64()
    ));
    let outcomes = [
        (applied, "applied"),
        (duplicate, "duplicate"),
        (overtaken, "overtaken"),
        (ignored, "ignored"),
        (rejected, "rejected"),
        (parked, "parked"),
        (failed, "failed"),
    ];
    let outcomes: Vec<_> = outcomes
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, what)| format!("{} {what}", HumanCount(*count)))
        .collect();
    if !outcomes.is_empty() {
        out.line(format_args!(
            "Across {}: {}",
            counted(engine.app.names().count() as u64, "projection"),
            outcomes.join(", ")
        ));
        let million = whole.per_million();
        out.line(format_args!(
            "On DynamoDB, in batches of {}, a million such records take {} read and {} write units (${:.2})",
            HumanCount(batch_size.into()),
            HumanCount(million.read as u64),
            HumanCount(million.write as u64),
            dollars(million),
        ));
        for (name, units) in parts.iter().filter(|_| parts.len() > 1) {
            let million = price(*units).per_million();
            out.line(format_args!(
                "  {name}: {} read and {} write units (${:.2})",
                HumanCount(million.read as u64),
                HumanCount(million.write as u64),
                dollars(million)
            ));
        }
    }
    for name in engine.app.names() {
        preview(session, engine, name, &format!("`rowfold rows {name}` prints them all")).await?;
    }
    Ok(())
}
