//! A stage in its author's terms. The planner numbers the columns of hidden stages, and forgets declared types.
//! This follows each column back to the table that it comes from, to name it and to give it its type.

use std::sync::Arc;

use super::branch::{Action, Branch};
use super::carried::EXISTS;
use super::expr::Expr;
use super::function::Function;
use super::logical::{GROUPING_SETS, built_in};
use super::readable::{ITS_KEY, identifier, readable};
use super::select::{Rows, Select};
use super::shape::Field;
use super::stage::Stage;
use super::view::ViewDef;
use crate::projection::is_internal;
use crate::value::Map;
use crate::{Item, Text};

/// A stage of a SQL view.
pub(crate) struct Outline {
    pub stage: ViewDef,
    pub(super) plan: Arc<Stage>,
    /// For each branch, the stages that it reads: the left one, and any right one.
    pub(super) inputs: Vec<(Arc<Outline>, Option<Arc<Outline>>)>,
    /// Each stored column's name in the store, and what it is called for people.
    pub(super) columns: Map<Text, Field>,
}

/// One way in which a stage gets items, with what their columns stand for.
#[derive(Clone, Copy)]
pub(crate) struct Way<'a> {
    pub(super) outline: &'a Outline,
    /// Its expressions are in terms of this way's items.
    pub(super) plan: &'a Stage,
    /// These are `None` for a table's items.
    pub branch: Option<&'a Branch>,
    pub left: Option<&'a Outline>,
    pub right: Option<&'a Outline>,
}

/// The outlines of those stages that are in SQL and read only such. Each must come after those that it reads.
pub(crate) fn outlines(stages: impl IntoIterator<Item = ViewDef>) -> Vec<Arc<Outline>> {
    let mut all = indexmap::IndexMap::new();
    for stage in stages {
        let input = |branch: &Branch| {
            let right =
                branch.lookup().map_or(Some(None), |lookup| all.get(&lookup.right).cloned().map(Some));
            all.get(branch.left()).cloned().zip(right)
        };
        let inputs: Option<Vec<_>> = stage.branches.iter().map(input).collect();
        if let Some((plan, inputs)) = stage.plan.clone().zip(inputs) {
            let mut outline = Outline { stage, plan, inputs, columns: Map::default() };
            outline.columns = outline.describe_columns();
            all.entry(outline.stage.name.clone()).or_insert(Arc::new(outline));
        }
    }
    all.into_values().collect()
}

impl Outline {
    /// At least one, in the order of the stage's branches.
    pub fn ways(&self) -> Vec<Way<'_>> {
        let of_a_table = Way { outline: self, plan: &self.plan, branch: None, left: None, right: None };
        let branches = self.stage.branches.iter().zip(&self.inputs).map(|(branch, (left, right))| Way {
            plan: branch.stage.as_deref().unwrap_or(&self.plan),
            branch: Some(branch),
            left: Some(left),
            right: right.as_deref(),
            ..of_a_table
        });
        if self.inputs.is_empty() { vec![of_a_table] } else { branches.collect() }
    }

    pub(super) fn first_way(&self) -> Way<'_> {
        self.ways().swap_remove(0)
    }

    /// This stage and all that feed it, directly or not, each after those that it reads.
    pub fn with_upstream(&self) -> Vec<&Self> {
        fn add<'a>(outline: &'a Outline, all: &mut Vec<&'a Outline>) {
            if all.iter().all(|known| known.stage.name != outline.stage.name) {
                let inputs = outline.inputs.iter().flat_map(|(left, right)| [left].into_iter().chain(right));
                inputs.for_each(|input| add(input, all));
                all.push(outline);
            }
        }
        let mut all = Vec::new();
        add(self, &mut all);
        all
    }

    pub fn has_a_row_for_each_item(&self) -> bool {
        matches!(self.plan.select.rows, Rows::Items)
    }

    /// Whether it only puts the results of earlier stages side by side, so that each group has just a few inputs.
    pub fn merges_results(&self) -> bool {
        let has_results = |left: &Self| left.stage.is_hidden() && !left.has_a_row_for_each_item();
        let is_spread = self.inputs.iter().any(|(left, _)| left.stage.spread.is_some());
        is_spread
            || (self.inputs.len() > 1
                && self.inputs.iter().all(|(left, right)| has_results(left) && right.is_none()))
    }

    /// What kind of rows it makes, and the aggregates that those have.
    pub fn select(&self) -> &Select {
        &self.plan.select
    }

    fn describe_columns(&self) -> Map<Text, Field> {
        let way = self.first_way();
        let describe = |(index, (name, expr)): (usize, &(Text, Expr))| {
            let label = if self.stage.is_hidden() { way.text(expr) } else { name.to_string() };
            (
                name.clone(),
                self.field(label, |plan| plan.select.columns.get(index).map(|(_, expr)| expr.clone())),
            )
        };
        way.plan.select.columns.iter().enumerate().map(describe).collect()
    }

    /// A stored row as people should see it.
    pub fn shown(&self, row: &Item) -> Item {
        let is_a_key = |name: &str| self.columns.get(name).is_some_and(|field| field.name == ITS_KEY);
        let is_the_planners = |name: &str| self.stage.is_hidden() && (name == EXISTS || is_a_key(name));
        let is_shown = |name: &str| !is_internal(name) && !is_the_planners(name);
        let declared = self.plan.select.columns.iter().map(|(name, _)| &**name);
        let names = indexmap::IndexSet::<_>::from_iter(declared.chain(row.iter().map(|(name, _)| name)));
        let values: Map<_, _> = row.iter().collect();
        let column = |name: &str| {
            let label = self.columns.get(name).map_or(name, |field| &field.name);
            (label.to_owned(), values.get(name).map(|value| (*value).clone()).unwrap_or_default())
        };
        Item::from_iter(indexmap::IndexMap::<_, _>::from_iter(
            names.into_iter().filter(|name| is_shown(name)).map(column),
        ))
    }
}

