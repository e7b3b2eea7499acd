//! Scenarios for `CREATE OR REPLACE VIEW`.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::join;
use rowfold::Engine;
use rowfold::history::{Backfill, State};
use rowfold::jobs::Job;
use rowfold::store::{Segment, Space};

use crate::backfills::{attempt_backfill, finish_backfills};
use crate::jobs::drain;
use crate::run::{Run, attempt, calmly};
use crate::staged_views::{Edit, FAMILIES, as_text, expected, views};

impl Run {
    /// Fills the table, and picks a view that reads it. Gives that view as it is so far.
    async fn before_a_replacement(&mut self) -> Edit {
        let (world, other) = (self.world.clone(), self.bystander());
        world.store.disk.stall_odds.store(world.dice.pick(&[3, 8, 40]), Relaxed);
        let all = views(self.family(), true);
        let readers = Vec::from_iter((0..all.len()).filter(|view| all[*view].1.contains("things")));
        let old = Edit { view: world.dice.pick(&readers), revision: 0 };
        world.state().code.edit = old;
        self.beside(other.change_things(16)).await;
        old
    }

    /// Until every worker has this edit. Meanwhile they differ.
    async fn deploy(&mut self, edit: Edit) {
        let other = self.bystander();
        self.world.state().code.edit = edit;
        self.beside(other.change_things(8)).await;
    }

    /// Changes things for as long as `work` takes.
    async fn under_traffic(&mut self, work: impl Future<Output = ()>) {
        let (other, is_done) = (self.bystander(), Cell::new(false));
        let traffic = async {
            for _ in (0..60).take_while(|_| !is_done.get()) {
                other.change_things(2).await;
                other.world.dice.pause(300).await;
            }
        };
        let work = async {
            work.await;
            is_done.set(true);
        };
        self.beside(async { join(work, traffic).await.0 }).await;
    }

    /// A part of the scan, after which nothing can be switched.
    async fn build_a_part(&self) {
        let options = Backfill::default().segment(Segment { index: 0, total: 7 });
        attempt(&self.world, async |engine| engine.backfill_all(&[], &options).await).await;
    }

    async fn expect_serving(&self, edit: Edit) {
        calmly(&self.world, Engine::finish_pending_work).await;
        self.expect_rows_by(edit, &self.staged_names()).await;
    }

    /// Backfills race each other and are cut off. They go on until one has switched, or for a few rounds.
    async fn attempt_switch(&self) {
        let names = self.staged_names();
        for _ in 0..3 {
            let second = async {
                if self.world.dice.one_in(3) {
                    attempt_backfill(&self.world, &names).await;
                }
            };
            join(Box::pin(attempt_backfill(&self.world, &names)), Box::pin(second)).await;
        }
    }

    /// With the table at rest, every row that a reader finds is one of the old definition or of the new. A key
    /// that both have is never missing. Columns are compared in any order.
    async fn read_until(&self, is_done: &Cell<bool>, edits: [Edit; 2]) {
        let (world, family) = (&self.world, self.family());
        let unordered = |row: &str| {
            let mut columns = Vec::from_iter(row.trim_matches(['[', ']']).split(',').map(String::from));
            columns.sort();
            columns
        };
        let names = views(family, true)
            .iter()
            .filter(|(_, query, _)| !query.contains("now()"))
            .map(|(name, ..)| *name);
        let of_view = |name| {
            let rows = |edit| expected(&world.state().truth, (family, edit), name, 0);
            (name, edits.map(|edit| BTreeSet::from_iter(rows(edit).iter().map(|row| unordered(row)))))
        };
        let allowed = Vec::from_iter(names.map(of_view));
        let (mut seen, mut is_last) = (BTreeMap::<_, Vec<_>>::new(), false);
        while !std::mem::replace(&mut is_last, is_done.get()) {
            for (name, [old, new]) in &allowed {
                let records = world.store.disk.all(Space::Rows, name).await;
                let shown = records.iter().filter(|(_, row)| !row.columns.is_empty()).map(|(_, row)| {
                    let columns = row.columns.iter().filter(|(name, _)| !name.starts_with("_rowfold"));
                    columns.map(|(_, value)| value.clone()).collect()
                });
                let found = BTreeSet::from_iter(as_text(shown).iter().map(|row| unordered(row)));
                assert!(
                    found.is_subset(&(old | new)),
                    "`{name}` has {found:?}, and not just of {old:?} or {new:?}"
                );
                let keys = BTreeSet::from_iter(
                    records.iter().filter(|(_, row)| !row.columns.is_empty()).map(|(key, _)| key.clone()),
                );
                seen.entry(*name).or_default().push(keys);
            }
            tokio::time::sleep(Duration::from_millis(15)).await;
        }
        for (name, reads) in seen {
            let by_both = &reads[0] & &reads[reads.len() - 1];
            assert!(
                reads.iter().all(|keys| by_both.is_subset(keys)),
                "a row of `{name}` was missing for a while"
            );
        }
    }

