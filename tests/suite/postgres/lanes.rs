use std::time::Duration;

use futures_util::future::try_join_all;
use rowfold::{App, Event, Key, OnPoison};

use super::{PATIENCE, builder, following, logged, start, words_and_log};
use crate::support::assert_has;
use crate::support::cluster::Cluster;
use crate::support::probe::{Said, Words, said, sentences};
use crate::support::program::Project;

#[tokio::test]
async fn inline_projections_commit_and_roll_back_with_the_callers_transaction() {
    let cluster = Cluster::start();
    let (engine, mut client) = (
        start(&cluster, words_and_log(&cluster).inline("words").inline("log")).await,
        cluster.client().await,
    );
    let lanes = engine.lanes().unwrap();
    let place = lanes.append(&[said("a", 1, "x")]).await.unwrap();
    lanes.wait_for("words", place, Duration::ZERO).await.unwrap();
    for commits in [false, true] {
        let mut transaction = client.transaction().await.unwrap();
        lanes.append_in(&mut transaction, &[said("a", 2, "y")]).await.unwrap();
        // None of these leaves anything behind, and the transaction goes on.
        for (events, cause) in [
            ([said("b", 1, "b"), said("a", 3, "fail")], "it failed"),
            ([said("b", 1, "b"), said("a", 3, "unloggable")], "violates check constraint"),
            ([said("b", 1, "b"), said("a", 2, "z")], "next version of `talk#a` is not 2"),
        ] {
            assert_has(lanes.append_in(&mut transaction, &events).await.unwrap_err(), cause);
        }
        lanes.append_in(&mut transaction, &[said("a", 3, "z")]).await.unwrap();
        assert_eq!(
            transaction.query_one("SELECT text FROM words", &[]).await.unwrap().get::<_, &str>(0),
            "xyz"
        );
        assert_eq!(sentences(&engine).await, ["x"]);
        if commits { transaction.commit().await.unwrap() } else { transaction.rollback().await.unwrap() }
    }
    assert_eq!((sentences(&engine).await, logged(&cluster).await), (vec!["xyz".into()], "xyz".into()));
    assert_eq!(cluster.sql("SELECT count(*) FROM rowfold_events").await, ["3"]);
}

#[tokio::test]
async fn many_inline_appends_share_rows_exactly() {
    let cluster = Cluster::start();
    let engine = start(
        &cluster,
        App::new().fold(Words::<Event<Said>>(|event| Some(Key::new(event.version % 2)))).inline("words"),
    )
    .await;
    let write = async |stream| {
        for version in [1, 3, 5] {
            engine.lanes()?.append(&[said(stream, version, "x"), said(stream, version + 1, "y")]).await?;
        }
        Ok::<_, rowfold::Error>(())
    };
    try_join_all((0..24).map(write)).await.unwrap();
    assert_eq!(sentences(&engine).await, ["y".repeat(72), "x".repeat(72)]);
}

#[tokio::test]
async fn one_worker_leads_each_lane_and_another_takes_over() {
    let cluster = Cluster::private();
    let (first, second) =
        (start(&cluster, words_and_log(&cluster)).await, start(&cluster, words_and_log(&cluster)).await);
    let lanes = second.lanes().unwrap();
    let say = async |version, word| {
        let place = lanes.append(&[said("a", version, word)]).await.unwrap();
        try_join_all(["log", "words"].map(|name| lanes.wait_for(name, place, PATIENCE))).await.unwrap();
    };
    following(&first, async {
        say(1, "x").await;
        lanes.append(&[said("a", 2, "y")]).await.unwrap();
        assert_eq!(lanes.catch_up().await.unwrap().events, 0, "both workers were active");
    })
    .await;
    following(&second, say(3, "z")).await;
    assert_eq!((sentences(&second).await, logged(&cluster).await), (vec!["xyz".into()], "xyz".into()));
}

