//! Clients that move money, lose replies, die and send again, at times twice at once.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join, join_all};
use rowfold::command::{Aggregate, AggregateSpec, Decision, Executed, Request};
use rowfold::journal::Journal;
use rowfold::{BoxError, Engine, ErrorKind, Event, StreamId};
use serde::{Deserialize, Serialize};

use crate::model::Code;
use crate::run::calmly;
use crate::world::World;

const PURSES: usize = 3;

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Order {
    /// Safe to rebase.
    Fill { serial: usize },
    /// The other purse is not loaded.
    Give { serial: usize, to: usize, amount: i64 },
    /// Adds 1, if the other purse, which is loaded and not written, has an even balance.
    Peek { serial: usize, at: usize },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Entry {
    /// `saw` is the purse's balance as the decision had it, if it depends on that.
    Moved { serial: usize, by: i64, saw: Option<i64> },
}

struct Purse {
    is_state_stored: bool,
}

fn purse(index: usize) -> StreamId {
    StreamId::new("purse", index.to_string())
}

impl Aggregate for Purse {
    type State = i64;
    type Command = Order;
    type Event = Entry;

    fn spec(&self) -> AggregateSpec {
        let spec = AggregateSpec::new("purse").snapshot_every(4);
        if self.is_state_stored { spec.state_stored("sqs:changes") } else { spec }
    }

    fn initial(&self) -> i64 {
        0
    }

    fn evolve(&self, balance: i64, event: &Event<Entry>) -> i64 {
        let Entry::Moved { by, .. } = event.data;
        balance + by
    }

    fn loads(&self, order: &Order) -> Vec<String> {
        if let Order::Peek { at, .. } = order { vec![at.to_string()] } else { Vec::new() }
    }

    fn decide(
        &self,
        balance: &i64,
        order: &Order,
        decision: &mut Decision<'_, Self>,
    ) -> Result<(), BoxError> {
        match *order {
            Order::Fill { serial } => decision.emit(&Entry::Moved { serial, by: 5, saw: None }),
            Order::Give { amount, .. } if amount > *balance => return Err("too little".into()),
            Order::Give { serial, to, amount } => {
                decision.emit(&Entry::Moved { serial, by: -amount, saw: Some(*balance) });
                decision.emit_to(purse(to), &Entry::Moved { serial, by: amount, saw: None });
            }

            Order::Peek { serial, at } => {
                let other = decision.state_of(&at.to_string()).unwrap();
                decision.emit(&Entry::Moved { serial, by: i64::from(other % 2 == 0), saw: Some(*balance) });
            }
        }
        Ok(())
    }
}

/// Sends until there is an answer. `None` is a refusal.
async fn insist(
    world: &World,
    engine: &Engine,
    aggregate: &Purse,
    request: &Request<Order>,
) -> Option<Executed<i64>> {
    loop {
        let patience =
            Duration::from_millis(if world.dice.fault(6) { world.dice.below(40) as u64 } else { 500_000 });
        match tokio::time::timeout(patience, engine.execute(aggregate, request.clone())).await {
            Ok(Ok(executed)) => return Some(executed),
            Ok(Err(error)) if error.kind() == ErrorKind::Refused => return None,
            Ok(Err(error)) => assert!(error.is_transient(), "{error}"),
            Err(_) => {}
        }
    }
}

async fn client(world: &Arc<World>, aggregate: &Purse, first_serial: usize) -> Vec<(usize, Executed<i64>)> {
    let (engine, dice, mut results) = (world.engine(Code::default()).await, &world.dice, Vec::new());
    for serial in first_serial..first_serial + 10 {
        let from = dice.below(PURSES);
        let other = (from + 1 + dice.below(PURSES - 1)) % PURSES;
        let request = |order| Request::new(from.to_string(), order).id(serial.to_string());
        let request = match dice.below(5) {
            0 => request(Order::Fill { serial }).rebase(),
            1 => request(Order::Fill { serial }),
            2 => request(Order::Peek { serial, at: other }),
            _ => request(Order::Give { serial, to: other, amount: 1 + dice.below(8) as i64 }),
        };
        let twin =
            async { if dice.one_in(3) { insist(world, &engine, aggregate, &request).await } else { None } };
        let answers: [_; 2] = join(insist(world, &engine, aggregate, &request), twin).await.into();
        results.extend(answers.into_iter().flatten().map(|executed| (serial, executed)));
    }
    results
}

/// A purse's entries, from the journal or from what the outbox delivered.
async fn entries(world: &World, aggregate: &Purse, stream: &StreamId) -> Vec<Entry> {
    #[derive(Deserialize)]
    struct Posted {
        stream: String,
        event: Entry,
    }
    if !aggregate.is_state_stored {
        let events = world.journal.read(stream, 0..=u64::MAX, 1000).await.unwrap();
        return events.iter().map(|event| event.typed().unwrap().data).collect();
    }
    let state = world.state();
    let posted = state.inbox.of("aggregate:purse").flatten().map(|job| job.data.parse::<Posted>().unwrap());
    posted.filter(|posted| posted.stream == stream.to_string()).map(|posted| posted.event).collect()
}

pub async fn run(world: &Arc<World>) {
    let aggregate = &Purse { is_state_stored: world.dice.one_in(3) };
    let results =
        join_all((0..5).map(|index| Box::pin(client(world, aggregate, index * 100)))).await.concat();
    crate::jobs::drain(world).await;
    assert_eq!(world.state().inbox.wrongs, [""; 0]);

    let (mut committed, mut balances) = (BTreeMap::<usize, usize>::new(), BTreeMap::new());
    for stream in (0..PURSES).map(purse) {
        let mut balance = 0;
        for (Entry::Moved { serial, by, saw }, version) in
            entries(world, aggregate, &stream).await.into_iter().zip(1..)
        {
            assert!(saw.is_none_or(|saw| saw == balance), "command {serial} was decided on a stale state");
            balance += by;
            assert!(balance >= 0, "`{stream}` is overdrawn");
            balances.insert((stream.clone(), version), balance);
            *committed.entry(serial).or_default() += 1;
        }
        assert_eq!(
            calmly(world, async |engine| engine.load(aggregate, stream.id()).await).await.state,
            balance
        );
    }
    let answered: BTreeMap<_, _> =
        results.iter().map(|(serial, executed)| (*serial, executed.events.len())).collect();
    assert_eq!(committed, answered, "each command's events, as committed and as answered");
    for (serial, Executed { state, version, events, .. }) in &results {
        assert_eq!(
            (*state, *version),
            (balances[&(events[0].stream.clone(), events[0].version)], events[0].version),
            "{serial}"
        );
    }
}
