//! Loads the flight feed, and compares a project's rows with the expected ones.

use std::io::Read;

use crate::support::program::Project;
use crate::support::shared;

pub const VIEWS: [&str; 6] = ["by_status", "by_carrier", "in_the_air", "very_late", "totals", "wind"];

/// The project, with the feed in `feed.jsonl`, and the feed's lines.
pub fn flights() -> (Project, Vec<String>) {
    let folder = shared("flights");
    let compressed = std::fs::File::open(folder.join("feed.jsonl.gz")).unwrap();
    let mut feed = String::new();
    flate2::read::GzDecoder::new(compressed).read_to_string(&mut feed).unwrap();
    let project = Project::views(&std::fs::read_to_string(folder.join("views.sql")).unwrap());
    project.write("feed.jsonl", &feed);
    (project, feed.lines().map(Into::into).collect())
}

pub fn write_shuffled_and_doubled(project: &Project, lines: &[String]) {
    let mut doubled = [lines, lines].concat();
    fastrand::Rng::with_seed(7).shuffle(&mut doubled);
    project.write("feed.jsonl", doubled.join("\n"));
}

#[track_caller]
pub fn assert_expected_rows(project: &Project) {
    assert_views(project, VIEWS);
}

#[track_caller]
pub fn assert_views(project: &Project, views: [&str; 6]) {
    for view in views {
        let expected = std::fs::read_to_string(shared(&format!("flights/expected/{view}.jsonl"))).unwrap();
        let rows = project.rows(view);
        assert_eq!(rows.len(), expected.lines().count(), "the rows of {view}");
        for (mut row, line) in rows.into_iter().zip(expected.lines()) {
            let rowfold::Value::Map(mut wanted) = rowfold::Value::from_json(line).unwrap() else {
                panic!("no row: {line}")
            };
            // The other engine's means are floating point.
            let [ours, theirs] = [&mut row, &mut wanted]
                .map(|row| Some(format!("{:.8e}", row.remove("mean_delay")?.as_number()?.to_f64())));
            assert_eq!((row, ours), (wanted, theirs), "{view}");
        }
    }
}
