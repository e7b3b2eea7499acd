//! Set-ups that would lose data on AWS, or cannot work there, are named.

use serde_json::{Value as Json, json};

use crate::support::assert_has;
use crate::support::dynamo::{Dynamo, serve};
use crate::support::program::Project;
use crate::support::proxy::proxy;

const SQL: &str = "CREATE VIEW v AS SELECT count(*) AS n FROM things";

#[test]
fn a_global_table_is_refused_as_a_store_and_a_journal_but_not_as_a_source() {
    let dynamo = Dynamo::start();
    dynamo.create("global", &[("pk", "S"), ("sk", "S")]);
    dynamo.create("global-events", &[("pk", "S"), ("sk", "N")]);
    let through = dynamo.through(proxy(dynamo.address, |request| {
        let (status, reply) = request.forward();
        let mut reply: Json = serde_json::from_str(&reply).unwrap();
        if request.action == "DescribeTable"
            && reply["Table"]["TableName"].as_str().is_some_and(|name| name.starts_with("global"))
        {
            reply["Table"]["Replicas"] = json!([{ "RegionName": "eu-west-1" }]);
        }
        (status, reply.to_string())
    }));
    let project = Project::views(SQL).on(&through, &[]);
    for command in ["init", "check"] {
        assert_has(
            project.run(&format!("{command} --store dynamodb://global")).exits(2).stderr,
            "`global` is a global table",
        );
    }
    project.ok("backfill v --source things=global");
    let ran = Project::accounts().on(&through, &[]).run("init --events dynamodb://global-events");
    assert_has(ran.exits(2).stderr, "`global-events` is a global table");
}

/// The problems that `check` finds in a sound mapping with these members added, when listed and when read
/// alone.
fn problems(listed: Json, alone: Json) -> Vec<String> {
    let dynamo = Dynamo::start();
    dynamo.create("things", &[("id", "S")]);
    let sound = json!({
        "UUID": "u", "State": "Enabled", "FunctionResponseTypes": ["ReportBatchItemFailures"], "LastProcessingResult": "OK",
        "EventSourceArn": dynamo.call("DescribeTable", json!({ "TableName": "things" }))["Table"]["LatestStreamArn"],
        "DestinationConfig": { "OnFailure": { "Destination": "arn:aws:s3:::failures" } },
    });
    let with = |more: Json| {
        Json::Object(
            sound.as_object().unwrap().clone().into_iter().chain(more.as_object().unwrap().clone()).collect(),
        )
    };
    let (listing, one) =
        (json!({ "EventSourceMappings": [with(listed)] }).to_string(), with(alone).to_string());
    let answer = move |uri: axum::http::Uri| {
        std::future::ready(if uri.path().ends_with("/u") { one.clone() } else { listing.clone() })
    };
    let lambda = serve(|listener| async {
        axum::serve(listener, axum::Router::new().fallback(answer)).await.unwrap()
    });
    let project = Project::views(SQL)
        .on(&dynamo, &["things"])
        .with("AWS_ENDPOINT_URL_LAMBDA", &format!("http://{lambda}"));
    serde_json::from_value(project.run("check --json --function f").json()["problems"].clone()).unwrap()
}

#[test]
fn check_finds_a_mapping_that_is_stuck_or_whose_filter_is_encrypted() {
    assert_eq!(problems(json!({}), json!({})), [""; 0]);
    let stuck = json!({ "LastProcessingResult": "PROBLEM: Function call failed" });
    assert_has(problems(stuck, json!({})).concat(), "says `PROBLEM: Function call failed`");
    let encrypted = json!({ "KMSKeyArn": "arn:aws:kms:us-east-1:000000000000:key/k" });
    let filter = json!({ "FilterCriteria": { "Filters": [{ "Pattern": r#"{"eventName":["INSERT"]}"# }] } });
    assert_has(problems(encrypted.clone(), filter).concat(), "the event filter may drop changes");
    let unreadable = json!({ "FilterCriteriaError": { "ErrorCode": "KMSAccessDeniedException" } });
    assert_has(problems(encrypted, unreadable).concat(), "encrypted and cannot be read");
}

#[test]
fn a_profile_of_aws_login_gets_its_credentials_from_the_aws_cli() {
    use std::os::unix::fs::PermissionsExt;

    let project = Project::views(SQL).on(&Dynamo::start(), &[]);
    let profiles = "[default]\nlogin_session = arn:aws:iam::000000000000:user/test\n\
                    [profile role]\nrole_arn = arn:aws:iam::000000000000:role/test\nsource_profile = default\n";
    project.write(".aws/config", profiles);
    let credentials = json!({ "Version": 1, "AccessKeyId": "test", "SecretAccessKey": "test" });
    project.write("bin/aws", format!("#!/bin/sh\necho \"$@\" > asked\necho '{credentials}'\n"));
    std::fs::set_permissions(project.path("bin/aws"), PermissionsExt::from_mode(0o755)).unwrap();
    let init = |profile: &str| -> crate::support::program::Ran {
        let mut command = project.cli("init");
        command.env("PATH", format!("{}:/bin", project.path("bin").display())).env("AWS_PROFILE", profile);
        command.env_remove("AWS_ACCESS_KEY_ID").env_remove("AWS_SECRET_ACCESS_KEY").output().unwrap().into()
    };
    init("default").exits(0);
    assert_has(std::fs::read_to_string(project.path("asked")).unwrap(), "configure export-credentials");
    assert_has(init("role").exits(2).stderr, "aws configure export-credentials --format env");
}
