//! Typed reads of a projection's rows, by the fields that it declares.

use std::ops::{Bound, RangeBounds};

use serde::de::DeserializeOwned;

use super::expose::index_name;
use super::{PostgresStore, SELECT, decode};
use crate::postgres::{Argument, arguments, escape, field};
use crate::value::json::{flatten, without_nul};
use crate::{Error, Result, Value};

/// Which rows to [`query`](PostgresStore::query). Its fields must be among those that the projection
/// is [queried by](crate::FoldSpec::queried_by).
///
/// ```
/// use rowfold::store::{Nulls, Query};
///
/// let large = Query::new("orders").equals("status", "open").range("total", 100..);
/// let query = large.descending("due", Nulls::Last).limit(10);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Query {
    projection: String,
    /// Each is a field, SQL in which `{field}` and `{value}` stand for arguments, and the value.
    tests: Vec<(String, &'static str, Value)>,
    order: Vec<(String, &'static str, Nulls)>,
    limit: Option<u32>,
}

/// Where rows go whose field is NULL or missing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it")]
pub enum Nulls {
    First,
    Last,
}

impl Query {
    /// All the rows of a projection, in key order.
    pub fn new(projection: &str) -> Self {
        Self { projection: projection.into(), tests: Vec::new(), order: Vec::new(), limit: None }
    }

    /// Only rows whose field has this value. NULL also matches a missing field.
    pub fn equals(self, field: &str, value: impl Into<Value>) -> Self {
        let value = value.into();
        self.test(field, if value.is_null() { "{scalar} IS NULL" } else { "{scalar} = {value}" }, value)
    }

    /// Only rows whose field is in this range, and of its type.
    pub fn range<T: Into<Value> + Clone>(mut self, field: &str, range: impl RangeBounds<T>) -> Self {
        let ends = [
            (range.start_bound(), ["{scalar} >= {value}", "{scalar} > {value}"]),
            (range.end_bound(), ["{scalar} <= {value}", "{scalar} < {value}"]),
        ];
        for (end, tests) in ends {
            if let Bound::Included(value) | Bound::Excluded(value) = end {
                self = self.test(
                    field,
                    tests[usize::from(matches!(end, Bound::Excluded(_)))],
                    value.clone().into(),
                );
                self =
                    self.test(field, "jsonb_typeof({field}) = jsonb_typeof({value})", value.clone().into());
            }
        }
        self
    }

    /// Only rows whose field is a list or a set that holds this value.
    pub fn contains(self, field: &str, member: impl Into<Value>) -> Self {
        self.test(field, "{field} @> {value}", vec![member.into()].into())
    }

    /// Orders by a field, after any that were given before. Text goes by the database's collation.
    pub fn ascending(mut self, field: &str, nulls: Nulls) -> Self {
        self.order.push((field.into(), "ASC", nulls));
        self
    }

    /// Like [`ascending`](Self::ascending), from the highest down.
    pub fn descending(mut self, field: &str, nulls: Nulls) -> Self {
        self.order.push((field.into(), "DESC", nulls));
        self
    }

    /// At most this many.
    pub fn limit(mut self, rows: u32) -> Self {
        self.limit = Some(rows);
        self
    }

    fn test(mut self, field: &str, sql: &'static str, value: Value) -> Self {
        self.tests.push((field.into(), sql, value));
        self
    }

    /// Every name and value is an argument. The server plans with them, so it still finds the indexes.
    fn to_sql(&self) -> (String, Vec<Argument>) {
        let mut arguments = arguments![escape(&self.projection)];
        let mut fill = |sql: &str, field: &str, value: &Value| {
            arguments.extend(arguments![without_nul(field), flatten(value).to_string()]);
            let sql = sql
                .replace("{scalar}", "nullif({field}, 'null')")
                .replace("{field}", &format!("(columns -> ${})", arguments.len() - 1));
            sql.replace("{value}", &format!("${}::jsonb", arguments.len()))
        };
        let tests: String =
            self.tests.iter().map(|(field, sql, value)| fill(&format!(" AND {sql}"), field, value)).collect();
        let key = |(field, direction, nulls): &(String, _, _)| {
            fill(&format!("{{scalar}} {direction} NULLS {nulls:?}, "), field, &Value::Null)
        };
        let order: String = self.order.iter().map(key).collect();
        let limit = self.limit.map_or("ALL".into(), |rows| rows.to_string());
        (
            format!(
                "{SELECT} WHERE is_row AND owner = $1 AND columns IS NOT NULL{tests} ORDER BY {order}pk, sk LIMIT {limit}"
            ),
            arguments,
        )
    }
}

impl PostgresStore {
    /// The rows that a query picks, as your own type.
    pub async fn query<Row: DeserializeOwned>(&self, query: &Query) -> Result<Vec<Row>> {
        let fields: Vec<_> = query
            .tests
            .iter()
            .map(|(field, ..)| field)
            .chain(query.order.iter().map(|(field, ..)| field))
            .collect();
        let indexes: Vec<_> = fields.iter().map(|field| index_name(&query.projection, field)).collect();
        let lacking = "SELECT n FROM unnest($2) WITH ORDINALITY AS listed (name, n) WHERE to_regclass(format('%I.%I', $1, name)) IS NULL";
        if let Some(row) = self
            .postgres
            .query(lacking, arguments![self.postgres.schema().to_owned(), indexes])
            .await?
            .first()
        {
            let (name, field) = (&query.projection, fields[field::<i64>(row, 0)? as usize - 1]);
            return Err(Error::misuse(format_args!(
                "`{name}` is not queried by `{field}`; add it to `queried_by`"
            )));
        }
        let (sql, arguments) = query.to_sql();
        self.postgres.query(&sql, arguments).await?.iter().map(|row| decode(row)?.1.columns.parse()).collect()
    }
}
