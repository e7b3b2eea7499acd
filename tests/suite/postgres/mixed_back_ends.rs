//! Postgres and DynamoDB can be mixed as source, journal and store, and give the same rows.

use rowfold::journal::{Journal, PostgresJournal};
use rowfold::{App, Item};
use serde_json::json;

use crate::support::cluster::Cluster;
use crate::support::dynamo::Dynamo;
use crate::support::program::Project;
use crate::support::projects::init_accounts;
use crate::support::runtime::Function;
use crate::support::{deposit, item, record};

#[tokio::test]
async fn a_dynamodb_table_keeps_a_view_in_postgres_through_backfill_lambda_and_repair() {
    let cluster = Cluster::start();
    let dynamo = Dynamo::start();
    dynamo.create("things", &[("id", "N")]);
    let thing = |id: u64| item(json!({ "id": id, "odd": id % 2 }));
    (1..=5).for_each(|id| dynamo.put("things", &thing(id)));
    let project = Project::views("CREATE VIEW sums AS SELECT odd, sum(id) AS ids FROM things GROUP BY odd")
        .on(&dynamo, &["things"]);
    let project = project.with("ROWFOLD_STORE", &cluster.url());
    project.ok("backfill sums");
    dynamo.put("things", &thing(6));
    let change = record("things", "INSERT", 1, &thing(6));
    assert!(Function::start(&project, "rowfold-views").failures(&[change]).is_empty());
    assert_eq!(cluster.sql("SELECT ids FROM sums ORDER BY odd").await, ["12", "9"]);

    cluster.sql(r#"UPDATE rowfold_records SET columns = '{"ids": 0}' WHERE pk = 'sums#$0'; DELETE FROM rowfold_records WHERE pk = 'sums#$1'"#).await;
    assert_eq!(project.run("verify --settle 0 --json").exits(1).json()["drifted"], 2);
    project.ok("repair");
    assert_eq!(cluster.sql("SELECT ids FROM sums ORDER BY odd").await, ["12", "9"]);
}

#[tokio::test]
async fn following_the_journal_gives_the_same_rows_as_lambda_in_a_postgres_or_a_dynamodb_store() {
    let cluster = Cluster::start();
    let dynamo = Dynamo::start();
    let mut random = fastrand::Rng::with_seed(6);
    let event = |n: u64| {
        let kind = ["Deposited", "Deposited", "Deposited", "Withdrawn", "Withdrawn", "Renamed", "Closed"]
            [random.usize(..7)];
        deposit(&(n % 12).to_string(), n / 12 + 1, random.u64(1..50)).with("type", kind)
    };
    let stored: Vec<_> = (0..240).map(event).collect();
    let lambda = init_accounts(&dynamo);
    let shard: Vec<_> =
        (1..).zip(&stored).map(|(sequence, event)| record("events", "INSERT", sequence, event)).collect();
    assert!(Function::start(&lambda, "accounts").deliver(&shard, 1).is_empty());
    let expected = lambda.rows("balance");
    assert!(
        (5..12).contains(&expected.len()) && !lambda.parked().is_empty(),
        "the events should close and overdraw some accounts"
    );

    let journal = PostgresJournal::open(cluster.postgres(), &App::new()).await.unwrap();
    let text = |item: &Item, name| item.get(name).unwrap().as_str().unwrap().to_owned();
    let as_event = |(n, item): (u64, &Item)| {
        rowfold::Event::new(
            text(item, "pk").parse().unwrap(),
            n / 12 + 1,
            text(item, "type"),
            item.get("data").unwrap().clone(),
        )
    };
    journal.append(&(0..).zip(&stored).map(as_event).collect::<Vec<_>>()).await.unwrap();
    for store in [cluster.url(), "dynamodb://other".into()] {
        let project = Project::accounts()
            .on(&dynamo, &[])
            .with("ROWFOLD_EVENTS", &cluster.url())
            .with("ROWFOLD_STORE", &store);
        assert_eq!(project.ok("follow --until-idle --json").json()["events"], 240);
        assert_eq!(
            (project.rows("balance"), &project.status("balance")["state"]),
            (expected.clone(), &json!("live"))
        );
        assert_eq!(project.ok("rerun balance --from 101 --batch-size 7 --json").json()["events"], 140);
        for command in ["verify --settle 0", "rebuild balance", "drop balance --yes", "backfill balance"] {
            project.ok(command);
        }
        assert_eq!(project.rows("balance"), expected);
    }
}
