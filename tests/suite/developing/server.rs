//! Who may see the page, and what `ui` shows of a store. tests/page has the page itself in a browser.

use std::io::{Read, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use serde_json::{Value as Json, json};

use super::setup::{Served, inserts, replayed};
use crate::support::dynamo::Dynamo;
use crate::support::http::call;
use crate::support::program::Project;
use crate::support::proxy::proxy;
use crate::support::{assert_has, deposit};

const VIEWS: &str = "CREATE VIEW each AS SELECT id FROM t;
    CREATE VIEW ranked AS SELECT id FROM each ORDER BY id DESC;
    CREATE VIEW total AS SELECT sum(x) AS x FROM t";

fn feed(count: u64) -> String {
    inserts(
        "t",
        (0..count)
            .map(|id| json!({ "id": id, "x": if id == 0 { json!("bad") } else { json!(1) } }))
            .collect(),
    )
}

#[test]
fn it_answers_only_on_loopback_to_its_own_name_and_with_its_token() {
    let project = replayed(Project::views(VIEWS), &feed(2));
    let (page, other) = (Served::start(&project, "ui"), Served::start(&project, "ui"));
    assert!(page.address.ip().is_loopback() && page.token.len() == 32 && page.token != other.token);
    let status = |line: &str| call(page.address, line, &[], "").status;
    for path in [
        "/",
        "/api/overview",
        "/main.js",
        &format!("/{}/api/overview", other.token),
        &format!("/{}/", &page.token[..31]),
    ] {
        assert_eq!(status(&format!("GET {path}")), 403, "{path}");
    }
    assert_eq!(status(&format!("POST /{}/api/overview", page.token)), 405);
    assert_eq!(status(&format!("GET /{}/../views.sql", page.token)), 404);
    for (host, expected) in
        [("Host: localhost:1\r\n", "200"), ("Host: localhost.example.com\r\n", "403"), ("", "403")]
    {
        let (mut socket, mut reply) = (std::net::TcpStream::connect(page.address).unwrap(), String::new());
        socket.write_all(format!("GET /{}/ HTTP/1.0\r\n{host}\r\n", page.token).as_bytes()).unwrap();
        socket.read_to_string(&mut reply).unwrap();
        assert_eq!(&reply[9..12], expected, "{host}");
        assert_has(reply, "content-security-policy: default-src 'none'");
    }
    assert_has(
        project.run(&format!("ui --port {}", page.address.port())).exits(2).stderr,
        "pick another with --port",
    );
}

#[test]
fn with_no_views_file_it_pages_through_every_row_once_and_writes_nothing() {
    static HAS_WRITTEN: AtomicBool = AtomicBool::new(false);
    let dynamo = Dynamo::start();
    let watched = proxy(dynamo.address, |request| {
        HAS_WRITTEN.fetch_or(request.is_write(), Relaxed);
        request.forward()
    });
    let on_dynamodb =
        replayed(Project::views(VIEWS).on(&dynamo, &[]), &feed(130)).on(&dynamo.through(watched), &[]);
    for (project, count) in [(replayed(Project::views(VIEWS), &feed(1130)), 1130), (on_dynamodb, 130)] {
        std::fs::remove_file(project.path("views.sql")).unwrap();
        let page = Served::start(&project, "ui");
        let ids =
            |view| Vec::from_iter(page.rows(view).iter().map(|row| row["values"]["id"].as_u64().unwrap()));
        assert_eq!(ids("ranked"), Vec::from_iter((0..count).rev()));
        let mut each = ids("each");
        each.sort();
        assert_eq!(each, Vec::from_iter(0..count));

        let views = &page.get("overview", &[])["views"];
        assert_eq!(views[1]["reads"], json!([{ "name": "each", "kind": "view" }]));
        assert_eq!([&views[2]["state"], &views[2]["rejected"]], [&json!("live"), &json!(1)]);
        assert_has(&page.get("held", &[])["inputs"][0]["error"], "sum(x)");
        assert_eq!(
            page.get("why", &[("view", "total"), ("id", page.rows("total")[0]["id"].as_str().unwrap())])["count"],
            count - 1
        );
        assert_eq!(page.ask("rows", &[("view", "each"), ("after", "nonsense")]).status, 400);
    }
    assert!(!HAS_WRITTEN.load(Relaxed));
}

#[test]
fn a_folds_rows_are_shown_and_searched_though_not_traced() {
    let project = replayed(Project::accounts(), &format!("{}\n", deposit("a", 1, 5)));
    let page = Served::start(&project, "ui");
    let views = page.get("overview", &[])["views"].clone();
    assert!(
        views
            .as_array()
            .unwrap()
            .iter()
            .all(|view: &Json| view["kind"] == "fold" && view["traceable"] == false)
    );
    assert_eq!(page.get("rows", &[("view", "balance"), ("key", "a")])["rows"][0]["values"]["balance"], 5);
}

#[test]
fn a_chart_with_too_many_buckets_has_the_newest() {
    let sql = "CREATE VIEW v WITH (partition = '') AS
        SELECT g, date_trunc('second', to_timestamp(id, 'seconds')) AS at, max(id) AS id FROM t GROUP BY 1, 2";
    let things = (0..2110).map(|id| json!({ "id": id, "g": if id < 2100 { "a" } else { "ab" } })).collect();
    let project = replayed(Project::views(sql), &inserts("t", things));
    let series = Served::start(&project, "ui").get("series", &[("view", "v"), ("key", "a")]);
    let ids = series["rows"].as_array().unwrap().iter().map(|row| row["id"].as_u64().unwrap());
    assert!(series["is_whole"] == false && ids.eq((100..2100).rev()));
}
