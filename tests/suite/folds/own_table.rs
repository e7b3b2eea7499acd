//! A fold keeps its rows in the table of its events, and harms nothing else there.

use std::sync::Arc;
use std::time::Duration;

use rowfold::history::Vacuum;
use rowfold::journal::DynamoDbJournal;
use rowfold::lambda::Function;
use rowfold::store::DynamoDbStore;
use rowfold::{
    App, BoxError, Engine, Event, Fold, FoldSpec, Input, Item, Key, Layout, RowLayout, Step, StreamId,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use tokio::time::Instant;

use crate::jobs::workers::setup::{Clock, HOUR};
use crate::support::dynamo::Dynamo;
use crate::support::program::Project;
use crate::support::words::{Said, Words, said, sentences, talk};
use crate::support::{assert_has, inputs, item};

/// Reads the table's stream from its start, as Lambda would deliver it.
fn records_of(dynamo: &Dynamo) -> Vec<Json> {
    let call = |action: &str, body: Json| dynamo.call(action, body);
    let arn = dynamo.call("DescribeTable", json!({ "TableName": "app" }))["Table"]["LatestStreamArn"].clone();
    let mut records = Vec::new();
    for shard in
        call("DescribeStream", json!({ "StreamArn": arn }))["StreamDescription"]["Shards"].as_array().unwrap()
    {
        let start =
            json!({ "StreamArn": arn, "ShardId": shard["ShardId"], "ShardIteratorType": "TRIM_HORIZON" });
        let iterator = call("GetShardIterator", start)["ShardIterator"].clone();
        records.extend(
            call("GetRecords", json!({ "ShardIterator": iterator }))["Records"].as_array().unwrap().clone(),
        );
    }
    records
}

fn stream_of(dynamo: &Dynamo) -> Vec<Input> {
    inputs(&records_of(dynamo))
}

async fn start(dynamo: &Dynamo, app: App, events: &Layout) -> Engine {
    let app = app.layout(events.clone());
    let store = Arc::new(DynamoDbStore::for_app(dynamo.client(), "app", &app));
    let journal = Arc::new(DynamoDbJournal::new(dynamo.client(), "app", events));
    Engine::builder(app, store).journal(journal).provision().start().await.unwrap()
}

fn row_at(dynamo: &Dynamo, sort_key: &str, value: impl Into<rowfold::Value>) -> Item {
    let value = value.into();
    dynamo.scan("app").into_iter().find(|item| item.get(sort_key) == Some(&value)).unwrap()
}

#[tokio::test]
async fn rows_go_from_the_stream_into_a_table_in_the_layout_of_effect_dynamodb() {
    let dynamo = Dynamo::start();
    dynamo.create("app", &[("pk", "S"), ("sk", "S")]);
    let event = |version: u64, word: &str| {
        item(json!({
            "pk": "$app#v1#talk#a", "sk": format!("$app#v1#talk.event_1#{version:010}"), "__edd_e__": "talk.event",
            "streamId": "a", "version": version, "eventType": "Said", "data": { "word": word },
        }))
    };
    // Its key starts with the fold's name, which in rowfold's own table would make it a row that was written by hand.
    let others = [event(1, "x"), event(2, "y"), item(json!({ "pk": "words#1", "sk": "#", "mine": true }))];
    others.iter().for_each(|item| dynamo.put("app", item));
    let words = Words(|stream: &StreamId| {
        Some(Key::raw(format!("$app#v1#talk#{}", stream.id()), "$app#v1#sentence"))
    });
    let app = App::new()
        .fold(words)
        .row_layout(RowLayout::new("pk", "sk").checkpoint("lastVersion").revision("rev"));
    let engine = start(&dynamo, app, &Layout::effect_dynamodb("app", 1)).await;
    assert_eq!(engine.apply_batch(stream_of(&dynamo)).await.into_result().unwrap().applied, 2);

    dynamo.put("app", &event(3, "z"));
    // The stream has the row's own records by now.
    for applied in [1, 0] {
        let counts = engine.apply_batch(stream_of(&dynamo)).await.into_result().unwrap();
        assert_eq!((counts.applied, counts.edited_events), (applied, 0));
    }
    let row = row_at(&dynamo, "sk", "$app#v1#sentence");
    let fields = ["pk", "text", "lastVersion", "rev"].map(|name| row.get(name).unwrap().to_string());
    assert_eq!(fields, ["\"$app#v1#talk#a\"", "\"xyz\"", "3", "2"]);

    dynamo.put("app", &row.with("text", "wrong"));
    assert!(!engine.verify("words", Duration::ZERO).await.unwrap().is_clean());
    assert_eq!(engine.repair("words").await.unwrap().unchecked, 0);
    assert_eq!(sentences(&engine).await, ["xyz"]);

    let lacking = Engine::builder(App::new(), Arc::new(DynamoDbStore::new(dynamo.client(), "app")));
    assert_has(lacking.start().await.unwrap().drop_projection("words").await.unwrap_err(), "row layout");
    let generic = Project::views("").on(&dynamo, &[]).with("ROWFOLD_STORE", "dynamodb://app");
    for command in ["rows words", "drop words --yes"] {
        assert_has(generic.run(command).exits(2).stderr, "row layout");
    }
    let renamed =
        App::new().fold(Words::BY_STREAM).row_layout(RowLayout::new("pk", "sk").checkpoint("version"));
    let store = Arc::new(DynamoDbStore::for_app(dynamo.client(), "app", &renamed));
    assert_has(Engine::builder(renamed, store).start().await.unwrap_err(), "different definition");
    engine.drop_projection("words").await.unwrap();
    let left = dynamo.scan("app");
    assert_eq!(left.len(), 4);
    assert!(others.iter().all(|item| left.contains(item)), "{left:?}");
}

#[tokio::test]
async fn a_function_folds_its_own_table_and_a_vacuum_removes_only_checkpoints() {
    let (dynamo, clock) = (Dynamo::start(), Clock::default());
    dynamo.create("app", &[("pk", "S"), ("sk", "S")]);
    let events = Layout::default().string_sort_key("sk", "EVENT#{version:4}");
    let bare = item(json!({ "pk": "words#bare", "sk": "#" }));
    let history = [said("kept", 1, "x"), said("gone", 1, "y"), said("gone", 2, "remove")];
    let others = Vec::from_iter(history.iter().map(|event| events.write(event)).chain([bare]));
    others.iter().for_each(|item| dynamo.put("app", item));
    let app = App::new().fold(Words::BY_STREAM).layout(events);
    let app = app.row_layout(RowLayout::new("pk", "sk").checkpoint("lastVersion"));
    let store = Arc::new(DynamoDbStore::for_app(dynamo.client(), "app", &app));
    let function = Function::new(clock.builder(app, store).provision().start().await.unwrap());
    let invoke = async || {
        let event = json!({ "Records": records_of(&dynamo) }).to_string();
        let response = function.handle(&event, Instant::now() + HOUR).await.unwrap();
        assert_eq!(response.failures.batch_item_failures, []);
    };
    // The second time, the stream has the rows' own records too.
    invoke().await;
    invoke().await;
    assert_eq!(sentences(function.engine()).await, ["x"]);

    // The first vacuum only dates the checkpoint.
    for removed in [0, 1] {
        let vacuumed = function.engine().vacuum(&Vacuum::default().checkpoints(HOUR)).await.unwrap();
        assert_eq!(vacuumed.checkpoints, removed);
        clock.pass(7200);
    }
    let left = dynamo.scan("app");
    assert_eq!(left.len(), others.len() + 1);
    assert!(others.iter().all(|item| left.contains(item)), "{left:?}");
    assert_eq!(sentences(function.engine()).await, ["x"]);
}

#[tokio::test]
async fn a_row_takes_neither_the_key_of_an_event_nor_the_place_of_another_item() {
    let dynamo = Dynamo::start();
    dynamo.create("app", &[("PK", "S"), ("SK", "S")]);
    let profile = item(json!({ "PK": "talk#taken", "SK": "ROW", "name": "Ada" }));
    dynamo.put("app", &profile);
    let events =
        Layout::default().partition_key("PK", "{kind}#{id}").string_sort_key("SK", "EVENT#{version:4}");
    let words = Words(|stream: &StreamId| {
        Some(Key::raw(stream.to_string(), if stream.id() == "loop" { "EVENT#0002" } else { "ROW" }))
    });
    let engine = start(&dynamo, App::new().fold(words).row_layout(RowLayout::new("PK", "SK")), &events).await;
    let history = ["fine", "loop", "taken"].map(|id| said(id, 1, "x"));
    history.iter().for_each(|event| dynamo.put("app", &events.write(event)));
    let report = engine.apply_batch(stream_of(&dynamo)).await;
    let failures = Vec::from_iter(report.failures().map(|(verdict, error)| format!("{verdict}: {error}")));
    assert_eq!(failures.len(), 2, "{failures:?}");
    assert_has(failures.concat(), "that of version 2 of `talk#loop`");
    assert_has(failures.concat(), "belongs to `another program`");
    let _ = engine.repair("words").await;
    let _ = engine.rebuild("words", None).await;
    assert_eq!(sentences(&engine).await, ["x"]);
    assert!(dynamo.scan("app").contains(&profile));
}

#[tokio::test]
async fn shared_rows_are_repaired_and_forgotten_with_no_harm_to_an_item_in_their_way() {
    let (dynamo, events) = (Dynamo::start(), Layout::default().string_sort_key("sk", "EVENT#{version:4}"));
    dynamo.create("app", &[("pk", "S"), ("sk", "S")]);
    let theirs = item(json!({ "pk": "all", "sk": "b", "name": "Ada" }));
    let words = Words(|event: &Event<Said>| Some(Key::raw("all", event.stream.id())));
    let app = App::new().fold(words).row_layout(RowLayout::new("pk", "sk"));
    let engine =
        start(&dynamo, app.erase(|event| event.data = Item::new().with("word", "_").into()), &events).await;
    dynamo.put("app", &events.write(&said("a", 1, "secret")));
    engine.apply_batch(stream_of(&dynamo)).await.into_result().unwrap();
    engine.forget(&talk("a")).await.unwrap();
    assert!(!format!("{:?}", dynamo.scan("app")).contains("secret"));

    dynamo.put("app", &theirs);
    dynamo.put("app", &events.write(&said("b", 1, "x")));
    dynamo.put("app", &row_at(&dynamo, "sk", "a").with("text", "wrong"));
    assert_has(engine.apply_batch(stream_of(&dynamo)).await.into_result().unwrap_err(), "another program");
    assert!(!engine.repair("words").await.is_ok_and(|audit| audit.is_clean()));
    assert_eq!(sentences(&engine).await, ["_"]);
    assert!(dynamo.scan("app").contains(&theirs));
}

/// Its rows have the very attributes that events have.
struct Echo(&'static str);

#[derive(Serialize, Deserialize)]
struct LastEvent {
    r#type: String,
    data: String,
}

impl Fold for Echo {
    type Event = Said;
    type Row = LastEvent;
    type KeyedBy = StreamId;

    fn spec(&self) -> FoldSpec {
        FoldSpec::new("echo").events("talk", ["Said"])
    }

    fn key(&self, stream: &StreamId) -> Option<Key> {
        Some(Key::raw(stream.to_string(), self.0))
    }

    fn initial(&self, _: &Event<Said>) -> LastEvent {
        LastEvent { r#type: "Said".into(), data: String::new() }
    }

    fn evolve(&self, row: LastEvent, event: &Event<Said>) -> Result<Step<LastEvent>, BoxError> {
        Ok(Step::Keep(LastEvent { data: event.data.word.clone(), ..row }))
    }
}

#[tokio::test]
async fn a_row_that_looks_like_an_event_does_not_feed_its_fold_where_the_sort_key_is_a_number() {
    let (dynamo, events) = (Dynamo::start(), Layout::default());
    dynamo.create("app", &[("pk", "S"), ("sk", "N")]);
    dynamo.put("app", &events.write(&said("a", 1, "x")));
    let app =
        |sort_key| App::new().fold(Echo(sort_key)).row_layout(RowLayout::new("pk", "sk").number_sort_key());
    let unfit = start(&dynamo, app("ROW"), &events).await.apply_batch(stream_of(&dynamo)).await;
    assert_has(unfit.into_result().unwrap_err(), "sort key is a number");
    let engine = start(&dynamo, app("0"), &events).await;
    for applied in [1, 0] {
        assert_eq!(engine.apply_batch(stream_of(&dynamo)).await.into_result().unwrap().applied, applied);
    }
    assert_eq!(row_at(&dynamo, "sk", 0).get("data"), Some(&"x".into()));
    assert!(engine.verify("echo", Duration::ZERO).await.unwrap().is_clean());
}

#[tokio::test]
async fn a_row_layout_that_cannot_work_is_refused_at_the_start() {
    // It lists all the tables, so it cannot share a server.
    let (dynamo, keys) = (Dynamo::embedded(), || RowLayout::new("PK", "SK"));
    let view = App::new().sql("CREATE VIEW n AS SELECT count(*) AS n FROM app").unwrap();
    let apps = [
        (view.row_layout(keys()), "only for folds"),
        (App::new().row_layout(keys().checkpoint("PK")), "`PK` is empty, used twice"),
        (App::new().fold(Words::BY_STREAM).row_layout(keys().revision("text")), "a field `text`"),
        (App::new().row_layout(keys()), "DynamoDbStore::for_app"),
    ];
    for (app, cause) in apps {
        let store = Arc::new(DynamoDbStore::new(dynamo.client(), "app"));
        assert_has(Engine::builder(app, store).provision().start().await.unwrap_err(), cause);
    }
    let provision = async || {
        let store = DynamoDbStore::for_app(dynamo.client(), "app", &App::new().row_layout(keys()));
        rowfold::store::Store::provision(&store).await.unwrap_err()
    };
    assert_has(provision().await, "there is no table `app`");
    dynamo.create("app", &[("PK", "S"), ("SK", "N")]);
    assert_has(provision().await, "`app`");
    assert_eq!(dynamo.call("ListTables", json!({}))["TableNames"], json!(["app"]));
}

#[tokio::test]
async fn effects_of_events_keep_their_name_when_the_row_layout_changes() {
    let dynamo = Dynamo::start();
    dynamo.create("app", &[("pk", "S"), ("sk", "S")]);
    for (layout, applied) in
        [(RowLayout::new("pk", "sk"), 1), (RowLayout::new("pk", "sk").revision("rev"), 0)]
    {
        let spec = FoldSpec::new("echo").events("talk", ["Said"]);
        let app = App::new().on_events(spec, |_: &Event<Said>, _| Ok(())).row_layout(layout);
        let store = Arc::new(DynamoDbStore::for_app(dynamo.client(), "app", &app));
        let engine = Engine::builder(app, store).provision().start().await.unwrap();
        assert_eq!(engine.apply_batch([said("a", 1, "x")]).await.into_result().unwrap().applied, applied);
    }
}
