//! The types and keys that readers are made from. tests/readers runs the readers themselves.

use serde_json::Value as Json;

use crate::support::program::Project;

const TABLES: &str = "CREATE TABLE o (id TEXT, line INT, c TEXT NOT NULL, total DECIMAL, at TIMESTAMP, tags TEXT[], PRIMARY KEY (line, id));
    CREATE TABLE c (id TEXT PRIMARY KEY, name TEXT NOT NULL, is_new BOOLEAN);";

/// Each field as `name:type`, with `?` if it may be NULL.
fn shape(query: &str) -> [String; 2] {
    let types =
        Project::views(&format!("{TABLES} CREATE VIEW v AS {query}")).ok("types --lang python --json").json();
    let field = |field: &Json| {
        let [name, ty] = ["name", "type"].map(|what| field[what].as_str().unwrap());
        format!("{name}:{ty}{}", if field["is_nullable"] == true { "?" } else { "" })
    };
    ["columns", "key"]
        .map(|part| Vec::from_iter(types["views"][0][part].as_array().unwrap().iter().map(field)).join(" "))
}

#[test]
fn declared_types_come_through_joins_groups_unions_and_windows() {
    for (query, columns, key) in [
        (
            "SELECT line, total, tags FROM o",
            "line:integer total:number? tags:list?",
            "line:integer id:string",
        ),
        ("SELECT x FROM undeclared", "x:any?", "item_key:several"),
        (
            "SELECT o.id, name FROM o JOIN c ON c.id = o.c",
            "id:string name:string",
            "o_line:integer id:string",
        ),
        (
            "SELECT o.id, name FROM o LEFT JOIN c ON c.id = o.c",
            "id:string name:string?",
            "o_line:integer id:string",
        ),
        (
            "SELECT is_new, count(*) AS n, max(name) AS last, coalesce(sum(total), 0) AS t FROM o JOIN c ON c.id = o.c GROUP BY 1",
            "is_new:boolean? n:integer last:string? t:number",
            "is_new:boolean?",
        ),
        (
            "SELECT date_trunc('day', at) AS day, c FROM o GROUP BY 1, 2",
            "day:time? c:string",
            "c:string day:time?",
        ),
        (
            "SELECT name, median(length(id)) AS m FROM c GROUP BY ROLLUP (name)",
            "name:string? m:number?",
            "name:string? grouping:integer",
        ),
        ("SELECT line AS x FROM o UNION SELECT total FROM o", "x:number?", "x:number?"),
        ("SELECT id AS x FROM o UNION SELECT line FROM o", "x:any", "x:any"),
        ("SELECT id, rank() OVER (ORDER BY name) AS place FROM c", "id:string place:integer", "id:string"),
    ] {
        assert_eq!(shape(query), [columns, key], "{query}");
    }
}

#[test]
fn it_writes_over_its_own_reader_and_no_other_file() {
    let project = Project::views("CREATE VIEW v AS SELECT id FROM t");
    project.ok("types --lang typescript --out views.ts");
    project.ok("types --lang typescript --out views.ts");
    project.run("types --lang typescript --out views.sql").exits(2);
    project.ok("types --lang typescript --check views.ts");
}
