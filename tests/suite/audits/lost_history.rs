//! Where the history behind a row is lost, repair refuses and leaves the row as it is.

use std::sync::Arc;
use std::time::Duration;

use rowfold::history::Cause;
use rowfold::journal::MemoryJournal;
use rowfold::store::{Address, Space, Store};
use rowfold::{App, Engine, ErrorKind, Event, Item, Key};
use serde_json::json;

use crate::support::dynamo::Dynamo;
use crate::support::projects::init_accounts;
use crate::support::words::{Said, Words, said, sentences, start_with_journal};
use crate::support::{assert_has, balance, deposit, item};

#[test]
fn repair_and_rebuild_refuse_a_journal_with_a_hole_and_a_row_ahead_of_its_journal() {
    let dynamo = Dynamo::start();
    let project = init_accounts(&dynamo);
    for id in ["ahead", "holed", "sound"] {
        for version in 1..=3 {
            dynamo.put("events", &deposit(id, version, 1));
        }
    }
    project.ok("follow --until-idle");
    dynamo.delete("events", &item(json!({ "pk": "account#ahead", "sk": 3 })));
    dynamo.delete("events", &item(json!({ "pk": "account#holed", "sk": 2 })));
    dynamo.put("rows", &item(json!({ "pk": "balance#sound", "sk": "#", "balance": 9 })));
    for command in ["repair", "rebuild balance"] {
        let printed = project.run(command).exits(1).stdout;
        assert_has(&printed, "refused balance#ahead (the checkpoint, 3, is ahead of the journal");
        assert_has(&printed, "refused balance#holed (the journal lacks version 2 of `account#holed`)");
        assert_eq!(project.rows("balance"), ["ahead", "holed", "sound"].map(|id| balance(id, 3, 3)));
    }
}

#[tokio::test]
async fn shared_rows_with_lost_history_are_not_repaired_but_can_be_dropped() {
    let app = || App::new().fold(Words::<Event<Said>>(|_| Some(Key::single())));
    let (engine, store, _) = start_with_journal(app(), &[]).await;
    engine.apply(said("a", 1, "x")).await.into_result().unwrap();
    let engine = Engine::builder(app(), store.clone())
        .journal(Arc::new(MemoryJournal::default()))
        .start()
        .await
        .unwrap();
    assert!(matches!(
        engine.verify("words", Duration::ZERO).await.unwrap().findings[0].cause,
        Cause::Refused(_)
    ));
    assert_eq!(engine.repair("words").await.unwrap_err().kind(), ErrorKind::Hole);
    assert_eq!(sentences(&engine).await, ["x"]);

    assert_eq!(engine.drop_projection("words").await.unwrap(), 1);
    let entry = Address::new(Space::State, "stream#talk#a", "#");
    assert_eq!(
        store.get(std::slice::from_ref(&entry)).await.unwrap()[0].as_ref().unwrap().meta.get("slots"),
        Some(&Item::new().into())
    );
}
