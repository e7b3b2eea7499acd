//! The projections under test, and the same answers worked out in one pass with no engine.

use std::collections::{BTreeMap, BTreeSet};

use rowfold::{
    App, BoxError, Effect, Event, Fold, FoldSpec, Item, Key, RowLayout, Step, StreamId, View, ViewSpec,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

pub const FOLDS: [&str; 3] = ["digest", "by_day", "newest"];
pub const VIEWS: [&str; 6] = ["groups", "heads", "total", "large", "ever", "squares"];
pub const LATE_VIEWS: [&str; 2] = ["late_groups", "late_items"];

const SQL: &str = "
    CREATE VIEW groups AS SELECT g, count(*) AS n, sum(x) AS x FROM things GROUP BY g;
    CREATE VIEW heads AS SELECT g, count(*) AS n FROM things GROUP BY g;
    CREATE VIEW total AS SELECT count(*) AS n FROM things WHERE x > 0;
    CREATE VIEW large AS SELECT id, x FROM things WHERE x >= 2;
    CREATE VIEW ever WITH (expired = 'keep') AS SELECT g, count(*) AS n FROM things GROUP BY g;";
const LATE_SQL: &str = "
    CREATE VIEW late_groups AS SELECT x, count(*) AS n FROM things GROUP BY x;
    CREATE VIEW late_items AS SELECT id, g, x FROM things;";

/// Views that keep more than their rows. Long values overflow the room that a row has for its best.
pub const WITH_SIDE_STATE: [&str; 4] = ["best", "board", "trail", "latest"];
const SIDE_STATE_SQL: &str = "
    CREATE VIEW best AS SELECT g, substr(min(concat(5000 + x * 100 + id, '{padding}')), 1, 4) AS x, count(DISTINCT x) AS n,
        substr(max(concat(5000 + x * 100 + id, '{padding}')), 1, 4) AS y FROM things GROUP BY g;
    CREATE VIEW latest AS SELECT length(last({value}, id)) AS x, length(first({value}, 0 - id)) AS y,
        length(last({value}, id + 100)) AS z FROM things;
    CREATE VIEW board AS SELECT g, sum(x) AS x FROM things GROUP BY g ORDER BY x DESC;
    CREATE VIEW trail AS SELECT g, id, sum(x) OVER (PARTITION BY g ORDER BY to_timestamp(id + x, 'seconds')
        RANGE BETWEEN INTERVAL '4 seconds' PRECEDING AND CURRENT ROW) AS x FROM things;";

/// Views whose state expires, `RETENTION` seconds behind the watermark.
pub const EXPIRING: [&str; 2] = ["spans", "recent"];
pub const RETENTION: i64 = 4;
const EXPIRING_SQL: &str = "
    CREATE VIEW spans WITH (retention = '4 seconds') AS
        SELECT time_bucket(INTERVAL '3 seconds', to_timestamp(id + x, 'seconds')) AS start, count(*) AS n,
            first(x, id) AS first_x, last(x, id) AS last_x FROM things GROUP BY start;
    CREATE VIEW recent WITH (retention = '4 seconds') AS
        SELECT g, id, sum(x) OVER (PARTITION BY g ORDER BY to_timestamp(id + x, 'seconds')
            RANGE BETWEEN INTERVAL '4 seconds' PRECEDING AND CURRENT ROW) AS x FROM things;";

pub const PUBLISHED: [&str; 5] = ["groups", "total", "large", "board", "trail"];

/// What is left of a forgotten event.
pub const ERASED: Data = Data { amount: 0, day: 1 };

fn erase(event: &mut Event) {
    event.data = Item::from_serde(&ERASED).unwrap().into();
}

/// What a deployment runs.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Code {
    pub has_late_views: bool,
    pub has_side_state: bool,
    /// How long the values of `best` are, and how long those of `latest` are for the value 3.
    pub padding: usize,
    pub large_value: usize,
    pub has_retention: bool,
    /// Which of the families of views in several stages it has, in place of all others.
    pub family: Option<usize>,
    pub edit: crate::staged_views::Edit,
    /// The folds emit, and the views are published.
    pub has_effects: bool,
    /// It has only the folds, and they keep their rows in the application's table.
    pub has_row_layout: bool,
    /// The folds fail on the amount 7, and the Rust view on the value 3.
    pub has_bug: bool,
    /// The folds add this to every amount.
    pub bonus: i64,
}

