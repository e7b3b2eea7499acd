//! A view with `spread` has the rows that it would have without, whichever workers took its items.

use std::sync::Arc;
use std::time::Duration;

use rowfold::store::{MemoryStore, Space, Store};
use rowfold::{App, Engine, Item};
use serde_json::json;

use crate::support::program::Project;
use crate::support::tables::Things;
use crate::support::{assert_has, inputs, item, items, lines, record};

const QUERIES: [&str; 6] = [
    "SELECT count(*) AS n, count(x) AS m, sum(x) AS s, avg(x) AS a, count_if(x > 3) AS c, bool_and(x > 0) AS b FROM t",
    "SELECT g, min(x) AS low, max(at::TIMESTAMP) AS newest, first(x, at) AS open, arg_max(id, x) FILTER (WHERE id > 3) AS best FROM t GROUP BY g",
    "SELECT g, sum(x) AS s FROM t GROUP BY g HAVING avg(x) > 2 ORDER BY s DESC",
    "SELECT date_trunc('minute', at::TIMESTAMP) AS minute, g, count(*) AS n FROM t GROUP BY 1, 2",
    "SELECT g, count(*) AS n FROM t GROUP BY ROLLUP (g)",
    "SELECT b.g, sum(a.x) AS s FROM t a JOIN t b ON b.id = a.x GROUP BY b.g",
];

fn thing(id: u64, random: &mut fastrand::Rng) -> Item {
    let at =
        format!("2026-03-01T10:0{}:{:02}{}Z", random.u8(..3), random.u8(..60), [".5", ""][random.usize(..2)]);
    item(
        json!({ "id": id, "g": random.u8(..3), "x": (random.u8(..5) > 0).then(|| random.u8(..8)), "at": at }),
    )
}

/// The views without the option are held to other engines' answers elsewhere.
#[tokio::test]
async fn a_spread_view_equals_the_plain_one_and_passes_an_audit() {
    for (seed, query) in (0..).zip(QUERIES) {
        let sql = |count: u64| {
            format!("CREATE VIEW plain AS {query}; CREATE VIEW wide WITH (spread = {count}) AS {query}")
        };
        let (store, mut random, mut workers) =
            (Arc::new(MemoryStore::new()), fastrand::Rng::with_seed(seed), Vec::new());
        // The number is no part of the definition, so deployments may differ in it.
        for count in [2, 7, 64, 64] {
            let builder = Engine::builder(App::new().sql(&sql(count)).unwrap(), store.clone());
            workers.push(builder.seed(random.u64(..)).start().await.unwrap());
        }
        let mut table = std::collections::BTreeMap::new();
        for sequence in 1..200 {
            let (id, engine) = (random.u64(..25), &workers[random.usize(..4)]);
            let (new, name) = (thing(id, &mut random), if random.u8(..4) == 0 { "REMOVE" } else { "MODIFY" });
            engine.apply_batch(inputs(&[record("t", name, sequence, &new)])).await.into_result().unwrap();
            table.insert(id, (name == "MODIFY").then_some(new));
            assert_eq!(engine.rows("wide").await.unwrap(), engine.rows("plain").await.unwrap(), "{query}");
        }
        let table = Arc::new(Things(table.into_values().flatten().collect()));
        let auditor = Engine::builder(App::new().sql(&sql(5)).unwrap(), store.clone())
            .sources(table)
            .start()
            .await
            .unwrap();
        let audit = auditor.verify("wide", Duration::ZERO).await.unwrap();
        assert!(audit.is_clean(), "{query}: {audit:?}");
        if seed == 0 {
            assert!(
                store.list(Space::State, "wide/1", None).await.unwrap().items.len() > 1,
                "nothing was spread"
            );
        }
    }
}

#[test]
fn the_commands_follow_a_spread_view() {
    let project = Project::views(
        "CREATE VIEW v WITH (spread = 64) AS SELECT g, count(*) AS n, avg(x) AS x FROM t GROUP BY g",
    );
    for id in 1..=4 {
        project.write(
            "feed",
            lines(&[record("t", "INSERT", id, &item(json!({ "id": id, "g": "a", "x": id })))]),
        );
        project.ok("replay feed");
        let fate = project.ok(&format!(r#"why v --item {{"id":{id},"g":"a","x":{id}}} --json"#));
        assert_eq!((&fate.json()["is_in_view"], &*fate.stderr), (&json!(true), ""));
    }
    assert_eq!(
        items(json!([project.ok("rows v --key a --json").json()])),
        items(json!([{ "g": "a", "n": 4, "x": 2.5 }]))
    );
    assert_has(project.ok("explain v").stdout, "partial");
}

#[test]
fn spread_refuses_what_it_cannot_merge() {
    for (options, query, cause) in [
        ("spread = 1", "SELECT count(*) AS n FROM t", "from 2 to 64"),
        ("spread = 65", "SELECT count(*) AS n FROM t", "from 2 to 64"),
        ("spread = 'many'", "SELECT count(*) AS n FROM t", "from 2 to 64"),
        ("spread = 4", "SELECT id FROM t", "spread is for totals"),
        (
            "spread = 4",
            "SELECT g, count(*) AS n FROM t GROUP BY g ORDER BY n LIMIT 3",
            "spread is for totals",
        ),
        ("spread = 4", "SELECT count(DISTINCT x) AS n FROM t", "and not `count(DISTINCT x)`"),
        ("spread = 4", "SELECT median(x) AS n FROM t", "and not `median(x)`"),
        ("spread = 4, expired = 'keep'", "SELECT count(*) AS n FROM t", "does not go with expired"),
    ] {
        assert_has(
            App::new().sql(&format!("CREATE VIEW v WITH ({options}) AS {query}")).err().unwrap(),
            cause,
        );
    }
}
