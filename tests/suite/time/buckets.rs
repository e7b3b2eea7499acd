//! An item is counted in the bucket of its time, in the view's time zone. A time with no zone or unit is
//! rejected.

use rowfold::Value;
use serde_json::json;

use super::setup::{HOURS, apply, at_hour, puts};
use crate::support::program::Project;
use crate::support::{engine_for, inputs, items, lines};

#[tokio::test]
async fn days_follow_daylight_saving_and_an_ambiguous_time_is_rejected() {
    let engine = engine_for(
        "CREATE VIEW v AS SELECT date_trunc('day', at, 'America/New_York') AS day, count(*) AS n FROM t GROUP BY day;",
    )
    .await;
    // The 8th of March has 23 hours there, and the 1st of November 25.
    let things = json!([
        { "id": 1, "at": "2026-03-09T03:59:59Z" }, { "id": 2, "at": "2026-03-09T04:00:00Z" },
        { "id": 3, "at": "2026-11-01T04:00:00Z" }, { "id": 4, "at": "2026-11-02T04:59:59Z" },
        { "id": 5 }, { "id": 6, "at": 1_700_000_000 }, { "id": 7, "at": "2026-03-09T04:00:00" },
    ]);
    assert_eq!(engine.apply_batch(inputs(&puts(1, things))).await.into_result().unwrap().rejected, 2);
    let mut rows = engine.rows("v").await.unwrap();
    rows.sort_by_key(|row| row.get("day").and_then(Value::as_str).map(String::from));
    let expected = json!([
        { "day": null, "n": 1 }, { "day": "2026-03-08T05:00:00Z", "n": 1 },
        { "day": "2026-03-09T04:00:00Z", "n": 1 }, { "day": "2026-11-01T04:00:00Z", "n": 2 },
    ]);
    assert_eq!(rows, items(expected));
}

#[test]
fn a_chart_draws_every_bucket_of_its_range_and_fills_the_empty_ones() {
    let project = Project::views(HOURS);
    project
        .write("feed.jsonl", lines(&puts(1, json!([at_hour(1, 1, 2), at_hour(2, 3, 4), at_hour(3, 9, 9)]))));
    project.ok("replay feed.jsonl");
    let chart =
        project.ok("rows v --chart --fill linear --from 2026-01-01T01:00:00Z --to 2026-01-01T04:00:00Z");
    let bar = |(hour, x): (u32, usize)| format!("2026-01-01T0{hour}:00:00Z  {x}  {}\n", "█".repeat(x * 12));
    assert_eq!(chart.stdout, format!("x\n{}", [(1, 2), (2, 3), (3, 4)].map(bar).concat()));
}

#[tokio::test]
async fn an_edit_moves_an_item_to_the_bucket_of_its_new_record() {
    let engine = engine_for(
        "CREATE VIEW v AS SELECT date_trunc('day', record_time()) AS day, count(*) AS n FROM t GROUP BY day",
    )
    .await;
    for (sequence, seconds, day) in [(1, 1_700_000_000, "2023-11-14"), (2, 1_700_100_000, "2023-11-16")] {
        let mut records = puts(sequence, json!([{ "id": 1 }]));
        records[0]["dynamodb"]["ApproximateCreationDateTime"] = seconds.into();
        apply(&engine, &records).await;
        assert_eq!(
            engine.rows("v").await.unwrap(),
            items(json!([{ "day": format!("{day}T00:00:00Z"), "n": 1 }]))
        );
    }
}
