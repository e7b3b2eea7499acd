//! The password in a connection URL is never printed, even if the URL is malformed.

use crate::support::assert_has;
use crate::support::program::Project;

#[test]
fn no_message_shows_the_password() {
    for (url, code, cause) in [
        ("postgres://me:hunter2@127.0.0.1:1/db", 1, "postgres://127.0.0.1:1/db"),
        ("postgres://me:hunter2@127.0.0.1:1/db?sslmode=always", 2, "sslmode is"),
        ("postgres://me:a@hunter2@127.0.0.1:1/db", 2, "percent-encoded"),
        ("postgres://me:a?hunter2@127.0.0.1:1/db?sslmode=always", 2, "sslmode is"),
        ("postgres://me:pass@127.0.0.1:1/db?hunter2=b", 2, "percent-encoded"),
    ] {
        let project = Project::views("").with("ROWFOLD_STORE", url);
        let stderr = project.run("status").exits(code).stderr;
        assert_has(&stderr, cause);
        assert!(!(stderr + &project.ok("--help").stdout).contains("hunter2"));
    }
}
