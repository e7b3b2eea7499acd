//! On every store, each view of the shop equals DuckDB's answer, however its records arrive.

use std::io::Write;
use std::process::Stdio;

use serde_json::{Value as Json, json};

use super::shop;
use crate::support::cluster::Cluster;
use crate::support::dynamo::Dynamo;
use crate::support::program::{Project, Running, eventually};
use crate::support::runtime::Function;

fn assert_finished(project: &Project) {
    shop::quick().assert_rows(project, &shop::views());
    let status = project.ok("status --json").json();
    for line in status["projections"].as_array().unwrap() {
        assert_eq!(
            [&line["state"], &line["rejected"], &line["pending"]],
            [&json!("live"), &json!(0), &json!(0)],
            "{line}"
        );
    }
}

fn in_order(project: &Project, _: &Dynamo) {
    project.write("feed.jsonl", shop::quick().feed().join("\n"));
    project.ok("replay feed.jsonl");
    assert_finished(project);
}

/// Four processes each take a quarter of a shuffled and doubled feed. One is killed in the middle of its work, and
/// its records come again.
fn in_disorder(project: &Project, dynamo: &Dynamo) {
    dynamo.create("shop", &[("PK", "S"), ("SK", "S")]);
    let mut doubled = [shop::quick().feed(), shop::quick().feed()].concat();
    fastrand::Rng::with_seed(7).shuffle(&mut doubled);
    let quarters: Vec<_> =
        doubled.chunks(doubled.len().div_ceil(4)).map(|quarter| quarter.join("\n")).collect();
    project.ok("init");
    // Standard input stays open, so the kill comes before the end however fast the machine is.
    let mut command = project.cli("replay - --batch-size 150");
    let mut killed = Running(command.stdin(Stdio::piped()).spawn().unwrap());
    std::thread::scope(|threads| {
        let (mut input, text) = (killed.0.stdin.take().unwrap(), &quarters[0]);
        let writer = threads.spawn(move || (input.write_all(text.as_bytes()), input));
        eventually(|| !project.rows("revenue_by_tier").is_empty());
        drop(killed);
        drop(writer.join());
        for (number, quarter) in quarters.iter().enumerate() {
            project.write(&format!("{number}.jsonl"), quarter);
            threads.spawn(move || {
                project.ok(&format!("replay {number}.jsonl --batch-size {}", 100 + number * 250))
            });
        }
    });
    assert_finished(project);
}

fn apply_to_table(dynamo: &Dynamo, lines: &[String]) {
    for line in lines {
        let (record, table) = (serde_json::from_str::<Json>(line).unwrap(), "shop");
        match record["eventName"] == "REMOVE" {
            true => {
                dynamo.call("DeleteItem", json!({ "TableName": table, "Key": record["dynamodb"]["Keys"] }))
            }
            false => {
                dynamo.call("PutItem", json!({ "TableName": table, "Item": record["dynamodb"]["NewImage"] }))
            }
        };
    }
}

/// Only the last tenth of the feed ever comes as records, and it does so while the backfill runs.
fn by_backfill(project: &Project, dynamo: &Dynamo) {
    let feed = shop::quick().feed();
    let (before, after) = feed.split_at(feed.len() / 10 * 9);
    dynamo.create("shop", &[("PK", "S"), ("SK", "S")]);
    apply_to_table(dynamo, before);
    project.ok("init");
    assert_eq!(project.status("monthly")["state"], "incomplete");
    std::thread::scope(|threads| {
        threads.spawn(|| project.ok("backfill"));
        for part in after.chunks(50) {
            apply_to_table(dynamo, part);
            project.write("part.jsonl", part.join("\n"));
            project.ok("replay part.jsonl");
        }
    });
    assert_finished(project);
}

macro_rules! on_every_store {
    ($($way:ident with $sources:expr,)+) => {$(
        mod $way {
            use super::*;

            fn run(store: &str) {
                let dynamo = Dynamo::start();
                let project = shop::project(&shop::views()).on(&dynamo, $sources);
                $way(&project.with("ROWFOLD_STORE", store), &dynamo);
            }

            #[test]
            fn on_sqlite() {
                run("sqlite:rows.db");
            }

            #[test]
            fn on_postgres() {
                let cluster = Cluster::start();
                run(&cluster.url());
            }

            #[test]
            fn on_dynamodb() {
                run("dynamodb://rows");
            }
        }
    )+};
}

on_every_store! {
    in_order with &[],
    in_disorder with &[],
    by_backfill with &["shop"],
}

const SOME: [&str; 4] = ["product_sales", "running_low", "order_details", "never_ordered"];

#[test]
fn a_lambda_function_keeps_joined_views() {
    let project = shop::project(&SOME).with("ROWFOLD_STORE", "sqlite:rows.db");
    project.ok("init");
    let records: Vec<Json> =
        shop::quick().feed().iter().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(Function::start(&project, "rowfold-views").deliver(&records, 1).len(), 0);
    shop::quick().assert_rows(&project, &SOME);
}

#[test]
fn follow_keeps_joined_views() {
    let dynamo = Dynamo::start();
    dynamo.create("shop", &[("PK", "S"), ("SK", "S")]);
    let project = shop::project(&SOME).on(&dynamo, &["shop"]).with("ROWFOLD_STORE", "sqlite:rows.db");
    project.ok("init");
    apply_to_table(&dynamo, &shop::quick().feed());
    project.ok("follow --until-idle");
    shop::quick().assert_rows(&project, &SOME);
    project.ok("verify --settle 0");
}

#[test]
fn the_whole_feed_gives_the_same_on_sqlite() {
    let project = shop::project(&shop::views());
    project.write("feed.jsonl", shop::WHOLE.feed().join("\n"));
    project.ok("replay feed.jsonl");
    shop::WHOLE.assert_rows(&project, &shop::views());
}
