//! Forgetting a stream erases its data from the journal and from everything derived from it. No batch in
//! flight or late record brings the data back.

use std::sync::Arc;
use std::time::Duration;

use rowfold::journal::{DynamoDbJournal, Journal};
use rowfold::{App, BoxError, Engine, Event, Fold, FoldSpec, Item, Key, Layout, OnPoison, Step};

use super::setup::{PATIENCE, builder, following, logged, start, words_and_log};
use crate::support::assert_has;
use crate::support::cluster::Cluster;
use crate::support::dynamo::Dynamo;
use crate::support::words::{Said, Words, said, sentences, talk};

fn blank(event: &mut Event) {
    event.data = Item::new().with("word", "_").into();
}

/// Counts each word in a shared row whose key is that word. Its rejections and errors quote the word, so the
/// data also reaches dead letters.
struct Uses;

#[derive(serde::Serialize, serde::Deserialize)]
struct Count {
    uses: u32,
}

impl Fold for Uses {
    type Event = Said;
    type Row = Count;
    type KeyedBy = Event<Said>;

    fn spec(&self) -> FoldSpec {
        FoldSpec::new("uses").events("talk", ["Said"])
    }

    fn key(&self, event: &Event<Said>) -> Option<Key> {
        Some(Key::new(&event.data.word))
    }

    fn initial(&self, _: &Event<Said>) -> Count {
        Count { uses: 0 }
    }

    fn evolve(&self, row: Count, event: &Event<Said>) -> Result<Step<Count>, BoxError> {
        match &*event.data.word {
            word if word.ends_with('?') => Ok(Step::reject(word)),
            word if word.ends_with('!') => Err(word.into()),
            _ => Ok(Step::Keep(Count { uses: row.uses + 1 })),
        }
    }
}

fn history() -> [Event; 5] {
    [
        said("a", 1, "secret"),
        said("b", 1, "public"),
        said("a", 2, "secret?"),
        said("a", 3, "secret!"),
        said("a", 4, "secret\0"),
    ]
}

/// The tables of the schema that hold this text, in any column, as text or as bytes.
async fn tables_with(cluster: &Cluster, text: &str) -> Vec<String> {
    let mut found = Vec::new();
    for table in
        cluster.sql("SELECT tablename FROM pg_tables WHERE schemaname = current_schema() ORDER BY 1").await
    {
        let search =
            format!("SELECT 1 FROM {table} AS t WHERE t::text ~ ('{text}|' || encode('{text}', 'hex'))");
        found.extend((!cluster.sql(&search).await.is_empty()).then_some(table));
    }
    found
}

async fn uses(engine: &Engine) -> Vec<String> {
    engine.rows("uses").await.unwrap().iter().map(Item::to_string).collect()
}

