//! One `CREATE VIEW` to a view: its columns, its key, and its canonical definition.

use std::fmt::Write;

use sqlparser::ast;
use sqlparser::tokenizer::Location;

use super::aggregate::{Aggregate, Kind};
use super::clauses::{Clauses, Options, refuse_any};
use super::expr::{Expr, PathStep};
use super::function::Function;
use super::lower::{Lowering, start_of};
use super::over::Frame;
use super::rolling::Window;
use super::view::{Query, Shape};
use super::{arrange, refuse};
use crate::projection::{Hints, KeyTest, RECORD_TIME, RESERVED_PREFIX, Ranking, ViewDef};
use crate::{Result, Text, Value};

pub(super) struct Column {
    pub name: Text,
    pub expr: Expr,
    at: Location,
}

pub(super) fn view(statement: &ast::CreateView, start: Location) -> Result<ViewDef> {
    let Clauses { name, table, qualifier, select, order_by, options } = Clauses::new(statement, start)?;
    let (qualifier, windows) = (Some(qualifier), &select.named_window[..]);
    let mut lowering = Lowering {
        qualifier,
        aggregates: Vec::new(),
        windows,
        frame: None,
        at: start,
        scalar_clause: None,
        depth: 0,
    };
    let (columns, wildcard) = columns(select, &mut lowering)?;
    let filter = select.selection.as_ref().map(|filter| lowering.scalar(filter, "WHERE")).transpose()?;
    let mut key = group_by(&select.group_by, &columns, &mut lowering)?;
    let having = select
        .having
        .as_ref()
        .map(|having| Ok((lowering.lower(having)?, start_of(having, start))))
        .transpose()?;
    let ranking = arrange::ranking(order_by, &columns, &options, &mut lowering)?;
    let (is_rolling, has_groups) = (lowering.frame.is_some(), !key.is_empty() || having.is_some());
    let is_grouped = !is_rolling && (has_groups || !lowering.aggregates.is_empty());
    if let Some(at) = wildcard.filter(|_| is_grouped || is_rolling) {
        return Err(refuse(at, "`*` cannot be selected from groups or beside windows; list the columns"));
    }
    refuse_any(
        start,
        [
            (
                options.keep_expired && !is_grouped,
                "expired = 'keep' is for totals: the view needs an aggregate, and no window",
            ),
            (
                is_rolling && (has_groups || options.partition.is_some()),
                "a view with windows is divided by their PARTITION BY alone",
            ),
            (
                !is_rolling && (options.is_half_open || options.min_readings > 0),
                "window and min_readings are options of a view with windows",
            ),
        ],
    )?;

    // A bucket goes last, so that a stretch of one group's time is one range of keys.
    key.sort_by_key(|part| part.bucketing().is_some());
    let partition = match (&lowering.frame, &options.partition) {
        (Some(frame), _) => {
            key.clone_from(&frame.partition);
            key.len()
        }
        (_, Some((names, at))) => {
            lead_key_with(names, &columns, &mut key, is_grouped, wildcard.is_some(), *at)?
        }
        _ => usize::from(!is_grouped || key.first().is_some_and(|part| part.bucketing().is_none())),
    };
    let (timing, clock) = arrange::timing(&key, &options, &lowering, start)?.unzip();
    let Lowering { aggregates, frame, .. } = lowering;
    let series = arrange::series(&key, partition, &columns, &aggregates).filter(|_| is_grouped);
    let key_names = key_names(&key, &columns, partition, is_grouped, is_rolling);
    let kinds = columns
        .iter()
        .filter(|_| wildcard.is_none())
        .map(|column| (column.name.clone(), column.expr.kind(&aggregates)))
        .collect();
    let keeps_members =
        aggregates.iter().any(|aggregate| matches!(aggregate.kind, Kind::Distinct | Kind::Min | Kind::Max));

    let (mut outputs, mut carried) = (Vec::new(), Vec::new());
    for Column { name, expr, at } in &columns {
        let output = if is_grouped {
            over_group(expr, &key, &[], *at)?
        } else if is_rolling {
            carry(expr, &mut carried)
        } else {
            expr.clone()
        };
        outputs.push((name.clone(), output));
    }
    let shape = match frame {
        Some(Frame { time, .. }) => {
            let Options { is_half_open, min_readings, .. } = options;
            Shape::Rolling(Window {
                view: name.into(),
                time,
                aggregates,
                carried,
                is_half_open,
                min_readings,
            })
        }
        None if is_grouped => Shape::Grouped {
            aggregates,
            having: having.map(|(having, at)| over_group(&having, &key, &columns, at)).transpose()?,
        },
        None => Shape::PerItem { all_attributes: wildcard.is_some() },
    };
    let query = Query { filter, columns: outputs, key, partition, shape, clock };
    let reads = attributes_read(&query);
    Ok(ViewDef {
        name: name.into(),
        table: table.into(),
        columns: wildcard.is_none().then(|| columns.into_iter().map(|column| column.name).collect()),
        definition: canonical(&query, table, &options, ranking.as_ref()),
        hints: Hints { kinds, queried_by: options.queried_by },
        keep_expired: options.keep_expired,
        always_has_row: is_grouped && query.key.is_empty(),
        uses_record_time: reads.iter().any(|name| name == RECORD_TIME),
        reads: wildcard.is_none().then_some(reads),
        requires: query.filter.iter().flat_map(conjuncts).filter_map(key_test).collect(),
        key_names: Some(key_names),
        has_annex: keeps_members || is_rolling || ranking.is_some(),
        ranking,
        series,
        timing,
        prepare: None,
        publish: options.publish,
        emits: false,
        flaw: None,
        logic: Box::new(query),
    })
}

