//! A table's capacity: so many units a second, of which one second's worth can be saved up.

use std::sync::Mutex;

use tokio::time::Instant;

#[derive(Default)]
pub struct Capacity(Mutex<Option<Bucket>>);

struct Bucket {
    per_second: f64,
    left: f64,
    at: Instant,
    used: usize,
}

impl Capacity {
    pub fn limit(&self, per_second: Option<usize>) {
        let bucket = |rate| Bucket { per_second: rate as f64, left: 0.0, at: Instant::now(), used: 0 };
        *self.0.lock().unwrap() = per_second.map(bucket);
    }

    /// Takes all of these units, or none.
    pub fn take(&self, units: usize) -> bool {
        let mut bucket = self.0.lock().unwrap();
        let Some(Bucket { per_second, left, at, used }) = &mut *bucket else { return true };
        *left = (*left + std::mem::replace(at, Instant::now()).elapsed().as_secs_f64() * *per_second)
            .min(*per_second);
        let has_enough = *left >= units as f64;
        if has_enough {
            (*left, *used) = (*left - units as f64, *used + units);
        }
        has_enough
    }

    /// Since the limit was set.
    pub fn used(&self) -> usize {
        self.0.lock().unwrap().as_ref().map_or(0, |bucket| bucket.used)
    }
}
