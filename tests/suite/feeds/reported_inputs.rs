//! Each folder of tests/inputs has a feed or a view in the shape of a public bug report, and the rows that
//! its author wanted. Each gets those rows, or a message that names the cause and the cure.

use std::path::{Path, PathBuf};

use rowfold::{Item, Value};

use crate::support::assert_has;
use crate::support::program::{Project, Ran};

fn folder(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/inputs").join(name)
}

fn replay(name: &str) -> (Project, Ran) {
    let project = Project::views(&std::fs::read_to_string(folder(name).join("views.sql")).unwrap());
    let mut files = folder(name).read_dir().unwrap().map(|file| file.unwrap().path());
    project.write(
        "feed",
        std::fs::read(files.find(|path| path.file_stem().unwrap() == "feed").unwrap()).unwrap(),
    );
    let ran = project.run("replay feed");
    (project, ran)
}

fn expected(name: &str) -> Vec<Item> {
    let text = std::fs::read_to_string(folder(name).join("expected.jsonl")).unwrap();
    text.lines().map(|line| Value::from_json(line).unwrap().into_item().unwrap()).collect()
}

#[test]
fn these_get_the_rows_that_were_wanted() {
    for name in [
        "creation-time-iso-aws-cli-v2",
        "creation-time-iso-js-sdk",
        "creation-time-millis-in-stream-record",
        "end-of-time-9999-12-31",
        "eventbridge-bus-detail",
        "firehose-transform-event",
        "key-only-in-keys",
        "lambda-json-log",
        "order-by-timestamp-sorts-as-text",
        "sum-with-float-residue",
    ] {
        let (project, ran) = replay(name);
        assert_eq!((name, &*ran.exits(0).stderr, project.rows("v")), (name, "", expected(name)));
    }
}

#[test]
fn with_no_table_to_read_changes_go_by_their_times_and_that_is_said() {
    for name in ["global-table-failover", "no-arn-later-time-lower-sequence"] {
        let (project, ran) = replay(name);
        assert_has(ran.exits(0).stderr, "ordered by creation time");
        assert_eq!(project.rows("v"), expected(name), "{name}");
    }
}

/// The cure is made in the SQL as the message gives it, and must then give the rows.
#[test]
fn these_are_told_the_cause_and_a_cure_that_works() {
    for (name, message, written, cured) in [
        ("alias-in-where", "no item has `town`; that is a column's name", "WHERE town", "WHERE lower(city)"),
        (
            "attribute-in-wrong-case",
            "no item has `kind`; 3 have `Kind`, so write \"Kind\"",
            "kind",
            "\"Kind\"",
        ),
        ("hyphenated-attribute-unquoted", "have `GSI1-PK`, so write \"GSI1-PK\"", "GSI1-PK", "\"GSI1-PK\""),
        (
            "number-stored-as-string",
            "is a string, but is compared with a number, so it never matches; write Quantity::DECIMAL",
            "Quantity",
            "Quantity::DECIMAL",
        ),
        (
            "week-bucket-starts-thursday",
            "start on Thursdays, as 1970 did; for Mondays use date_trunc('week', t)",
            "time_bucket(INTERVAL '1 week'",
            "date_trunc('week'",
        ),
        (
            "time-without-offset-zone-given",
            "the time has no offset; add one, or in SQL name its zone, as in t AT TIME ZONE 'UTC'",
            "created",
            "created AT TIME ZONE 'UTC'",
        ),
        (
            "bad-time-literal-blames-items",
            "line 1, column 52: this would reject every item: the time has no offset; add one",
            "00:00:00",
            "00:00:00Z",
        ),
    ] {
        let (project, ran) = replay(name);
        assert_has(ran.exits(0).stderr, message);
        let project = project.with("ROWFOLD_STORE", "sqlite:cured.db");
        project.write(
            "views.sql",
            std::fs::read_to_string(project.path("views.sql")).unwrap().replace(written, cured),
        );
        assert_eq!((name, &*project.ok("replay feed").stderr), (name, ""));
        assert_eq!(project.rows("v"), expected(name), "{name}");
    }
}

#[test]
fn these_forms_are_named() {
    assert_has(
        replay("cloudwatch-log-text").1.exits(2).stderr,
        "a CloudWatch log in text form, not a feed; keep only the JSON",
    );
    assert_has(replay("java-jackson-record").1.exits(1).stderr, "written out from Java objects");
}
