//! The write side: an [`Aggregate`] decides on a command, and [`Engine::execute`] appends its events once.
//!
//! ```
//! use std::sync::Arc;
//! use rowfold::command::{Aggregate, AggregateSpec, Decision, Request};
//! use rowfold::{App, BoxError, Engine, Event, journal::MemoryJournal, store::MemoryStore};
//! use serde::{Deserialize, Serialize};
//!
//! #[derive(Clone, Serialize, Deserialize)]
//! enum Order { Book { seats: u32 } }
//!
//! #[derive(Serialize, Deserialize)]
//! enum Sale { Booked { seats: u32 } }
//!
//! struct Show;
//!
//! impl Aggregate for Show {
//!     type State = u32;
//!     type Command = Order;
//!     type Event = Sale;
//!
//!     fn spec(&self) -> AggregateSpec {
//!         AggregateSpec::new("show")
//!     }
//!
//!     fn initial(&self) -> u32 {
//!         100
//!     }
//!
//!     fn evolve(&self, free: u32, event: &Event<Sale>) -> u32 {
//!         let Sale::Booked { seats } = event.data;
//!         free - seats
//!     }
//!
//!     fn decide(&self, free: &u32, order: &Order, decision: &mut Decision<'_, Self>) -> Result<(), BoxError> {
//!         let Order::Book { seats } = *order;
//!         if seats > *free {
//!             return Err("sold out".into());
//!         }
//!         decision.emit(&Sale::Booked { seats });
//!         Ok(())
//!     }
//! }
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> rowfold::Result<()> {
//! let builder = Engine::builder(App::new(), Arc::new(MemoryStore::new()));
//! let engine = builder.journal(Arc::new(MemoryJournal::default())).start().await?;
//!
//! let request = Request::new("premiere", Order::Book { seats: 2 }).id("order-17");
//! engine.execute(&Show, request.clone()).await?;
//! let again = engine.execute(&Show, request).await?;
//! assert_eq!((again.state, again.version, again.is_duplicate), (98, 1, true));
//! # Ok(()) }
//! ```

mod aggregate;
mod api;
mod events;
mod execute;
mod fact;
#[cfg(feature = "http")]
pub mod http;
mod lookups;
mod plan;
mod repository;
mod request;
mod snapshot;
mod sourced;
mod stored;
#[cfg(feature = "opentelemetry")]
mod telemetry;
mod wait;
mod writer;

pub use aggregate::{Aggregate, AggregateSpec, Concurrency, Decision};
pub use events::{EventPage, EventQuery};
pub use lookups::Lookups;
pub use request::{Executed, Loaded, Request};

#[cfg(doc)]
use crate::Engine;
pub use crate::engine::CommandCounts;
use crate::{Error, Result, StreamId};

const LONGEST_ID: usize = 512;

fn check_id(what: &str, id: &str) -> Result<()> {
    let is_sound = (1..=LONGEST_ID).contains(&id.len());
    is_sound
        .then_some(())
        .ok_or_else(|| Error::input(format_args!("the id of {what} is 1 to {LONGEST_ID} bytes")))
}

fn stream_of(kind: &str, id: &str) -> Result<StreamId> {
    if kind.is_empty() || kind.contains('#') {
        return Err(Error::misuse(format_args!(
            "`{kind}` is no kind of stream: a kind is not empty, and holds no `#`"
        )));
    }
    check_id("a stream", id).map(|()| StreamId::new(kind, id))
}
