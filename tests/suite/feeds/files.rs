//! `replay` reads a feed file however it was saved. For a file that it cannot use, it says where and why.

use serde_json::json;

use super::setup::{COPY, inserts};
use crate::support::program::Project;
use crate::support::{assert_has, gzip, items, lines, shared};

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(bytes).collect()
}

#[test]
#[ignore = "needs the public data in ../shared"]
fn every_public_sample_is_replayed_or_refused_with_the_reason() {
    let folder = shared("samples");
    let mut names: Vec<_> =
        folder.read_dir().unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.retain(|name| name.contains(".json"));
    assert!(names.len() > 25);
    for name in names {
        let (code, cause) = match &*name {
            "get-records-keys-only-botocore.json" => (1, "view type is KEYS_ONLY"),
            "onfailure-sns-localstack.json" => (2, "decimal digits"),
            "export-incremental-data.jsonl" => (2, "incremental export"),
            // Their sequence numbers are placeholders.
            _ if name.contains("localstack") => (1, "decimal digits"),
            _ if name.starts_with("export-") => (2, "backfill NAME --from"),
            _ if name.starts_with("onfailure-") => (2, "expired from the stream"),
            _ if name.starts_with("response-") => (2, "a function's response"),
            _ => (0, ""),
        };
        let project = Project::views(COPY);
        std::fs::copy(folder.join(&name), project.path(&name)).unwrap();
        let ran = project.run(&format!("replay {name} --table t --store memory: --json")).exits(code);
        assert_has(&ran.stderr, cause);
        assert!(
            if code == 0 {
                ran.json()["applied"] != 0
            } else {
                ran.stderr.contains(&format!("{name}: line "))
            },
            "{name}"
        );
    }
}

#[test]
fn every_encoding_and_framing_of_a_feed_gives_the_same_rows() {
    let records = inserts();
    let clean = lines(&inserts());
    let event = json!({ "Records": records, "after": [1] });
    let with_bom = format!("\u{feff}{clean}");
    let forms = [
        with_bom.clone().into_bytes(),
        utf16(&with_bom, u16::to_le_bytes),
        utf16(&with_bom, u16::to_be_bytes),
        utf16(&clean, u16::to_le_bytes),
        clean.replace('\n', "\r\n\r\n").into(),
        clean.replace('\n', "").into(),
        format!("{event:#}").into(),
        format!("{:#}", json!(records)).into(),
        records
            .iter()
            .map(|record| format!("\u{feff}{:#}", json!({ "Records": [record] })))
            .collect::<String>()
            .into(),
        json!({ "requestContext": {}, "payload": event.to_string() }).to_string().into(),
        [gzip(lines(&records[..1]).as_bytes()), gzip(lines(&records[1..]).as_bytes())].concat(),
    ];
    let sql =
        utf16("\u{feff}-- Größe\r\ncreate View copy /* all */ as\r\nSELECT * from t;\r\n", u16::to_le_bytes);
    for (index, form) in forms.iter().enumerate() {
        let project = Project::views("");
        project.write("views.sql", &sql);
        project.write("folder/inner/feed", form);
        project.ok("replay folder");
        let expected =
            json!([{ "id": 1, "text": "é \"]}\\" }, { "id": 2, "text": "Records" }, { "id": 3, "text": "" }]);
        assert_eq!(project.rows("copy"), items(expected), "form {index}");
    }
}

#[test]
fn a_bad_file_is_reported_with_its_name_line_and_cause_and_earlier_records_are_kept() {
    let project = Project::views(COPY);
    let good = lines(&inserts());
    let files = [
        (format!("{good}{{\"eventID\": oops}}\n").into_bytes(), "bad: line 4: not valid JSON"),
        (format!("{good}\n{}", &good[..50]).into(), "bad: line 5: not valid JSON"),
        (b"id,text\n1,a\n".into(), "bad: line 1: not valid JSON"),
        (b"{\"hello\": 1}".into(), "bad: line 1: this is no stream record"),
        (gzip(good.as_bytes())[..60].into(), "cannot be read"),
        (format!("{{\"a\": \"{}\"}}", "x".repeat(17 << 20)).into(), "larger than the limit of 16 MB"),
    ];
    for (contents, cause) in files {
        project.write("bad", contents);
        assert_has(project.run("replay bad").exits(2).stderr, cause);
    }
    assert_eq!(project.rows("copy").len(), 3);
    assert_has(project.run("replay absent").exits(2).stderr, "absent: No such file");
}
