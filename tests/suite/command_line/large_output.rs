//! What a command takes grows with its job, and a full disk is no fault of the user's input.

use serde_json::json;

use crate::support::program::{Project, Ran};
use crate::support::{assert_has, item, lines, record};

fn with_feed(texts: impl Iterator<Item = String>) -> Project {
    let project = Project::views("CREATE VIEW v AS SELECT text, id FROM t");
    let insert = |(id, text)| record("t", "INSERT", 1, &item(json!({ "id": id, "text": text })));
    project.write("feed.jsonl", lines(&Vec::from_iter(texts.enumerate().map(insert))));
    project
}

#[test]
fn one_huge_cell_does_not_widen_every_line_of_a_table() {
    let project = with_feed((0..1000).map(|id| "x".repeat(if id == 7 { 300_000 } else { 1 })));
    project.ok("replay feed.jsonl --json");
    let table = project.ok("rows v").stdout;
    assert_has(&table, &"x".repeat(300_000));
    assert!(table.len() < 300_000 + 1002 * 210, "{} bytes", table.len());
}

#[test]
fn a_disk_that_takes_no_more_exits_1() {
    let project = with_feed((0..40).map(|_| "x".repeat(100_000)));
    let replay = project.cli("replay feed.jsonl");
    // With the signal ignored, a write past the limit fails as one to a full disk does.
    let mut limited = std::process::Command::new("sh");
    limited
        .args(["-c", "trap '' XFSZ; ulimit -f 500; exec \"$@\"", "sh"])
        .arg(replay.get_program())
        .args(replay.get_args());
    let ran: Ran = limited.current_dir(project.path("")).env_clear().output().unwrap().into();
    assert_has(ran.exits(1).stderr, "disk");
}
