//! `replay` of a large feed, beside parsing the same file into `serde_json::Value`.

use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Read, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rowfold::Item;
use serde_json::Value as Json;

use crate::support::program::Project;
use crate::support::record;
use crate::{peak_mb, setting};

const MARK: &str = "~copy~";

/// The flights feed if it is at hand, and else the bundled example.
fn sample() -> (String, PathBuf) {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let flights = root.join("../shared/flights");
    if !flights.exists() {
        let example = root.join("examples/single-table");
        return (std::fs::read_to_string(example.join("feed.jsonl")).unwrap(), example);
    }
    let mut feed = String::new();
    flate2::read::GzDecoder::new(File::open(flights.join("feed.jsonl.gz")).unwrap())
        .read_to_string(&mut feed)
        .unwrap();
    (feed, flights)
}

/// Repeats the sample, each time with other items: the last key attribute gets a suffix.
fn write_feed(sample: &str, records: usize, path: &Path) {
    let template = |line: &str| {
        let record: Json = serde_json::from_str(line).unwrap();
        let (name, value) =
            record["dynamodb"]["Keys"].as_object().unwrap().iter().max_by_key(|(name, _)| *name).unwrap();
        let key = format!("\"{name}\":{{\"S\":\"{}", value["S"].as_str().unwrap());
        assert!(line.contains(&key), "the sample must be compact JSON");
        line.replace(&key, &format!("{key}{MARK}"))
    };
    let (templates, mut file): (Vec<_>, _) =
        (sample.lines().map(template).collect(), BufWriter::new(File::create(path).unwrap()));
    for n in 0..records {
        writeln!(
            file,
            "{}",
            templates[n % templates.len()].replace(MARK, &format!("-{}", n / templates.len()))
        )
        .unwrap();
    }
}

fn parse(path: &Path) -> f64 {
    let (started, mut reader, mut line) =
        (Instant::now(), BufReader::new(File::open(path).unwrap()), String::new());
    while reader.read_line(&mut line).unwrap() > 0 {
        std::hint::black_box(serde_json::from_str::<Json>(&line).unwrap());
        line.clear();
    }
    started.elapsed().as_secs_f64()
}

/// Seconds, and peak memory in MB.
fn replay(project: &Project, store: &str) -> (f64, f64) {
    let _ = std::fs::remove_file(project.path("rows.db"));
    let (started, mut replay, mut peak) =
        (Instant::now(), project.spawn(&format!("replay feed.jsonl --store {store}")), 0.0);
    loop {
        peak = peak_mb(replay.0.id()).unwrap_or(peak);
        match replay.0.try_wait().unwrap() {
            Some(status) if status.success() => return (started.elapsed().as_secs_f64(), peak),
            Some(status) => panic!("the replay ended with {status}"),
            None => std::thread::sleep(Duration::from_millis(10)),
        }
    }
}

/// Each item is copied whole into a row.
fn large_items() {
    let project = Project::views("CREATE VIEW v AS SELECT id, note FROM t");
    let mut file = BufWriter::new(File::create(project.path("feed.jsonl")).unwrap());
    for id in 0..1200_u64 {
        let image = Item::new().with("id", id).with("note", "x".repeat(300_000));
        writeln!(file, "{}", record("t", "INSERT", id, &image)).unwrap();
    }
    file.flush().unwrap();
    let (seconds, peak) = replay(&project, "sqlite:rows.db");
    println!("1,200 items of 300 KB into SQLite: {seconds:.2} s, {peak:.0} MB");
}

pub fn run() {
    large_items();
    let (sample, folder) = sample();
    let project = Project::views(&std::fs::read_to_string(folder.join("views.sql")).unwrap());
    println!(
        "{:>10} {:>9} {:>9} {:>7} {:>9} {:>7}",
        "records", "parse s", "memory s", "MB", "sqlite s", "MB"
    );
    let most = setting("RECORDS", 1_000_000);
    for records in [most / 10, most] {
        write_feed(&sample, records, &project.path("feed.jsonl"));
        let round = |_| {
            let (parsing, memory, sqlite) = (
                parse(&project.path("feed.jsonl")),
                replay(&project, "memory:"),
                replay(&project, "sqlite:rows.db"),
            );
            [parsing, memory.0, memory.1, sqlite.0, sqlite.1]
        };
        let rounds: Vec<_> = (0..setting("ROUNDS", 5)).map(round).collect();
        let [parsing, memory, memory_mb, sqlite, sqlite_mb] = std::array::from_fn(|figure| {
            let mut figures: Vec<_> = rounds.iter().map(|round| round[figure]).collect();
            figures.sort_by(f64::total_cmp);
            figures[figures.len() / 2]
        });
        println!(
            "{records:>10} {parsing:>9.2} {memory:>9.2} {memory_mb:>7.0} {sqlite:>9.2} {sqlite_mb:>7.0}"
        );
    }
}
