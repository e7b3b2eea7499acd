//! Delivery at its worst: records come late, twice and out of order, and workers die.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use rowfold::{Engine, Error, Outcome};
use tokio::time::{Instant, timeout};

use crate::faults::OTHER_PROGRAM;
use crate::model::Code;
use crate::world::World;

pub struct Worker {
    world: Arc<World>,
    engine: Engine,
    code: Code,
}

impl Worker {
    pub async fn new(world: &Arc<World>) -> Self {
        let code = world.state().code;
        Self { world: world.clone(), engine: world.engine(code).await, code }
    }

    /// Some pending records, mostly the oldest, with some that were acknowledged long ago.
    fn next_batch(&self) -> (Vec<usize>, Vec<usize>) {
        let (dice, mut state) = (&self.world.dice, self.world.state());
        let (mut owed, most) = (Vec::new(), 1 + dice.below(16));
        while owed.len() < most && !state.pending.is_empty() {
            let index = if dice.one_in(3) { dice.below(state.pending.len()) } else { 0 };
            owed.push(state.pending.remove(index));
        }
        let mut batch = owed.clone();
        while !owed.is_empty() && dice.one_in(2) {
            batch.insert(dice.below(batch.len()), dice.below(state.feed.len()));
        }
        state.in_flight += owed.len();
        (batch, owed)
    }

    async fn deliver(&mut self, batch: &[usize]) -> HashSet<usize> {
        let (world, dice) = (&self.world, &self.world.dice);
        let inputs: Vec<_> = batch.iter().map(|record| world.state().feed[*record].clone()).collect();
        let short = || dice.below(dice.pick(&[80, 80, 400, 3000])) as u64;
        let limit = |odds| Duration::from_millis(if dice.fault(odds) { short() } else { 600_000 });
        let Ok(report) =
            timeout(limit(8), self.engine.apply_batch_until(inputs, Instant::now() + limit(10))).await
        else {
            // Killed, at whichever await it had reached.
            *self = Self::new(world).await;
            return batch.iter().copied().collect();
        };
        let answered: HashSet<_> = report.verdicts().filter_map(|verdict| verdict.input).collect();
        assert_eq!(answered.len(), batch.len(), "an input has no verdict");
        let is_foreseen = |error: &Error| self.code.has_bug || error.to_string().contains(OTHER_PROGRAM);
        for verdict in report.verdicts() {
            match verdict.outcome {
                Outcome::Failed(error) => assert!(
                    error.is_transient() || is_foreseen(error) || error.to_string().contains("repair"),
                    "{verdict}: {error}"
                ),
                Outcome::Parked(error) => {
                    assert!(is_foreseen(error) && !error.is_transient(), "{verdict}: {error}")
                }
                _ => {}
            }
        }
        report.failures().filter_map(|(verdict, _)| Some(batch[verdict.input?])).collect()
    }

    async fn step(&mut self) {
        if self.code != self.world.state().code && self.world.dice.one_in(6) {
            *self = Self::new(&self.world).await;
        }
        let (batch, owed) = self.next_batch();
        let failed = if batch.is_empty() { HashSet::new() } else { self.deliver(&batch).await };
        {
            let mut state = self.world.state();
            state.in_flight -= owed.len();
            state.pending.extend(owed.iter().filter(|record| failed.contains(record)));
        }
        self.world.dice.pause(25).await;
    }
}

/// Runs the workers until `others` is done, everything is acknowledged, and all have the newest code.
pub async fn work_beside(world: &World, workers: &mut [Worker], others: impl Future<Output = ()>) {
    let is_writing = std::cell::Cell::new(true);
    let work = |worker| async {
        let worker: &mut Worker = worker;
        let is_done = |worker: &Worker, state: &crate::world::State| {
            state.pending.is_empty() && state.in_flight == 0 && worker.code == state.code
        };
        while is_writing.get() || !is_done(worker, &world.state()) {
            worker.step().await;
        }
    };
    let others = async {
        others.await;
        is_writing.set(false);
    };
    let all =
        futures_util::future::join(futures_util::future::join_all(workers.iter_mut().map(work)), others);
    timeout(Duration::from_secs(3600), all).await.expect("the feed is stuck");
    // Requests of killed workers may still be on their way.
    world.store.disk.come_to_rest().await;
}
