//! One shard, delivered as Lambda does it, into a store with little capacity.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rowfold::Input;
use tokio::time::Instant;

use crate::run::{Run, all_names};

impl Run {
    /// Each delivery starts at the first record that failed, and has a deadline. At times its process is new.
    pub async fn throttled(&mut self) {
        let (world, code) = (self.world.clone(), self.world.state().code);
        let (dice, disk) = (&world.dice, &world.store.disk);
        dice.has_faults.store(false, Relaxed);
        world.state().has_ttl = false;
        for _ in 0..150 {
            let input = if dice.one_in(8) && !code.has_side_state {
                world.append().await
            } else {
                world.change_thing(dice.below(100) as i64)
            };
            world.publish(input);
        }
        let feed = world.state().feed.clone();
        let mut engine = world.engine(code).await;
        let (reads, writes) = (dice.pick(&[None, Some(25), Some(200)]), dice.pick(&[100, 400]));
        disk.reads.limit(reads);
        disk.writes.limit(Some(writes));
        let (time, mut first) = (Duration::from_secs(dice.pick(&[3, 5, 30])), 0);
        while first < feed.len() {
            let commits = disk.commits.load(Relaxed);
            let report = engine.apply_batch_until(feed[first..].to_vec(), Instant::now() + time).await;
            assert_eq!(
                report.failures().find(|(_, error)| !error.is_transient()).map(|(_, error)| error),
                None
            );
            let failed = report.failures().filter_map(|(verdict, _)| verdict.input).min();
            let acknowledged = failed.unwrap_or(feed.len() - first);
            disk.come_to_rest().await;
            assert!(
                acknowledged > 0 || disk.commits.load(Relaxed) > commits,
                "a delivery of {time:?} at {reads:?} and {writes} units a second did nothing: {:?}",
                report.into_result()
            );
            first += acknowledged;
            if dice.one_in(3) {
                engine = world.engine(code).await;
            }
            // The work is bounded, so deliveries that only seem to get on would run into this.
            assert!(
                disk.writes.used() < 60 * feed.len(),
                "{} write units for {first} records",
                disk.writes.used()
            );
        }
        disk.reads.limit(None);
        let used = disk.writes.used();
        // A stream's first event is written unread, so its repeat does cost a write.
        let repeats =
            feed.into_iter().filter(|input| !matches!(input, Input::Event(event) if event.version == 1));
        world.engine(code).await.apply_batch(repeats).await.into_result().unwrap();
        assert_eq!(disk.writes.used(), used, "a redelivery has cost write units");
        disk.writes.limit(None);
        if code.has_side_state {
            self.expect_side_state_exact().await
        } else {
            self.expect_exact(&all_names()).await
        }
    }
}
