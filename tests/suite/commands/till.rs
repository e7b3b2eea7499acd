//! An aggregate that looks prices up, declares its commands' modes, and can be deleted.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rowfold::command::{Aggregate, AggregateSpec, Concurrency, Decision, Lookups};
use rowfold::{BoxError, Event, StreamId};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub enum Order {
    Sell {
        product: String,
    },
    Tip,
    Correct {
        total: u64,
    },
    /// Rings something up in a stream of another kind.
    Interrupt {
        kind: String,
    },
    Close,
}

#[derive(Serialize, Deserialize)]
pub enum Rung {
    Added(u64),
    Set(u64),
}

struct Price(u64);

/// Each lookup finds a price that is one higher.
pub struct Till {
    spec: AggregateSpec,
    pub lookups: AtomicU64,
}

impl Till {
    /// Its streams are talks, and it passes over what is said in them.
    pub fn new() -> Self {
        Self::with(AggregateSpec::new("talk").skip_unknown_events())
    }

    pub fn with(spec: AggregateSpec) -> Self {
        Self { spec, lookups: 0.into() }
    }
}

impl Aggregate for Till {
    type State = u64;
    type Command = Order;
    type Event = Rung;

    fn spec(&self) -> AggregateSpec {
        self.spec.clone()
    }

    fn initial(&self) -> u64 {
        0
    }

    fn evolve(&self, total: u64, event: &Event<Rung>) -> u64 {
        match event.data {
            Rung::Added(amount) => total + amount,
            Rung::Set(total) => total,
        }
    }

    fn concurrency(&self, order: &Order) -> Concurrency {
        match order {
            Order::Tip => Concurrency::Rebase,
            Order::Correct { .. } => Concurrency::Pinned,
            _ => Concurrency::Optimistic,
        }
    }

    async fn look_up(&self, _: &u64, order: &Order, found: &mut Lookups) -> Result<(), BoxError> {
        let price = self.lookups.fetch_add(1, Relaxed) + 1;
        tokio::task::yield_now().await;
        match order {
            Order::Sell { product } if product == "offline" => return Err("the catalogue is down".into()),
            Order::Sell { product } if product == "cursed" => panic!("it is cursed"),
            Order::Sell { product } if product == "unknown" => {}
            _ => found.insert(Price(price)),
        }
        Ok(())
    }

    fn decide(&self, _: &u64, order: &Order, decision: &mut Decision<'_, Self>) -> Result<(), BoxError> {
        let Price(price) = decision.looked_up().ok_or("there is no such product")?;
        match order {
            Order::Sell { .. } | Order::Tip => decision.emit(&Rung::Added(*price)),
            Order::Correct { total } => decision.emit(&Rung::Set(*total)),
            Order::Interrupt { kind } => decision.emit_to(StreamId::new(&**kind, "a"), &Rung::Added(1)),
            Order::Close => decision.delete(),
        }
        Ok(())
    }
}
