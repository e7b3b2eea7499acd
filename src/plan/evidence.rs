//! What an item gives to a stage, or why it gives nothing, in the terms of the stage's SQL.

use std::borrow::Cow;

use super::branch::{Action, DerivedItem};
use super::eval::{Beside, Input, Scope, passes};
use super::expr::Expr;
use super::logical::built_in;
use super::outline::{Outline, Way};
use super::readable::ITS_KEY;
use super::scalar::elements;
use super::select::Rows;
use crate::operator::{Cut, Layout};
use crate::value::codec::Reader;
use crate::value::{RowKey, decode_parts};
use crate::{Item, Result, Value};

impl Outline {
    /// What a payload holds: an input for each aggregate, or else the row. Empty where it is only a digest.
    pub fn gives(&self, payload: &[u8]) -> Result<Item> {
        let (mut reader, select) = (Reader(payload), &self.plan.select);
        let (way, mut gives) = (self.first_way(), Item::new());
        match &select.rows {
            Rows::Items if self.plan.identity.is_none() => return Ok(Item::new()),
            Rows::Items => return reader.item().map(|row| self.shown(&row)),
            Rows::Groups { .. } | Rows::Percentiles => {}
            Rows::Windows(window) => {
                if window.layout == Layout::Rolling {
                    reader.value()?;
                }
                reader.bytes()?;
                let carried = if let Rows::Windows(own) = &way.plan.select.rows {
                    &own.carried
                } else {
                    &window.carried
                };
                for part in carried {
                    gives.insert(way.text(part), reader.value()?);
                }
                ["TRUE", ITS_KEY].into_iter().for_each(|of_the_planner| drop(gives.remove(of_the_planner)));
            }
        }
        for call in &select.aggregates {
            let (value, mut label) = (call.function.value_of_input(reader.value()?), call.label.clone());
            // Two long calls may be cut to the same label.
            while gives.get(&label).is_some() {
                label.push('.');
            }
            // Where several kinds of item feed one row, each has a part in only some of the aggregates.
            let is_anothers = value.is_null() && self.inputs.len() > 1;
            if !call.function.is_rank() && !is_anothers {
                gives.insert(label, value);
            }
        }
        Ok(gives)
    }

    /// Why a contribution may have no row to show for it.
    pub fn why_no_row(&self) -> Option<String> {
        match &self.plan.select.rows {
            Rows::Windows(window) => window.cut.map(|Cut { skipped, last, .. }| match skipped {
                0 => format!("it is not among the first {last} of its partition"),
                _ => format!("its rank is not from {} to {last}", skipped + 1),
            }),
            _ => self.first_way().having().map(|having| format!("its group does not meet `{having}`")),
        }
    }

    /// For the index of one side of a join, which has no row with the join key of this row of the other side.
    pub fn why_no_partner(&self, row: &RowKey) -> String {
        let (way, table) = (self.first_way(), &self.stage.table);
        let is_implied = |condition: &String| *condition == way.first_key() + " IS NOT NULL";
        let conditions = way.conditions().into_iter().filter(|condition| !is_implied(condition));
        let conditions = String::from_iter(conditions.map(|condition| format!(" and `{condition}`")));
        match decode_parts(&row.pk, "#").first().and_then(Value::as_str).filter(|key| !key.is_empty()) {
            Some(key) => {
                let values =
                    Vec::from_iter(decode_parts(&format!("#{key}"), "#").iter().map(Value::to_string))
                        .join(", ");
                format!(
                    "the join finds nothing of `{table}` with `{}` = {values}{conditions}",
                    way.first_key()
                )
            }
            None => format!("the join finds nothing of `{table}` to match it"),
        }
    }
}

impl Way<'_> {
    /// Why a table's item makes no contribution.
    pub fn why_not_item(self, keys: &Item, item: &Item) -> Option<String> {
        self.unmet(self.plan.filter.as_ref()?, &Input { keys, item, beside: None })
    }

    /// Why an item that comes from other stages' rows makes none. Of a list, the first element stands for all.
    pub fn why_not_derived(self, item: DerivedItem<'_>) -> Option<String> {
        let branch = self.branch?;
        branch.with_input(item, |input| self.first_obstacle(&branch.actions, input))
    }

    /// Why two rows with the same join key are no pair.
    pub fn why_no_pair(self, item: DerivedItem<'_>) -> Option<String> {
        let branch = self.branch?;
        branch.with_input(item, |input| self.unmet(&branch.lookup()?.condition, input))
    }

    fn first_obstacle(self, actions: &[Action], input: &Input<'_>) -> Option<String> {
        match actions.split_first()? {
            (Action::Filter(condition), rest) => {
                self.unmet(condition, input).or_else(|| self.first_obstacle(rest, input))
            }
            (Action::Unnest(unnest), rest) => {
                let first =
                    |list: &Expr| elements(list.eval(Scope::Input(input)).ok()?).ok()?.first().cloned();
                let firsts = Vec::from_iter(unnest.lists.iter().map(first));
                if firsts.iter().all(Option::is_none) && unnest.outer.is_none() {
                    return Some(format!("`{}` has no elements", self.text(unnest.lists.first()?)));
                }
                let named =
                    firsts.into_iter().enumerate().map(|(list, value)| (built_in::unnamed(list), value));
                let columns = Item::from_iter(named).with(built_in::POSITION, 1);
                let beside = Beside { relation: unnest.relation, columns: &columns, before: input.beside };
                self.first_obstacle(rest, &Input { beside: Some(&beside), ..*input })
            }
        }
    }

    /// The first part of a condition that does not hold, with the values that it read.
    fn unmet(self, condition: &Expr, input: &Input<'_>) -> Option<String> {
        let scope = Scope::Input(input);
        let parts = condition.clone().conjuncts();
        let unmet = parts.iter().find(|part| passes(Some(part), scope) != Ok(true))?;
        let mut values = indexmap::IndexSet::new();
        unmet.walk(&mut |leaf| {
            if matches!(leaf, Expr::Path(..) | Expr::Column(_)) {
                values.insert(match leaf.eval(scope).map(Cow::into_owned).unwrap_or_default() {
                    Value::Null => format!("{} is missing or NULL", self.text(leaf)),
                    value => format!("{} is {value}", self.text(leaf)),
                });
            }
        });
        let since = if values.is_empty() { "" } else { ", since " };
        Some(format!("`{}` does not hold{since}{}", self.text(unmet), Vec::from_iter(values).join(" and ")))
    }
}
