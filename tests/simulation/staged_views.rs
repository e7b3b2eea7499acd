//! Views of several stages, and what SQLite says that their rows are.

use rowfold::{App, Item, Value};
use serde::Serialize;

use crate::model::{Thing, Truth};

/// A name, the query, and SQLite's text for it if that differs.
type Staged = (&'static str, &'static str, Option<&'static str>);

/// A seed runs one of these. Each view may read those before it in its family. The last of a family is the one
/// that a rollout adds.
pub const FAMILIES: [&[Staged]; 13] = [
    &[
        ("owned", "SELECT a.id, a.x, b.x AS y FROM things a LEFT JOIN things b ON b.id = a.g + 9", None),
        ("by_owner", "SELECT y, count(*) AS n, max(x) AS x FROM owned GROUP BY y", None),
    ],
    &[
        (
            "lonely",
            "SELECT a.id FROM things a WHERE NOT EXISTS (SELECT 1 FROM things b WHERE b.g = a.g AND b.x > a.x)",
            None,
        ),
        (
            "pairs",
            "SELECT a.g, count(*) AS n, sum(b.x) AS x FROM things a JOIN things b ON a.g = b.g AND a.x < b.x GROUP BY a.g",
            None,
        ),
    ],
    &[
        (
            "elements",
            "SELECT id, e FROM things, UNNEST(list) AS l(e) WHERE e % 4 = 0",
            Some("SELECT things.id, value AS e FROM things, json_each(list) WHERE value % 4 = 0"),
        ),
        (
            "by_element",
            "SELECT e % 5 AS e, count(*) AS n, count(DISTINCT g) AS x FROM things, UNNEST(list) AS l(e) GROUP BY 1",
            Some(
                "SELECT value % 5 AS e, count(*) AS n, count(DISTINCT g) AS x FROM things, json_each(list) GROUP BY 1",
            ),
        ),
    ],
    &[
        ("total", "SELECT count(*) AS n, min(padded) AS x FROM things", None),
        ("of_total", "SELECT n + 1 AS n, substr(x, 1, 4) AS x FROM total", None),
        ("shares", "SELECT g, count(*) AS n, (SELECT n FROM total) AS x FROM things GROUP BY g", None),
    ],
    &[
        (
            "sides",
            "SELECT a.g, b.x, a.n, b.n AS m FROM (SELECT g, count(*) AS n FROM things GROUP BY g) a
            FULL JOIN (SELECT x, count(*) AS n FROM things GROUP BY x) b ON a.g = b.x",
            None,
        ),
        ("unused", "SELECT id FROM things WHERE id < 4 EXCEPT SELECT x FROM things", None),
    ],
    &[
        (
            "trail",
            "SELECT g, id, sum(x) OVER (PARTITION BY g ORDER BY to_timestamp(id + x, 'seconds')
            RANGE BETWEEN INTERVAL '4 seconds' PRECEDING AND CURRENT ROW) AS x FROM things",
            Some(
                "SELECT g, id, sum(x) OVER (PARTITION BY g ORDER BY id + x RANGE BETWEEN 4 PRECEDING AND CURRENT ROW) AS x FROM things",
            ),
        ),
        ("peaks", "SELECT g, count(*) AS n, sum(x) AS x FROM trail GROUP BY g", None), ],
&[
 ("top", "SELECT id, x FROM things ORDER BY x DESC, g, id LIMIT 3 OFFSET 1", None),
 ("places", "SELECT g, id, n FROM (SELECT g, id, rank() OVER (PARTITION BY g ORDER BY x) AS n FROM things) ranked WHERE n <= 2", None),
 ("best_of_top", "SELECT id, x FROM (SELECT id, x, row_number() OVER (PARTITION BY x ORDER BY id DESC) AS n FROM top) ranked WHERE n = 1", None),
],
&[
 ("steps", "SELECT id, lag(x) OVER w AS before, lead(id, 2, 99) OVER w AS after, max(x) OVER (w ROWS 2 PRECEDING) AS x FROM things WINDOW w AS (PARTITION BY g ORDER BY x, id)", None),
 ("so_far", "SELECT x, sum(count(*)) OVER (ORDER BY x) AS n, dense_rank() OVER (ORDER BY sum(g) DESC) AS place FROM things GROUP BY x", None),
],
&[
 ("ends", "SELECT g, first(x, id) AS oldest, last(x, id) AS newest, string_agg(id, ',' ORDER BY id DESC) AS ids, sum(DISTINCT x) AS x FROM things GROUP BY g",
  Some("SELECT g, (SELECT x FROM things WHERE g = t.g ORDER BY id LIMIT 1), (SELECT x FROM things WHERE g = t.g ORDER BY id DESC LIMIT 1), string_agg(id, ',' ORDER BY id DESC), sum(DISTINCT x) FROM things t GROUP BY g")),
 ("middles", "SELECT g, count(*) AS n, quantile_disc(x * 20 + id, 0.5) AS x, mode(x) AS usual FROM things GROUP BY g",
  Some("SELECT g, count(*), (SELECT min(v) FROM (SELECT x * 20 + id AS v, cume_dist() OVER (ORDER BY x * 20 + id) AS share FROM things WHERE g = t.g) WHERE share >= 0.5),
   (SELECT x FROM things WHERE g = t.g GROUP BY x ORDER BY count(*) DESC, x LIMIT 1) FROM things t GROUP BY g")),
],
// A name that starts with `spread` has that option.
&[
 ("spread_totals", "SELECT g, count(*) AS n, sum(x) AS x, max(x) AS most, substr(min(padded), 1, 4) AS least FROM things GROUP BY g", None),
 ("spread_pairs", "SELECT count(*) AS n, sum(b.x) AS x FROM things a JOIN things b ON b.id = a.g + 9", None),
],
// These bounds go round, so that items come and go however much time a run takes.
&[
 ("fresh", "SELECT id, x FROM things WHERE id + x > extract(second FROM now()) % 15", Some("SELECT id, x FROM things WHERE id + x > (SELECT second FROM clock) % 15")),
 ("due", "SELECT g, count(*) FILTER (WHERE x <= extract(second FROM now()) % 4) AS n FROM things GROUP BY g", Some("SELECT g, count(*) FILTER (WHERE x <= (SELECT second FROM clock) % 4) AS n FROM things GROUP BY g")),
],
&[
 ("rolling", "SELECT id, sum(x) OVER (ORDER BY to_timestamp(id, 'seconds') RANGE INTERVAL '37 seconds' PRECEDING) AS x FROM things", Some("SELECT id, sum(x) OVER (ORDER BY id RANGE 37 PRECEDING) AS x FROM things")),
 ("sliding", "SELECT id, sum(x) OVER w AS x, substr(min(padded) OVER w, 1, 4) AS y, lead(x) OVER w AS z FROM things WINDOW w AS (ORDER BY id ROWS 32 PRECEDING)", None),
],
&[
 ("running", "SELECT id, sum(x) OVER (ORDER BY id) AS x, rank() OVER (ORDER BY id) AS n FROM things", None),
 ("halfway", "SELECT quantile_disc(id + x, 0.5) AS x FROM things", Some("SELECT min(v) FROM (SELECT id + x AS v, cume_dist() OVER (ORDER BY id + x) AS share FROM things) WHERE share >= 0.5")),
],
];

/// More families, for replacements. Their views are published.
pub const PUBLISHED: [&[Staged]; 3] = [
    &[("totals", "SELECT g, count(*) AS n, sum(x) AS x, max(x) AS most FROM things GROUP BY g", None)],
    &[("by_value", "SELECT x, g, count(*) AS n FROM things WHERE x > g GROUP BY x, g ORDER BY n DESC", None)],
    &[("copies", "SELECT id, g, x FROM things WHERE x > 0 ORDER BY x", None)],
];

fn family_of(number: usize) -> &'static [Staged] {
    FAMILIES.into_iter().chain(PUBLISHED).nth(number).unwrap()
}

/// A change to one view of a family. Revision 0 is the view as it is written.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Edit {
    pub view: usize,
    pub revision: usize,
}

