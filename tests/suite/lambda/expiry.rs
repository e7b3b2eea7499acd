//! A view that keeps expired items keeps only those whose record shows that TTL deleted them.

use serde_json::json;

use super::setup::TOTAL;
use crate::support::dynamo::Dynamo;
use crate::support::projects::init_views;
use crate::support::runtime::Function;
use crate::support::{assert_has, expiry, item, items, record};

#[test]
fn a_lifetime_total_keeps_only_what_ttl_is_known_to_have_deleted() {
    let sql = format!("{TOTAL} CREATE VIEW ever WITH (expired = 'keep') AS SELECT sum(x) AS x FROM things");
    let project = init_views(&sql, &Dynamo::start());
    let function = Function::start(&project, "rowfold-views");
    let [by_user, by_ttl, replicated, stays] =
        [1, 20, 300, 4000].map(|x| item(json!({ "id": x, "x": x, "ttl": 1 })));
    let mut shard: Vec<_> = (1..)
        .zip([&by_user, &by_ttl, &replicated, &stays])
        .map(|(n, image)| record("things", "INSERT", n, image))
        .collect();
    shard.extend([
        record("things", "REMOVE", 5, &by_user),
        expiry("things", 6, &by_ttl),
        record("things", "REMOVE", 7, &replicated),
    ]);
    assert!([&shard[..4], &shard[4..], &shard[..]].iter().all(|batch| function.failures(batch).is_empty()));
    assert_eq!(
        [project.rows("total"), project.rows("ever")].concat(),
        items(json!([{ "n": 1, "x": 4000 }, { "x": 4020 }]))
    );

    let mut blind = expiry("things", 8, &stays);
    blind["dynamodb"]["OldImage"].take();
    assert_eq!(function.failures(&[blind]), ["8"]);
    assert_has(function.log(), "must be NEW_AND_OLD_IMAGES");
}
