//! Every store gives the expected rows of the views with extremes, buckets and windows, in any order of
//! delivery.

use super::setup::{assert_views, flights, write_shuffled_and_doubled};
use crate::support::cluster::Cluster;
use crate::support::dynamo::Dynamo;
use crate::support::program::Project;
use crate::support::shared;

const WINDOWS: [&str; 6] = ["extremes", "waiting", "busy_routes", "half_hours", "days", "trailing_wind"];

fn assert_windows(on_store: impl Fn(Project) -> Project, is_shuffled: bool) {
    let (_, lines) = flights();
    let project = on_store(Project::views(&std::fs::read_to_string(shared("flights/windows.sql")).unwrap()));
    match is_shuffled {
        true => write_shuffled_and_doubled(&project, &lines),
        false => project.write("feed.jsonl", lines.join("\n")),
    }
    project.ok("replay feed.jsonl --batch-size 3000");
    assert_views(&project, WINDOWS);
}

#[test]
#[ignore = "needs the public data in ../shared"]
fn sqlite_gives_the_expected_windows_in_any_order() {
    [false, true].into_iter().for_each(|is_shuffled| assert_windows(|project| project, is_shuffled));
}

#[test]
#[ignore = "needs the public data in ../shared"]
fn dynamodb_gives_the_expected_windows_in_any_order() {
    for is_shuffled in [false, true] {
        let dynamo = Dynamo::start();
        assert_windows(|project| project.on(&dynamo, &[]), is_shuffled);
    }
}

#[test]
#[ignore = "needs the public data in ../shared"]
fn postgres_gives_the_expected_windows_in_any_order() {
    for is_shuffled in [false, true] {
        let cluster = Cluster::start();
        assert_windows(|project| project.with("ROWFOLD_STORE", &cluster.url()), is_shuffled);
    }
}
