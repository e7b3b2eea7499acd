//! Makes the plan of one `CREATE VIEW`: its query, with its rows arranged as its options say.

use sqlparser::ast;

use super::arrange;
use super::clauses::Options;
use super::env::Env;
use super::location::refuse;
use super::query::{Column, Query, SelectList};
use super::rolling::Rolling;
use super::spread;
use crate::plan::{Expr, Node, Plan, Rows, ViewOptions};
use crate::projection::RESERVED_PREFIX;
use crate::{Result, Text};

pub(super) fn plan(view: &ast::CreateView, name: Text, options: &Options, env: Env<'_>) -> Result<Plan> {
    let mut query = env.query(&view.query, true)?;
    query.list.rename(view.columns.iter().map(|column| &*column.name.value), env.words.place("("))?;
    check_names(&query.list)?;
    let rolling = Rolling::of(&query, options);
    check_options(&query, rolling.is_some(), options, env)?;
    let (key, partition_parts) = arrange_key(&mut query, options)?;
    let event_time =
        arrange::event_time(&key, options, rolling.as_ref(), env.words.place("lateness retention"))?;
    let ranking = arrange::ranking(&query, options);
    let (input, mut select) = match rolling {
        Some(rolling) => rolling.into_select(&query.list, options),
        None => match options.spread {
            Some(count) => spread::spread(query.into_select(env)?, count, env)?,
            None => query.into_select(env)?,
        },
    };
    if let Rows::Items = select.rows {
        select.key = key;
    }
    // These go by the changes to a table's items, which the rows of other stages do not show.
    env.words.refuse_any([(
        !input.is_of_a_table() && (options.keep_expired || options.lateness.or(options.retention).is_some()),
        "expired lateness retention",
        "expired, lateness and retention are for a view that reads just one table, with no list, join, subquery, now(), exact percentile, mode or sum(DISTINCT); put them on such a view, and read that",
    )])?;
    let options = ViewOptions {
        partition_parts,
        lateness: options.lateness,
        retention: options.retention,
        event_time,
        keep_expired: options.keep_expired,
        publish: options.publish.clone(),
        queried_by: options.queried_by.clone(),
    };
    // A query that is read twice is bound twice.
    let (mut findings, mut seen) = (env.shared.findings.take(), std::collections::HashSet::new());
    findings.retain(|finding| seen.insert(finding.message.clone()));
    Ok(Plan { name, input, select, ranking, options, findings })
}

fn check_names(list: &SelectList) -> Result<()> {
    let mut names = std::collections::HashSet::new();
    for Column { name, at, .. } in list.shown() {
        let name = name.as_ref().ok_or_else(|| refuse(*at, "this column needs a name; add AS and one"))?;
        if name.starts_with(RESERVED_PREFIX) {
            return Err(refuse(
                *at,
                format_args!("names that start with `{RESERVED_PREFIX}` are reserved; pick another with AS"),
            ));
        }
        if !names.insert(name) {
            return Err(refuse(
                *at,
                format_args!("there are two columns named `{name}`; rename one with AS"),
            ));
        }
    }
    Ok(())
}

/// Refuses options that do not go with the query.
fn check_options(query: &Query, is_rolling: bool, options: &Options, env: Env<'_>) -> Result<()> {
    if options.spread.is_some() {
        spread::check(&query.aggregates, env.words.place("spread"))?;
    }
    env.words.refuse_any([
        (
            options.spread.is_some() && query.groups.is_none(),
            "spread",
            "spread is for totals: the view needs an aggregate or GROUP BY, and no window or LIMIT above that",
        ),
        (
            options.spread.is_some() && (options.keep_expired || options.lateness.or(options.retention).is_some()),
            "spread",
            "spread does not go with expired, lateness or retention",
        ),
        (
            options.keep_expired && query.groups.is_none(),
            "expired",
            "expired = 'keep' is for totals: the view needs an aggregate, and no window",
        ),
        (
            !is_rolling && (options.is_half_open || options.min_readings > 0),
            "window min_readings",
            "window and min_readings are options of a view with just one rolling window",
        ),
    ])
}

/// Puts the row's key in order. Gives that, and how many of its parts make up `pk`.
fn arrange_key(query: &mut Query, options: &Options) -> Result<(Vec<Expr>, Option<usize>)> {
    if let (Node::Windows(last), true, None) =
        (query.input.under_filters(), query.is_plain(), &options.partition)
    {
        return Ok((last.partition_by.clone(), Some(last.partition_by.len())));
    }
    let mut key = query.groups.as_ref().map(|groups| groups.keys.clone()).unwrap_or_default();
    // A bucket goes last, so that a stretch of one group's time is one range of keys.
    key.sort_by_key(|part| part.bucketing().is_some());
    let parts = match &options.partition {
        None => query
            .groups
            .as_ref()
            .map(|_| usize::from(key.first().is_some_and(|part| part.bucketing().is_none()))),
        Some((names, at)) => {
            let leading =
                arrange::partition(names, &query.list, query.groups.as_ref().map(|_| &key[..]), *at)?;
            key.retain(|part| !leading.contains(part));
            key.splice(..0, leading);
            Some(names.len())
        }
    };
    if let Some(groups) = &mut query.groups {
        groups.keys.clone_from(&key);
    }
    Ok((key, parts))
}
