//! A running `dev` or `ui`, and small projects.

use std::io::{BufRead, BufReader, Lines};
use std::net::SocketAddr;
use std::process::{ChildStdout, Stdio};

use serde_json::Value as Json;

use crate::support::http::{Answer, call};
use crate::support::program::{Project, Ran, Running};
use crate::support::{item, lines, record};

pub struct Served {
    pub address: SocketAddr,
    pub token: String,
    printed: Lines<BufReader<ChildStdout>>,
    _process: Running,
}

impl Served {
    pub fn start(project: &Project, words: &str) -> Self {
        let mut process =
            Running(project.cli(&format!("{words} --json")).stdout(Stdio::piped()).spawn().unwrap());
        let mut printed = BufReader::new(process.0.stdout.take().unwrap()).lines();
        let first: Json = serde_json::from_str(&printed.next().unwrap().unwrap()).unwrap();
        let parts = Vec::from_iter(first["url"].as_str().unwrap().split('/'));
        Self { address: parts[2].parse().unwrap(), token: parts[3].into(), printed, _process: process }
    }

    /// What `dev` prints after it has run the views.
    pub fn report(&mut self) -> Json {
        serde_json::from_str(&self.printed.next().unwrap().unwrap()).unwrap()
    }

    pub fn ask(&self, question: &str, parameters: &[(&str, &str)]) -> Answer {
        let encoded = |text: &str| String::from_iter(text.bytes().map(|byte| format!("%{byte:02x}")));
        let query =
            Vec::from_iter(parameters.iter().map(|(name, value)| format!("{name}={}", encoded(value))));
        call(self.address, &format!("GET /{}/api/{question}?{}", self.token, query.join("&")), &[], "")
    }

    #[track_caller]
    pub fn get(&self, question: &str, parameters: &[(&str, &str)]) -> Json {
        let answer = self.ask(question, parameters);
        assert_eq!(answer.status, 200, "{question} {parameters:?}: {}", answer.text);
        answer.json()
    }

    /// Every page of a view's rows, each row with its `id` and its `values`.
    pub fn rows(&self, view: &str) -> Vec<Json> {
        let (mut rows, mut after) = (Vec::new(), None::<String>);
        loop {
            let place = after.iter().map(|after| ("after", &**after));
            let page = self.get("rows", &Vec::from_iter(place.chain([("view", view)])));
            rows.extend(page["rows"].as_array().unwrap().iter().cloned());
            let Some(next) = page["next"].as_str() else { return rows };
            after = Some(next.into());
        }
    }

    pub fn values(&self, view: &str) -> Json {
        self.rows(view).iter().map(|row| row["values"].clone()).collect()
    }
}

/// A feed that inserts these items, which are keyed by `id`, or by `pk` and `sk`.
pub fn inserts(table: &str, items: Json) -> String {
    lines(&Vec::from_iter(
        items.as_array().unwrap().iter().map(|one| record(table, "INSERT", 1, &item(one.clone()))),
    ))
}

pub fn replayed(project: Project, feed: &str) -> Project {
    project.write("feed.jsonl", feed);
    project.ok("replay feed.jsonl");
    project
}

/// For arguments with spaces in them.
pub fn run(project: &Project, words: &str, more: &[&str]) -> Ran {
    project.cli(words).args(more).output().unwrap().into()
}

pub fn starter() -> Project {
    let project = Project::views("");
    std::fs::remove_file(project.path("views.sql")).unwrap();
    project.ok("init --starter");
    project
}
