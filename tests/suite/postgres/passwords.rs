//! The password in a connection URL is never printed, even if the URL is malformed. One in a file may change.

use rowfold::Postgres;

use crate::support::assert_has;
use crate::support::cluster::Cluster;
use crate::support::program::Project;

#[test]
fn no_message_shows_the_password() {
    for (url, code, cause) in [
        ("postgres://me:hunter2@127.0.0.1:1/db", 1, "postgres://127.0.0.1:1/db"),
        ("postgres://me:hunter2@127.0.0.1:1/db?sslmode=always", 2, "sslmode is"),
        ("postgres://me:a@hunter2@127.0.0.1:1/db", 2, "percent-encoded"),
        ("postgres://me:a?hunter2@127.0.0.1:1/db?sslmode=always", 2, "sslmode is"),
        ("postgres://me:pass@127.0.0.1:1/db?hunter2=b", 2, "percent-encoded"),
    ] {
        let project = Project::views("").with("ROWFOLD_STORE", url);
        let stderr = project.run("status").exits(code).stderr;
        assert_has(&stderr, cause);
        assert!(!(stderr + &project.ok("--help").stdout).contains("hunter2"));
    }
}

#[tokio::test]
async fn a_password_file_is_read_for_each_new_connection() {
    let cluster = Cluster::private();
    cluster.sql("CREATE ROLE app LOGIN PASSWORD 'first'").await;
    let rules = cluster.sql("SHOW hba_file").await.remove(0);
    std::fs::write(
        &rules,
        format!("host all app all scram-sha-256\n{}", std::fs::read_to_string(&rules).unwrap()),
    )
    .unwrap();
    cluster.control("restart");
    let (file, host) = (cluster.path("token"), cluster.base_url().split_once('@').unwrap().1);
    let postgres = Postgres::new(&format!(
        "postgres://app@{}?password_file={}",
        host.split('?').next().unwrap(),
        file.display()
    ))
    .unwrap();
    assert_has(postgres.connect().await.unwrap_err(), "password_file");
    std::fs::write(&file, "first\r\n").unwrap();
    postgres.connect().await.unwrap();
    cluster.sql("ALTER ROLE app PASSWORD 'second'").await;
    assert_has(postgres.connect().await.unwrap_err(), "password authentication failed");
    std::fs::write(&file, "second").unwrap();
    postgres.connect().await.unwrap();
}