/// Restates a column of a view with windows in terms of their results, and of what its item carries.
fn carry(expr: &Expr, carried: &mut Vec<Expr>) -> Expr {
    match expr {
        Expr::Aggregate(_) | Expr::Literal(_) => expr.clone(),
        Expr::Call(function, arguments) if has_aggregate(expr) => {
            Expr::Call(*function, arguments.iter().map(|argument| carry(argument, carried)).collect())
        }
        _ => {
            carried.push(expr.clone());
            Expr::Group(carried.len() - 1)
        }
    }
}

/// The named columns, and where `*` stands if it does.
fn columns(select: &ast::Select, lowering: &mut Lowering<'_>) -> Result<(Vec<Column>, Option<Location>)> {
    let (mut columns, mut wildcard) = (Vec::<Column>::new(), None);
    for item in &select.projection {
        let (source, alias) = match item {
            ast::SelectItem::UnnamedExpr(expr) => (expr, None),
            ast::SelectItem::ExprWithAlias { expr, alias } => (expr, Some(Text::from(&alias.value))),
            ast::SelectItem::Wildcard(options) | ast::SelectItem::QualifiedWildcard(_, options) => {
                let (text, at) = (item.to_string().replace('"', ""), options.wildcard_token.0.span.start);
                if text != "*" && text.strip_suffix(".*") != lowering.qualifier {
                    return Err(refuse(at, "`*` selects the whole item and takes no options"));
                }
                wildcard = Some(at);
                continue;
            }
            ast::SelectItem::ExprWithAliases { .. } => {
                return Err(refuse(lowering.at, "a column has one name"));
            }
        };
        let (at, expr) = (start_of(source, lowering.at), lowering.lower(source)?);
        let name = alias.or_else(|| default_name(source, &expr)).filter(|name| !name.is_empty());
        let name = name.ok_or_else(|| refuse(at, "this column needs a name; add AS and one"))?;
        if name.starts_with(RESERVED_PREFIX) {
            return Err(refuse(
                at,
                format_args!("names that start with `{RESERVED_PREFIX}` are reserved; pick another with AS"),
            ));
        }
        if columns.iter().any(|column| column.name == name) {
            return Err(refuse(at, format_args!("there are two columns named `{name}`; rename one with AS")));
        }
        columns.push(Column { name, expr, at });
    }
    Ok((columns, wildcard))
}

