//! A table whose capacity never covers a large commit.

use std::time::Duration;

use rowfold::Item;
use tokio::time::Instant;

use super::cast::Cast;

#[tokio::test(start_paused = true)]
async fn one_item_with_more_rows_than_the_capacity_covers_is_committed_in_parts() {
    let names = Vec::from_iter((0..60).map(|number| format!("v{number}")));
    let view = |name| format!("CREATE VIEW {name} AS SELECT id FROM t;");
    let mut cast = Cast::new(String::from_iter(names.iter().map(view)).leak());
    let item = Item::new().with("id", "a");
    let (engine, records) = (cast.engine().await, cast.put([item.clone()]));
    cast.store.throttle_commits_over(40);
    engine.apply_batch_until(records, Instant::now() + Duration::from_secs(60)).await.into_result().unwrap();
    for name in &names {
        assert_eq!(engine.rows(name).await.unwrap(), std::slice::from_ref(&item));
    }
}