    /// A commit that lands only after the switch may be lost, but never in silence.
    async fn expect_replaced(&self, may_have_old_rows: bool) {
        let world = &self.world;
        finish_backfills(world).await;
        self.drop_replacement().await;
        for status in calmly(world, Engine::status).await {
            let is_late = status.reason.as_ref().is_some_and(|reason| reason.contains("stalled"));
            if may_have_old_rows || (status.state == State::NeedsRepair && is_late) {
                assert_eq!(
                    calmly(world, async |engine| engine.repair(&status.name).await).await.unchecked,
                    0
                );
            }
        }
        self.expect_stages_clean().await;
        for owner in ["fence", "intents"] {
            assert_eq!(world.store.disk.all(Space::State, owner).await, []);
        }
        if self.family() >= FAMILIES.len() {
            self.expect_published().await;
        }
    }

    /// Each row's messages follow on from each other across the switch, and end in the row as it is.
    async fn expect_published(&self) {
        drain(&self.world).await;
        let name = self.staged_names()[0];
        let rows = calmly(&self.world, async |engine| engine.rows(name).await).await;
        let side = |job: &Job, side| job.data.clone().into_item().unwrap().remove(side).unwrap().into_item();
        let state = self.world.state();
        assert_eq!(state.inbox.wrongs, [""; 0]);
        for pair in state.inbox.of(name).flat_map(|jobs| jobs.windows(2)) {
            assert_eq!(side(&pair[0], "new"), side(&pair[1], "old"), "a change is lost or doubled");
        }
        let last = Vec::from_iter(state.inbox.of(name).filter_map(|jobs| side(jobs.last()?, "new")));
        assert!(
            last.len() == rows.len() && last.iter().all(|row| rows.contains(row)),
            "{last:?}, and not {rows:?}"
        );
    }

    /// The old definition serves while the new one is built. Then comes the switch, under traffic or beside a reader.
    pub async fn replace(&mut self) {
        let (old, other) = (self.before_a_replacement().await, self.bystander());
        let new = Edit { revision: 1, ..old };
        self.deploy(new).await;
        self.under_traffic(other.build_a_part()).await;
        self.expect_serving(old).await;
        if self.world.dice.one_in(4) {
            let is_done = Cell::new(false);
            let switch = async {
                other.attempt_switch().await;
                finish_backfills(&other.world).await;
                is_done.set(true);
            };
            join(Box::pin(switch), other.read_until(&is_done, [old, new])).await;
            // Under traffic a shadow may land after the sweep has listed them. Nothing ever reads it.
            for name in self.staged_names() {
                assert_eq!(self.world.store.disk.all(Space::State, name).await, [], "shadows are left");
            }
        } else {
            self.under_traffic(other.attempt_switch()).await;
        }
        self.expect_replaced(false).await;
        // The workers have not been restarted since the switch.
        self.beside(other.change_things(8)).await;
        self.expect_replaced(false).await;
    }

    /// Deployments go back while the new definition is built, while it is switched in, and afterwards.
    pub async fn replace_and_roll_back(&mut self) {
        let (old, other) = (self.before_a_replacement().await, self.bystander());
        let (world, new) = (self.world.clone(), Edit { revision: 1, ..old });
        self.deploy(new).await;
        self.under_traffic(other.build_a_part()).await;
        self.deploy(old).await;
        self.expect_serving(old).await;
        // It must leave alone what has been built, which the next deployment goes on from.
        let name = self.staged_names()[old.view];
        assert_eq!(calmly(&world, async |engine| engine.repair(name).await).await.drifted, 0);

        let new = Edit { revision: world.dice.pick(&[1, 2]), ..old };
        let overlaps = world.dice.one_in(4);
        if overlaps {
            // Workers of the old deployment are still there when the switch comes.
            world.state().code.edit = new;
        } else {
            self.deploy(new).await;
        }
        let time = Duration::from_millis(world.dice.pick(&[2_000, 10_000, 60_000, 600_000]));
        self.under_traffic(async { drop(tokio::time::timeout(time, other.attempt_switch()).await) }).await;
        if world.dice.one_in(2) {
            self.deploy(old).await;
            self.under_traffic(other.attempt_switch()).await;
        }
        self.expect_replaced(overlaps).await;
    }

    /// A replacement that no deployment wants stays until it is dropped.
    async fn drop_replacement(&self) {
        let all = calmly(&self.world, Engine::status).await;
        if let Some(next) = all.iter().find(|status| status.name.ends_with(":next")) {
            calmly(&self.world, async |engine| engine.drop_projection(&next.name).await).await;
        }
    }
}
