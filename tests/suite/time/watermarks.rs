//! Data behind the watermark is applied and recorded as late. Data past the retention is expired, and nothing
//! brings it back.

use rowfold::history::HeldState;
use rowfold::{App, Engine, Value, time};
use serde_json::json;

use super::setup::{HOURS, apply, at_hour, puts, removal};
use crate::jobs::setup::all_jobs;
use crate::support::dynamo::Dynamo;
use crate::support::program::Project;
use crate::support::stores::on_every_store;
use crate::support::{assert_has, engine_for, inputs, item, items};

#[tokio::test]
async fn late_data_is_applied_and_recorded_and_what_expired_stays_expired() {
    let engine = engine_for(HOURS).await;
    apply(&engine, &puts(1, json!([at_hour(1, 1, 1), at_hour(2, 8, 2)]))).await;
    let [noon, dawn] = ["2026-01-01T12:00:00Z", "2026-01-01T05:00:00Z"].map(|at| time::parse(at).unwrap());
    assert_eq!(engine.advance_watermark("v", noon).await.unwrap(), noon);
    assert_eq!(engine.advance_watermark("v", dawn).await.unwrap(), noon);
    apply(&engine, &puts(3, json!([at_hour(3, 8, 4), at_hour(4, 1, 8), at_hour(5, 12, 16)]))).await;
    apply(&engine, &[removal(6, 1)]).await;

    let expected =
        json!([{ "hour": "2026-01-01T08:00:00Z", "x": 6 }, { "hour": "2026-01-01T12:00:00Z", "x": 16 }]);
    assert_eq!(engine.rows("v").await.unwrap(), items(expected));
    let mut held = Vec::new();
    engine.each_held(|dead_letter| held.push(dead_letter)).await.unwrap();
    let count = |state| held.iter().filter(|dead_letter| dead_letter.state == state).count();
    assert_eq!((count(HeldState::Late), count(HeldState::Rejected)), (1, 1), "{held:?}");
}

#[tokio::test]
async fn late_data_shows_in_the_report_and_in_the_message_with_its_time_and_boundary() {
    on_every_store(async |store| {
        let app = App::new().sql(&HOURS.replace("lateness =", "publish = 'sqs:out', lateness =")).unwrap();
        let engine = Engine::builder(app, store).start().await.unwrap();
        engine.advance_watermark("v", time::parse("2026-01-01T12:00:00Z").unwrap()).await.unwrap();
        let records = puts(1, json!([at_hour(1, 8, 4), at_hour(2, 12, 16)]));
        let (time, boundary) = ("2026-01-01T08:10:00Z", "2026-01-01T11:00:00Z");
        let report = engine.apply_batch(inputs(&records)).await;
        let [late] = report.late() else { panic!("{report:?}") };
        assert_eq!(
            [late.projection.to_string(), late.time.to_string(), late.boundary.to_string()],
            ["v", time, boundary]
        );
        assert_eq!((report.counts().late, engine.apply_batch(inputs(&records)).await.late().len()), (1, 0));

        let messages = all_jobs(&engine).await.into_iter().map(|(_, job)| job.data.into_item().unwrap());
        let mut lateness = Vec::from_iter(
            messages.map(|message| (message.get("new").unwrap().to_string(), message.get("late").cloned())),
        );
        lateness.sort_by(|a, b| a.0.cmp(&b.0));
        let expected = [Some(item(json!({ "time": time, "boundary": boundary })).into()), None];
        assert_eq!(Vec::from_iter(lateness.into_iter().map(|(_, late)| late)), expected);
    })
    .await;
}

#[tokio::test]
async fn the_rows_of_a_window_say_which_late_data_has_reached_them() {
    let sql = "CREATE VIEW v WITH (lateness = '1 hour', publish = 'sqs:out') AS SELECT id,
               sum(x) OVER (ORDER BY at RANGE BETWEEN INTERVAL '4 hours' PRECEDING AND CURRENT ROW) AS x FROM t";
    on_every_store(async |store| {
        let engine = Engine::builder(App::new().sql(sql).unwrap(), store).start().await.unwrap();
        engine.advance_watermark("v", time::parse("2026-01-01T12:00:00Z").unwrap()).await.unwrap();
        apply(&engine, &puts(1, json!([at_hour(1, 8, 5), at_hour(2, 12, 16), at_hour(3, 13, 64)]))).await;
        let mut messages = Vec::from_iter(all_jobs(&engine).await.into_iter().map(|(_, job)| {
            let message: serde_json::Value = serde_json::from_str(&job.data.to_string()).unwrap();
            (message["new"]["x"].as_u64().unwrap(), message["late"]["time"] == "2026-01-01T08:10:00Z")
        }));
        messages.sort_unstable();
        assert_eq!(messages, [(5, true), (21, true), (80, false)]);
    })
    .await;
}

#[test]
fn a_retention_too_short_for_the_bucket_and_its_lateness_is_refused() {
    assert_has(App::new().sql(&HOURS.replace("5 hours", "90 minutes")).err().unwrap(), "retention");
}

#[test]
fn backfill_verify_and_repair_leave_expired_state_expired() {
    let rolling = "CREATE VIEW r WITH (retention = '5 hours') AS SELECT id, sum(x) OVER (ORDER BY at
                   RANGE BETWEEN INTERVAL '2 hours' PRECEDING AND CURRENT ROW) AS x FROM t;";
    let dynamo = Dynamo::start();
    dynamo.create("temps", &[("id", "N")]);
    for thing in [at_hour(1, 1, 1), at_hour(2, 6, 2), at_hour(3, 8, 4)] {
        dynamo.put("temps", &item(thing));
    }
    let project =
        Project::views(&[HOURS, rolling].concat().replace("FROM t", "FROM temps")).on(&dynamo, &["temps"]);
    project.ok("init");
    for (name, left) in [("v", 4), ("r", 6)] {
        project.ok(&format!("backfill {name}"));
        assert_eq!(project.rows(name).len(), 3);
        project.ok(&format!("watermark {name} 2026-01-01T12:30:00Z"));
        for command in ["verify", "repair", "backfill", "verify"] {
            project.ok(&format!("{command} {name}"));
            assert_eq!(
                project.rows(name).iter().map(|row| row.get("x")).collect::<Vec<_>>(),
                [Some(&Value::from(left))],
                "{command} {name}"
            );
        }
    }
}
