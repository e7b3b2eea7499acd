//! Binds one `CREATE VIEW`, and builds its logical plan.

use sqlparser::ast;
use sqlparser::tokenizer::Location;

use super::arrange;
use super::bind::{Binder, WindowOrder};
use super::clauses::{Clauses, Options};
use super::location::{refuse, start_of};
use super::select_list::{Column, SelectList};
use super::words::Words;
use crate::plan::{Expr, Node, Plan, Projection, ViewOptions, WindowSpec};
use crate::projection::Ranking;
use crate::{Result, Text};

/// A statement whose clauses are each bound, but not yet checked against each other.
struct Query<'a> {
    binder: Binder<'a>,
    options: Options,
    list: SelectList,
    filter: Option<Expr>,
    /// The keys of `GROUP BY`, until [`arrange_key`](Self::arrange_key) makes this the row's key.
    key: Vec<Expr>,
    having: Option<(Expr, Location)>,
    ranking: Option<Ranking>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    Plain,
    Grouped,
    Windowed,
}

pub(super) fn plan(statement: &ast::CreateView, words: Words<'_>, start: Location) -> Result<Plan> {
    let clauses = Clauses::new(statement, words, start)?;
    let (name, table) = (clauses.name.into(), clauses.table.into());
    let mut query = Query::bind(clauses, start)?;
    let form = query.form(words)?;
    let partition_parts = query.arrange_key(form)?;
    let options = ViewOptions {
        key_prefix: if form == Form::Plain { query.key.clone() } else { Vec::new() },
        partition_parts,
        lateness: query.options.lateness,
        retention: query.options.retention,
        event_time: arrange::event_time(
            &query.key,
            &query.options,
            &query.binder,
            words.place("lateness retention"),
        )?,
        keep_expired: query.options.keep_expired,
        publish: query.options.publish.clone(),
        queried_by: query.options.queried_by.clone(),
    };
    let findings = std::mem::take(&mut query.binder.findings);
    Ok(Plan { name, root: query.into_tree(table, form)?, options, findings })
}

impl<'a> Query<'a> {
    fn bind(
        Clauses { qualifier, select, order_by, options, .. }: Clauses<'a>,
        start: Location,
    ) -> Result<Self> {
        let mut binder = Binder::new(qualifier, &select.named_window, start);
        let list = SelectList::bind(&select.projection, &mut binder)?;
        let filter =
            select.selection.as_ref().map(|filter| binder.condition(filter, Some("WHERE"))).transpose()?;
        let key = list.group_keys(&select.group_by, &mut binder)?;
        let having = match &select.having {
            Some(having) => Some((binder.condition(having, None)?, start_of(having, start))),
            None => None,
        };
        let ranking = arrange::ranking(order_by, &list, &options, &mut binder)?;
        Ok(Self { binder, options, list, filter, key, having, ranking })
    }

    /// Refuses clauses and options that do not go together.
    fn form(&self, words: Words<'_>) -> Result<Form> {
        let (options, has_groups) = (&self.options, !self.key.is_empty() || self.having.is_some());
        let form = if self.binder.window.is_some() {
            Form::Windowed
        } else if has_groups || !self.binder.aggregates.is_empty() {
            Form::Grouped
        } else {
            Form::Plain
        };
        if let Some(at) = self.list.wildcard.filter(|_| form != Form::Plain) {
            return Err(refuse(at, "`*` cannot be selected from groups or beside windows; list the columns"));
        }
        let checks = [
            (
                options.keep_expired && form != Form::Grouped,
                "expired",
                "expired = 'keep' is for totals: the view needs an aggregate, and no window",
            ),
            (
                form == Form::Windowed && (has_groups || options.partition.is_some()),
                if has_groups { "GROUP HAVING" } else { "partition" },
                "a view with windows is divided by their PARTITION BY alone",
            ),
            (
                form != Form::Windowed && (options.is_half_open || options.min_readings > 0),
                "window min_readings",
                "window and min_readings are options of a view with windows",
            ),
        ];
        words.refuse_any(checks).map(|()| form)
    }

