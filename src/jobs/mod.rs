//! Effects that are never lost: stored as jobs, and run under a lease until they succeed.
//!
//! A fold [emits](crate::Step::emit) an effect, a view [emits](crate::View::emit) or
//! [publishes](crate::ViewSpec::publish) one, or you [enqueue](Engine::enqueue) it. It is stored exactly
//! once and delivered at least once, to a [`Handler`] or a sink. A row's effects are first delivered in
//! order.
//!
//! ```
//! use std::sync::{Arc, Mutex};
//! use rowfold::jobs::{Attempt, Handler, NewJob};
//! use rowfold::{App, BoxError, Effect, Engine, store::MemoryStore};
//!
//! #[derive(serde::Serialize, serde::Deserialize)]
//! struct Welcome { to: String }
//!
//! impl Effect for Welcome {
//!     const KIND: &str = "welcome";
//! }
//!
//! struct Mailer { sent: Arc<Mutex<Vec<String>>> }
//!
//! impl Handler for Mailer {
//!     type Effect = Welcome;
//!
//!     async fn handle(&self, mail: Welcome, _: &Attempt<'_>) -> Result<(), BoxError> {
//!         self.sent.lock().unwrap().push(mail.to);
//!         Ok(())
//!     }
//! }
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> rowfold::Result<()> {
//! let sent = Arc::new(Mutex::new(Vec::new()));
//! let app = App::new().handler(Mailer { sent: sent.clone() });
//! let engine = Engine::builder(app, Arc::new(MemoryStore::new())).start().await?;
//!
//! engine.enqueue(NewJob::new(&Welcome { to: "ada".into() })?.id("welcome-ada")?).await?;
//! engine.work_until_idle().await;
//! assert_eq!(*sent.lock().unwrap(), ["ada"]);
//! # Ok(()) }
//! ```

mod api;
mod coalescer;
#[cfg(any(feature = "cli", feature = "lambda"))]
mod default_sinks;
mod dispatch;
mod enqueue;
mod handler;
mod lease;
mod shared;
#[cfg(any(feature = "sqs", feature = "eventbridge"))]
mod sinks;
mod waking;
mod work_options;
mod worker;

pub use enqueue::NewJob;
pub use handler::{Attempt, Handler};
pub use shared::Worked;
pub use work_options::WorkOptions;

#[cfg(doc)]
use crate::Engine;
pub use crate::outbox::{Job, JobCounts, JobOptions, JobState, JobStatus};

fn millis(duration: std::time::Duration) -> i64 {
    duration.as_millis().try_into().unwrap_or(i64::MAX)
}
