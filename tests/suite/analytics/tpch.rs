//! TPC-H's queries, as they are written, equal DuckDB's answers. Neither they nor their data may be in the repository,
//! so `scripts/test` has DuckDB generate them.

use crate::support::cluster::Cluster;
use crate::support::corpus::Corpus;
use crate::support::dynamo::Dynamo;
use crate::support::program::Project;

/// Between them: a top ten over a chain of joins, `EXISTS`, an outer join under two groupings, a scalar subquery over
/// a `WITH`, `NOT IN`, and a correlated mean.
const SIX: [u8; 6] = [3, 4, 13, 15, 16, 17];

/// `ROWFOLD_TPCH` names another folder, for another scale or seed.
fn corpus() -> Corpus {
    let corpus = Corpus(std::env::var("ROWFOLD_TPCH").map_or("target/tpch", |folder| folder.leak()));
    assert!(corpus.path("views.sql").exists(), "`{}` has no corpus; scripts/test generates one", corpus.0);
    corpus
}

fn compare(numbers: &[u8], feed: &[String], with_a_store: impl FnOnce(Project) -> Project) {
    let views = Vec::from_iter(numbers.iter().map(|number| format!("q{number:02}")));
    let all = std::fs::read_to_string(corpus().path("views.sql")).unwrap();
    let mut statements = all.split("CREATE VIEW ");
    let tables = statements.next().unwrap();
    let picked = statements.filter(|text| views.iter().any(|view| text.starts_with(view)));
    let project = with_a_store(Project::views(
        &picked.fold(tables.to_owned(), |sql, text| sql + "CREATE VIEW " + text),
    ));
    project.write("feed.jsonl", feed.join("\n"));
    assert_eq!(project.ok("replay feed.jsonl --json").json()["rejected"], 0);
    corpus().assert_rows(&project, &views);
}

#[test]
fn all_22_on_sqlite_from_a_shuffled_feed() {
    let mut feed = corpus().feed();
    fastrand::Rng::with_seed(1).shuffle(&mut feed);
    compare(&Vec::from_iter(1..=22), &feed, |project| project);
}

#[test]
fn six_on_postgres() {
    let cluster = Cluster::start();
    compare(&SIX, &corpus().feed(), |project| project.with("ROWFOLD_STORE", &cluster.url()));
}

#[test]
fn six_on_dynamodb() {
    compare(&SIX, &corpus().feed(), |project| project.on(&Dynamo::start(), &[]));
}
