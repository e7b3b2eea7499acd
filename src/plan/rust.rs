//! From a [`View`] in Rust to a view that the engine can run.

use std::sync::Arc;

use super::schema::Schema;
use super::survey::Survey;
use super::view::{ViewDef, ViewInput};
use crate::operator::{Ranked, RustView};
use crate::projection::{Hints, Ranking, declared_columns, kind_problem, reserved_field};
use crate::{Text, View, ViewSpec};

pub(crate) fn rust_view<V: View>(view: V) -> ViewDef {
    let (spec, view) = (view.spec(), Arc::new(view));
    let (emits, fields) = (RustView(view.clone()).emits(), declared_columns::<V::Row>());
    let (definition, problem) = (definition(&spec, emits), problem(&spec, fields.as_deref()));
    let ViewSpec { name, table, keep_expired, columns, queried_by, ranking, publish, .. } = spec;
    ViewDef {
        input: ViewInput {
            attributes: None,
            key_tests: Vec::new(),
            keeps_expired: keep_expired,
            uses_record_time: false,
            prepare: None,
            mapper: Box::new(RustView(view.clone())),
        },
        operator: Ranked::over(Box::new(RustView(view.clone())), &name, ranking.clone()),
        schema: Schema {
            columns: columns.or(fields),
            hints: Hints::of::<V::Row>(queried_by),
            ranking,
            ..Schema::default()
        },
        timing: None,
        emitter: emits.then(|| Box::new(RustView(view)) as _),
        findings: Vec::new(),
        survey: Survey::default(),
        correction: 0,
        name,
        table,
        definition,
        publish,
        problem,
    }
}

/// Stores keep the digest of this text, so it must never change.
fn definition(
    ViewSpec { table, revision, keep_expired, ranking, publish, .. }: &ViewSpec,
    emits: bool,
) -> String {
    let mut parts = vec![
        format!("from {table:?}"),
        format!("revision {revision}"),
        format!("keep-expired {keep_expired}"),
    ];
    parts.extend(ranking.iter().map(ToString::to_string));
    parts.extend(emits.then(|| "emits".into()));
    parts.extend(publish.as_ref().map(|_| "publishes".into()));
    format!("(rust ({}))", parts.join(") ("))
}

fn problem(spec: &ViewSpec, fields: Option<&[Text]>) -> Option<String> {
    let is_field = |name: &str| fields.is_none_or(|fields| fields.iter().any(|field| field == name));
    let is_sound = |ranking: &Ranking| {
        (1..=Ranking::MOST_COLUMNS).contains(&ranking.by.len())
            && ranking.by.iter().all(|rank| is_field(&rank.column))
    };
    let bad_order = spec.ranking.as_ref().filter(|ranking| !is_sound(ranking));
    reserved_field(fields.into_iter().flatten().chain(spec.columns.iter().flatten()))
        .or(bad_order.map(|_| format!("order it by 1 to {} of its row's fields", Ranking::MOST_COLUMNS)))
        .or(spec.publish.as_deref().and_then(kind_problem))
}
