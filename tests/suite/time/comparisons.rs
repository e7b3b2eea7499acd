//! Wherever SQL shows that a value is a time, it is compared as one. As text, `29Z` would follow `29.017Z`.

use rowfold::{Item, Value};
use serde_json::{Value as Json, json};

use crate::support::{engine_for, inputs, item, record};

const WHOLE: &str = "2026-01-01T07:05:29Z";
const LATER: &str = "2026-01-01T07:05:29.017Z";

async fn value_of(expr: &str, things: &[Json]) -> Value {
    let engine = engine_for(&format!("CREATE VIEW v AS SELECT {expr} AS x FROM t")).await;
    let insert = |(id, thing): (u64, &Json)| record("t", "INSERT", 1, &item(thing.clone()).with("id", id));
    let counts = engine
        .apply_batch(inputs(&Vec::from_iter((0..).zip(things).map(insert))))
        .await
        .into_result()
        .unwrap();
    assert_eq!(counts.rejected, 0, "{expr}");
    let rows: Vec<Item> = engine.rows("v").await.unwrap();
    rows[0].get("x").unwrap().clone()
}

#[tokio::test]
async fn times_that_have_been_through_a_function_are_still_times() {
    let pair = [json!({ "a": WHOLE, "b": LATER, "label": "none" })];
    let both = [json!({ "a": WHOLE }), json!({ "a": LATER })];
    let falling = [json!({ "a": LATER }), json!({ "a": WHOLE })];
    for (expr, things, expected) in [
        ("greatest(a::TIMESTAMP, b::TIMESTAMP)", &pair[..], Value::from(LATER)),
        ("least(a::TIMESTAMP, b, NULL)", &pair, WHOLE.into()),
        ("nullif(a::TIMESTAMP, '2026-01-01T08:05:29+01:00')", &pair, Value::Null),
        ("CASE a::DATE WHEN '2026-01-01' THEN 1 END", &pair, 1.into()),
        ("CASE WHEN true THEN a::TIMESTAMP END < b", &pair, true.into()),
        ("CASE WHEN true THEN a::TIMESTAMP END < label", &pair, true.into()),
        ("max(CASE WHEN true THEN a::TIMESTAMP END)", &both, LATER.into()),
        ("arg_max(id, least(a::TIMESTAMP, a::TIMESTAMP))", &both, 1.into()),
        ("concat(max(id), arg_max(id, least(a::TIMESTAMP, a::TIMESTAMP)))", &falling, "10".into()),
        ("concat(min(id), arg_max(id, least(a::TIMESTAMP, a::TIMESTAMP)))", &falling, "00".into()),
        ("max(a::TIMESTAMP) > min(a::TIMESTAMP)", &both, true.into()),
    ] {
        assert_eq!(value_of(expr, things).await, expected, "{expr}");
    }
}

/// The expected values are those of Postgres, with its session in UTC.
#[tokio::test]
async fn a_zone_gives_local_dates_and_places_times_that_have_no_offset() {
    for (expr, t, expected) in [
        ("(t AT TIME ZONE 'Europe/Berlin')::DATE", "2026-02-28T23:30:00Z", "2026-03-01T00:00:00Z"),
        ("t AT TIME ZONE 'Europe/Berlin'", "2026-07-01 12:00:00.5", "2026-07-01T10:00:00.5Z"),
        ("t AT TIME ZONE 'Europe/Berlin'", "2026-03-29 02:30:00", "2026-03-29T01:30:00Z"),
        ("t AT TIME ZONE 'Europe/Berlin'", "2026-10-25 02:30:00", "2026-10-25T01:30:00Z"),
        ("t AT TIME ZONE 'America/New_York'", "2026-03-08T07:00:00Z", "2026-03-08T03:00:00Z"),
    ] {
        assert_eq!(value_of(expr, &[json!({ "t": t })]).await, expected.into(), "{expr}");
    }
}

#[tokio::test]
async fn the_last_day_of_the_year_9999_is_a_time() {
    for (expr, expected) in [
        ("t::TIMESTAMP", "9999-12-31T23:59:59.999Z"),
        ("t::DATE", "9999-12-31T00:00:00Z"),
        ("date_trunc('week', t)", "9999-12-27T00:00:00Z"),
        ("time_bucket(INTERVAL '7 hours', t)", "9999-12-31T18:00:00Z"),
        ("to_timestamp(253402300799, 'seconds')", "9999-12-31T23:59:59Z"),
    ] {
        assert_eq!(
            value_of(expr, &[json!({ "t": "9999-12-31T23:59:59.999Z" })]).await,
            expected.into(),
            "{expr}"
        );
    }
}
