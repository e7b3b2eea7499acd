//! `test` runs the files beside the SQL.

use serde_json::json;

use super::setup::starter;
use crate::support::assert_has;
use crate::support::program::Project;

const TOTALS: &str =
    "CREATE VIEW totals WITH (publish = 'sqs:out') AS SELECT kind, sum(x) AS total FROM t GROUP BY kind";
const SETUP: &str = "key t id\nput t {\"id\": 1, \"kind\": \"a\", \"x\": 2}\n";

fn with_test(sql: &str, text: &str) -> Project {
    let project = Project::views(sql);
    project.write("views.test", text);
    project
}

#[test]
fn the_starters_cases_pass_and_fail_once_its_sql_is_wrong() {
    let project = starter();
    assert_eq!(project.ok("test --json").json()["passed"], 3);
    project.write(
        "views.sql",
        std::fs::read_to_string(project.path("views.sql")).unwrap().replace(" * line.price", " * line.prize"),
    );
    let failed = project.run("test").exits(1).stdout;
    assert_has(&failed, "views.test:11: the rows of `product_sales` differ");
    assert_has(&failed, r#"- expected {"product":"tea","units":5,"revenue":20}"#);
    assert_has(&failed, r#"+ found    {"product":"tea","units":5,"revenue":null}"#);
    assert_has(&failed, "2 passed, 1 failed");
    assert!(!project.path("rowfold.db").exists());
}

#[test]
fn cases_share_their_setup_and_nothing_else_and_long_numbers_stay_exact() {
    let cases = r#"
        test an edit and a delete
        put t {"id": 1, "kind": "b", "x": 12345678901234567890.123456789} {"id": {"N": "2"}, "kind": {"S": "b"}, "x": {"N": "1"}}
        expect totals {"total": 12345678901234567891.1234567890, "kind": "b"}
        delete t {"id": 1} {"id": 2}
        expect totals
        test only the setup
        expect totals {"kind": "a", "total": 2}
        test the last digit counts
        put t {"id": 1, "x": 12345678901234567890.123456789}
        expect totals {"total": 12345678901234567890.123456788}"#;
    let report = with_test(TOTALS, &format!("{SETUP}{cases}")).run("test --json").exits(1).json();
    assert_eq!(json!([0, 1, 2].map(|case| &report["cases"][case]["passed"])), json!([true, true, false]));
}

#[test]
fn a_rejection_fails_a_case_unless_it_is_expected_and_update_does_not_hide_it() {
    let bad = r#"put t {"id": 2, "kind": "a", "x": "two"}"#;
    let rows = r#"expect totals {"kind": "a", "total": 2}"#;
    let run =
        |steps: &str, words: &str| with_test(TOTALS, &format!("{SETUP}test one\n{steps}\n{rows}")).run(words);
    assert_has(run(bad, "test").exits(1).stdout, "views.test:4: `totals` rejects {\"id\":2}");
    run(bad, "test --update").exits(1);
    run(&format!("{bad}\nrejected totals sum(x)"), "test").exits(0);
    assert_has(run(&format!("{bad}\nrejected totals avg(x)"), "test").exits(1).stdout, "no such rejection");
    assert_has(run("rejected totals", "test").exits(1).stdout, "no such rejection");
}

#[test]
fn rows_are_in_any_order_unless_the_view_has_one() {
    let steps = r#"put t {"id": 2, "x": 3}
        test one
        expect v {"id": 2, "x": 3} {"id": 1, "x": 2}"#;
    for (order, code) in [("", 0), ("ORDER BY x DESC", 0), ("ORDER BY x", 1)] {
        with_test(&format!("CREATE VIEW v AS SELECT id, x FROM t {order}"), &format!("{SETUP}{steps}"))
            .run("test")
            .exits(code);
    }
}

#[test]
fn the_clock_moves_only_when_a_step_moves_it() {
    let sql = "CREATE VIEW due AS SELECT id FROM t WHERE at::TIMESTAMP <= now()";
    let steps = r#"key t id
        test one
        now 2020-01-01
        put t {"id": 1, "at": "2020-01-02T00:00:00Z"}
        expect due
        now 2020-01-02T00:00:00Z
        expect due {"id": 1}"#;
    with_test(sql, steps).ok("test");
}

#[test]
fn update_writes_the_rows_and_leaves_all_else_as_it_was() {
    let before = format!(
        "# Mine.\n{SETUP}\ntest stale\nexpect totals\n# Why.\n{{\"kind\": \"z\"}}\n\n# Kept.\ntest right\nexpect totals {{ \"kind\": \"a\", \"total\": 2.0 }}\n\ntest empty\n"
    );
    let row = r#"{"kind":"a","total":2}"#;
    let after = before
        .replace(r#"{"kind": "z"}"#, row)
        .replace("test empty", &format!("test empty\nexpect totals\n{row}"));
    for ending in ["\n", "\r\n"] {
        let project = with_test(TOTALS, &before.replace('\n', ending));
        assert_has(project.run("test").exits(1).stdout, "the case expects nothing");
        assert_eq!(project.ok("test --update --json").json()["updated"], 2);
        assert_eq!(std::fs::read_to_string(project.path("views.test")).unwrap(), after.replace('\n', ending));
        project.ok("test");
    }
}

#[test]
fn a_file_that_cannot_run_is_refused_with_its_line() {
    for (text, cause) in [
        ("test a\nput t {\"id\": 1}", "line 2: the key of `t` is not known"),
        (
            "key t id\ntest a\nput t\n{\"id\": 1}\n{\"x\": 1}",
            "line 5: an item of `t` needs a string or a number for each of: id",
        ),
        ("test a\nput u {\"id\": 1}", "line 2: no view reads `u`"),
        ("test a\n\nexpect total", "line 3: there is no projection `total`"),
        ("test a\nexpect totals\n{\"kind\": 'a'}", "line 3: not valid JSON"),
        ("test a\nexpct totals", "line 2: a line starts with test"),
        ("test a\nput t", "needs an item"),
        ("expect totals", "line 1: `expect` belongs to a case"),
        ("test a\nnow 2021-01-01\nnow 2020-01-01", "line 3: the clock never goes back"),
        ("# Nothing.", "it has no case"),
    ] {
        assert_has(with_test(TOTALS, text).run("test").exits(2).stderr, cause);
    }
    assert_has(Project::views(TOTALS).run("test").exits(2).stderr, "found no file");
}

#[test]
fn a_misspelt_column_fails_even_if_it_is_null_and_so_does_a_file_in_a_subfolder() {
    let project = Project::views(TOTALS);
    project.write(
        "tests/orders/more.test",
        format!("{SETUP}test one\nexpect totals {}", json!({ "kind": "a", "total": 2, "totl": null })),
    );
    assert_has(project.run("test").exits(1).stdout, "more.test:4: the rows of `totals` differ");
}
