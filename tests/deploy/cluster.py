"""A private Postgres cluster on loopback, which demands a password of every role but its owner."""

import contextlib
import os
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

# Postgres does not run as root.
OWNER = 65534 if os.geteuid() == 0 else None
SELF_SIGNED = """
    req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout data/server.key -out data/server.crt
    -subj /CN=test -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE
"""


def program(name: str) -> Path:
    debian = map(str, Path("/usr/lib/postgresql").glob("*/bin"))
    initdb = shutil.which("initdb", path=os.pathsep.join([*os.get_exec_path(), *debian]))
    assert initdb, "Postgres is not installed; scripts/test installs it"
    return Path(initdb).resolve().with_name(name)


@dataclass(frozen=True)
class Cluster:
    folder: Path
    port: int

    @property
    def certificate(self) -> Path:
        """The server's, which is its own root."""
        return self.folder / "data/server.crt"

    def tool(self, name: str, *words: str) -> str:
        command = [name if name == "openssl" else str(program(name)), *words]
        result = subprocess.run(
            command, cwd=self.folder, user=OWNER, group=OWNER, capture_output=True, text=True, timeout=60, check=False
        )
        assert result.returncode == 0, f"{command}:\n{result.stdout}{result.stderr}"
        return result.stdout

    def sql(self, statement: str, database: str = "postgres") -> list[str]:
        """As the owner. Each row is a line, with | between its values."""
        url = f"postgres://owner@127.0.0.1:{self.port}/{database}"
        return self.tool("psql", "--no-psqlrc", "--no-align", "--tuples-only", "--command", statement, url).splitlines()

    def create_database(self, name: str, password: str) -> None:
        """With a role of the same name that owns it."""
        self.sql(f"CREATE ROLE {name} LOGIN PASSWORD '{password}'")
        self.sql(f"CREATE DATABASE {name} OWNER {name}")


@contextlib.contextmanager
def private_cluster() -> Iterator[Cluster]:
    # Only root may enter the folders that pytest makes for root.
    with tempfile.TemporaryDirectory() as folder:
        if OWNER:
            os.chown(folder, OWNER, OWNER)
        with socket.create_server(("127.0.0.1", 0)) as listener:
            cluster = Cluster(Path(folder), listener.getsockname()[1])
        cluster.tool("initdb", "-D", "data", "-U", "owner", "-A", "trust", "-E", "UTF8", "--locale", "C", "--no-sync")
        cluster.tool("openssl", *SELF_SIGNED.split())
        data = cluster.folder / "data"
        (data / "pg_hba.conf").write_text(
            "host all owner 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\n"
        )
        with (data / "postgresql.conf").open("a") as file:
            file.write(
                f"port = {cluster.port}\nlisten_addresses = '127.0.0.1'\nunix_socket_directories = ''\nssl = on\n"
            )
        cluster.tool("pg_ctl", "start", "-D", "data", "-l", "log", "-w")
        try:
            yield cluster
        finally:
            cluster.tool("pg_ctl", "stop", "-D", "data", "-m", "immediate")
