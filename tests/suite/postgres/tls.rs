//! A connection is encrypted and verified exactly as libpq would for the same `sslmode`.

use rowfold::Postgres;

use crate::support::cluster::{Cluster, succeed};

/// Whether the connection is encrypted, or `None` if there is none.
async fn encrypts(url: &str) -> Option<bool> {
    let client = Postgres::new(url).ok()?.connect().await.ok()?;
    let row =
        client.query_one("SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()", &[]).await.unwrap();
    Some(row.get(0))
}

#[tokio::test]
async fn each_sslmode_means_what_it_does_in_libpq() {
    let cluster = Cluster::private();
    let check = async |host: &str, parameters: &str, expected| {
        let url = format!("{}?sslmode={parameters}", cluster.base_url().replace("127.0.0.1", host));
        assert_eq!(
            encrypts(&url.replace("root=", &format!("sslrootcert={}", cluster.path("").display()))).await,
            expected,
            "{url}"
        );
    };
    check("127.0.0.1", "prefer", Some(false)).await;
    check("127.0.0.1", "require&root=absent", None).await;

    let new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2";
    let signed =
        "-CA ca.crt -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    for (name, how) in [("ca", ""), ("stranger", ""), ("data/server", signed)] {
        let command =
            format!("{new} -subj /CN={} -keyout {name}.key -out {name}.crt {how}", name.replace('/', ""));
        succeed(cluster.tool("openssl").args(command.split_whitespace()));
    }
    cluster.configure("ssl = on");
    cluster.control("restart");
    for (host, parameters, expected) in [
        ("127.0.0.1", "disable", Some(false)),
        ("127.0.0.1", "allow", Some(false)),
        ("127.0.0.1", "prefer", Some(true)),
        ("127.0.0.1", "require&root=absent", Some(true)),
        ("127.0.0.1", "require&root=stranger.crt", None),
        ("127.0.0.1", "verify-ca&root=absent", None),
        ("127.0.0.1", "verify-ca&root=stranger.crt", None),
        ("localhost", "verify-ca&root=ca.crt", Some(true)),
        ("localhost", "verify-full&root=ca.crt", None),
        ("127.0.0.1", "verify-full&root=ca.crt", Some(true)),
        ("127.0.0.1", "verify-full&sslrootcert=system", None),
    ] {
        check(host, parameters, expected).await;
    }
    std::fs::write(cluster.path("data/pg_hba.conf"), "hostssl all all 127.0.0.1/32 trust\n").unwrap();
    cluster.control("restart");
    check("127.0.0.1", "allow", Some(true)).await;
    check("127.0.0.1", "disable", None).await;
}
