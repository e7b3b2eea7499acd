//! Folds keep their rows in the application's table, whose own items come and go at the rows' keys.

use std::cell::Cell;
use std::time::Duration;

use futures_util::future::join3;
use rowfold::history::Status;
use rowfold::store::{Address, Space};
use rowfold::{Engine, Result};

use crate::faults::OTHER_PROGRAM;
use crate::model::FOLDS;
use crate::run::{Run, attempt, calmly};

/// An operator's command may stop at another program's item, but must say so.
fn unless_in_the_way<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.to_string().contains(OTHER_PROGRAM) => Ok(None),
        result => result.map(Some),
    }
}

impl Run {
    pub async fn own_table(&mut self) {
        let world = self.world.clone();
        let (dice, disk, is_writing) = (&world.dice, &world.store.disk, Cell::new(true));
        let keys =
            (0..4).flat_map(|key| ["digest#", "by_day#$", "newest#"].map(|start| format!("{start}{key}")));
        let places = Vec::from_iter(keys.map(|pk| Address::new(Space::Rows, pk, "#")));
        let any_place = || &places[dice.below(places.len())];
        for _ in 0..6 {
            disk.put_other_item(any_place()).await;
        }

        let writes = async {
            for _ in 0..80 {
                world.publish(world.append().await);
                dice.pause(dice.pick(&[0, 30, 600])).await;
            }
            is_writing.set(false);
        };
        let other_items = async {
            while is_writing.get() {
                disk.put_other_item(any_place()).await;
                dice.pause(500).await;
                disk.delete_other_item(any_place()).await;
            }
            for place in &places {
                disk.delete_other_item(place).await;
            }
        };
        let chore = async |engine: &Engine| match (dice.below(4), dice.pick(&FOLDS)) {
            (0, name) => engine.repair(name).await.map(drop),
            (1, name) => engine.rebuild(name, None).await.map(drop),
            (2, name) => engine.verify(name, Duration::ZERO).await.map(drop),
            _ => engine.redrive(None).await.map(drop),
        };
        let chores = async {
            for _ in 0..5 {
                dice.pause(2000).await;
                attempt(&world, async |engine| unless_in_the_way(chore(engine).await)).await;
            }
        };
        self.beside(async { join3(writes, other_items, chores).await.0 }).await;

        let redriven = calmly(&world, async |engine| engine.redrive(None).await).await;
        assert_eq!(redriven.remaining, 0, "{redriven:?}");
        // A repair that met an item has flagged its fold. Any other fold must be exact with no help.
        for Status { name, reason, .. } in calmly(&world, Engine::status).await {
            if reason.is_some_and(|reason| reason.contains("a repair could not mend it")) {
                assert_eq!(calmly(&world, async |engine| engine.repair(&name).await).await.unchecked, 0);
            }
        }
        self.expect_sound_in(&FOLDS).await;
        for name in FOLDS {
            let rows = disk.all(Space::Rows, name).await;
            assert!(rows.iter().all(|(address, _)| places.contains(address)), "no item could meet {rows:?}");
            let audit = calmly(&world, async |engine| engine.verify(name, Duration::ZERO).await).await;
            assert!(audit.is_clean() && audit.unchecked == 0, "`{name}`: {audit:?}");
        }
    }
}
