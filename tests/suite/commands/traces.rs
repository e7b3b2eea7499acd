//! The correlation id and tags of a request reach every event that it causes.

use rowfold::jobs::{Attempt, Handler};
use rowfold::journal::Journal;
use rowfold::{App, BoxError, Item, Trace};

use super::setup::in_memory;
use super::talker::{Talker, say};
use crate::jobs::effects::setup::MAILING_WORDS;
use crate::jobs::setup::Mail;
use crate::support::words::talk;

/// Answers `ping` with a command of its own.
struct Echo;

impl Handler for Echo {
    type Effect = Mail;

    async fn handle(&self, Mail(word): Mail, attempt: &Attempt<'_>) -> Result<(), BoxError> {
        if word == "ping" {
            let request =
                say("echo", "pong").id(attempt.job().id.clone()).trace(attempt.job().onward_trace());
            attempt.engine().execute(&Talker::new(), request).await?;
        }
        Ok(())
    }
}

#[tokio::test]
async fn a_trace_flows_from_a_command_through_its_effect_to_the_next_command() {
    let (engine, journal) = in_memory(App::new().fold(MAILING_WORDS).handler(Echo)).await;
    let mut trace = Trace::default();
    trace.cause_id = Some("click".into());
    trace.tags = Item::new().with("tenant", "acme");
    let request = say("a", "ping").id("request").trace(trace.clone());
    let ping = engine.execute(&Talker::new(), request).await.unwrap().events.remove(0);
    let [pong] = &journal.read(&talk("echo"), 1..=9, 9).await.unwrap()[..] else { panic!() };
    assert_eq!((ping.command_id.as_deref(), ping.cause_id.as_deref()), (Some("request"), Some("click")));
    assert!(pong.cause_id == pong.command_id && pong.cause_id.as_ref().unwrap().ends_with("-1"));
    for event in [&ping, pong] {
        assert_eq!(
            (event.correlation_id.as_deref(), event.onward_trace().tags),
            (Some("request"), trace.tags.clone())
        );
    }
}