impl Code {
    pub fn app(self) -> App {
        if let Some(family) = self.family {
            return crate::staged_views::app(family, self.has_late_views, self.edit);
        }
        let folds = App::new().fold(Digest(self)).fold(ByDay(self)).fold(Newest).erase(erase);
        if self.has_row_layout {
            return folds.row_layout(RowLayout::new("PK", "SK"));
        }
        if self.has_effects {
            let sql = PUBLISHED.map(|name| {
                let start = format!("CREATE VIEW {name} ");
                let statement = [SQL, SIDE_STATE_SQL]
                    .into_iter()
                    .find_map(|sql| sql.split_once(&start)?.1.split_once(';'));
                format!("{start} WITH (publish = 'sqs:changes') {};", statement.unwrap().0)
            });
            return App::new().fold(Digest(self)).fold(ByDay(self)).erase(erase).sql(&sql.concat()).unwrap();
        }
        if self.has_retention {
            return App::new().sql(EXPIRING_SQL).unwrap();
        }
        if self.has_side_state {
            let value = format!("CASE WHEN x = 3 THEN '{}' ELSE 'a' END", ".".repeat(self.large_value));
            let sql =
                SIDE_STATE_SQL.replace("{padding}", &".".repeat(self.padding)).replace("{value}", &value);
            return App::new().sql(&sql).unwrap();
        }
        folds
            .view(Squares(self))
            .sql(SQL)
            .unwrap()
            .sql(if self.has_late_views { LATE_SQL } else { "" })
            .unwrap()
    }

    fn spec(self, name: &str) -> FoldSpec {
        if self.has_effects { FoldSpec::new(name).emits() } else { FoldSpec::new(name) }
    }

    /// Some events emit nothing, and some more than a commit has writes.
    fn tell(self, step: Step<Row>, event: &Event<Data>) -> Step<Row> {
        let told = |nth| Told { stream: event.stream.to_string(), version: event.version, nth };
        (0..if self.has_effects { event.data.effects() } else { 0 })
            .fold(step, |step, nth| step.emit(&told(nth)))
    }

