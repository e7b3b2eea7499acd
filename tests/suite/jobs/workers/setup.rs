//! The job and the clock that the worker tests share.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use rowfold::jobs::NewJob;
use rowfold::store::Store;
use rowfold::time::Timestamp;
use rowfold::{App, Engine, EngineBuilder};

use crate::jobs::setup::Mail;

pub const HOUR: Duration = Duration::from_secs(3600);

pub fn mail(text: impl ToString) -> NewJob {
    NewJob::new(&Mail(text.to_string())).unwrap()
}

/// A clock that moves only when it is told to.
#[derive(Clone, Default)]
pub struct Clock(Arc<AtomicI64>);

impl Clock {
    pub fn now(&self) -> Timestamp {
        Timestamp::from_second(1_800_000_000 + self.0.load(Relaxed)).unwrap()
    }

    pub fn pass(&self, seconds: i64) {
        self.0.fetch_add(seconds, Relaxed);
    }

    pub fn builder(&self, app: App, store: Arc<dyn Store>) -> EngineBuilder {
        let clock = self.clone();
        Engine::builder(app, store).clock(move || clock.now())
    }
}
