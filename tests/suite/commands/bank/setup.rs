//! Starts the bank and sends it commands.

use std::fs::File;
use std::net::SocketAddr;

use serde_json::Value as Json;

use crate::support::http::{Answer, call};
use crate::support::program::{Project, Running, eventually};

pub const HEADERS: [&str; 2] = ["Authorization: Bearer secret", "Content-Type: application/json"];

pub fn open(project: &Project) -> (Running, SocketAddr) {
    let [out, log] = ["statements", "log"].map(|name| File::create(project.path(name)).unwrap());
    let bank =
        Running(project.cli("--port 0").env("BANK_TOKEN", "secret").stdout(out).stderr(log).spawn().unwrap());
    let address = || {
        let log = std::fs::read_to_string(project.path("log")).unwrap();
        assert!(!log.contains("error:"), "{log}");
        log.split_once("listening on http://")?.1.split_once('\n')?.0.parse::<SocketAddr>().ok()
    };
    eventually(|| address().is_some());
    (bank, address().unwrap())
}

pub fn post(address: SocketAddr, path: &str, header: &str, body: &Json) -> Answer {
    call(address, &format!("POST /accounts/{path}"), &[HEADERS[0], HEADERS[1], header], &body.to_string())
}