impl Edit {
    /// The edited view reads this in place of the table.
    fn input(self) -> String {
        format!("SELECT id, (g + {0}) % 3 AS g, x, list, padded FROM things WHERE id <> {0}", self.revision)
    }

    fn query(self, view: usize, query: &str) -> String {
        if view == self.view && self.revision > 0 { query.replace("things", "edited") } else { query.into() }
    }
}

/// These families need partitions that are long enough for checkpoints, and that grow at their ends.
pub fn has_long_partitions(family: usize) -> bool {
    (FAMILIES.len() - 2..FAMILIES.len()).contains(&family)
}

#[derive(Serialize)]
struct Prepared {
    id: i64,
    g: i64,
    x: i64,
    /// At times it takes several ledger entries.
    list: Vec<i64>,
    /// So long that `min` keeps most values in side state.
    padded: String,
}

fn prepare(Thing { id, g, x }: Thing) -> Prepared {
    Prepared {
        id,
        g,
        x,
        list: (g..g + x * x * 4).collect(),
        padded: format!("{}{}", 5000 + x * 100 + id, ".".repeat(400)),
    }
}

/// The views of a family, with or without its last.
pub fn views(family: usize, has_last: bool) -> &'static [Staged] {
    &family_of(family)[..family_of(family).len() - usize::from(!has_last)]
}