    fn amount(self, event: &Event<Data>) -> Result<i64, BoxError> {
        if self.has_bug && event.data.amount == 7 {
            Err("a bug".into())
        } else {
            Ok(event.data.amount + self.bonus)
        }
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Data {
    pub amount: i64,
    pub day: i64,
}

impl Data {
    pub fn effects(self) -> i64 {
        if self.amount == 19 { 30 } else { self.amount % 3 }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Told {
    pub stream: String,
    pub version: u64,
    pub nth: i64,
}

impl Effect for Told {
    const KIND: &str = "told";
    const MAX_ATTEMPTS: u32 = 3;
}

#[derive(Clone, Debug)]
pub struct Happening {
    pub stream: StreamId,
    pub version: u64,
    pub kind: &'static str,
    pub data: Data,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Thing {
    pub id: i64,
    pub g: i64,
    pub x: i64,
}

#[derive(Default, Serialize, Deserialize)]
struct Row {
    key: String,
    value: i64,
}

/// A row for each stream, whose value depends on the order of its events.
struct Digest(Code);

impl Fold for Digest {
    type Event = Data;
    type Row = Row;
    type KeyedBy = StreamId;

    fn spec(&self) -> FoldSpec {
        self.0.spec("digest").events("a", ["Added", "Refused", "Closed"])
    }

    fn key(&self, stream: &StreamId) -> Option<Key> {
        Some(Key::new(stream.id()))
    }

    fn initial(&self, first: &Event<Data>) -> Row {
        Row { key: first.stream.id().into(), value: 1 }
    }

    fn evolve(&self, row: Row, event: &Event<Data>) -> Result<Step<Row>, BoxError> {
        let step = match &*event.event_type {
            "Added" => Step::Keep(Row { value: (row.value * 31 + self.0.amount(event)?) % 1_000_003, ..row }),
            "Refused" => Step::reject("refused"),
            _ => Step::Remove,
        };
        Ok(self.0.tell(step, event))
    }
}

/// Many streams of two kinds into each row, and each stream into many rows.
struct ByDay(Code);

impl Fold for ByDay {
    type Event = Data;
    type Row = Row;
    type KeyedBy = Event<Data>;

    fn spec(&self) -> FoldSpec {
        self.0.spec("by_day").events("a", ["Added"]).events("b", ["Added"])
    }

    fn key(&self, event: &Event<Data>) -> Option<Key> {
        (event.data.day > 0).then(|| Key::new(event.data.day))
    }

    fn initial(&self, first: &Event<Data>) -> Row {
        Row { key: first.data.day.to_string(), value: 0 }
    }

    fn evolve(&self, row: Row, event: &Event<Data>) -> Result<Step<Row>, BoxError> {
        Ok(self.0.tell(Step::Keep(Row { value: row.value + self.0.amount(event)?, ..row }), event))
    }
}

struct Newest;

impl Fold for Newest {
    type Event = Data;
    type Row = Row;
    type KeyedBy = StreamId;

    fn spec(&self) -> FoldSpec {
        FoldSpec::new("newest").latest("b", ["Added"])
    }

    fn key(&self, stream: &StreamId) -> Option<Key> {
        Some(Key::new(stream.id()))
    }

    fn initial(&self, _: &Event<Data>) -> Row {
        Row::default()
    }

    fn evolve(&self, _: Row, event: &Event<Data>) -> Result<Step<Row>, BoxError> {
        Ok(Step::Keep(Row { key: event.stream.id().into(), value: event.data.amount }))
    }
}

struct Squares(Code);

impl View for Squares {
    type Item = Thing;
    type Contribution = (i64, i64);
    type Row = Row;

    fn spec(&self) -> ViewSpec {
        ViewSpec::new("squares", "things")
    }

    fn contribute(&self, thing: Thing) -> Result<Option<(Key, (i64, i64))>, BoxError> {
        Ok(Some((Key::new(thing.g), (thing.g, thing.x))))
    }

    fn add(&self, row: &mut Row, (g, x): &(i64, i64)) {
        if self.0.has_bug && *x == 3 {
            // Unwinds as a panic does, but prints nothing.
            std::panic::resume_unwind(Box::new("a bug"));
        }
        (row.key, row.value) = (g.to_string(), row.value + x * x);
    }

    fn retract(&self, row: &mut Row, (_, x): &(i64, i64)) {
        row.value -= x * x;
    }
}

/// Everything that has happened.
#[derive(Default)]
pub struct Truth {
    pub events: Vec<Happening>,
    pub things: BTreeMap<i64, Thing>,
    pub expired: Vec<Thing>,
    /// The second before which buckets and windows have expired.
    pub horizon: i64,
}

fn grouped<'a>(
    things: impl Iterator<Item = &'a Thing>,
    key: fn(&Thing) -> i64,
    row: fn(i64, &[i64]) -> Json,
) -> Vec<Json> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    things.for_each(|thing| groups.entry(key(thing)).or_default().push(thing.x));
    groups.iter().map(|(key, xs)| row(*key, xs)).collect()
}

impl Truth {
    pub fn rows(&self, name: &str, code: Code) -> Vec<Item> {
        let (things, count) = (self.things.values(), |g, xs: &[i64]| json!({ "g": g, "n": xs.len() }));
        let rows = match name {
            "groups" => grouped(
                things,
                |thing| thing.g,
                |g, xs| json!({ "g": g, "n": xs.len(), "x": xs.iter().sum::<i64>() }),
            ),
            "heads" => grouped(things, |thing| thing.g, count),
            "ever" => grouped(things.chain(&self.expired), |thing| thing.g, count),
            "squares" => grouped(
                things,
                |thing| thing.g,
                |g, xs| json!({ "key": g.to_string(), "value": xs.iter().map(|x| x * x).sum::<i64>() }),
            ),
            "late_groups" => grouped(things, |thing| thing.x, |x, xs| json!({ "x": x, "n": xs.len() })),
            "total" => vec![json!({ "n": things.filter(|thing| thing.x > 0).count() })],
            "large" => things
                .filter(|thing| thing.x >= 2)
                .map(|thing| json!({ "id": thing.id, "x": thing.x }))
                .collect(),
            "late_items" => things.map(|thing| json!(thing)).collect(),
            "best" => {
                let row = |(g, xs): (&i64, &BTreeSet<i64>)| {
                    let values = things
                        .clone()
                        .filter(|it| it.g == *g)
                        .map(|it| (5000 + it.x * 100 + it.id).to_string());
                    json!({ "g": g, "x": values.clone().min(), "y": values.max(), "n": xs.len() })
                };
                let mut groups = BTreeMap::<_, BTreeSet<_>>::new();
                things.clone().for_each(|thing| groups.entry(thing.g).or_default().extend([thing.x]));
                groups.iter().map(row).collect()
            }
            "latest" => {
                let length = things.last().map(|thing| if thing.x == 3 { code.large_value } else { 1 });
                vec![json!({ "x": length, "y": length, "z": length })]
            }
            "board" => {
                grouped(things, |thing| thing.g, |g, xs| json!({ "g": g, "x": xs.iter().sum::<i64>() }))
            }
            "spans" => {
                let row = |start, xs: &[i64]| {
                    let time = jiff::Timestamp::from_second(start).unwrap().to_string();
                    json!({ "start": time, "n": xs.len(), "first_x": xs.first(), "last_x": xs.last() })
                };
                let start = |thing: &Thing| (thing.id + thing.x) / 3 * 3;
                grouped(things.filter(|thing| start(thing) >= self.horizon), start, row)
            }
            "trail" | "recent" => {
                let reaches = |from: &Thing, to: &Thing| {
                    from.g == to.g && (0..=4).contains(&(to.id + to.x - from.id - from.x))
                };
                let sum =
                    |to| things.clone().filter(|from| reaches(from, to)).map(|from| from.x).sum::<i64>();
                things
                    .clone()
                    .filter(|thing| thing.id + thing.x >= self.horizon)
                    .map(|thing| json!({ "g": thing.g, "id": thing.id, "x": sum(thing) }))
                    .collect()
            }
            fold => self
                .folded(fold, code.bonus)
                .iter()
                .map(|(key, value)| json!({ "key": key, "value": value }))
                .collect(),
        };
        rows.iter().map(|row| Item::from_serde(row).unwrap()).collect()
    }

    fn folded(&self, name: &str, bonus: i64) -> BTreeMap<String, i64> {
        let mut rows = BTreeMap::new();
        for Happening { stream, kind, data: Data { amount, day }, .. } in &self.events {
            let id = stream.id().to_owned();
            match (name, stream.kind(), *kind) {
                ("digest", "a", "Added") => drop(
                    rows.insert(id.clone(), (rows.get(&id).unwrap_or(&1) * 31 + amount + bonus) % 1_000_003),
                ),
                ("digest", "a", "Closed") => drop(rows.remove(&id)),
                ("by_day", _, "Added") if *day > 0 => {
                    *rows.entry(day.to_string()).or_default() += amount + bonus
                }
                ("newest", "b", "Added") => drop(rows.insert(id, *amount)),
                _ => {}
            }
        }
        rows
    }
}
