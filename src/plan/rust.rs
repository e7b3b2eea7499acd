//! From a [`View`] in Rust to a view that the engine can run.

use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::branch::{Branch, BranchSource, CONTRIBUTIONS};
use super::logical::built_in;
use super::scalar::{MOST_FAN_OUT, too_many_rows};
use super::schema::Schema;
use super::survey::Survey;
use super::view::{Version, ViewDef, ViewInput, join_definitions};
use crate::operator::{Contribution, Mapped, Mapper, Project, Ranked, RustView};
use crate::projection::{
    Hints, Ranking, declared_columns, guarded, hidden_stage, kind_problem, reserved_field,
};
use crate::value::digest;
use crate::{BoxError, Item, Result, Text, Value, View, ViewSpec};

/// An item's contributions share one hidden row, which must also have room for its keys.
const MOST_CONTRIBUTED_BYTES: usize = 350_000;

pub(crate) fn rust_view<V: View>(view: V) -> ViewDef {
    stage(view.into())
}

/// Two stages. A hidden one keeps a row for each item, which lists its contributions. The view's own applies
/// those, in as many commits as they need.
pub(crate) fn rust_view_over<V: View, From: DeserializeOwned + 'static>(
    view: V,
    split: impl Fn(From) -> Result<Vec<V::Item>, BoxError> + Send + Sync + 'static,
) -> Vec<ViewDef> {
    let view = Arc::new(view);
    let (mut own, plain) = (stage(view.clone()), stage(view.clone()));
    let name = hidden_stage(&own.name, 1);
    if own.input.keeps_expired {
        own.problem = Some("a view that splits its items cannot keep expired ones".into());
    }
    own.input.attributes = Some(Vec::new());
    own.branches = vec![Branch {
        source: BranchSource::Rows(name.clone()),
        actions: Vec::new(),
        stage: None,
        surveys: Vec::new(),
    }];
    let mapper = Splitter { view: RustView(view), split: Box::new(move |item| split(item.parse()?)) };
    let hidden = ViewDef {
        name,
        definition: "(split)".into(),
        input: ViewInput { mapper: Box::new(mapper), ..plain.input },
        operator: Box::new(Project),
        schema: Schema::default(),
        publish: None,
        emitter: None,
        problem: None,
        ..plain
    };
    let mut stages = vec![hidden, own];
    join_definitions(&mut stages, std::iter::empty());
    stages
}

type Split<Part> = Box<dyn Fn(&Item) -> Result<Vec<Part>, BoxError> + Send + Sync>;

struct Splitter<V: View> {
    view: RustView<V>,
    split: Split<V::Item>,
}

impl<V: View> Splitter<V> {
    fn contributions(&self, item: &Item) -> Result<Vec<Value>, BoxError> {
        let (parts, mut all) = ((self.split)(item)?, Vec::new());
        if parts.len() > MOST_FAN_OUT {
            return Err(too_many_rows().into());
        }
        for part in parts {
            let mut bytes = Vec::new();
            if let Mapped::Contribution = self.view.contribute(part, &mut bytes)? {
                all.push(Value::Binary(bytes));
            }
        }
        match all.iter().filter_map(Value::as_bytes).map(|bytes| bytes.len() + 1).sum() {
            ..=MOST_CONTRIBUTED_BYTES => Ok(all),
            size => {
                Err(format!("its contributions take {size} bytes, and the limit is {MOST_CONTRIBUTED_BYTES}")
                    .into())
            }
        }
    }
}

impl<V: View> Mapper for Splitter<V> {
    fn map(&self, keys: &Item, item: &Item, out: &mut Vec<u8>) -> Result<Mapped> {
        Ok(match guarded("contribute", || Ok(self.contributions(item)))? {
            Err(error) => Mapped::Rejected(error.to_string()),
            Ok(all) if all.is_empty() => Mapped::Nothing,
            Ok(all) => {
                let row = Item::new().with(built_in::KEYS, keys.clone()).with(CONTRIBUTIONS, all);
                let key = Vec::from_iter(keys.sorted().into_iter().map(|(_, value)| value));
                Contribution::put_key(out, &key, Some(key.len()));
                out.extend_from_slice(&digest(&row));
                Mapped::WholeRow(row)
            }
        })
    }
}

fn stage<V: View>(view: Arc<V>) -> ViewDef {
    let spec = view.spec();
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
        branches: Vec::new(),
        permanent_key: None,
        spread: None,
        unshared_operator: None,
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
        sql: None,
        version: Version::Only,
        plan: None,
        declaration: None,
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