    /// Puts the row's key in order, and gives how many of its parts make up `pk`.
    fn arrange_key(&mut self, form: Form) -> Result<usize> {
        if let Some(window) = &self.binder.window {
            self.key.clone_from(&window.partition_by);
            return Ok(self.key.len());
        }
        // A bucket goes last, so that a stretch of one group's time is one range of keys.
        self.key.sort_by_key(|part| part.bucketing().is_some());
        let Some((names, at)) = &self.options.partition else {
            let starts_with_a_value = self.key.first().is_some_and(|part| part.bucketing().is_none());
            return Ok(usize::from(form == Form::Plain || starts_with_a_value));
        };
        let leading =
            arrange::partition(names, &self.list, (form == Form::Grouped).then_some(&self.key), *at)?;
        self.key.retain(|part| !leading.contains(part));
        self.key.splice(..0, leading);
        Ok(names.len())
    }

    fn into_tree(self, table: Text, form: Form) -> Result<Node> {
        let Self {
            binder: Binder { aggregates, window, .. },
            options,
            list,
            filter,
            key,
            having,
            ranking,
            ..
        } = self;
        let (mut columns, mut carried) = (Vec::new(), Vec::new());
        for Column { name, expr, at } in &list.columns {
            let expr = match form {
                Form::Plain => expr.clone(),
                Form::Grouped => above_groups(expr, &key, None, *at)?,
                Form::Windowed => above_windows(expr, &mut carried),
            };
            columns.push((name.clone(), expr));
        }
        let mut node = filtered(Node::Scan { table }, filter);
        if let Some(WindowOrder { partition_by, time }) = window {
            let window = WindowSpec {
                time,
                carried,
                is_half_open: options.is_half_open,
                min_inputs: options.min_readings,
            };
            node = Node::Window { input: node.into(), partition_by, window, aggregates };
        } else if form == Form::Grouped {
            let having =
                having.map(|(having, at)| above_groups(&having, &key, Some(&list), at)).transpose()?;
            node = filtered(Node::Aggregate { input: node.into(), keys: key, aggregates }, having);
        }
        let projection = Projection { columns, has_all_attributes: list.wildcard.is_some() };
        node = Node::Project { input: node.into(), projection };
        Ok(match ranking {
            Some(ranking) => Node::Sort { input: node.into(), ranking },
            None => node,
        })
    }
}

fn filtered(input: Node, condition: Option<Expr>) -> Node {
    match condition {
        Some(condition) => Node::Filter { input: input.into(), condition },
        None => input,
    }
}

/// Restates an expression in terms of a group's keys and aggregates. In `HAVING`, a name may be an alias.
fn above_groups(expr: &Expr, keys: &[Expr], aliases: Option<&SelectList>, at: Location) -> Result<Expr> {
    if let Some(index) = keys.iter().position(|key| key == expr) {
        return Ok(Expr::Key { index, ty: expr.ty() });
    }
    match expr {
        Expr::Call(function, arguments) => {
            let arguments = arguments.iter().map(|argument| above_groups(argument, keys, aliases, at));
            Ok(Expr::Call(*function, arguments.collect::<Result<_>>()?))
        }
        Expr::Path(name, steps) => {
            match aliases.and_then(|list| list.named(name)).filter(|_| steps.is_empty()) {
                Some(column) => above_groups(&column.expr, keys, None, at),
                None => Err(refuse(at, format_args!("`{name}` must be in GROUP BY or inside an aggregate"))),
            }
        }
        _ => Ok(expr.clone()),
    }
}

/// Restates an expression in terms of the windows' results, and adds what it needs of the item to `carried`.
fn above_windows(expr: &Expr, carried: &mut Vec<Expr>) -> Expr {
    match expr {
        Expr::Aggregate { .. } | Expr::Literal(_) => expr.clone(),
        Expr::Call(function, arguments) if expr.has_aggregate() => {
            Expr::Call(*function, arguments.iter().map(|argument| above_windows(argument, carried)).collect())
        }
        _ => {
            carried.push(expr.clone());
            Expr::Key { index: carried.len() - 1, ty: expr.ty() }
        }
    }
}
