//! From a logical plan to a view that the engine can run. This is where operators are chosen.

use std::sync::Arc;

use super::aggregate::AggregateCall;
use super::branch::Branch;
use super::definition::definition;
use super::eval::{Scope, passes};
use super::expr::{Expr, RECORD_TIME};
use super::logical::{Plan, StoredView};
use super::lower::{Lowered, LoweredStage, lower};
use super::schema::{Schema, key_tests};
use super::select::Rows;
use super::stage::Stage;
use super::survey::Survey;
use super::timing::Timing;
use super::view::{Version, ViewDef, ViewInput, join_definitions};
use crate::operator::{
    Aggregate, AggregateFunction, Frame, Group, Operator, Percentiles, Project, Ranked, Select, Versions,
    Window,
};
use crate::projection::is_internal;
use crate::{Error, Item, Key, Number, Result, Text};

/// A view's stages, and what a later query needs to read it.
pub(crate) fn compile(plan: Plan) -> Result<(Vec<ViewDef>, StoredView)> {
    let (select, table) = (plan.select.clone(), plan.input.table().cloned().unwrap_or_default());
    let (name, Lowered { stages, views, findings }) = (plan.name.clone(), lower(plan)?);
    let mut stages: Vec<_> = stages.into_iter().map(of_stage).collect();
    join_definitions(&mut stages, views.iter().map(|view| &*view.digest));
    let mut digest = String::new();
    if let Some(own) = stages.last_mut() {
        (own.findings, digest) = (findings, own.digest());
    }
    let typed = |(name, expr): &(Text, Expr)| (name.clone(), expr.ty());
    let shown =
        |key: &Expr| Some((select.column_showing(key).filter(|name| !is_internal(name))?.clone(), key.ty()));
    let unique = select
        .key
        .iter()
        .map(shown)
        .collect::<Option<_>>()
        .filter(|_| matches!(select.rows, Rows::Groups { .. }));
    let (columns, is_open) = (select.shown_columns().map(typed).collect(), select.all_of.is_some());
    Ok((stages, StoredView { name, table, digest, columns, is_open, unique }))
}

fn of_stage(LoweredStage { stage, branches }: LoweredStage) -> ViewDef {
    let branch = |(source, actions, stage)| Branch::new(source, actions, stage);
    let (stage, branches) = (Arc::new(stage), Vec::from_iter(branches.into_iter().map(branch)));
    let permanent =
        if let Rows::Groups { permanent, .. } = &stage.select.rows { permanent.as_ref() } else { None };
    let pairs = stage.select.shared_extremes();
    let ranked = |pairs: &[_]| Ranked::over(operator(&stage, pairs), &stage.name, stage.ranking.clone());
    ViewDef {
        name: stage.name.clone(),
        table: stage.table.clone(),
        definition: definition(&stage, &branches),
        input: input(&stage),
        branches,
        operator: ranked(&pairs),
        unshared_operator: (!pairs.is_empty()).then(|| ranked(&[])),
        permanent_key: permanent
            .map(|parts| Key { parts: parts.clone(), partition: Some(stage.partition_parts) }),
        spread: stage.select.spread(),
        schema: Schema::of(&stage),
        timing: timing(&stage),
        publish: stage.options.publish.clone(),
        emitter: None,
        problem: None,
        findings: Vec::new(),
        survey: Survey::of(&stage),
        correction: correction(&stage),
        sql: None,
        version: Version::Only,
        plan: Some(stage),
        declaration: None,
    }
}

fn correction(stage: &Stage) -> u32 {
    let ranks_times = stage.ranking.iter().flat_map(|ranking| &ranking.by).any(|rank| rank.is_time);
    u32::from(ranks_times || stage.has_implicit_calls())
}

fn input(stage: &Arc<Stage>) -> ViewInput {
    let attributes = stage.attributes();
    ViewInput {
        uses_record_time: attributes.iter().any(|name| name == RECORD_TIME),
        attributes: (!stage.needs_all_attributes()).then_some(attributes),
        key_tests: key_tests(stage.filter.as_ref()),
        keeps_expired: stage.options.keep_expired,
        prepare: None,
        mapper: Box::new(stage.clone()),
    }
}

fn operator(stage: &Arc<Stage>, shared_extremes: &[(usize, usize)]) -> Box<dyn Operator> {
    let calls = stage.select.aggregates.iter();
    match &stage.select.rows {
        Rows::Items if stage.identity.is_some() => Box::new(Versions),
        Rows::Items => Box::new(Project),
        Rows::Groups { permanent, .. } => {
            let aggregate = |(index, call): (usize, &AggregateCall)| Aggregate {
                function: call.function,
                label: call.label.clone(),
                answered_by: shared_extremes.iter().find(|pair| pair.1 == index).map(|pair| pair.0),
                answers: shared_extremes.iter().any(|pair| pair.0 == index),
            };
            Box::new(Group {
                aggregates: calls.enumerate().map(aggregate).collect(),
                select: select(stage.clone()),
                permanent: permanent.clone(),
            })
        }
        Rows::Percentiles => {
            let fraction = |call: &AggregateCall| {
                if let AggregateFunction::Percentile(fraction) = call.function {
                    Some(fraction)
                } else {
                    None
                }
            };
            Box::new(Percentiles {
                view: stage.name.clone(),
                fractions: calls.filter_map(fraction).collect(),
                select: select(stage.clone()),
            })
        }
        Rows::Windows(window) => Box::new(Window {
            view: stage.name.clone(),
            layout: window.layout,
            cut: window.cut,
            calls: calls
                .filter_map(|call| Some((call.function, frame(call.frame.clone()?, window.is_half_open))))
                .collect(),
            carried: window.carried.len(),

            min_inputs: window.min_inputs,
            select: select(stage.clone()),
        }),
    }
}

/// A half-open frame starts a microsecond later, but always has the row's peers.
fn frame(frame: Frame, is_half_open: bool) -> Frame {
    let start =
        frame.start.map(|start| if is_half_open { (start + 1.into()).min(Number::ZERO) } else { start });
    Frame { start, ..frame }
}

/// `HAVING`, and then the SELECT list.
fn select(stage: Arc<Stage>) -> Select {
    Box::new(move |keys, aggregates| {
        let having =
            if let Rows::Groups { having, .. } = &stage.select.rows { having.as_ref() } else { None };
        let (scope, mut row) = (Scope::Results { keys, aggregates }, Item::new());
        if passes(having, scope).map_err(Error::poison)? {
            stage.project(scope, &mut row).map_err(Error::poison)?;
        }
        Ok(row)
    })
}

fn timing(Stage { options, select, .. }: &Stage) -> Option<Timing> {
    let reach = Some(options.event_time.as_ref()?.reach).filter(|_| !matches!(select.rows, Rows::Items));
    Some(Timing { lateness: options.lateness.unwrap_or(0), retention: options.retention, reach })
}
