//! Reading the whole journal, starting at its end, and waiting for a command's place in it.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use rowfold::journal::{Journal, Place, PostgresJournal};
use rowfold::tokio_postgres::Transaction;
use rowfold::{App, BoxError, ErrorKind, Event, Item, Script, Start};

use super::setup::{PATIENCE, following, logged, start, words_and_log};
use crate::commands::talker::{Talker, say};
use crate::jobs::effects::history::Greeter;
use crate::jobs::setup::Postbox;
use crate::support::assert_has;
use crate::support::cluster::Cluster;
use crate::support::words::{said, sentences};

#[tokio::test]
async fn pages_of_the_whole_journal_skip_no_event_that_commits_late() {
    let cluster = Cluster::private();
    let (engine, journal) =
        (start(&cluster, App::new()).await, PostgresJournal::new(cluster.postgres(), &App::new()));
    let (mut place, mut client) = (Place::default(), cluster.client().await);
    let mut read_on = async || {
        let mut events = Vec::new();
        while let page = journal.read_all(place, 2).await.unwrap()
            && let Some((last, _)) = page.last()
        {
            place = *last;
            events.extend(page.into_iter().map(|(_, event)| event));
        }
        events
    };
    let events =
        [said("b", 1, "1"), said("a", 1, "2"), said("b", 2, "3"), said("c", 1, "late"), said("a", 2, "5")];
    journal.append(&events[..3]).await.unwrap();
    let mut open = client.transaction().await.unwrap();
    engine.lanes().unwrap().append_in(&mut open, &events[3..4]).await.unwrap();
    journal.append(&events[4..]).await.unwrap();
    assert_eq!(read_on().await, events[..3]);
    open.commit().await.unwrap();
    assert_eq!(read_on().await, events[3..]);
    assert_has(journal.read_all(place, 0).await.unwrap_err(), "limit");
}

struct Newcomer(Arc<Mutex<Vec<u64>>>);

#[async_trait::async_trait]
impl Script for Newcomer {
    fn name(&self) -> &str {
        "newcomer"
    }

    async fn apply(&self, _: &Transaction<'_>, events: &[Event]) -> Result<(), BoxError> {
        self.0.lock().unwrap().extend(events.iter().map(|event| event.version));
        Ok(())
    }

    async fn forget(&self, _: &Transaction<'_>, _: &[Event]) -> Result<(), BoxError> {
        Ok(())
    }

    fn starts_now(&self) -> bool {
        true
    }
}

#[tokio::test]
async fn new_lanes_start_from_now_even_for_events_with_no_time() {
    let silent = (Greeter(|spec| spec.emits_from(Start::Now)), 2);
    let fresh = (Greeter(|spec| spec.emits().start(Start::Now)), 1);
    for (is_inline, (greeter, count)) in [(false, silent), (true, silent), (false, fresh), (true, fresh)] {
        let (cluster, postbox, seen) = (Cluster::private(), Postbox::default(), Arc::default());
        start(&cluster, App::new()).await.lanes().unwrap().append(&[said("a", 1, "old")]).await.unwrap();
        tokio::time::sleep(Duration::from_millis(5)).await;
        let app = postbox.app().fold(greeter).script(Newcomer(Arc::clone(&seen)));
        let engine = start(&cluster, if is_inline { app.inline("greeted") } else { app }).await;
        let lanes = engine.lanes().unwrap();
        // Nothing has followed the journal yet.
        lanes.append(&[said("a", 2, "new")]).await.unwrap();
        assert_eq!(lanes.catch_up().await.unwrap().halted, [""; 0]);
        assert_eq!((postbox.texts(), seen.lock().unwrap().clone()), (vec!["new".into()], vec![2]));
        assert_eq!(engine.rows("greeted").await.unwrap(), [Item::new().with("count", count)]);
        assert!(engine.verify("greeted", Duration::ZERO).await.unwrap().is_clean());
    }
}

#[tokio::test]
async fn a_command_and_its_repeat_give_the_place_that_a_script_is_waited_for_at() {
    let cluster = Cluster::start();
    let (engine, talker) = (start(&cluster, words_and_log(&cluster)).await, Talker::new());
    let first = engine.execute(&talker, say("a", "1 b:2").id("one")).await.unwrap();
    engine.execute(&talker, say("a", "3")).await.unwrap();
    let again = engine.execute(&talker, say("a", "1 b:2").id("one")).await.unwrap();
    assert_eq!((again.place, first.place.map(Place::position)), (first.place, Some(2)));
    let early = engine.wait_for("log", &again, Duration::from_millis(50)).await;
    assert_eq!(early.unwrap_err().kind(), ErrorKind::Deadline);
    for name in ["log", "words"] {
        following(&engine, engine.wait_for(name, &again, PATIENCE)).await.unwrap();
    }
    assert!(sentences(&engine).await[0].starts_with('1'));
    assert!(logged(&cluster).await.starts_with("12"));
}