/// A path is named after its last field, and a call after its function.
fn default_name(source: &ast::Expr, expr: &Expr) -> Option<Text> {
    match (source, expr) {
        (_, Expr::Path(name, steps)) => match steps.last() {
            None => Some(name.clone()),
            Some(PathStep::Field(name)) => Some(name.clone()),
            Some(PathStep::Index(_)) => None,
        },
        (ast::Expr::Function(function), _) => Some(function.name.to_string().to_ascii_lowercase().into()),
        _ => None,
    }
}

fn has_aggregate(expr: &Expr) -> bool {
    let mut found = false;
    expr.walk(&mut |inner| found |= matches!(inner, Expr::Aggregate(_)));
    found
}

fn group_by(clause: &ast::GroupByExpr, columns: &[Column], lowering: &mut Lowering<'_>) -> Result<Vec<Expr>> {
    let mut key = Vec::new();
    let parts = match clause {
        ast::GroupByExpr::Expressions(parts, modifiers) if modifiers.is_empty() => parts,
        ast::GroupByExpr::All(modifiers) if modifiers.is_empty() => {
            return Ok(columns
                .iter()
                .map(|column| column.expr.clone())
                .filter(|expr| !has_aggregate(expr))
                .collect());
        }
        _ => return Err(refuse(lowering.at, "GROUP BY takes no modifiers")),
    };
    for part in parts {
        let at = start_of(part, lowering.at);
        let expr = lowering.scalar(part, "GROUP BY")?;
        // Items have no schema, so a name that is both an alias and an attribute means the alias.
        let column = match (part, &expr) {
            (ast::Expr::Identifier(name), _) => {
                columns.iter().find(|c| c.name == name.value && !has_aggregate(&c.expr))
            }
            (_, Expr::Literal(position)) => {
                let column =
                    position.as_u64().and_then(|n| columns.get(usize::try_from(n).ok()?.checked_sub(1)?));
                Some(column.ok_or_else(|| {
                    refuse(at, format_args!("a position in GROUP BY is 1 to {}", columns.len()))
                })?)
            }
            _ => None,
        };
        let expr = column.map_or(expr, |column| column.expr.clone());
        if has_aggregate(&expr) {
            return Err(refuse(at, "an aggregate cannot stand in GROUP BY"));
        }
        if !key.contains(&expr) {
            key.push(expr);
        }
    }
    Ok(key)
}

/// Moves the chosen partition columns to the front of the key, and says how many they are.
fn lead_key_with(
    names: &[Text],
    columns: &[Column],
    key: &mut Vec<Expr>,
    is_grouped: bool,
    has_wildcard: bool,
    at: Location,
) -> Result<usize> {
    let mut leading = Vec::new();
    for name in names {
        let attribute = Expr::Path(name.clone(), Vec::new());
        let selected = columns.iter().find(|column| column.name == name).map(|column| column.expr.clone());
        let part = selected.or((has_wildcard || is_grouped).then_some(attribute));
        match part.filter(|part| !leading.contains(part) && (!is_grouped || key.contains(part))) {
            Some(part) => leading.push(part),
            None if is_grouped => {
                return Err(refuse(at, format_args!("partition: list `{name}` once, and in GROUP BY too")));
            }
            None => return Err(refuse(at, format_args!("partition: list `{name}` once, and select it"))),
        }
    }
    key.retain(|part| !leading.contains(part));
    key.splice(..0, leading);
    Ok(names.len())
}

fn key_names(
    key: &[Expr],
    columns: &[Column],
    partition: usize,
    is_grouped: bool,
    is_rolling: bool,
) -> (Vec<Text>, Vec<Text>) {
    let name =
        |(index, part): (usize, &Expr)| match (columns.iter().find(|column| column.expr == *part), part) {
            (Some(Column { name, .. }), _) | (None, Expr::Path(name, _)) => name.clone(),
            (None, _) => format!("group key {}", index + 1).into(),
        };
    let mut names: Vec<Text> = key.iter().enumerate().map(name).collect();
    names.extend(is_rolling.then(|| "time in epoch microseconds".into()));
    if !is_grouped {
        names.extend((names.len() < partition).then(|| "first part of the item's key".into()));
        names.push("rest of the item's key".into());
    }
    let sort = names.split_off(partition);
    (names, sort)
}