#[tokio::test]
async fn poison_halts_its_own_lane_at_its_event_or_is_parked() {
    let cluster = Cluster::start();
    let engine = start(&cluster, words_and_log(&cluster)).await;
    let lanes = engine.lanes().unwrap();
    lanes
        .append(&[
            said("a", 1, "x"),
            said("a", 2, "fail"),
            said("b", 1, "y"),
            said("b", 2, "unloggable"),
            said("a", 3, "z"),
        ])
        .await
        .unwrap();
    assert_eq!(
        lanes.catch_up().await.unwrap().halted,
        ["`words` is halted at position 2", "`log` is halted at position 4"]
    );
    let behind: Vec<_> =
        lanes.status().await.unwrap().iter().map(|lane| (lane.behind, lane.halted.is_some())).collect();
    assert_eq!((behind, logged(&cluster).await), (vec![(2, true), (4, true)], "xfaily".into()));

    cluster.sql(r#"UPDATE rowfold_events SET data = '{"word": "!"}' WHERE position = 4"#).await;
    let parking =
        builder(&cluster, words_and_log(&cluster)).await.on_poison(OnPoison::Park).start().await.unwrap();
    assert!(parking.lanes().unwrap().catch_up().await.unwrap().halted.is_empty());
    cluster.sql(r#"UPDATE rowfold_events SET data = '{"word": "?"}' WHERE position = 2"#).await;
    assert_eq!(engine.redrive(None).await.unwrap().remaining, 0);
    assert_eq!(
        (sentences(&engine).await[0].clone(), logged(&cluster).await),
        ("x?z".into(), "xfaily!z".into())
    );
}

#[tokio::test]
async fn a_rerun_shows_a_script_the_events_again_and_doubles_no_fold() {
    let cluster = Cluster::start();
    let engine = start(&cluster, words_and_log(&cluster)).await;
    let lanes = engine.lanes().unwrap();
    lanes.append(&[said("a", 1, "x"), said("a", 2, "y"), said("a", 3, "z")]).await.unwrap();
    // A rerun never moves a cursor forward.
    assert_eq!(lanes.rerun("words", 3, 1).await.unwrap().events, 3);
    assert_eq!(lanes.catch_up().await.unwrap().events, 3);
    assert_eq!(
        (lanes.rerun("log", 2, 1).await.unwrap().events, lanes.rerun("words", 0, 2).await.unwrap().events),
        (2, 3)
    );
    assert_eq!((sentences(&engine).await, logged(&cluster).await), (vec!["xyz".into()], "xyzyz".into()));
    assert_has(lanes.rerun("log", 9, 1).await.unwrap_err(), "nothing from position 9");
}

#[tokio::test]
async fn nothing_can_pass_an_inline_script_by_or_run_it_twice() {
    let cluster = Cluster::start();
    let app = || words_and_log(&cluster).inline("log");
    start(&cluster, app()).await.lanes().unwrap().append(&[said("a", 1, "x")]).await.unwrap();
    let journal = rowfold::journal::PostgresJournal::new(cluster.postgres(), &app());
    assert_has(
        rowfold::journal::Journal::append(&journal, &[said("a", 2, "y")]).await.unwrap_err(),
        "inline projections",
    );
    let no_longer_inline = start(&cluster, words_and_log(&cluster)).await;
    assert_has(
        no_longer_inline.lanes().unwrap().catch_up().await.unwrap_err(),
        "changed between inline and not",
    );
    assert_eq!(logged(&cluster).await, "x");
}

#[test]
fn a_replay_takes_no_event_that_the_journal_lacks() {
    let cluster = Cluster::start();
    let project =
        Project::accounts().with("ROWFOLD_STORE", &cluster.url()).with("ROWFOLD_EVENTS", &cluster.url());
    project.write("feed", crate::support::deposit("a", 1, 2).to_string());
    assert_has(project.run("replay feed").exits(2).stderr, "the journal has no version 1 of `account#a`");
    assert_eq!(project.rows("balance"), []);
}
