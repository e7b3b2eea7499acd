//! Feeds as AWS delivers them, as people save them, and as nobody should write them.

use std::io::Write;

use base64::prelude::{BASE64_STANDARD, Engine};
use rowfold::{App, Input, Item, Value};
use serde_json::{Value as Json, json};

use crate::support::dynamo::Dynamo;
use crate::support::program::Project;
use crate::support::runtime::now;
use crate::support::{assert_has, engine_for, inputs, item, items, lines, record, shared};

const COPY: &str = "CREATE VIEW copy AS SELECT * FROM t";

fn things() -> Vec<Json> {
    [(1, "é \"]}\\"), (2, "Records"), (3, "")]
        .map(|(id, text)| record("t", "INSERT", id, &item(json!({ "id": id, "text": text }))))
        .into()
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(bytes).collect()
}

#[test]
fn every_public_sample_replays_or_is_told_why_not() {
    let Some(folder) = shared("samples") else { return };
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
fn files_as_people_save_them_read_as_clean_ones() {
    let (records, clean) = (things(), lines(&things()));
    let (event, marked) = (json!({ "Records": records, "after": [1] }), format!("\u{feff}{clean}"));
    let forms = [
        marked.clone().into_bytes(),
        utf16(&marked, u16::to_le_bytes),
        utf16(&marked, u16::to_be_bytes),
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
fn a_bad_file_gets_its_name_line_and_cause_and_loses_nothing() {
    let (project, good) = (Project::views(COPY), lines(&things()));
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

#[tokio::test]
async fn odd_records_are_taken_and_an_undecodable_one_fails_alone() {
    let (engine, mut records) = (engine_for(COPY).await, things());
    (records[0]["dynamodb"]["OldImage"], records[0]["dynamodb"]["NewImage"]["text"]) =
        (json!({}), json!({ "M": {} }));
    records[1]["dynamodb"]["NewImage"]["text"] =
        (0..40).fold(json!({ "S": "" }), |inner, _| json!({ "L": [inner] }));
    let report = engine.apply_batch(inputs(&records)).await;
    let failures: Vec<_> = report.failures().collect();
    assert_eq!(failures.iter().map(|(verdict, _)| verdict.input).collect::<Vec<_>>(), [Some(1)]);
    assert_has(failures[0].1, "32");
    assert_eq!(
        engine.rows("copy").await.unwrap(),
        items(json!([{ "id": 1, "text": {} }, { "id": 3, "text": "" }]))
    );
}

#[tokio::test]
async fn kinesis_bytes_are_decoded_twice_and_its_two_time_units_compare() {
    let engine = engine_for(COPY).await;
    for (id, time, unit) in
        [("newer", 1_767_225_600_002_u64, "MILLISECOND"), ("older", 1_767_225_600_001_500, "MICROSECOND")]
    {
        let twice = BASE64_STANDARD.encode(BASE64_STANDARD.encode(id));
        let body = json!({
            "Keys": { "id": { "N": "1" } }, "NewImage": { "id": { "N": "1" }, "bytes": { "B": twice } },
            "ApproximateCreationDateTime": time, "ApproximateCreationDateTimePrecision": unit,
        });
        let data = BASE64_STANDARD.encode(
            json!({ "eventID": id, "eventName": "MODIFY", "tableName": "t", "dynamodb": body }).to_string(),
        );
        engine
            .apply_batch(inputs(&[json!({ "kinesis": { "sequenceNumber": "1", "data": data } })]))
            .await
            .into_result()
            .unwrap();
    }
    assert_eq!(
        engine.rows("copy").await.unwrap(),
        [Item::new().with("id", 1).with("bytes", Value::Binary(b"newer".into()))]
    );
}

#[test]
fn a_failure_message_is_replayed_by_rereading_the_stream() {
    let dynamo = Dynamo::embedded();
    dynamo.create("things", &[("id", "N")]);
    (1..=4).for_each(|id| dynamo.put("things", &item(json!({ "id": id }))));
    let arn =
        dynamo.call("DescribeTable", json!({ "TableName": "things" }))["Table"]["LatestStreamArn"].take();
    let shard = dynamo.call("DescribeStream", json!({ "StreamArn": arn }))["StreamDescription"]["Shards"][0]
        ["ShardId"]
        .take();
    let iterator = dynamo.call(
        "GetShardIterator",
        json!({ "StreamArn": arn, "ShardId": shard, "ShardIteratorType": "TRIM_HORIZON" }),
    );
    let records = dynamo.call("GetRecords", iterator);
    let [start, end] = [1, 2].map(|index| &records["Records"][index]["dynamodb"]["SequenceNumber"]);
    let failure = json!({ "DDBStreamBatchInfo": {
        "streamArn": arn, "shardId": shard, "startSequenceNumber": start, "endSequenceNumber": end,
        "approximateArrivalOfFirstRecord": now().to_string(),
    } });
    let project = Project::views("CREATE VIEW copy AS SELECT * FROM things").on(&dynamo, &[]);
    project.write(
        "queue.json",
        json!({ "Messages": [{ "Body": json!({ "Message": failure.to_string() }).to_string() }] })
            .to_string(),
    );
    project.ok("replay queue.json");
    assert_eq!(project.rows("copy"), items(json!([{ "id": 2 }, { "id": 3 }])));
}

/// Splices pieces of the samples, and some that tend to hurt, into each other.
fn mangle(random: &mut fastrand::Rng, samples: &[String]) -> String {
    const HURTFUL: [&str; 14] = [
        "\"",
        "\\",
        "[",
        "}",
        "null",
        "1e999999999999",
        "-",
        "\\ud800",
        "é",
        "\n",
        "(",
        "'",
        "99999999999999999999999",
        "\0",
    ];
    let mut text: Vec<char> = samples[random.usize(..samples.len())].chars().collect();
    for _ in 0..random.usize(1..4) {
        let (at, other) = (random.usize(..=text.len()), &samples[random.usize(..samples.len())]);
        let piece = match random.bool() {
            true => HURTFUL[random.usize(..HURTFUL.len())].to_owned(),
            false => other.chars().skip(random.usize(..other.len())).take(random.usize(..30)).collect(),
        };
        text.splice(at..text.len().min(at + random.usize(..6)), piece.chars());
    }
    text.into_iter().collect()
}

#[tokio::test]
async fn mangled_feeds_and_views_never_panic() {
    let all_types = r#"{"id":{"N":"1"},"n":{"NS":["1.5","2"]},"b":{"B":"AA=="},"m":{"M":{"l":{"L":[{"NULL":true},{"S":"x"}]}}}}"#;
    let change = record("t", "MODIFY", 7, &Item::from_typed_json(all_types).unwrap());
    let feeds = [
        change.to_string(),
        json!({ "Records": things() }).to_string(),
        json!({ "payload": json!([change]).to_string() }).to_string(),
    ];
    let views = [
        "CREATE VIEW v WITH (partition = 'k') AS SELECT lpad(m.l[1], 3, 'é') k, round(avg(id / 3) FILTER (WHERE id IN (1)), 2) r FROM t GROUP BY 1",
        "CREATE VIEW w AS SELECT substr(text, -1, 2) || split_part(text, '#', 1) AS a, CAST(id % 2 AS DECIMAL(4, 1)) b FROM t WHERE text LIKE '%_'",
    ]
    .map(String::from);
    let (engine, mut random, mut taken) =
        (engine_for(&[COPY, &views[0], &views[1]].join(";")).await, fastrand::Rng::with_seed(1), [0, 0]);
    for _ in 0..std::env::var("ROWFOLD_SEEDS").map_or(1500, |seeds| seeds.parse().unwrap()) {
        if let Ok(inputs) = Input::from_json(&mangle(&mut random, &feeds)) {
            taken[0] += engine.apply_batch(inputs).await.counts().failed;
        }
        let Ok(app) = App::new().sql(&mangle(&mut random, &views)) else { continue };
        if let Ok(engine) =
            rowfold::Engine::builder(app, std::sync::Arc::new(rowfold::store::MemoryStore::new()))
                .start()
                .await
        {
            taken[1] += engine.apply_batch(inputs(&things())).await.counts().applied;
        }
    }
    assert!(taken.iter().all(|count| *count > 20), "too few samples got past the parsers: {taken:?}");
}
