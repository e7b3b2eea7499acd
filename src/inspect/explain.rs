//! How a view runs: its stages, their keys, and what each stores.

use serde::Serialize;

use super::cost::{Cost, costs, growth};
use crate::operator::{AggregateFunction, Layout};
use crate::plan::{Outline, Pairing, Rows, Way};
use crate::projection::view_of;

#[derive(Serialize)]
pub(crate) struct Explanation {
    pub name: String,
    /// The view's own stage is the last.
    pub stages: Vec<StageExplanation>,
    pub costs: Vec<Cost>,
    /// What makes a change cost more than that.
    pub growth: Vec<String>,
}

#[derive(Serialize)]
pub(crate) struct StageExplanation {
    pub name: String,
    pub reads: Vec<String>,
    pub does: String,
    #[serde(rename = "where")]
    pub conditions: Vec<String>,
    pub key: Vec<String>,
    /// How many of the key's values make up `pk`.
    pub partition: usize,
    pub stores: Vec<String>,
}

pub(crate) fn explain(view: &Outline) -> Explanation {
    let name = view.stage.name.to_string();
    let mut stages = view.with_upstream();
    stages.retain(|outline| view_of(&outline.stage.name) == name);
    let of_the_planner = view.stage.findings.iter().filter(|finding| !finding.is_mistake);
    let growth = growth(&stages).into_iter().chain(of_the_planner.map(|finding| finding.message.clone()));
    Explanation {
        stages: stages.iter().map(|outline| of_stage(outline)).collect(),
        costs: costs(&stages),
        growth: growth.collect(),
        name,
    }
}

fn of_stage(outline: &Outline) -> StageExplanation {
    let (stage, shape, ways) = (&outline.stage, outline.shape(), outline.ways());
    let items = indexmap::IndexSet::<_>::from_iter(ways.iter().map(|way| items_of(outline, *way)));
    let conditions = indexmap::IndexSet::<_>::from_iter(ways.iter().flat_map(|way| way.conditions()));
    StageExplanation {
        name: stage.name.to_string(),
        reads: if stage.is_derived() { stage.stages_read() } else { vec![stage.table.to_string()] },
        does: format!("Takes {}, and {}", Vec::from_iter(items).join("; and "), rows_of(outline)),
        conditions: Vec::from_iter(conditions),
        key: shape.key.into_iter().map(|part| part.name).collect(),
        partition: shape.partition,
        stores: stores(outline),
    }
}

fn items_of(outline: &Outline, way: Way<'_>) -> String {
    let Some(branch) = way.branch else { return format!("each item of {}", outline.stage.table) };
    let rows = match branch.lookup().zip(way.left.zip(way.right)) {
        None if branch.clock().is_some() => " with the clock's time".into(),
        None => String::new(),
        Some((lookup, (left, right))) => {
            let how = match lookup.pairing {
                Pairing::Matches => "with each match in",
                Pairing::MatchesOrAlone => "alone, or with each match in",
                Pairing::Alone => "that has no match in",
                Pairing::AnyMatch => "with any match in",
                Pairing::SingleMatch => "with its only match in",
            };
            let [left, right] = [left, right].map(|side| side.ways()[0].first_key());
            let on = match left.is_empty() {
                true => String::new(),
                false if left == right => format!(" by {left}"),
                false => format!(" on {left} = {right}"),
            };
            format!(" {how} {}{on}", lookup.right)
        }
    };
    let lists = if branch.fans_out() { ", once for each element of its list" } else { "" };
    format!("each row of {}{rows}{lists}", branch.left())
}

fn rows_of(outline: &Outline) -> String {
    let select = outline.select();
    let calls = Vec::from_iter(select.aggregates.iter().map(|call| &*call.label)).join(", ");
    match &select.rows {
        Rows::Items => "keeps a row for each".into(),
        Rows::Groups { .. } | Rows::Percentiles if calls.is_empty() => "keeps a row for each group".into(),
        Rows::Groups { .. } | Rows::Percentiles => {
            let having = outline.ways()[0].having().map(|having| format!(", and shows those where {having}"));
            format!("keeps {calls} for each group{}", having.unwrap_or_default())
        }
        Rows::Windows(window) => {
            let cut =
                window.cut.map(|cut| format!(", and keeps the ranks {} to {}", cut.skipped + 1, cut.last));
            format!("works out {calls} in the order of each partition{}", cut.unwrap_or_default())
        }
    }
}

fn stores(outline: &Outline) -> Vec<String> {
    let (stage, select) = (&outline.stage, outline.select());
    let mut all = vec![
        if stage.is_hidden() { "its rows, in the state table" } else { "its rows" }.to_owned(),
        match stage.is_derived() {
            true => "a ledger entry for each row or pair that it takes".into(),
            false => {
                format!("a slot in the ledger entry of each item, which all views of {} share", stage.table)
            }
        },
    ];
    match &select.rows {
        Rows::Items => {}
        Rows::Groups { .. } if outline.merges_results() => {}
        Rows::Percentiles => {
            all.push("a record for each value, in order, and a hidden row for each group".into())
        }
        Rows::Windows(window) => {
            let order = if window.layout == Layout::Rolling { "time" } else { "the window's order" };
            all.push(format!("a record for each input, by {order}, and a hidden row for each partition"));
        }
        Rows::Groups { .. } => all.extend(select.aggregates.iter().filter_map(|call| {
            let kept = match call.function {
                function if function.is_extreme() => {
                    "a record for each value, except the best few, which are on the row"
                }
                AggregateFunction::CountDistinct => "a counter for each different value",
                function if function.keeps_every_value() => "every value, on the row",
                _ => return None,
            };
            Some(format!("for {}: {kept}", call.label))
        })),
    }
    all.extend(stage.schema.ranking.as_ref().map(|_| "a copy of each row, in the order of ORDER BY".into()));
    all.extend(
        stage.publish.as_ref().map(|target| format!("a message for each changed row, until {target} has it")),
    );
    all
}
