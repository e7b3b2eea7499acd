//! No command publishes without saying where to, and each message names the store that it is from.

use std::io::Write;
use std::process::Stdio;
use std::sync::{Arc, Mutex};

use serde_json::{Value as Json, json};

use crate::support::dynamo::Dynamo;
use crate::support::program::{Project, Ran};
use crate::support::proxy::proxy;
use crate::support::{assert_has, item};

const SQL: &str = "CREATE VIEW v WITH (publish = 'sqs:production') AS SELECT id FROM things";

/// A local store, a table with one item, and the messages that the queue has had.
fn start() -> (Project, Arc<Mutex<Vec<Json>>>) {
    let (dynamo, messages) = (Dynamo::start(), Arc::new(Mutex::new(Vec::new())));
    dynamo.create("things", &[("id", "N")]);
    dynamo.put("things", &item(json!({ "id": 1 })));
    let received = messages.clone();
    let address = proxy(dynamo.address, move |request| match &*request.action {
        "GetQueueUrl" => (200, json!({ "QueueUrl": "http://127.0.0.1:1/production" }).to_string()),
        "SendMessageBatch" => {
            let entries = request.body["Entries"].as_array().unwrap();
            let body =
                |entry: &Json| serde_json::from_str::<Json>(entry["MessageBody"].as_str().unwrap()).unwrap();
            received.lock().unwrap().extend(entries.iter().map(body));
            let sent = |entry: &Json| json!({ "Id": entry["Id"], "MessageId": "m", "MD5OfMessageBody": "" });
            (200, json!({ "Successful": Vec::from_iter(entries.iter().map(sent)), "Failed": [] }).to_string())
        }
        _ => request.forward(),
    });
    (
        Project::views(SQL)
            .on(&dynamo.through(address), &["things"])
            .with("ROWFOLD_STORE", "sqlite:trial.db"),
        messages,
    )
}

#[test]
fn a_command_names_its_targets_and_a_message_its_store() {
    for command in ["backfill v", "follow --until-idle"] {
        let (project, messages) = start();
        assert_has(project.ok(command).stderr, "publishing changes in sqlite:trial.db to sqs:production");
        assert_eq!(
            Vec::from_iter(messages.lock().unwrap().iter().map(|sent| sent["store"].clone())),
            ["sqlite:trial.db"]
        );
    }
}

#[test]
fn with_no_publish_the_messages_stay_in_the_store() {
    let (project, messages) = start();
    project.ok("backfill v --no-publish");
    assert_eq!(messages.lock().unwrap().len(), 0);
    assert_has(project.run("jobs work --no-publish").exits(2).stderr, "leave out --no-publish");
    assert_has(project.ok("jobs work --until-idle").stderr, "to sqs:production");
    assert_eq!(messages.lock().unwrap().len(), 1);
}

/// Python's `pty` gives the program a terminal on every system that the tests run on.
fn on_a_terminal(project: &Project, words: &str, typed: &str) -> Ran {
    let program = project.cli(words);
    let mut python = std::process::Command::new("python3");
    python
        .args(["-c", "import os, pty, sys; os.chdir(sys.argv[1]); pty.spawn(sys.argv[2:])"])
        .arg(program.get_current_dir().unwrap());
    python.args(["env", "-i"]).args(
        program.get_envs().map(|(name, value)| format!("{}={}", name.display(), value.unwrap().display())),
    );
    let mut child = python
        .arg(program.get_program())
        .args(program.get_args())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    child.stdin.as_mut().unwrap().write_all(typed.as_bytes()).unwrap();
    child.wait_with_output().unwrap().into()
}

#[test]
fn on_a_terminal_a_local_store_asks_first() {
    for (answer, sent) in [("n\n", 0), ("y\n", 1)] {
        let (project, messages) = start();
        let shown = on_a_terminal(&project, "backfill v", answer).stdout;
        assert_has(&shown, "Publish changes in the local store sqlite:trial.db to sqs:production? [y/N]");
        assert_eq!((messages.lock().unwrap().len(), project.rows("v").len()), (sent, 1), "{shown}");
    }
}
