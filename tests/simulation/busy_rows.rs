//! Verify and repair while workers write every row without a pause.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::join;
use rowfold::history::{AuditOptions, Cause};
use rowfold::store::{Action, Record, Space};

use crate::model::WITH_SIDE_STATE;
use crate::run::{Run, all_names, attempt, insist, sorted};

impl Run {
    /// Counts one item too many in a row, which later writes then build on. Gives false for a row with no such count.
    async fn miscount(&self, name: &str) -> bool {
        let disk = &self.world.store.disk;
        let rows = disk.all(Space::Rows, name).await;
        let Some((address, row)) = rows.iter().find(|(_, row)| row.meta.get("items").is_some()) else {
            return false;
        };
        let mut row = Record::clone(row);
        row.meta.insert("items", 500);
        row.token.0 ^= 1;
        disk.tamper(address, Action::Put(row.into())).await;
        true
    }

    pub async fn busy_rows(&mut self) {
        let (world, is_auditing) = (self.world.clone(), Cell::new(true));
        let names = if world.state().code.has_side_state { WITH_SIDE_STATE.into() } else { all_names() };
        let name = world.dice.pick(&names);
        world.state().has_ttl = false;
        self.traffic(30).await;
        // The row of one item is written whole by its next change.
        let is_damaged = name != "large" && world.dice.one_in(2) && self.miscount(name).await;
        let writes = async {
            while is_auditing.get() {
                // Only a waiting feed makes them pause.
                let is_backed_up = world.state().pending.len() > 30;
                // A fold's audit reads every event, so its journal is kept short.
                let has_enough_events = world.state().truth.events.len() > 150;
                match (is_backed_up, has_enough_events) {
                    (true, _) => {}
                    (_, true) => world.publish(world.change_thing(world.dice.below(12) as i64)),
                    _ => world.write(1).await,
                }
                world.dice.pause(60).await;
            }
        };
        let audits = async {
            let options = AuditOptions::default().hold(Duration::from_secs(120));
            let verify = async |engine: &rowfold::Engine| {
                engine.verify_with(name, Duration::from_millis(50), &options).await
            };
            // An audit that dies leaves its holds, which must end by themselves.
            let audit = attempt(&world, &verify).await;
            let finds_damage =
                audit.iter().flat_map(|audit| &audit.findings).any(|finding| finding.cause != Cause::Lag);
            assert!(is_damaged || !finds_damage, "`{name}`: {audit:?}");
            world.dice.has_faults.store(false, Relaxed);
            let audit = insist(&world, &verify).await;
            assert!(audit.unchecked == 0 && !(is_damaged && audit.is_clean()), "`{name}`: {audit:?}");
            let audit = insist(&world, async |engine| engine.repair_with(name, &options).await).await;
            assert_eq!(audit.unchecked, 0, "`{name}`");
            is_auditing.set(false);
        };
        self.beside(async { join(writes, audits).await.0 }).await;
        for name in names {
            let rows = sorted(insist(&world, async |engine| engine.rows(name).await).await);
            let state = world.state();
            assert_eq!(rows, sorted(state.truth.rows(name, state.code)), "the rows of `{name}`");
        }
        let audit = insist(&world, async |engine| engine.verify(name, Duration::ZERO).await).await;
        assert!(audit.is_clean(), "`{name}`: {audit:?}");
    }
}
