//! The benchmarks that need no Node.js. `scripts/bench` runs them, on Linux.
#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    reason = "a benchmark reports by panicking"
)]

mod fan_out;
mod history;
mod hot_row;
mod jobs;
mod postgres;
mod replay;
mod scaling;
#[expect(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/suite/support/mod.rs"]
mod support;
mod units;

fn main() {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    match std::env::args().nth(1).as_deref() {
        Some("replay") => replay::run(),
        Some("scaling") => scaling::run(),
        Some("hot-row") => runtime().block_on(hot_row::run()),
        Some("units") => runtime().block_on(units::run()),
        Some("fan-out") => runtime().block_on(fan_out::run()),
        Some("history") => runtime().block_on(history::run()),
        Some("postgres") => runtime().block_on(postgres::run()),
        Some("jobs") => runtime().block_on(jobs::run()),
        Some("emulator") => tokio::runtime::Runtime::new().unwrap().block_on(async {
            let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
            println!("{} {}", listener.local_addr().unwrap().port(), std::process::id());
            dynoxide::server::serve_on(listener, dynoxide::Database::memory().unwrap()).await;
        }),
        _ => eprintln!("run these with scripts/bench"),
    }
}

/// The most memory that a process has held so far, in MB.
fn peak_mb(process: u32) -> Option<f64> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let kilobytes: f64 = status.split_once("VmHWM:")?.1.split_whitespace().next()?.parse().ok()?;
    Some(kilobytes / 1024.0)
}

fn setting(variable: &str, default: usize) -> usize {
    std::env::var(variable).map_or(default, |text| text.parse().expect(variable))
}

async fn seconds(work: impl Future) -> f64 {
    let started = std::time::Instant::now();
    work.await;
    started.elapsed().as_secs_f64()
}

/// An emulator of its own, with a delay before each request.
fn slowed(delay: std::time::Duration) -> support::dynamo::Dynamo {
    let dynamo = support::dynamo::Dynamo::embedded();
    dynamo.through(support::proxy::proxy(dynamo.address, move |request| {
        std::thread::sleep(delay);
        request.forward()
    }))
}
