//! A state-stored aggregate is deleted and forgotten, beside clients that lose replies and send again.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::{join, join_all};
use rowfold::command::{Aggregate, AggregateSpec, Decision, Executed, Request};
use rowfold::store::Space;
use rowfold::{BoxError, Engine, Event, StreamId};
use serde::{Deserialize, Serialize};

use crate::model::Code;
use crate::run::{calmly, insist};
use crate::world::World;

#[derive(Clone, Serialize, Deserialize)]
pub enum Order {
    Write(String),
    /// It has no event, and its receipt has the state.
    Read,
    /// Its event repeats all the lines.
    Copy,
    Tear,
}

#[derive(Serialize, Deserialize)]
pub enum Entry {
    Written(String),
    Copied(Vec<String>),
}

pub struct Diary;

impl Aggregate for Diary {
    type State = Vec<String>;
    type Command = Order;
    type Event = Entry;

    /// Nothing handles its jobs, so they stay in the store.
    fn spec(&self) -> AggregateSpec {
        AggregateSpec::new("diary").state_stored("unread")
    }

    fn initial(&self) -> Vec<String> {
        Vec::new()
    }

    fn evolve(&self, mut lines: Vec<String>, event: &Event<Entry>) -> Vec<String> {
        if let Entry::Written(line) = &event.data {
            lines.push(line.clone());
        }
        lines
    }

    fn decide(
        &self,
        lines: &Vec<String>,
        order: &Order,
        decision: &mut Decision<'_, Self>,
    ) -> Result<(), BoxError> {
        match order {
            Order::Write(line) => decision.emit(&Entry::Written(line.clone())),
            Order::Read => {}
            Order::Copy => decision.emit(&Entry::Copied(lines.clone())),
            Order::Tear => decision.delete(),
        }
        Ok(())
    }
}

async fn send(world: &World, engine: &Engine, request: &Request<Order>) -> Executed<Vec<String>> {
    loop {
        let life =
            Duration::from_millis(if world.dice.fault(6) { world.dice.below(40) as u64 } else { 500_000 });
        match tokio::time::timeout(life, engine.execute(&Diary, request.clone())).await {
            Ok(Ok(executed)) => return executed,
            Ok(Err(error)) => assert!(error.is_transient(), "{error}"),
            Err(_) => {}
        }
    }
}

async fn stored_text(world: &World) -> String {
    let mut bytes = Vec::new();
    for owner in ["aggregates", "receipts", "jobs"] {
        for (_, record) in world.store.disk.all(Space::State, owner).await {
            record
                .meta
                .iter()
                .filter_map(
                    |(_, field)| if let rowfold::Value::Binary(bytes) = field { Some(bytes) } else { None },
                )
                .for_each(|field| bytes.extend_from_slice(field));
        }
    }
    String::from_utf8_lossy(&bytes).into()
}

pub async fn run(world: &Arc<World>) {
    let (dice, stream) = (&world.dice, StreamId::new("diary", "a"));
    // Each request that has been answered, with its line and its version.
    let answered = Mutex::new(Vec::new());
    let client = async |number: usize| {
        let engine = world.engine(Code::default()).await;
        for serial in 0..8 {
            let line = format!("<line {number} {serial}>");
            let request = match dice.below(7) {
                _ if serial == 0 => Request::new("a", Order::Write(line.clone())),
                0 => Request::new("a", Order::Tear),
                1 => Request::new("a", Order::Read).rebase(),
                2 => Request::new("a", Order::Copy).rebase(),
                _ => Request::new("a", Order::Write(line.clone())),
            };
            let request = request.id(&*line);
            let executed = send(world, &engine, &request).await;
            answered.lock().unwrap().push((request, line, executed));
            dice.pause(if dice.one_in(4) { 6000 } else { 30 }).await;
        }
    };
    let forget = async {
        while answered.lock().unwrap().len() < 6 {
            dice.pause(20).await;
        }
        // Whatever a load shows was committed before the forget, even if its sender has yet to hear of that.
        let seen = insist(world, async |engine| engine.load(&Diary, "a").await).await.state;
        let old =
            Vec::from_iter(answered.lock().unwrap().iter().map(|(_, line, _)| line.clone()).chain(seen));
        insist(world, async |engine| engine.forget(&stream).await).await;
        (old, insist(world, async |engine| engine.load(&Diary, "a").await).await.version)
    };
    let (_, (old, forgotten_by)) =
        join(join_all((0..4).map(|number| Box::pin(client(number)))), forget).await;

    let (answered, engine) = (answered.into_inner().unwrap(), world.engine(Code::default()).await);
    let before = calmly(world, async |engine| engine.load(&Diary, "a").await).await;
    for (request, _, first) in &answered {
        assert_eq!(send(world, &engine, request).await.version, first.version, "a repeat was committed anew");
    }
    assert_eq!(calmly(world, async |engine| engine.load(&Diary, "a").await).await, before);
    assert_eq!(BTreeSet::from_iter(&before.state).len(), before.state.len(), "a line is doubled");

    world.store.disk.come_to_rest().await;
    let text = stored_text(world).await;
    assert_eq!(old.iter().find(|line| text.contains(*line)), None, "it is still in the store");
    let list = async |engine: &Engine| {
        let mut jobs = String::new();
        engine.each_job(|status| jobs += &status.job.data.to_string()).await.map(|()| jobs)
    };
    let jobs = calmly(world, list).await;
    for (_, line, executed) in answered.iter().filter(|(.., executed)| executed.version > forgotten_by) {
        let written = executed.events.iter().filter(|event| event.event_type == "Written").count();
        let job = format!(r#"{{"Written":"{line}"}}"#);
        assert_eq!(jobs.matches(&job).count(), written, "the jobs of {line}, which came later");
    }
}
