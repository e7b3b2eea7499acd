//! Projects whose DynamoDB tables are created and whose projections are registered.

use super::dynamo::Dynamo;
use super::program::Project;

/// The `accounts` example, with its journal in the table `events`.
pub fn init_accounts(dynamo: &Dynamo) -> Project {
    let project = Project::accounts().on(dynamo, &[]).with("ROWFOLD_EVENTS", "dynamodb://events");
    project.ok("init");
    project
}

/// These views, over a new, empty table `things` that is keyed by `id`.
pub fn init_views(sql: &str, dynamo: &Dynamo) -> Project {
    dynamo.create("things", &[("id", "N")]);
    let project = Project::views(sql).on(dynamo, &["things"]);
    project.ok("init");
    project
}
