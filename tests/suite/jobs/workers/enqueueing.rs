//! A job is validated as it is made, and exists only if the transaction that enqueued it commits.

use std::sync::Arc;
use std::time::Duration;

use rowfold::Engine;
use rowfold::store::{PostgresStore, Store};
use rowfold::time::Timestamp;

use super::setup::{HOUR, mail};
use crate::jobs::setup::Postbox;
use crate::support::assert_has;
use crate::support::cluster::Cluster;

#[test]
fn a_job_with_an_invalid_option_is_refused_as_it_is_made() {
    let refusals = [
        (mail("").priority(1001), "a priority is -1000 to 1000"),
        (mail("").priority(i32::MIN), "a priority is"),
        (mail("").max_attempts(0), "1 to 10000 times"),
        (mail("").delay(Duration::MAX), "ten years"),
        (mail("").delay(HOUR).unwrap().run_at(Timestamp::MAX), "not both"),
        (mail("").run_at(Timestamp::MIN), "after 1970"),
        (mail("").id(""), "1 to 256 bytes"),
    ];
    refusals.into_iter().for_each(|(job, cause)| assert_has(job.unwrap_err(), cause));
}

#[tokio::test]
async fn a_job_commits_or_rolls_back_with_the_users_transaction() {
    let cluster = Cluster::start();
    let postbox = Postbox::default();
    let store = PostgresStore::new(cluster.postgres());
    store.provision().await.unwrap();
    let engine = Engine::builder(postbox.app(), Arc::new(store)).start().await.unwrap();
    let mut client = cluster.client().await;
    for (text, commits) in [("undone", false), ("kept", true), ("repeat", true)] {
        let transaction = client.transaction().await.unwrap();
        engine.enqueue_in(&transaction, mail(text).id("one").unwrap()).await.unwrap();
        assert_eq!(engine.job_counts().await.unwrap().waiting, u64::from(text == "repeat"));
        transaction.batch_execute("SELECT").await.unwrap();
        if commits { transaction.commit().await } else { transaction.rollback().await }.unwrap();
    }
    engine.work_until_idle().await;
    assert_eq!(postbox.texts(), ["kept"]);
}
