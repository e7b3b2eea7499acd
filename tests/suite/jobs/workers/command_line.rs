//! The `jobs` commands list, retry and discard jobs, and never drop one that they cannot run.

use std::sync::Arc;

use rowfold::store::SqliteStore;
use rowfold::{App, Engine};
use serde_json::json;

use super::setup::mail;
use crate::support::assert_has;
use crate::support::program::Project;

#[tokio::test]
async fn the_command_line_never_acknowledges_a_job_that_it_has_no_handler_for() {
    let project = Project::views("CREATE VIEW n AS SELECT count(*) AS n FROM things");
    project.ok("init");
    let store = Arc::new(SqliteStore::open(project.path("rowfold.db")).unwrap());
    let engine = Engine::builder(App::new(), store).start().await.unwrap();
    engine.enqueue(mail("a").id("one").unwrap().max_attempts(1).unwrap()).await.unwrap();
    assert_has(project.ok("status").stdout, "Jobs: 1 waiting");
    assert_has(
        project.run("jobs work --until-idle").exits(1).stdout,
        "0 jobs done, 1 failed attempt, 1 dead job",
    );
    assert_has(project.ok("jobs list --dead").stdout, "this program has no handler for `mail`");
    assert_eq!(
        project.ok("status --json").json()["jobs"],
        json!({ "waiting": 0, "running": 0, "dead": 1, "overdue_seconds": 0 })
    );
    assert_has(project.run("jobs retry two").exits(2).stderr, "no job `two`");
    assert_has(project.run("jobs work --concurrency 0").exits(2).stderr, "concurrency is 1 to");
    project.ok("jobs retry one");
    assert_eq!(project.ok("jobs list --json").json()["jobs"][0]["state"], "waiting");
    assert_has(project.run("jobs discard one").exits(2).stderr, "--yes");
    project.ok("jobs discard one --yes");
    assert_has(project.ok("jobs work --until-idle").stdout, "0 jobs done");
}

#[tokio::test]
async fn the_command_line_takes_only_the_kinds_that_it_is_asked_to() {
    let project =
        Project::bank().with("ROWFOLD_STORE", "sqlite:bank.db").with("ROWFOLD_EVENTS", "sqlite:bank.db");
    project.ok("init");
    let store = Arc::new(SqliteStore::open(project.path("bank.db")).unwrap());
    let engine = Engine::builder(App::new(), store).start().await.unwrap();
    engine.enqueue(mail("a")).await.unwrap();
    for options in ["--kind statement --grace 1", "--only-handled"] {
        assert_has(project.ok(&format!("jobs work --until-idle {options}")).stdout, "0 jobs done");
    }
    assert_has(project.run("jobs work --kind mail").exits(2).stderr, "no handler for `mail`");
    assert_eq!(project.ok("jobs list --json").json()["jobs"][0]["attempts"], 0);
}