impl Way<'_> {
    pub(super) fn text(self, expr: &Expr) -> String {
        readable(expr, &|leaf| self.name(leaf))
    }

    fn name(self, leaf: &Expr) -> String {
        let of_row =
            |outline: Option<&Outline>, name: &Text| match outline.filter(|row| row.stage.is_hidden()) {
                Some(_) if name == EXISTS => "EXISTS (...)".into(),
                hidden => (hidden.and_then(|outline| outline.columns.get(name)))
                    .map_or_else(|| identifier(name), |field| field.name.clone()),
            };
        match leaf {
            Expr::Path(name, _) => of_row(self.left, name),
            Expr::Column(column) if column.name == built_in::NOW => "now()".into(),
            Expr::Column(column) => match self.list_of(leaf) {
                Some(alias) if alias == GROUPING_SETS => "grouping".into(),
                Some(alias) if column.name == built_in::POSITION => format!("position in {alias}"),
                Some(alias) => identifier(alias),
                None => of_row(self.right, &column.name),
            },
            Expr::Key { .. } => match self.plan.select.of_the_item(leaf) {
                Expr::Key { .. } => String::new(),
                part => self.text(part),
            },
            Expr::Aggregate { index, .. } => match self.plan.select.aggregates.get(*index) {
                // A standard deviation is stored as its square.
                Some(call) if call.function.is_variance() => format!("the variance for {}", call.label),
                call => call.map(|call| call.label.clone()).unwrap_or_default(),
            },
            Expr::Literal(_) | Expr::Call(..) => String::new(),
        }
    }

    /// The alias of the list that a column is the element or the position of.
    pub(super) fn list_of(&self, leaf: &Expr) -> Option<&Text> {
        let Expr::Column(column) = leaf else { return None };
        self.branch?.actions.iter().find_map(|action| match action {
            Action::Unnest(unnest) if unnest.relation == column.relation => Some(&unnest.alias),
            _ => None,
        })
    }

    /// What an item must meet, one by one.
    pub fn conditions(self) -> Vec<String> {
        let of_actions =
            self.branch.into_iter().flat_map(|branch| &branch.actions).filter_map(Action::condition);
        let of_a_join = self.branch.and_then(Branch::lookup).map(|lookup| &lookup.condition);
        let all =
            self.plan.filter.iter().chain(of_a_join).chain(of_actions).cloned().flat_map(Expr::conjuncts);
        let is_the_planners =
            |condition: &Expr| *condition == Expr::TRUE || condition.calls(Function::HasKey);
        all.filter(|condition| !is_the_planners(condition)).map(|condition| self.text(&condition)).collect()
    }

    /// The condition that a group must meet to have a row.
    pub fn having(self) -> Option<String> {
        let Rows::Groups { having: Some(having), .. } = &self.plan.select.rows else { return None };
        Some(self.text(having))
    }

    /// What the first part of a row's key is made of. For an index, that is the join's key.
    pub fn first_key(self) -> String {
        self.plan.select.key.first().map(|part| self.text(part)).unwrap_or_default()
    }
}