#[tokio::test]
async fn the_erased_text_is_nowhere_in_the_schema_afterwards() {
    let cluster = Cluster::start();
    let engine = builder(&cluster, words_and_log(&cluster).fold(Uses).erase(blank))
        .await
        .on_poison(OnPoison::Park)
        .start()
        .await
        .unwrap();
    let lanes = engine.lanes().unwrap();
    lanes.append(&history()).await.unwrap();
    assert_eq!(lanes.catch_up().await.unwrap().halted.len(), 1, "the script cannot log a NUL");
    assert_eq!(
        tables_with(&cluster, "secret").await,
        ["log", "rowfold_era_1", "rowfold_events", "rowfold_records"]
    );

    assert_eq!(lanes.forget(&talk("a")).await.unwrap(), 4);
    assert_eq!(tables_with(&cluster, "secret").await, [""; 0]);
    assert_eq!(
        (sentences(&engine).await, uses(&engine).await),
        (vec!["____".into(), "public".into()], vec![r#"{"uses":4}"#.into(), r#"{"uses":1}"#.into()])
    );
    assert_eq!(cluster.sql("SELECT count(*) FROM rowfold_events WHERE is_erased").await, ["4"]);
    assert!(engine.verify("uses", Duration::ZERO).await.unwrap().is_clean());
}

#[tokio::test]
async fn a_forget_that_fails_changes_nothing() {
    let cluster = Cluster::start();
    let engine = start(&cluster, words_and_log(&cluster).erase(blank)).await;
    let lanes = engine.lanes().unwrap();
    lanes.append(&[said("a", 1, "secret")]).await.unwrap();
    let _ = lanes.catch_up().await.unwrap();
    cluster.sql("ALTER TABLE log ADD CHECK (word <> '_')").await;
    assert_has(lanes.forget(&talk("a")).await.unwrap_err(), "violates check constraint");
    assert_eq!(
        (sentences(&engine).await, cluster.sql("SELECT data ->> 'word' FROM rowfold_events").await),
        (vec!["secret".into()], vec!["secret".into()])
    );
    assert_has(lanes.forget(&talk("nobody")).await.unwrap_err(), "no stream `talk#nobody`");
}

#[tokio::test]
async fn a_batch_in_flight_cannot_write_the_data_back() {
    let cluster = Cluster::private();
    let engine = start(&cluster, words_and_log(&cluster).erase(blank)).await;
    let lanes = engine.lanes().unwrap();
    let mut client = cluster.client().await;
    let place = lanes.append(&[said("a", 1, "secret")]).await.unwrap();
    // The script's batch has read the event, and waits here to insert it.
    let gate = client.transaction().await.unwrap();
    gate.batch_execute("LOCK TABLE log IN SHARE MODE").await.unwrap();
    let waiting = async |count: usize| {
        while cluster.sql("SELECT pid FROM pg_locks WHERE NOT granted").await.len() < count {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    following(&engine, async {
        waiting(1).await;
        let open_gate = async {
            waiting(2).await;
            gate.commit().await.unwrap();
        };
        tokio::join!(async { lanes.forget(&talk("a")).await.unwrap() }, open_gate);
        lanes.wait_for("log", place, PATIENCE).await.unwrap();
    })
    .await;
    assert_eq!((tables_with(&cluster, "secret").await, logged(&cluster).await), (vec![], "_".into()));
}

#[tokio::test]
async fn on_dynamodb_a_late_record_does_not_bring_the_data_back() {
    let dynamo = Dynamo::start();
    let journal = Arc::new(DynamoDbJournal::new(dynamo.client(), "events", &Layout::default()));
    journal.provision().await.unwrap();
    let app = App::new().fold(Words::BY_STREAM).fold(Uses).erase(blank);
    let engine = Engine::builder(app, dynamo.store().await)
        .journal(journal.clone())
        .on_poison(OnPoison::Park)
        .start()
        .await
        .unwrap();
    journal.append(&history()).await.unwrap();
    engine.apply_batch(history()[..4].to_vec()).await.into_result().unwrap();
    engine.forget(&talk("a")).await.unwrap();
    engine.apply_batch(history()).await.into_result().unwrap();
    assert_eq!(sentences(&engine).await, ["____", "public"]);
    let everything = format!("{:?}", ["events", "rows", "rows-state"].map(|table| dynamo.scan(table)));
    let as_bytes = format!("{:?}", b"secret");
    assert!(
        !everything.contains("secret") && !everything.contains(as_bytes.trim_matches(['[', ']'])),
        "{everything}"
    );
}

#[tokio::test]
async fn a_program_that_lacks_a_projection_cannot_forget_until_the_projection_is_dropped() {
    let cluster = Cluster::start();
    let whole = start(&cluster, words_and_log(&cluster)).await;
    whole.lanes().unwrap().append(&[said("a", 1, "secret")]).await.unwrap();
    let _ = whole.lanes().unwrap().catch_up().await.unwrap();
    let lacking = start(&cluster, App::new().fold(Uses).erase(blank)).await;
    for name in ["log", "words"] {
        assert_has(
            lacking.lanes().unwrap().forget(&talk("a")).await.unwrap_err(),
            &format!("`{name}` would keep the data"),
        );
        lacking.drop_projection(name).await.unwrap();
    }
    lacking.lanes().unwrap().forget(&talk("a")).await.unwrap();
    assert_eq!(tables_with(&cluster, "secret").await, ["log"]);
}
