//! From a logical plan to a view that the engine can run. This is where operators are chosen.

use std::sync::Arc;

use super::aggregate::AggregateCall;
use super::definition::definition;
use super::eval::{Scope, passes};
use super::expr::RECORD_TIME;
use super::logical::Plan;
use super::schema::{Schema, key_tests};
use super::stage::{Rows, Stage};
use super::survey::Survey;
use super::timing::Timing;
use super::view::{ViewDef, ViewInput};
use crate::operator::{Aggregate, Frame, Group, Operator, Project, Ranked, Select, Window};
use crate::{Error, Item, Result};

pub(crate) fn compile(mut plan: Plan) -> Result<ViewDef> {
    let findings = std::mem::take(&mut plan.findings);
    let stage = Arc::new(Stage::of(plan)?);
    Ok(ViewDef {
        name: stage.name.clone(),
        table: stage.table.clone(),
        definition: definition(&stage),
        input: input(&stage),
        operator: Ranked::over(operator(&stage), &stage.name, stage.ranking.clone()),
        schema: Schema::of(&stage),
        timing: timing(&stage),
        publish: stage.options.publish.clone(),
        emitter: None,
        problem: None,
        findings,
        survey: Survey::of(&stage),
        correction: correction(&stage),
    })
}

fn correction(stage: &Stage) -> u32 {
    let ranks_times = stage.ranking.iter().flat_map(|ranking| &ranking.by).any(|rank| rank.is_time);
    u32::from(ranks_times || stage.has_implicit_calls())
}

fn input(stage: &Arc<Stage>) -> ViewInput {
    let attributes = stage.attributes();
    ViewInput {
        uses_record_time: attributes.iter().any(|name| name == RECORD_TIME),
        attributes: (!stage.projection.has_all_attributes).then_some(attributes),
        key_tests: key_tests(stage.filter.as_ref()),
        keeps_expired: stage.options.keep_expired,
        prepare: None,
        mapper: Box::new(stage.clone()),
    }
}

fn operator(stage: &Arc<Stage>) -> Box<dyn Operator> {
    let calls = stage.aggregates.iter();
    match &stage.rows {
        Rows::Items => Box::new(Project),
        Rows::Groups { .. } => {
            let aggregate =
                |call: &AggregateCall| Aggregate { function: call.function, label: call.label.clone() };
            Box::new(Group {
                aggregates: calls.map(aggregate).collect(),
                select: select(stage.clone()),
                has_key: !stage.key.is_empty(),
            })
        }
        Rows::Windows(window) => Box::new(Window {
            view: stage.name.clone(),
            frames: calls
                .map(|call| Frame { function: call.function, width: call.width.unwrap_or(0) })
                .collect(),
            carried: window.carried.len(),
            is_half_open: window.is_half_open,
            min_inputs: window.min_inputs,
            select: select(stage.clone()),
        }),
    }
}

/// `HAVING`, and then the SELECT list.
fn select(stage: Arc<Stage>) -> Select {
    Box::new(move |keys, aggregates| {
        let having = if let Rows::Groups { having } = &stage.rows { having.as_ref() } else { None };
        let (scope, mut row) = (Scope::Results { keys, aggregates }, Item::new());
        if passes(having, scope).map_err(Error::poison)? {
            stage.project(scope, &mut row).map_err(Error::poison)?;
        }
        Ok(row)
    })
}

fn timing(Stage { options, rows, .. }: &Stage) -> Option<Timing> {
    let reach = Some(options.event_time.as_ref()?.reach).filter(|_| !matches!(rows, Rows::Items));
    Some(Timing { lateness: options.lateness.unwrap_or(0), retention: options.retention, reach })
}
