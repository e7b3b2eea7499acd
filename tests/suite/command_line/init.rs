//! `init --example` writes its sample files without overwriting the user's own.

use super::setup::TOTAL;
use crate::support::assert_has;
use crate::support::program::Project;

#[test]
fn the_example_overwrites_no_file() {
    let project = Project::views(TOTAL);
    assert_has(project.run("init --example").exits(2).stderr, "views.sql exists");
    assert!(!project.path("feed.jsonl").exists());
    project.ok("init --example --views other.sql");
    assert_has(project.ok("init --example --views other.sql").stdout, "replay feed.jsonl --views other.sql");
    assert_eq!(std::fs::read_to_string(project.path("views.sql")).unwrap(), TOTAL);
}
