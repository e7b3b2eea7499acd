//! A view can be filled from a table export. The export never overrides a change, and one that is stale,
//! partial or corrupt is refused.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use md5::{Digest, Md5};
use rowfold::Item;
use serde_json::{Value as Json, json};

use super::setup::{project_with_items, thing, total};
use crate::support::dynamo::{Dynamo, serve};
use crate::support::program::Project;
use crate::support::proxy::proxy;
use crate::support::runtime::{Function, now};
use crate::support::{assert_has, gzip, item, items, record, typed};

/// Writes the folder `export`: a data file for each item, and then an empty one. The fields of `summary`
/// override those of a valid manifest.
pub fn write_export(project: &Project, things: &[Item], summary: Json) {
    write_export_in_files_of(1, project, things, summary);
}

fn write_export_in_files_of(size: usize, project: &Project, things: &[Item], summary: Json) {
    let mut listed = String::new();
    for (index, things) in things.chunks(size).chain([&[][..]]).enumerate() {
        let lines: String =
            things.iter().map(|thing| format!("{}\n", json!({ "Item": typed(thing) }))).collect();
        let data = gzip(lines.as_bytes());
        let key = format!("AWSDynamoDB/0123/data/{index}.json.gz");
        let checksum = BASE64_STANDARD.encode(Md5::digest(&data));
        listed += &format!(
            "{}\n",
            json!({ "itemCount": things.len(), "md5Checksum": checksum, "dataFileS3Key": key })
        );
        project.write(&format!("export/data/{index}.json.gz"), data);
    }
    let mut fields = json!({
        "exportArn": now().to_string(), "tableArn": "arn:aws:dynamodb:us-east-1:0:table/things", "outputFormat": "DYNAMODB_JSON",
        "exportTime": (now() + Duration::from_secs(1)).to_string(), "itemCount": things.len(),
    });
    fields.as_object_mut().unwrap().extend(summary.as_object().unwrap().clone());
    project.write("export/manifest-summary.json", fields.to_string());
    project.write("export/manifest-files.json", listed);
}

#[test]
fn an_export_revives_no_deleted_item_and_overrides_no_newer_change() {
    let dynamo = Dynamo::start();
    let project = project_with_items(&dynamo, 4);
    project.ok("init");
    write_export(&project, &[0, 1, 2, 3].map(|id| thing(id, 2)), json!({}));
    let function = Function::start(&project, "rowfold-views");
    dynamo.delete("things", &item(json!({ "id": 0 })));
    dynamo.put("things", &thing(1, 50));
    let newer = [record("things", "REMOVE", 8, &thing(0, 2)), record("things", "MODIFY", 9, &thing(1, 50))];
    assert!(function.failures(&newer).is_empty());
    project.ok("backfill total --from export/manifest-summary.json");
    // The stream overlaps the export: these changes were made before it, but arrive after it.
    let older = [record("things", "INSERT", 1, &thing(0, 2)), record("things", "INSERT", 2, &thing(2, 2))];
    assert!(function.failures(&older).is_empty());
    assert_eq!((project.rows("total"), &project.status("total")["state"]), (total(3, 54), &json!("live")));
}

#[test]
fn a_file_of_large_items_is_read_in_several_pages() {
    let dynamo = Dynamo::start();
    let project = project_with_items(&dynamo, 0);
    project.ok("init");
    let things = Vec::from_iter((0..20).map(|id| thing(id, 2).with("note", "x".repeat(300_000))));
    write_export_in_files_of(20, &project, &things, json!({}));
    let (commits, counted) = std::sync::mpsc::channel();
    let address = proxy(dynamo.address, move |request| {
        let entries = request.body.to_string().matches("item#things#").count();
        if request.is_write() && entries > 0 {
            commits.send(entries).unwrap();
        }
        request.forward()
    });
    let project = project.on(&dynamo.through(address), &["things"]);
    project.ok("backfill total --from export");
    assert_eq!((project.rows("total"), Vec::from_iter(counted.try_iter())), (total(20, 40), vec![14, 6]));
}

#[test]
fn an_export_that_cannot_be_trusted_is_refused_with_the_reason() {
    let project = project_with_items(&Dynamo::start(), 1);
    project.ok("init");
    for (summary, reason) in [
        (json!({ "exportTime": "2020-01-01T00:00:00Z" }), "the export is too old"),
        (json!({ "exportType": "INCREMENTAL_EXPORT" }), "incremental export"),
        (json!({ "outputFormat": "ION" }), "DYNAMODB_JSON"),
        (json!({ "tableArn": "arn:aws:dynamodb:us-east-1:0:table/others" }), "an export of `others`"),
        (json!({ "itemCount": 2 }), "it lists 1 items"),
        (json!({}), "0.json.gz: its checksum is not the manifest's"),
    ] {
        write_export(&project, &[thing(0, 2)], summary);
        project.write(
            "export/data/0.json.gz",
            gzip(json!({ "Item": typed(&thing(0, 9)) }).to_string().as_bytes()),
        );
        assert_has(project.run("backfill total --from export").exits(2).stderr, reason);
    }
    assert_eq!(
        (project.rows("total"), &project.status("total")["state"]),
        (items(json!([{ "n": 0, "x": null }])), &json!("incomplete"))
    );
}

#[test]
fn an_export_on_s3_is_split_into_segments_by_file() {
    let project = project_with_items(&Dynamo::start(), 3);
    project.ok("init");
    write_export(&project, &[0, 1, 2].map(|id| thing(id, 2)), json!({}));
    let folder = project.path("export");
    let get = move |axum::extract::Path(file): axum::extract::Path<String>| async move {
        std::fs::read(folder.join(file)).unwrap()
    };
    let bucket = axum::Router::new().route("/bucket/AWSDynamoDB/0123/{*file}", axum::routing::get(get));
    let s3 = serve(|listener| async { axum::serve(listener, bucket).await.unwrap() });
    let project = project.with("AWS_ENDPOINT_URL_S3", &format!("http://{s3}"));
    project.ok("backfill total --from s3://bucket/AWSDynamoDB/0123 --segment 1/2");
    assert_eq!(project.rows("total"), total(1, 2));
    project.ok("backfill total --from s3://bucket/AWSDynamoDB/0123/ --segment 0/2");
    assert_eq!((project.rows("total"), &project.status("total")["state"]), (total(3, 6), &json!("live")));
}
