//! A real Postgres: the one in `DATABASE_URL`, or a private cluster on loopback.

use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rowfold::Postgres;
use rowfold::tokio_postgres::{Client, SimpleQueryMessage};

/// Postgres does not run as root.
const NOBODY: u32 = 65534;

pub struct Cluster {
    base_url: String,
    /// Keeps tests apart where they share a server. The name has quotes in it, so that SQL
    /// which fails to escape it breaks.
    pub schema: String,
    /// `None` for a server that is not ours.
    folder: Option<tempfile::TempDir>,
}

fn binaries() -> PathBuf {
    let debian = Path::new("/usr/lib/postgresql")
        .read_dir()
        .into_iter()
        .flatten()
        .map(|version| version.unwrap().path().join("bin"));
    let path = std::env::var_os("PATH").unwrap_or_default();
    let found = std::env::split_paths(&path).chain(debian).find(|folder| folder.join("initdb").exists());
    found.expect("Postgres is not installed; scripts/test installs it")
}

#[track_caller]
pub fn succeed(command: &mut Command) {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
}

impl Cluster {
    pub fn start() -> Self {
        let Ok(base_url) = std::env::var("DATABASE_URL") else { return Self::private() };
        assert!(
            ["127.0.0.1", "localhost", "[::1]"].iter().any(|host| base_url.contains(host)),
            "tests talk to loopback only"
        );
        Self { base_url, schema: format!("it's \"{:x}\"", getrandom::u32().unwrap()), folder: None }
    }

    /// For a test that stops the server, or that other tests' transactions would disturb.
    pub fn private() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        if folder.path().metadata().unwrap().uid() == 0 {
            std::os::unix::fs::chown(&folder, Some(NOBODY), Some(NOBODY)).unwrap();
        }
        let cluster = Self {
            base_url: format!("postgres://test@127.0.0.1:{port}/postgres"),
            schema: "it's \"ours\"".into(),
            folder: Some(folder),
        };
        succeed(
            cluster.tool("initdb").args("-D data -U test -A trust -E UTF8 --locale C --no-sync".split(' ')),
        );
        cluster.configure(&format!("port = {port}\nlisten_addresses = '127.0.0.1'\nunix_socket_directories = ''\nshared_buffers = 64MB"));
        cluster.control("start");
        cluster
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.as_ref().unwrap().path().join(name)
    }

    /// A program of Postgres's, or any other, run as the cluster's owner in its folder.
    pub fn tool(&self, name: &str) -> Command {
        let mut command =
            Command::new(Some(binaries().join(name)).filter(|path| path.exists()).unwrap_or(name.into()));
        if self.path("").metadata().unwrap().uid() == NOBODY {
            command.uid(NOBODY).gid(NOBODY);
        }
        command.current_dir(self.path(""));
        command
    }

    pub fn configure(&self, lines: &str) {
        let mut file = std::fs::File::options().append(true).open(self.path("data/postgresql.conf")).unwrap();
        std::io::Write::write_all(&mut file, format!("{lines}\n").as_bytes()).unwrap();
    }

    /// `start`, or `restart`, which kills the server as a crash would.
    pub fn control(&self, action: &str) {
        succeed(self.tool("pg_ctl").args([action, "-D", "data", "-l", "log", "-m", "immediate", "-w"]));
    }

    pub fn base_url(&self) -> &str {
        &self.base_url
    }

    pub fn url(&self) -> String {
        let schema = self.schema.replace(' ', "%20");
        format!("{}{}schema={schema}", self.base_url, if self.base_url.contains('?') { '&' } else { '?' })
    }

    pub fn postgres(&self) -> Postgres {
        Postgres::new(&self.url()).unwrap()
    }

    pub fn quoted_schema(&self) -> String {
        format!("\"{}\"", self.schema.replace('"', "\"\""))
    }

    /// A connection that finds the schema's tables by their bare names.
    pub async fn client(&self) -> Client {
        let client = self.postgres().connect().await.unwrap();
        client.batch_execute(&format!("SET search_path = {}", self.quoted_schema())).await.unwrap();
        client
    }

    /// The first column of each row, as text.
    pub async fn sql(&self, statements: &str) -> Vec<String> {
        let first = |message| {
            if let SimpleQueryMessage::Row(row) = message {
                Some(row.get(0).unwrap_or("null").to_owned())
            } else {
                None
            }
        };
        self.client().await.simple_query(statements).await.unwrap().into_iter().filter_map(first).collect()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if self.folder.is_some() {
            let _ = self.tool("pg_ctl").args(["stop", "-D", "data", "-m", "immediate"]).output();
        }
    }
}
