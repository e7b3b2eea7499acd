//! A table whose capacity never covers a large commit.

use std::time::Duration;

use rowfold::{Item, Value};
use tokio::time::Instant;

use super::cast::Cast;

#[tokio::test(start_paused = true)]
async fn one_item_with_more_rows_than_the_capacity_covers_is_committed_in_parts() {
    let mut cast = Cast::new("CREATE VIEW v AS SELECT x FROM t, UNNEST(t.xs) AS x GROUP BY x");
    let xs = Vec::from_iter((10..70).map(|x| x.to_string()));
    let list = Value::List(xs.iter().map(|x| x.as_str().into()).collect());
    let (engine, records) = (cast.engine().await, cast.put([Item::new().with("id", "a").with("xs", list)]));
    cast.store.throttle_commits_over(40);
    engine.apply_batch_until(records, Instant::now() + Duration::from_secs(60)).await.into_result().unwrap();
    assert_eq!(cast.column().await, xs);
}
