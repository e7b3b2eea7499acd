//! What `dev` prints after each save.

use serde_json::json;

use crate::Result;
use crate::cli::output::{counted, escape};
use crate::cli::page::{Problem, Shown, Warning};
use crate::cli::rows::preview;
use crate::cli::session::Session;
use crate::read::Order;

/// How many rejections are spelled out. The page has more.
const MOST_TOLD: usize = 5;

/// `records` is how many the views were run over.
pub(super) async fn print(session: &Session, shown: &Shown, records: u64) -> Result<()> {
    let Shown { engine, problem, warnings, .. } = shown;
    let line = |text: String| session.out.line(escape(&text));
    if session.options.json {
        let mut views = Vec::new();
        for status in
            engine.status().await?.into_iter().filter(|status| problem.is_none() && !status.name.is_empty())
        {
            let rows = engine.reader().list(&status.name, usize::MAX, Order::ByKey).await?.count;
            views.push(json!({ "name": status.name, "rows": rows, "rejected": status.rejected, "parked": status.parked }));
        }
        session
            .out
            .line(json!({ "problem": problem, "warnings": warnings, "records": records, "views": views }));
        return Ok(());
    }
    line(String::new());
    if let Some(Problem { message, line: number, column, source }) = problem {
        line(format!("error: {message}"));
        if let Some(((number, column), source)) = number.zip(*column).zip(source.as_ref()) {
            let source = source.replace('\t', " ");
            let before = escape(&String::from_iter(source.chars().take(column.saturating_sub(1))));
            line(format!("{number:>5} | {source}"));
            line(format!("      | {}^", " ".repeat(unicode_width::UnicodeWidthStr::width(&*before))));
        }
        return Ok(());
    }
    line(format!("Ran {} over {}", session.views_file().display(), counted(records, "record")));
    for name in engine.app.names() {
        preview(session, engine, name, "the page has them all").await?;
    }
    let (mut held, mut count) = (Vec::new(), 0);
    let take = |one: crate::history::Held| {
        count += 1;
        held.extend((count <= MOST_TOLD).then_some(one));
    };
    engine.each_held(take).await?;
    if count + warnings.len() > 0 {
        line(String::new());
    }
    for one in held {
        let state = crate::cli::held::state_name(one.state);
        line(format!("{state}: `{}`: {}: {}", one.projection.unwrap_or_default(), one.key, one.reason));
    }
    if count > MOST_TOLD {
        line(format!("and {} more, which the page lists", count - MOST_TOLD));
    }
    for Warning { view, message } in warnings {
        line(format!(
            "hint: {}{message}",
            view.as_ref().map(|view| format!("`{view}`: ")).unwrap_or_default()
        ));
    }
    Ok(())
}
