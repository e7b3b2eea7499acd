//! The built binaries, each run in a folder of its own with no settings but the test's.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};

use rowfold::{Item, Value};
use serde_json::Value as Json;

use super::dynamo::Dynamo;

pub struct Project {
    folder: tempfile::TempDir,
    environment: HashMap<String, String>,
    /// The command line that `run`, `ok` and `spawn` start.
    cli: &'static str,
}

pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Ran {
    fn from(Output { status, stdout, stderr }: Output) -> Self {
        Self {
            code: status.code(),
            stdout: String::from_utf8(stdout).unwrap(),
            stderr: String::from_utf8(stderr).unwrap(),
        }
    }
}

impl Ran {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "stdout:\n{}\nstderr:\n{}", self.stdout, self.stderr);
        self
    }

    pub fn json(&self) -> Json {
        serde_json::from_str(&self.stdout).unwrap()
    }
}

/// A process that ends with the test, however that goes.
pub struct Running(pub Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Project {
    pub fn views(sql: &str) -> Self {
        let project =
            Self { folder: tempfile::tempdir().unwrap(), environment: HashMap::new(), cli: "rowfold" };
        project.write("views.sql", sql);
        project
    }

    pub fn accounts() -> Self {
        Self { folder: tempfile::tempdir().unwrap(), environment: HashMap::new(), cli: "accounts-cli" }
    }

    pub fn bank() -> Self {
        Self { cli: "examples/bank", ..Self::accounts() }
    }

    /// Stores into DynamoDB, where these tables are the views' sources.
    pub fn on(mut self, dynamo: &Dynamo, sources: &[&str]) -> Self {
        self.environment.extend(dynamo.environment());
        let sources: Vec<_> = sources.iter().map(|name| format!("{name}={name}")).collect();
        self.with("ROWFOLD_SOURCES", &sources.join(","))
    }

    pub fn with(mut self, variable: &str, value: &str) -> Self {
        self.environment.insert(variable.into(), value.into());
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), contents).unwrap();
    }

    pub fn command(&self, binary: &str) -> Command {
        let path = Path::new(env!("CARGO_BIN_EXE_rowfold")).with_file_name(binary);
        assert!(
            path.exists(),
            "`{binary}` is not built; run `cargo build --workspace`, or all of `cargo test`"
        );
        let mut command = Command::new(path);
        let aws = [
            ("AWS_ACCESS_KEY_ID", "test"),
            ("AWS_SECRET_ACCESS_KEY", "test"),
            ("AWS_REGION", "us-east-1"),
            ("AWS_EC2_METADATA_DISABLED", "true"),
            // A test that has no emulator reaches nothing.
            ("AWS_ENDPOINT_URL", "http://127.0.0.1:1"),
        ];
        command
            .current_dir(&self.folder)
            .env_clear()
            .env("HOME", self.folder.path())
            .envs(aws)
            .envs(&self.environment);
        command.stdin(Stdio::null());
        command
    }

    /// The words are split at spaces.
    pub fn cli(&self, words: &str) -> Command {
        let mut command = self.command(self.cli);
        command.args(words.split_whitespace());
        command
    }

    pub fn run(&self, words: &str) -> Ran {
        self.cli(words).output().unwrap().into()
    }

    #[track_caller]
    pub fn ok(&self, words: &str) -> Ran {
        self.run(words).exits(0)
    }

    pub fn spawn(&self, words: &str) -> Running {
        Running(self.cli(words).stdout(Stdio::null()).spawn().unwrap())
    }

    #[track_caller]
    pub fn rows(&self, name: &str) -> Vec<Item> {
        let row = |line| {
            if let Value::Map(row) = Value::from_json(line).unwrap() { row } else { panic!("no row: {line}") }
        };
        self.ok(&format!("rows {name} --format jsonl")).stdout.lines().map(row).collect()
    }

    pub fn status(&self, name: &str) -> Json {
        self.ok("status --json").json()["projections"]
            .as_array()
            .unwrap()
            .iter()
            .find(|line| line["name"] == name)
            .unwrap()
            .clone()
    }

    pub fn parked(&self) -> Vec<Json> {
        self.ok("parked --json").json()["inputs"].as_array().unwrap().clone()
    }
}

/// Waits for something that another process does.
#[track_caller]
pub fn eventually(mut is_so: impl FnMut() -> bool) {
    for _ in 0..6000 {
        if is_so() {
            return;
        }
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
    panic!("it never happened");
}
