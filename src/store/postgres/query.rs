//! Typed reads of a projection's rows, by the fields that it declares.

use std::ops::{Bound, RangeBounds};

use serde::de::DeserializeOwned;

use super::expose::index_name;
use super::{PostgresStore, SELECT, decode};
use crate::postgres::{Argument, arguments, escape, field};
use crate::value::Map;
use crate::value::json::{flatten, without_nul};
use crate::{Error, Result, Value};

const IN_LIST: &str = "{field} @> {value}";
const IN_LIST_OR_TEXT: &str = "({field} @> {value} OR (jsonb_typeof({field}) = 'string' AND strpos({field} #>> '{}', {value} ->> 0) > 0))";

/// Of some names of indexes, those that exist, and whether each is for lists and maps.
const INDEXES: &str = "
    SELECT relname::text, amname = 'gin' FROM unnest($2) AS name
    JOIN pg_class ON pg_class.oid = to_regclass(format('%I.%I', $1, name)) JOIN pg_am ON pg_am.oid = relam";

/// For each field that is indexed, whether it is known to hold a list or a map.
type Indexed = Map<String, bool>;

/// Which rows to [`query`](PostgresStore::query). Its fields must be among those that the projection
/// is [queried by](crate::FoldSpec::queried_by), or lie within one of those, as `address.city` does.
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

    /// Only rows whose field has one of these values. NULL also matches a missing field.
    pub fn one_of<T: Into<Value>>(self, field: &str, values: impl IntoIterator<Item = T>) -> Self {
        let values = Vec::from_iter(values.into_iter().map(Into::into));
        let sql = match values.iter().any(Value::is_null) {
            true => "({scalar} IS NULL OR {scalar} = ANY (ARRAY(SELECT jsonb_array_elements({value}))))",
            false => "{scalar} = ANY (ARRAY(SELECT jsonb_array_elements({value})))",
        };
        self.test(field, sql, values.into())
    }

    /// Only rows whose field is a list or a set that holds this value, or a text that has this text in it. Case
    /// counts, and no character is a wildcard.
    pub fn contains(self, field: &str, member: impl Into<Value>) -> Self {
        let member = member.into();
        self.test(
            field,
            if member.as_str().is_some() { IN_LIST_OR_TEXT } else { IN_LIST },
            vec![member].into(),
        )
    }

    /// Only rows whose field is a list with a member that has this value at `path`, such as `sku` or `product.sku`.
    pub fn has_member_with(self, field: &str, path: &str, value: impl Into<Value>) -> Self {
        const SQL: &str = "EXISTS (
            SELECT FROM jsonb_array_elements(CASE jsonb_typeof({field}) WHEN 'array' THEN {field} END) AS member
            WHERE jsonb_typeof(member) = 'object'
            AND coalesce(member #> string_to_array({value} ->> 0, '.'), 'null') = {value} -> 1)";
        self.test(field, SQL, vec![path.into(), value.into()].into())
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

    fn fields(&self) -> impl Iterator<Item = &str> {
        self.tests.iter().map(|(field, ..)| &**field).chain(self.order.iter().map(|(field, ..)| &**field))
    }

    /// Every name and value is an argument. The server plans with them, so it still finds the indexes.
    fn to_sql(&self, indexed: &Indexed) -> (String, Vec<Argument>) {
        let mut arguments = arguments![escape(&self.projection)];
        let mut fill = |sql: &str, field: &str, value: &Value| {
            arguments.extend(arguments![without_nul(field), flatten(value).to_string()]);
            // A column may have a dot in its own name.
            let place = match indexed.contains_key(field) {
                true => format!("(columns -> ${})", arguments.len() - 1),
                false => format!("(columns #> string_to_array(${}, '.'))", arguments.len() - 1),
            };
            let sql = sql.replace("{scalar}", "nullif({field}, 'null')").replace("{field}", &place);
            sql.replace("{value}", &format!("${}::jsonb", arguments.len()))
        };
        let test = |(field, sql, value): &(String, &str, Value)| {
            // With the other half, the index on a list would go unused.
            let is_no_text = *sql == IN_LIST_OR_TEXT && indexed.get(field) == Some(&true);
            fill(&format!(" AND {}", if is_no_text { IN_LIST } else { sql }), field, value)
        };
        let tests: String = self.tests.iter().map(test).collect();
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

/// The column that a path starts with.
fn root_of(path: &str) -> &str {
    path.split_once('.').map_or(path, |(root, _)| root)
}

impl PostgresStore {
    /// The rows that a query picks, as your own type.
    pub async fn query<Row: DeserializeOwned>(&self, query: &Query) -> Result<Vec<Row>> {
        let names = query.fields().flat_map(|field| [field, root_of(field)]);
        let by_index = Map::from_iter(names.map(|name| (index_name(&query.projection, name), name)));
        let titles = arguments![self.postgres.schema().to_owned(), Vec::from_iter(by_index.keys().cloned())];
        let mut indexed = Indexed::default();
        for row in self.postgres.query(INDEXES, titles).await? {
            let is_nested = field(&row, 1)?;
            indexed.extend(by_index.get(field::<&str>(&row, 0)?).map(|name| (name.to_string(), is_nested)));
        }
        let is_lacking =
            |field: &&str| !indexed.contains_key(*field) && !indexed.contains_key(root_of(field));
        if let Some(field) = query.fields().find(is_lacking) {
            let (name, field) = (&query.projection, root_of(field));
            return Err(Error::misuse(format_args!(
                "`{name}` is not queried by `{field}`; add it to `queried_by`"
            )));
        }
        let (sql, arguments) = query.to_sql(&indexed);
        self.postgres.query(&sql, arguments).await?.iter().map(|row| decode(row)?.1.columns.parse()).collect()
    }
}
