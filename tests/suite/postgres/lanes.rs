//! Each projection reads the journal through a lane of its own, which one worker leads at a time. A lane can
//! halt or be rerun without disturbing the others.

use futures_util::future::try_join_all;
use rowfold::{App, Event, FoldSpec, OnPoison};

use super::setup::{PATIENCE, builder, following, logged, start, words_and_log};
use crate::support::cluster::Cluster;
use crate::support::program::Project;
use crate::support::words::{Said, Words, said, sentences};
use crate::support::{assert_has, deposit};

#[tokio::test]
async fn one_worker_leads_each_lane_and_another_takes_over() {
    let cluster = Cluster::private();
    let first = start(&cluster, words_and_log(&cluster)).await;
    let second = start(&cluster, words_and_log(&cluster)).await;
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

#[test]
fn a_replay_takes_no_event_that_the_journal_lacks() {
    let cluster = Cluster::start();
    let project =
        Project::accounts().with("ROWFOLD_STORE", &cluster.url()).with("ROWFOLD_EVENTS", &cluster.url());
    project.write("feed", deposit("a", 1, 2).to_string());
    assert_has(project.run("replay feed").exits(2).stderr, "the journal has no version 1 of `account#a`");
    assert_eq!(project.rows("balance"), []);
}

#[test]
fn following_a_journal_into_a_store_that_nobody_named_is_warned_of_once() {
    let cluster = Cluster::start();
    let project = Project::accounts().with("ROWFOLD_EVENTS", &cluster.url());
    let warns = || project.ok("follow --until-idle").stderr.contains("every fold starts over");
    assert_eq!([warns(), warns()], [true, false]);
}

#[tokio::test]
async fn effects_of_events_get_no_sql_view() {
    let (cluster, spec) = (Cluster::start(), FoldSpec::new("mails").events("talk", ["Said"]));
    start(&cluster, App::new().fold(Words::BY_STREAM).on_events(spec, |_: &Event<Said>, _| Ok(()))).await;
    let views = cluster.sql("SELECT viewname::text FROM pg_views WHERE schemaname = current_schema()").await;
    assert_eq!(views, ["words"]);
}
