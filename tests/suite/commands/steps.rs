//! A command runs its aggregate's methods in a fixed order. One that is refused, invalid or too large appends
//! nothing.

use std::sync::Arc;

use rowfold::journal::{DynamoDbJournal, Journal};
use rowfold::{App, ErrorKind, Layout};

use super::setup::{engine_on, in_memory};
use super::talker::{Talker, say, text_of};
use crate::support::assert_has;
use crate::support::dynamo::Dynamo;

#[tokio::test]
async fn the_steps_run_in_order_and_a_repeated_refused_or_invalid_command_appends_nothing() {
    let (engine, _) = in_memory(App::new()).await;
    let talker = Talker::new();
    engine.execute(&talker, say("a", "one")).await.unwrap();
    talker.calls();
    for (words, id, refusal) in [(".", "stop", "the talk is over"), ("!", "shout", "shouted down")] {
        let first = engine.execute(&talker, say(id, words).id(id)).await.unwrap();
        assert_eq!(talker.calls(), ["preprocess", "invariants", "decide", "evolve"]);
        let again = engine.execute(&talker, say(id, words).id(id)).await.unwrap();
        assert_eq!(talker.calls(), ["evolve", "preprocess"]);
        assert_eq!((again.state, again.events, again.is_duplicate), (first.state, first.events, true));
        let error = engine.execute(&talker, say(id, "more")).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Refused);
        assert_has(error, refusal);
        talker.calls();
    }
    // A command that panics or is invalid fails with its own kind of error.
    for (request, kind) in [
        (say("a", "two panic"), ErrorKind::Poison),
        (say("", "two"), ErrorKind::Input),
        (say("a", "two :nowhere"), ErrorKind::Input),
        (say("a", "two").id(""), ErrorKind::Input),
        (say("a", "two").rebase().expect_version(1), ErrorKind::Misuse),
    ] {
        assert_eq!(engine.execute(&talker, request).await.unwrap_err().kind(), kind);
    }
    assert_eq!(text_of(&engine, "a").await, "one");
}

#[tokio::test]
async fn a_command_past_the_transaction_limit_is_refused_whole_on_dynamodb() {
    let dynamo = Dynamo::start();
    let journal = DynamoDbJournal::new(dynamo.client(), "events", &Layout::default());
    let (engine, journal) = engine_on(App::new(), Arc::new(journal)).await;
    let talker = Talker::new();
    let error = engine.execute(&talker, say("a", &"1 b:1 ".repeat(50))).await.unwrap_err();
    assert_eq!((error.kind(), journal.streams(None).await.unwrap().items), (ErrorKind::TooLarge, vec![]));
    assert_eq!(engine.execute(&talker, say("a", &"1 ".repeat(99))).await.unwrap().version, 99);
}
