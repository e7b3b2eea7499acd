//! The one source of chance, and the network that it rules.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use rowfold::{Error, ErrorKind, Result};

pub struct Dice {
    random: Mutex<fastrand::Rng>,
    /// Whether calls may fail. They are always slow.
    pub has_faults: AtomicBool,
}

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self { random: fastrand::Rng::with_seed(seed).into(), has_faults: true.into() }
    }

    pub fn below(&self, end: usize) -> usize {
        self.random.lock().unwrap().usize(..end)
    }

    pub fn one_in(&self, odds: usize) -> bool {
        self.below(odds) == 0
    }

    pub fn pick<T: Copy>(&self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    pub fn fault(&self, odds: usize) -> bool {
        self.has_faults.load(Relaxed) && self.one_in(odds)
    }

    pub async fn pause(&self, most_ms: usize) {
        tokio::time::sleep(Duration::from_millis(self.below(most_ms + 1) as u64)).await;
    }

    /// One leg of a request: mostly quick, at times stalled, at times throttled or lost.
    pub async fn travel(&self) -> Result<()> {
        self.pause(if self.fault(40) { 300 } else { 3 }).await;
        if self.fault(25) {
            Err(Error::new(ErrorKind::Unavailable, "the request or its reply was lost"))
        } else {
            Ok(())
        }
    }

    pub async fn round_trip<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        self.travel().await?;
        let reply = call.await;
        self.travel().await.and(reply)
    }
}
