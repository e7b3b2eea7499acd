//! Several workers run the real engine against a faulty store, on a simulated clock. Then every row
//! is compared with a one-pass fold. A seed decides everything, so a failure repeats.
//!
//! `ROWFOLD_SEEDS=20000` runs longer, and `ROWFOLD_SEED=N` runs one. `scripts/mutants` shows that it
//! notices when a rule of the engine is broken.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "tests report by panicking")]

mod backfills;
mod busy_rows;
mod capacity;
mod commands;
mod dice;
mod faults;
mod feeds;
mod history;
mod interleavings;
mod jobs;
mod model;
mod own_table;
mod reactions;
mod removals;
mod replacements;
mod run;
mod scenarios;
mod side_state;
mod staged_views;
mod stages;
mod stored_state;
mod throttling;
mod workers;
mod world;

use scenarios::Scenario;

const QUICK_SEEDS: u64 = 25;

fn number(variable: &str) -> Option<u64> {
    std::env::var(variable).ok().map(|text| text.parse().expect(variable))
}

fn simulate(scenario: Scenario) {
    let seeds = number("ROWFOLD_SEED")
        .map_or(0..number("ROWFOLD_SEEDS").unwrap_or(QUICK_SEEDS), |seed| seed..seed + 1);
    for seed in seeds {
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        let run = std::panic::AssertUnwindSafe(|| runtime.block_on(scenarios::run(scenario, seed)));
        assert!(
            std::panic::catch_unwind(run).is_ok(),
            "{scenario:?} failed; repeat it with ROWFOLD_SEED={seed}"
        );
    }
}

macro_rules! tests {
    ($($name:ident: $scenario:ident,)+) => {$(
        #[test]
        fn $name() {
            simulate(Scenario::$scenario);
        }
    )+};
}

tests! {
    any_delivery_gives_the_same_rows: Plain,
    a_replaced_stream_outranks_the_old_one: NewStream,
    a_switch_of_region_or_shard_ends_in_right_rows: Regions,
    kinesis_ties_are_settled_by_the_table: Kinesis,
    a_store_emptied_under_warm_workers_fills_again: Emptied,
    parked_poison_is_redriven_exactly: Poison,
    a_view_is_added_and_backfilled_under_traffic: Rollout,
    audits_of_sound_rows_harm_nothing: Audits,
    a_ledger_that_moves_misleads_no_repair: Swaps,
    damage_is_repaired_under_traffic: Damage,
    audits_finish_although_every_row_keeps_changing: BusyRows,
    a_changed_fold_is_rebuilt_under_traffic: Rebuild,
    rows_among_the_applications_items_miss_no_event: OwnTable,
    a_forgotten_stream_stays_forgotten: Forget,
    a_vacuumed_item_stays_gone: Vacuum,
    a_forgotten_item_stays_gone_and_leaves_no_key: ForgetItem,
    extremes_ranks_and_rolling_windows_stay_exact: SideState,
    writes_that_land_late_leave_no_wrong_row: LateWrites,
    every_throttled_delivery_leaves_less_to_do: Throttled,
    joins_lists_and_views_on_views_stay_exact: Stages,
    stages_are_audited_backfilled_and_repaired_under_traffic: StagesAndChores,
    a_view_of_stages_is_rolled_out_and_back: StagesRollout,
    throttled_deliveries_finish_their_refreshes_with_no_sweep: StagesThrottled,
    a_view_is_replaced_under_traffic_and_beside_a_reader: Replace,
    a_replacement_is_rolled_back_at_any_moment: ReplaceAndRollBack,
    expired_state_goes_whole_and_stays_gone: Retention,
    effects_are_stored_once_and_first_delivered_in_order: Effects,
    removing_jobs_loses_and_reorders_no_others: Removals,
    each_command_is_committed_once_on_the_state_that_it_saw: Commands,
    events_have_their_effects_once_and_history_has_none: Reactions,
    a_stored_state_that_is_forgotten_leaves_no_trace: StoredState,
}
