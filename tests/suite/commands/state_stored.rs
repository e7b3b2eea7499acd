//! A state-stored aggregate commits its state and its outbox together, and never stores a state that it could
//! not load again.

use std::sync::Arc;

use rowfold::command::{Aggregate, AggregateSpec, Decision, Request};
use rowfold::jobs::{Attempt, Handler};
use rowfold::{App, BoxError, Effect, Engine, ErrorKind, Event};
use serde::{Deserialize, Serialize};

use super::setup::in_memory;
use super::talker::{Posted, Talked, Talker, say};
use crate::support::assert_has;
use crate::support::stores::on_every_store;

#[derive(Clone, Default)]
pub struct Listener(pub Arc<std::sync::Mutex<Vec<String>>>);

impl Handler for Listener {
    type Effect = Posted;

    async fn handle(
        &self,
        Posted { stream, version, event: Talked::Said { word } }: Posted,
        _: &Attempt<'_>,
    ) -> Result<(), BoxError> {
        self.0.lock().unwrap().push(format!("{stream} {version} {word}"));
        Ok(())
    }
}

#[tokio::test]
async fn a_state_stored_aggregate_commits_with_its_outbox_on_dynamodb_and_other_stores() {
    on_every_store(async |store| {
        let listener = Listener::default();
        let talker = Talker::with(|spec| spec.state_stored(Posted::KIND));
        let engine = Engine::builder(App::new().handler(listener.clone()), store).start().await.unwrap();
        let first = engine.execute(&talker, say("a", "1 b:2").id("first")).await.unwrap();
        let at_once = (0..4).map(|_| engine.execute(&talker, say("a", "x")));
        for result in futures_util::future::join_all(at_once).await {
            result.unwrap();
        }
        let again = engine.execute(&talker, say("a", "1 b:2").id("first")).await.unwrap();
        assert_eq!((again.state, again.events), (first.state, first.events));
        assert_eq!(
            engine.execute(&talker, say("a", "y").expect_version(4)).await.unwrap_err().kind(),
            ErrorKind::WrongVersion
        );
        assert_eq!(engine.load(&talker, "a").await.unwrap().state, "1xxxx");
        engine.work_until_idle().await;
        let mut heard = listener.0.lock().unwrap().clone();
        heard.sort_by_key(|line| line.starts_with("talk#b"));
        assert_eq!(
            heard,
            ["talk#a 1 1", "talk#a 2 x", "talk#a 3 x", "talk#a 4 x", "talk#a 5 x", "talk#b 1 2"]
        );
    })
    .await;
}

/// An aggregate whose state is serialised without a field that it needs in order to be read back.
#[derive(Clone, Serialize, Deserialize)]
struct Forgetful {
    #[serde(skip_serializing)]
    count: u32,
}

impl Aggregate for Forgetful {
    type State = Self;
    type Command = ();
    type Event = Talked;

    fn spec(&self) -> AggregateSpec {
        AggregateSpec::new("talk").state_stored(Posted::KIND)
    }

    fn initial(&self) -> Self {
        self.clone()
    }

    fn evolve(&self, Self { count }: Self, _: &Event<Talked>) -> Self {
        Self { count: count + 1 }
    }

    fn decide(&self, _: &Self, (): &(), decision: &mut Decision<'_, Self>) -> Result<(), BoxError> {
        decision.emit(&Talked::Said { word: "a".into() });
        Ok(())
    }
}

#[tokio::test]
async fn a_state_that_could_not_be_loaded_is_not_committed() {
    let (engine, _) = in_memory(App::new()).await;
    let aggregate = Forgetful { count: 0 };
    assert_has(
        engine.execute(&aggregate, Request::new("a", ())).await.err().unwrap(),
        "could not be read back",
    );
    assert_eq!(engine.load(&aggregate, "a").await.unwrap().version, 0);
}
