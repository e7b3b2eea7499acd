//! An audit of one row or one stream judges and mends only that.

use std::time::Duration;

use rowfold::history::{Audit, AuditOptions};
use rowfold::{App, Event, Key};

use super::setup::{GROUPS, findings, thing};
use crate::support::assert_has;
use crate::support::dynamo::Dynamo;
use crate::support::projects::init_views;
use crate::support::words::{Said, Words, said, sentences, start_with_journal, talk};

#[test]
fn only_the_row_with_the_key_is_judged_and_mended_on_dynamodb() {
    let dynamo = Dynamo::start();
    let window =
        "CREATE VIEW trail AS SELECT g, id, sum(x) OVER (PARTITION BY g ORDER BY to_timestamp(id, 'seconds')
        RANGE INTERVAL '1 minute' PRECEDING) AS x FROM things;";
    let project = init_views(
        &format!("{GROUPS} {window} CREATE VIEW doubled AS SELECT g, sum(2 * x) AS x FROM groups GROUP BY g"),
        &dynamo,
    );
    for (id, group) in (1..).zip(["sound", "damaged", "behind", "other"]) {
        dynamo.put("things", &thing(id, group, 1));
    }
    project.ok("repair");
    for row in ["doubled#damaged", "doubled#other"] {
        dynamo.put("rows", &dynamo.get("rows", row).unwrap().with("x", 500));
    }
    assert_eq!(findings(&project, "verify doubled --key damaged"), ["doubled#damaged different damage"]);
    assert_has(project.ok("repair doubled --key damaged").stdout, "1 row, 1 mended");
    assert_eq!(findings(&project, "verify doubled"), ["doubled#other different damage"]);

    dynamo.put("things", &thing(3, "behind", 2));
    dynamo.put("things", &thing(4, "other", 2));
    for view in ["groups", "trail"] {
        assert_has(project.ok(&format!("verify {view} --key sound --settle 0")).stdout, "1 row, clean");
        assert_eq!(findings(&project, &format!("verify {view} --key behind")).len(), 1);
        project.ok(&format!("repair {view} --key behind"));
        let [left] = &findings(&project, &format!("verify {view}"))[..] else { panic!("{view}") };
        assert!(left.starts_with(&format!("{view}#other")), "{left}");
    }
    assert_has(project.ok("verify groups --key nobody --settle 0").stderr, "no row has that key");
    assert_has(project.run("verify groups --stream a#1").exits(2).stderr, "only folds have streams");
}

#[tokio::test]
async fn only_the_rows_of_the_stream_are_judged_and_mended() {
    let by_word = Words::<Event<Said>>(|event| Some(Key::new(&*event.data.word)));
    for app in [App::new().fold(Words::BY_STREAM), App::new().fold(by_word)] {
        let history = [said("a", 1, "x"), said("b", 1, "y"), said("c", 1, "z")];
        let (engine, ..) = start_with_journal(app, &history).await;
        engine.apply(history[0].clone()).await.into_result().unwrap();
        let only = |id| AuditOptions::default().stream(talk(id));
        let counts = |audit: Audit| (audit.checked, audit.drifted, audit.behind);
        assert_eq!(counts(engine.verify_with("words", Duration::ZERO, &only("a")).await.unwrap()), (1, 0, 0));
        assert_eq!(counts(engine.verify_with("words", Duration::ZERO, &only("b")).await.unwrap()), (1, 1, 1));
        assert_eq!(engine.repair_with("words", &only("b")).await.unwrap().drifted, 1);
        assert_eq!(sentences(&engine).await, ["x", "y"]);
    }
}
