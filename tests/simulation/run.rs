//! Workers and an operator in one world, and what must hold once they are done.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rowfold::history::{HeldState, State};
use rowfold::{Engine, Item, Result, Value};

use crate::model::{Code, FOLDS, VIEWS};
use crate::workers::{Worker, work_beside};
use crate::world::World;

pub struct Run {
    pub world: Arc<World>,
    pub workers: Vec<Worker>,
}

/// An operator's command, at a time when nothing fails.
pub async fn calmly<T>(world: &Arc<World>, command: impl AsyncFnOnce(&Engine) -> Result<T>) -> T {
    world.dice.has_faults.store(false, Relaxed);
    world.store.disk.come_to_rest().await;
    let code = world.state().code;
    let result = Box::pin(command(&world.engine(code).await)).await.unwrap();
    world.dice.has_faults.store(true, Relaxed);
    result
}

/// An operator's command amid the faults. `None` if it failed or was killed.
pub async fn attempt<T>(world: &Arc<World>, command: impl AsyncFnOnce(&Engine) -> Result<T>) -> Option<T> {
    let code = world.state().code;
    Box::pin(attempt_with(world, code, command)).await
}

/// The same with this code, whatever is deployed by now.
pub async fn attempt_with<T>(
    world: &Arc<World>,
    code: Code,
    command: impl AsyncFnOnce(&Engine) -> Result<T>,
) -> Option<T> {
    let (engine, patience) =
        (world.engine(code).await, if world.dice.one_in(4) { world.dice.below(1500) } else { 500_000 });
    let result = tokio::time::timeout(Duration::from_millis(patience as u64), Box::pin(command(&engine)))
        .await
        .ok()?;
    result.inspect_err(|error| assert!(error.is_transient(), "{error}")).ok()
}

/// The same, run again until it succeeds.
pub async fn insist<T>(world: &Arc<World>, command: impl AsyncFn(&Engine) -> Result<T>) -> T {
    loop {
        if let Some(result) = attempt(world, &command).await {
            return result;
        }
    }
}

pub fn sorted(mut rows: Vec<Item>) -> Vec<Item> {
    rows.sort_by_key(|row| ["g", "id", "start"].map(|key| row.get(key).map(Value::to_string)));
    rows
}

pub fn all_names() -> Vec<&'static str> {
    [&FOLDS[..], &VIEWS].concat()
}

impl Run {
    pub async fn beside(&mut self, others: impl Future<Output = ()>) {
        // Unboxed, each frame of a debug build that passes it on holds a copy, and the stack overflows.
        Box::pin(work_beside(&self.world, &mut self.workers, Box::pin(others))).await;
    }

    pub async fn traffic(&mut self, count: usize) {
        let world = self.world.clone();
        self.beside(world.write(count)).await;
    }

    pub async fn expect_exact(&self, names: &[&str]) {
        for name in names {
            let rows = calmly(&self.world, async |engine| engine.rows(name).await).await;
            let state = self.world.state();
            assert_eq!(rows, state.truth.rows(name, state.code), "the rows of `{name}`");
        }
    }

    pub async fn state(&self, name: &str) -> State {
        calmly(&self.world, Engine::status).await.iter().find(|status| status.name == name).unwrap().state
    }

    pub async fn expect_sound(&self) {
        self.expect_sound_in(&all_names()).await;
    }

    /// Exact rows, no health flags, nothing left parked, and a dead letter for every rejection.
    pub async fn expect_sound_in(&self, names: &[&str]) {
        self.expect_exact(names).await;
        let mut rejected = Vec::new();
        for status in calmly(&self.world, Engine::status).await {
            assert_eq!((status.state, status.halted, status.parked), (State::Live, 0, 0), "{status:?}");
        }
        let note = |held: rowfold::history::Held| {
            rejected.extend((held.state == HeldState::Rejected).then_some((held.key, held.version)))
        };
        calmly(&self.world, async |engine| engine.each_held(note).await).await;
        let state = self.world.state();
        let refused =
            state.truth.events.iter().filter(|event| event.stream.kind() == "a" && event.kind == "Refused");
        let mut refused: Vec<_> =
            refused.map(|event| (event.stream.to_string(), Some(event.version))).collect();
        [&mut rejected, &mut refused].into_iter().for_each(|notes| notes.sort());
        assert_eq!(rejected, refused, "the rejections");
    }
}
