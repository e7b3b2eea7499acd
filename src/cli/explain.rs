//! `explain`: how the views in the file run. It needs no store.

use super::Exit;
use super::output::escape;
use super::session::Session;
use crate::app::unknown_projection;
use crate::inspect::{Explanation, explain};
use crate::{App, Item, Result};

pub(super) fn run(session: &Session, app: App, name: Option<&str>) -> Result<Exit> {
    let views = session.sql_views(app)?;
    let picked = views.iter().filter(|view| name.is_none_or(|name| view.stage.name == name));
    let all = Vec::from_iter(picked.map(|view| explain(view)));
    if let Some(name) = name.filter(|_| all.is_empty()) {
        return Err(unknown_projection(name, views.iter().map(|view| &*view.stage.name)));
    }
    if session.options.json {
        session.out.line(serde_json::json!({ "views": all }));
        return Ok(Exit::Done);
    }
    all.iter().for_each(|view| print(session, view));
    session.out.line(
        "The write units are for one change that comes alone and reaches one row of each stage, with small values.\n\
         Changes in a batch share rows, and cost less. `rowfold replay` prices your own feed.",
    );
    Ok(Exit::Done)
}

fn print(session: &Session, Explanation { name, stages, costs, growth }: &Explanation) {
    let line = |text: String| session.out.line(escape(&text));
    line(name.clone());
    for stage in stages {
        line(format!("  {}: {}", stage.name, stage.does));
        stage.conditions.iter().for_each(|condition| line(format!("    where   {condition}")));
        let (pk, sk) = stage.key.split_at(stage.partition.min(stage.key.len()));
        let [pk, sk] = [pk, sk].map(|parts| if parts.is_empty() { "none".into() } else { parts.join(", ") });
        line(format!("    key     partition: {pk}; sort: {sk}"));
        stage.stores.iter().for_each(|stored| line(format!("    stores  {stored}")));
    }
    line(String::new());
    session.out.listing(costs.iter().map(|cost| {
        let units = Item::new().with("write units for a change to", &cost.table);
        units.with("insert", cost.insert).with("edit", cost.edit).with("delete", cost.delete)
    }));
    growth.iter().for_each(|cause| line(format!("It can cost more: {cause}")));
    line(String::new());
}
