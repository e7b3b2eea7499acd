//! What happens besides plain traffic, and the world that each scenario starts from.

use rowfold::OnPoison;
use rowfold::store::Store;

use crate::run::{Run, calmly};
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
    Rebuild,
    Forget,
    SideState,
    LateWrites,
    Throttled,
    Retention,
    Effects,
    Removals,
    Commands,
}

pub async fn run(scenario: Scenario, seed: u64) {
    let parks = scenario == Scenario::Poison || (scenario == Scenario::Plain && seed.is_multiple_of(2));
    let has_effects = matches!(scenario, Scenario::Effects | Scenario::Removals);
    let has_side_state = matches!(scenario, Scenario::SideState | Scenario::LateWrites)
        || (scenario == Scenario::Throttled && seed.is_multiple_of(2));
    let mut worlds = (0..)
        .map(|redraw| World::new(seed + (redraw << 32), if parks { OnPoison::Park } else { OnPoison::Halt }));
    // One item's change to these views takes more writes than the smallest commits hold.
    let world = worlds
        .find(|world| {
            !(has_effects || has_side_state || matches!(scenario, Scenario::Retention | Scenario::Commands))
                || world.store.limits().commit_writes > 20
        })
        .unwrap();
    world.state().code.has_side_state = has_side_state;
    world.state().code.padding = world.dice.pick(&[0, 200, 600]);
    world.state().code.large_value = world.dice.pick(&[10, 300, 1400, 3000]);
    world.state().code.has_retention = scenario == Scenario::Retention;
    world.state().code.has_effects = has_effects;
    world.state().code.has_bug = scenario == Scenario::Poison;
    // A fault while a view is added leaves it flagged as incomplete, which is safe but no fresh start.
    calmly(&world, async |_| Ok(())).await;
    let mut run = Run { world, workers: Vec::new() };
    for _ in 0..2 + run.world.dice.below(3) {
        run.workers.push(Worker::new(&run.world).await);
    }
    match scenario {
        Scenario::Plain => run.plain().await,
        Scenario::NewStream => run.new_stream().await,
        Scenario::Regions => run.regions().await,
        Scenario::LateWrites => run.late_writes().await,
        Scenario::Throttled => run.throttled().await,
        Scenario::Kinesis => run.kinesis().await,
        Scenario::Emptied => run.emptied().await,
        Scenario::Poison => run.poison().await,
        Scenario::Rollout => run.rollout().await,
        Scenario::Audits => run.audits().await,
        Scenario::Swaps => run.swaps().await,
        Scenario::Damage => run.damage().await,
        Scenario::Rebuild => run.rebuild().await,
        Scenario::Forget => run.forget().await,
        Scenario::SideState => run.side_state().await,
        Scenario::Retention => run.retention().await,
        Scenario::Removals => crate::jobs::removals(&mut run).await,
        Scenario::Commands => crate::commands::run(&run.world).await,
        Scenario::Effects => crate::jobs::run(&mut run).await,
    }
}
