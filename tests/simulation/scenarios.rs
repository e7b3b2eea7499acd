//! What happens besides plain traffic, and the world that each scenario starts from.

use futures_util::future::LocalBoxFuture;
use rowfold::OnPoison;
use rowfold::store::Store;

use crate::run::{Run, calmly};
use crate::staged_views::{FAMILIES, PUBLISHED, has_long_partitions};
use crate::workers::Worker;
use crate::world::World;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scenario {
    Plain,
    NewStream,
    Regions,
    Kinesis,
    Emptied,
    Poison,
    Rollout,
    Audits,
    Swaps,
    Damage,
    BusyRows,
    Rebuild,
    OwnTable,
    Forget,
    Vacuum,
    ForgetItem,
    SideState,
    LateWrites,
    Throttled,
    Stages,
    StagesAndChores,
    StagesRollout,
    StagesThrottled,
    Replace,
    ReplaceAndRollBack,
    Retention,
    Effects,
    Removals,
    Commands,
    Reactions,
    StoredState,
}

pub async fn run(scenario: Scenario, seed: u64) {
    let parks = scenario == Scenario::Poison
        || (matches!(scenario, Scenario::Plain | Scenario::OwnTable) && seed.is_multiple_of(2));
    let has_effects = matches!(scenario, Scenario::Effects | Scenario::Removals);
    let has_side_state = matches!(scenario, Scenario::SideState | Scenario::LateWrites)
        || (matches!(scenario, Scenario::Throttled | Scenario::BusyRows) && seed.is_multiple_of(2));
    let replaces = matches!(scenario, Scenario::Replace | Scenario::ReplaceAndRollBack);
    let removes_entries = matches!(scenario, Scenario::Vacuum | Scenario::ForgetItem);
    // Half the seeds of a replacement go to the views that are published.
    let family = match replaces && seed % 2 == 1 {
        true => FAMILIES.len() + seed as usize / 2 % PUBLISHED.len(),
        false => (seed as usize >> usize::from(replaces || removes_entries)) % FAMILIES.len(),
    };
    let has_stages = replaces
        || (removes_entries && seed % 2 == 1)
        || matches!(
            scenario,
            Scenario::Stages
                | Scenario::StagesAndChores
                | Scenario::StagesRollout
                | Scenario::StagesThrottled
        );
    let mut worlds = (0..)
        .map(|redraw| World::new(seed + (redraw << 32), if parks { OnPoison::Park } else { OnPoison::Halt }));
    // One item's change to these views takes more writes than the smallest commits hold.
    let world = worlds
        .find(|world| {
            !(has_effects
                || has_side_state
                || has_stages
                || matches!(
                    scenario,
                    Scenario::Retention | Scenario::Commands | Scenario::Reactions | Scenario::StoredState
                ))
                || world.store.limits().commit_writes > if replaces { 25 } else { 20 }
        })
        .unwrap();
    world.state().stream_clock = removes_entries.then_some(0);
    world.state().code.has_side_state = has_side_state;
    world.state().code.padding = world.dice.pick(&[0, 200, 600]);
    world.state().code.large_value = world.dice.pick(&[10, 300, 1400, 3000]);
    world.state().code.has_retention = scenario == Scenario::Retention;
    world.state().code.has_effects = has_effects;
    world.state().code.has_bug = scenario == Scenario::Poison;
    world.state().code.has_row_layout = scenario == Scenario::OwnTable;
    if has_stages {
        let mut state = world.state();
        (state.code.family, state.has_ttl) = (Some(family), false);
        state.code.has_late_views = scenario != Scenario::StagesRollout;
    }
    // A fault while a view is added leaves it flagged as incomplete, which is safe but no fresh start.
    calmly(&world, async |_| Ok(())).await;
    if has_stages {
        // This sets the clocks.
        calmly(&world, rowfold::Engine::finish_pending_work).await;
        let things = if has_long_partitions(family) { 40 } else { 0 };
        (0..things).for_each(|id| world.publish(world.change_thing(id)));
    }
    let mut run = Run { world, workers: Vec::new() };
    for _ in 0..2 + run.world.dice.below(3) {
        run.workers.push(Worker::new(&run.world).await);
    }
    start(scenario, &mut run).await;
}

/// Apart from `run`, whose frame would otherwise have room for every scenario's future, and overflow the stack.
fn start(scenario: Scenario, run: &mut Run) -> LocalBoxFuture<'_, ()> {
    match scenario {
        Scenario::Plain => Box::pin(run.plain()),
        Scenario::NewStream => Box::pin(run.new_stream()),
        Scenario::Regions => Box::pin(run.regions()),
        Scenario::LateWrites => Box::pin(run.late_writes()),
        Scenario::Throttled => Box::pin(run.throttled()),
        Scenario::Kinesis => Box::pin(run.kinesis()),
        Scenario::Emptied => Box::pin(run.emptied()),
        Scenario::Poison => Box::pin(run.poison()),
        Scenario::Rollout => Box::pin(run.rollout()),
        Scenario::Audits => Box::pin(run.audits()),
        Scenario::Swaps => Box::pin(run.swaps()),
        Scenario::Damage => Box::pin(run.damage()),
        Scenario::BusyRows => Box::pin(run.busy_rows()),
        Scenario::Rebuild => Box::pin(run.rebuild()),
        Scenario::OwnTable => Box::pin(run.own_table()),
        Scenario::Forget => Box::pin(run.forget()),
        Scenario::Vacuum => Box::pin(run.vacuum()),
        Scenario::ForgetItem => Box::pin(run.forget_items()),
        Scenario::SideState => Box::pin(run.side_state()),
        Scenario::Stages => Box::pin(run.stages()),
        Scenario::StagesAndChores => Box::pin(run.stages_and_chores()),
        Scenario::StagesRollout => Box::pin(run.stages_rollout()),
        Scenario::StagesThrottled => Box::pin(run.stages_throttled()),
        Scenario::Replace => Box::pin(run.replace()),
        Scenario::ReplaceAndRollBack => Box::pin(run.replace_and_roll_back()),
        Scenario::Retention => Box::pin(run.retention()),
        Scenario::Removals => Box::pin(crate::jobs::removals(run)),
        Scenario::Commands => Box::pin(crate::commands::run(&run.world)),
        Scenario::Reactions => Box::pin(crate::reactions::run(&run.world)),
        Scenario::StoredState => Box::pin(crate::stored_state::run(&run.world)),
        Scenario::Effects => Box::pin(crate::jobs::run(run)),
    }
}
