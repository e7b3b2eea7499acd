//! The write units of one change on DynamoDB, worked out from a view's stages alone.
//!
//! The change comes alone, passes the conditions, and reaches one row of each stage. Its values are small, and
//! its groups are large. An edit alters the values that the view reads, and none that make a key.

use serde::Serialize;

use crate::operator::{AggregateFunction, KEPT_BYTES, Layout, SHARED_KEPT_BYTES};
use crate::plan::{Outline, Rows};
use crate::store::WRITE_UNIT_BYTES;
use crate::value::Map;

/// A write takes this many units in a transaction. A pending record is written in one, and deleted alone.
const WRITE: u64 = 2;
const PENDING: u64 = WRITE + 1;
/// A usual row with its bookkeeping.
const ROW_BYTES: usize = 200;

#[derive(Serialize)]
pub(crate) struct Cost {
    /// Or another view, for a change to one of its rows.
    pub table: String,
    pub insert: u64,
    pub edit: u64,
    pub delete: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Change {
    Insert,
    Edit,
    Delete,
}

/// `stages` are those of one view. A table that several of them read has a line for each, since their
/// conditions mostly take different items.
pub(super) fn costs(stages: &[&Outline]) -> Vec<Cost> {
    let mut sources = indexmap::IndexMap::<_, Vec<&str>>::new();
    for outline in stages {
        if !outline.stage.is_derived() {
            let mut conditions = outline.ways()[0].conditions();
            conditions.retain(|condition| !condition.ends_with(" IS NOT NULL"));
            sources.entry((&outline.stage.table, conditions)).or_default().push(&outline.stage.name);
        }
        for view in outline.stage.views_read() {
            sources.insert((view, Vec::new()), vec![view]);
        }
    }
    let cost = |((table, _), first): (&(&crate::Text, _), &Vec<&str>)| {
        let [insert, edit, delete] =
            [Change::Insert, Change::Edit, Change::Delete].map(|change| of_change(stages, first, change));
        let is_shared = sources.keys().filter(|(other, _)| other == table).count() > 1;
        let table =
            if is_shared { format!("{table}, taken by {}", first.join(" and ")) } else { table.to_string() };
        Cost { table, insert, edit, delete }
    };
    sources.iter().map(cost).collect()
}

/// `first` are the stages that take the item, or else the other view whose row changes.
fn of_change(stages: &[&Outline], first: &[&str], change: Change) -> u64 {
    let is_read = |outline: &Outline| {
        stages.iter().any(|other| other.stage.stages_read().contains(&outline.stage.name.to_string()))
    };
    let (own, later): (Vec<&Outline>, Vec<_>) =
        stages.iter().partition(|outline| first.contains(&&*outline.stage.name));
    let mut changed: Map<&str, Change> = first.iter().map(|name| (*name, change)).collect();
    let mut units = 0;
    if !own.is_empty() {
        let leaves_work = own.iter().any(|outline| is_read(outline) || has_members(outline));
        units += WRITE + if leaves_work { PENDING } else { 0 };
    }
    for outline in own {
        units += of_rows(outline, change, is_read(outline));
        changed.insert(&outline.stage.name, seen_by_readers(outline, change));
    }
    for outline in later {
        let Some(change) = outline.stage.stages_read().iter().find_map(|read| changed.get(&**read).copied())
        else {
            continue;
        };
        // Its commit has an entry of its own, and always leaves the work of checking it.
        units += WRITE + PENDING + of_rows(outline, change, is_read(outline));
        changed.insert(&outline.stage.name, seen_by_readers(outline, change));
    }
    units
}

fn has_members(outline: &Outline) -> bool {
    let select = outline.select();
    !matches!(select.rows, Rows::Items | Rows::Groups { .. })
        || select.aggregates.iter().any(|call| call.function.is_extreme())
}

fn seen_by_readers(outline: &Outline, change: Change) -> Change {
    if matches!(outline.select().rows, Rows::Items | Rows::Windows(_)) { change } else { Change::Edit }
}

/// The row, its side state, its copy and its message.
fn of_rows(outline: &Outline, change: Change, is_read: bool) -> u64 {
    let (stage, select) = (&outline.stage, outline.select());
    // An edit moves a record that is filed under its value.
    let moved = |change| if change == Change::Edit { 2 } else { 1 };
    // The derived row is written by a later commit, together with the hidden one.
    let derived_row = 2 * WRITE + if is_read { PENDING } else { 0 };
    let side_state = match &select.rows {
        Rows::Items => 0,
        Rows::Groups { .. } if outline.merges_results() => 0,
        Rows::Groups { .. } => {
            let has_records = |function: AggregateFunction| {
                function.is_extreme() || function == AggregateFunction::CountDistinct
            };
            let count = |is_counted: fn(AggregateFunction) -> bool| {
                select.aggregates.iter().filter(|call| is_counted(call.function)).count()
            };
            // The best values of each extreme are on the row itself, and take it past 1 KB.
            let shared = select.shared_extremes().len();
            let alone = count(AggregateFunction::is_extreme) - 2 * shared;
            let larger_row = (ROW_BYTES + alone * KEPT_BYTES + shared * SHARED_KEPT_BYTES) / WRITE_UNIT_BYTES;
            ((count(has_records) - shared) as u64 * moved(change) + larger_row as u64) * WRITE
        }
        Rows::Percentiles => moved(change) * WRITE + derived_row,
        Rows::Windows(window) if window.layout == Layout::Rolling && change == Change::Delete => 2 * WRITE,
        Rows::Windows(_) => WRITE + derived_row,
    };
    let copy = stage.schema.ranking.as_ref().map_or(0, |_| moved(seen_by_readers(outline, change)) * WRITE);
    WRITE + side_state + copy + stage.publish.as_ref().map_or(0, |_| PENDING)
}

/// What these figures leave out for this view.
pub(super) fn growth(stages: &[&Outline]) -> Vec<String> {
    let branches = || stages.iter().flat_map(|outline| &outline.stage.branches);
    let all = [
        (
            branches().any(|branch| branch.lookup().is_some()),
            "a join writes an entry and a row for each match of the item that changes",
        ),
        (branches().any(|branch| branch.fans_out()), "a list writes a row for each element that changes"),
        (
            stages.iter().any(|outline| matches!(outline.select().rows, Rows::Windows(_))),
            "a window rewrites each row whose result changes",
        ),
        (branches().any(|branch| branch.clock().is_some()), "a row is rewritten when the clock passes it"),
    ];
    all.into_iter().filter(|(applies, _)| *applies).map(|(_, sentence)| sentence.into()).collect()
}