pub fn app(family: usize, has_last: bool, edit: Edit) -> App {
    let table = "CREATE TABLE things (id INT PRIMARY KEY, g INT, x INT, list INT[], padded TEXT);";
    let start = format!("{table} CREATE VIEW edited WITH (stored = 'false') AS {};", edit.input());
    let options = if family < FAMILIES.len() { "" } else { "WITH (publish = 'sqs:changes')" };
    let statements = views(family, has_last).iter().enumerate().map(|(view, (name, query, _))| {
        let verb = if view == edit.view { "CREATE OR REPLACE" } else { "CREATE" };
        let options = if name.starts_with("spread") { "WITH (spread = 3)" } else { options };
        format!("{verb} VIEW {name} {options} AS {};", edit.query(view, query))
    });
    App::new()
        .sql_over(&statements.fold(start, |text, next| text + &next), 1, |thing| Ok(Some(prepare(thing))))
        .unwrap()
}

/// Each row as text, in order.
pub fn as_text(rows: impl IntoIterator<Item = Vec<Value>>) -> Vec<String> {
    let mut rows: Vec<_> = rows.into_iter().map(|row| Value::List(row).to_string()).collect();
    rows.sort();
    rows
}

pub fn values(row: Item) -> Vec<Value> {
    row.into_iter().map(|(_, value)| value).collect()
}

/// `second` is that of the view's clock.
pub fn expected(truth: &Truth, (family, edit): (usize, Edit), name: &str, second: i8) -> Vec<String> {
    let sqlite = rusqlite::Connection::open_in_memory().unwrap();
    sqlite
        .execute_batch(&format!(
            "CREATE TABLE things (id, g, x, list, padded); CREATE VIEW clock AS SELECT {second} AS second"
        ))
        .unwrap();
    for Prepared { id, g, x, list, padded } in truth.things.values().copied().map(prepare) {
        sqlite
            .execute("INSERT INTO things VALUES (?, ?, ?, ?, ?)", (id, g, x, format!("{list:?}"), padded))
            .unwrap();
    }
    sqlite.execute_batch(&format!("CREATE VIEW edited AS {}", edit.input())).unwrap();
    for (view, (name, ours, theirs)) in family_of(family).iter().enumerate() {
        sqlite
            .execute_batch(&format!("CREATE VIEW {name} AS {}", edit.query(view, theirs.unwrap_or(ours))))
            .unwrap();
    }
    let mut statement = sqlite.prepare(&format!("SELECT * FROM {name}")).unwrap();
    let columns = statement.column_count();
    let value = |value| match value {
        rusqlite::types::Value::Integer(whole) => whole.into(),
        rusqlite::types::Value::Text(text) => text.into(),
        rusqlite::types::Value::Null => Value::Null,
        other => panic!("{other:?}"),
    };
    let rows =
        statement.query_map([], |row| Ok((0..columns).map(|column| value(row.get_unwrap(column))).collect()));
    as_text(rows.unwrap().map(Result::unwrap))
}
