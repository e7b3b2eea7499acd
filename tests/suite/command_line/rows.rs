//! `rows` prints in key order, and escapes text that a terminal or a spreadsheet would act on.

use serde_json::json;

use crate::support::program::Project;
use crate::support::{assert_has, items, lines, record};

#[test]
fn rows_come_in_key_order_and_dangerous_text_is_escaped_in_each_format() {
    let project = Project::views("CREATE VIEW notes AS SELECT id, note FROM t");
    let notes = items(
        json!([{ "id": 10, "note": "=cmd()" }, { "id": -2, "note": "a\u{1b}[2J\nb" }, { "id": 9, "other": 1 }]),
    );
    project
        .write("feed", lines(&notes.iter().map(|note| record("t", "INSERT", 1, note)).collect::<Vec<_>>()));
    assert!(!project.ok("replay feed").stdout.contains('\u{1b}'));
    std::fs::remove_file(project.path("views.sql")).unwrap();
    assert_eq!(
        project.ok("rows notes").stdout,
        "id  note\n--  -------------\n-2  a\\u{1b}[2J\\nb\n 9  null\n10  =cmd()\n"
    );
    assert_eq!(
        project.ok("rows notes --format csv").stdout,
        "id,note\n-2,\"a\u{1b}[2J\nb\"\n9,\n10,'=cmd()\n"
    );
    assert_eq!(
        project.ok("rows notes --json --limit 2").stdout,
        "{\"id\":-2,\"note\":\"a\\u001b[2J\\nb\"}\n{\"id\":9,\"note\":null}\n"
    );
    assert_has(project.run("rows nope").exits(2).stderr, "those known are: notes");
}