/// Restates an expression in terms of a group's keys and aggregates.
fn over_group(expr: &Expr, key: &[Expr], aliases: &[Column], at: Location) -> Result<Expr> {
    if let Some(index) = key.iter().position(|part| part == expr) {
        return Ok(Expr::Group(index));
    }
    match expr {
        Expr::Call(function, arguments) => {
            let arguments = arguments.iter().map(|argument| over_group(argument, key, aliases, at));
            Ok(Expr::Call(*function, arguments.collect::<Result<_>>()?))
        }
        Expr::Path(name, steps) => {
            match aliases.iter().find(|column| column.name == name && steps.is_empty()) {
                Some(column) => over_group(&column.expr, key, &[], at),
                None => Err(refuse(at, format_args!("`{name}` must be in GROUP BY or inside an aggregate"))),
            }
        }
        _ => Ok(expr.clone()),
    }
}

fn attributes_read(query: &Query) -> Vec<Text> {
    let mut roots: Vec<_> =
        query.filter.iter().chain(&query.key).chain(query.columns.iter().map(|(_, expr)| expr)).collect();
    for Aggregate { argument, order, filter, .. } in query.aggregates() {
        roots.extend(filter.iter().chain(order).chain([argument]));
    }
    roots.extend(query.window().into_iter().flat_map(|window| window.carried.iter().chain([&window.time])));
    let mut names = Vec::new();
    for root in roots {
        root.walk(&mut |expr| {
            if let Expr::Path(name, _) = expr {
                names.push(name.clone());
            }
        });
    }
    names
}

fn conjuncts(filter: &Expr) -> &[Expr] {
    if let Expr::Call(Function::And, operands) = filter { operands } else { std::slice::from_ref(filter) }
}

fn key_test(test: &Expr) -> Option<(Text, KeyTest)> {
    let Expr::Call(function, arguments) = test else { return None };
    let [Expr::Path(name, steps), Expr::Literal(Value::String(text))] = &arguments[..] else { return None };
    let test = match function {
        Function::Equal => KeyTest::Equals(text.clone()),
        Function::StartsWith => KeyTest::StartsWith(text.clone()),
        Function::Like => KeyTest::StartsWith(text.split(['%', '_']).next()?.into()),
        _ => return None,
    };
    (steps.is_empty() && test != KeyTest::StartsWith("".into())).then(|| (name.clone(), test))
}

/// Stores remember this text and compare it, so a view's canonical form must never change.
fn canonical(query: &Query, table: &str, options: &Options, ranking: Option<&Ranking>) -> String {
    let mut parts = vec![format!("from {}", Value::from(table))];
    parts.extend(query.filter.iter().map(|filter| format!("where {filter}")));
    parts.extend(query.key.iter().map(|part| format!("key {part}")));
    parts.push(format!("partition {}", query.partition));
    match &query.shape {
        Shape::PerItem { all_attributes } => parts.push(format!("per-item {all_attributes}")),
        Shape::Grouped { having, .. } => parts.extend(having.iter().map(|having| format!("having {having}"))),
        Shape::Rolling(Window { time, carried, is_half_open, min_readings, .. }) => {
            parts.push(format!("window {time} {is_half_open} {min_readings}"));
            parts.extend(carried.iter().map(|part| format!("carry {part}")));
        }
    }
    parts.extend(query.aggregates().iter().map(|aggregate| format!("aggregate {aggregate}")));
    parts.extend(ranking.map(ToString::to_string));
    parts.extend(options.lateness.map(|lateness| format!("lateness {lateness}")));
    parts.extend(options.retention.map(|retention| format!("retention {retention}")));
    parts.extend(query.columns.iter().map(|(name, expr)| format!("column {} {expr}", Value::from(&**name))));
    parts.extend(options.keep_expired.then(|| "keep-expired".into()));
    // A deployment that does not publish would lose changes, so it is refused. The target may change.
    parts.extend(options.publish.as_ref().map(|_| "publishes".into()));
    let mut text = String::from("(sql");
    // Writing to a string cannot fail.
    let _ = parts.iter().try_for_each(|part| write!(text, " ({part})"));
    text + ")"
}
