//! What a command says of views that cannot be what their author meant.

use super::output::{counted, tell};
use crate::plan::{Finding, ViewDef};
use crate::projection::view_of;
use crate::records::Cursor;
use crate::store::Segment;
use crate::{Engine, Result, aws};

/// How many items `check` reads from each of these parts of a table.
const SAMPLE: usize = 250;
const SAMPLE_SEGMENTS: u32 = 4;

/// Each view's name, with each thing that its text shows.
pub(super) fn findings(engine: &Engine) -> impl Iterator<Item = (&str, Finding)> {
    engine.app.views.iter().enumerate().flat_map(|(index, view)| {
        let is_a_view = |other: &ViewDef| other.name == view.table && other.table != view.table;
        let reason = format_args!(
            "FROM names `{}`, which is a view further down; move that up, or if a table has that name too, say so with --source {0}=TABLE",
            view.table
        );
        let is_too_early = !view.is_derived() && engine.app.views[index..].iter().any(is_a_view) && !engine.router.is_bound(&view.table);
        let too_early = is_too_early.then(|| Finding::mistake(reason));
        view.findings.iter().cloned().chain(too_early).map(|finding| (view_of(&view.name), finding))
    })
}

pub(super) fn warn_of_the_text(engine: &Engine) {
    findings(engine)
        .for_each(|(name, finding)| tell("warning", format_args!("`{name}`: {}", finding.message)));
}

/// What the items so far have shown, with each view's name. Each thing is given once.
pub(super) fn of_the_items(engine: &Engine) -> impl Iterator<Item = (&str, String)> {
    engine.app.views.iter().flat_map(|view| {
        view.branches
            .iter()
            .flat_map(|branch| &branch.surveys)
            .map(|(_, survey)| survey)
            .chain([&view.survey])
            .flat_map(|survey| survey.take_warnings(1))
            .map(|warning| (view_of(&view.name), warning))
    })
}

pub(super) fn warn_of_the_items(engine: &Engine) {
    of_the_items(engine).for_each(|(name, warning)| tell("warning", format_args!("`{name}`: {warning}")));
}

pub(super) fn of_an_unread_table(table: &str, records: u64) -> String {
    let records = counted(records, "record");
    format!("passed over {records} of `{table}`, which nothing reads; to bind it, add --source NAME={table}")
}

/// Runs the views over some of their tables' items, and says what that shows.
pub(super) async fn warn_of_a_sample(engine: &Engine) -> Result<()> {
    for table in engine.router.tables.iter().filter(|_| engine.upstream.tables.is_some()) {
        let mut items = Vec::new();
        for segment in (0..SAMPLE_SEGMENTS).map(|index| Segment { index, total: SAMPLE_SEGMENTS }) {
            items.extend(
                engine
                    .upstream
                    .scan(&table.real_name, segment, &mut Cursor::Start, SAMPLE)
                    .await?
                    .into_iter()
                    .flatten(),
            );
        }
        for view in table.views.iter().map(|view| &engine.app.views[*view as usize]) {
            let rejections: Vec<_> = items
                .iter()
                .filter_map(|found| Some((&found.keys, view.rejection(&found.keys, &found.item)?)))
                .collect();
            if let Some((keys, reason)) = rejections.first() {
                let (count, sample) = (rejections.len(), counted(items.len() as u64, "item"));
                tell(
                    "warning",
                    format_args!(
                        "`{}` rejects {count} of a sample of {sample}, such as {keys}: {reason}",
                        view_of(&view.name)
                    ),
                );
            }
        }
    }
    warn_of_the_items(engine);
    Ok(())
}

/// Items that a table's TTL deletes leave its views, which surprises those who keep totals.
pub(super) async fn warn_of_ttl(engine: &Engine, client: &aws_sdk_dynamodb::Client) -> Result<()> {
    for table in &engine.router.tables {
        let views = table.views.iter().map(|view| &engine.app.views[*view as usize]);
        let mut names: Vec<_> = views
            .filter(|view| !view.input.keeps_expired)
            .map(|view| format!("`{}`", view_of(&view.name)))
            .collect();
        names.dedup();
        if !names.is_empty() && aws::has_ttl(client, &table.real_name).await? {
            let (table, names) = (&table.real_name, names.join(", "));
            tell(
                "warning",
                format_args!(
                    "`{table}` has a TTL, and the items that it deletes leave {names}; to keep them in totals, add WITH (expired = 'keep')"
                ),
            );
        }
    }
    Ok(())
}

/// How many inputs a projection has rejected, which its rows leave out.
pub(super) async fn rejected(engine: &Engine, name: &str) -> Result<u64> {
    Ok(engine.status().await?.iter().find(|status| status.name == name).map_or(0, |status| status.rejected))
}
