"""Generates both readers, and replays the items into ministack on loopback for them to read."""

import contextlib
import importlib.util
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import boto3
import pytest

from .data import views_sql, write_feed
from .languages import HERE, ROWFOLD, TABLE, TSC, Python, Reader, TypeScript, run, write_tsconfig


@pytest.fixture(scope="package", autouse=True)
def port() -> Iterator[int]:
    """Points this process and its children at a free port of loopback alone."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        free = listener.getsockname()[1]
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("AWS_", "ROWFOLD_", "LOCALSTACK_")) or name.lower().endswith("_proxy"):
                patch.delenv(name)
        for name, value in {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{free}",
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
            "AWS_REGION": "us-east-1",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "AWS_EC2_METADATA_DISABLED": "true",
        }.items():
            patch.setenv(name, value)
        yield free


@pytest.fixture(scope="package")
def project(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A folder with views.sql, and the readers views.ts and views.py."""
    assert ROWFOLD.exists(), f"{ROWFOLD} is missing; run `cargo build`"
    assert TSC.exists(), f"{TSC} is missing; run `npm ci` in {HERE}"
    folder = tmp_path_factory.mktemp("project")
    (folder / "views.sql").write_text(views_sql(), encoding="utf-8")
    run(ROWFOLD, "types", "--lang", "typescript", "--out", "views.ts", cwd=folder)
    run(ROWFOLD, "types", "--lang", "python", "--out", "views.py", cwd=folder)
    return folder


@contextlib.contextmanager
def ministack(port: int, folder: Path) -> Iterator[None]:
    settings = {
        "BIND_HOST": "127.0.0.1",
        "GATEWAY_PORT": str(port),
        "SFTP_ENABLED": "0",
        "IOT_MTLS_ENABLED": "0",
        "TMPDIR": str(folder),
    }
    command = [sys.executable, "-m", "ministack"]
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(command, env=os.environ | settings, stdout=log, stderr=log) as server,
    ):
        try:
            deadline = time.monotonic() + 60
            while not is_listening(port):
                assert server.poll() is None, f"ministack exited; see {log.name}"
                assert time.monotonic() < deadline, f"ministack does not listen; see {log.name}"
                time.sleep(0.1)
            yield
        finally:
            server.kill()


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture(scope="package")
def store(project: Path, port: int, tmp_path_factory: pytest.TempPathFactory) -> Iterator[None]:
    with ministack(port, tmp_path_factory.mktemp("ministack")):
        write_feed(project / "feed.jsonl")
        run(ROWFOLD, "init", "--store", f"dynamodb://{TABLE}", cwd=project)
        run(ROWFOLD, "replay", "feed.jsonl", "--store", f"dynamodb://{TABLE}", cwd=project)
        yield


@pytest.fixture(scope="package")
def python(project: Path, store: None) -> Python:
    spec = importlib.util.spec_from_file_location("generated_views", project / "views.py")
    assert spec
    assert spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return Python(module, boto3.Session().client("dynamodb"))


@pytest.fixture(scope="package")
def compiled(project: Path, tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("compiled")
    (folder / "views.ts").write_bytes((project / "views.ts").read_bytes())
    write_tsconfig(folder, "views.ts", noEmit=False, noCheck=True, noResolve=True, types=[])
    run(TSC, cwd=folder)
    return folder / "views.js"


@contextlib.contextmanager
def start_driver(compiled: Path, *arguments: str) -> Iterator[TypeScript]:
    command: list[str | Path] = ["node", HERE / "driver.mjs", compiled, TABLE, *arguments]
    # No result may depend on the zone of the machine.
    settings = os.environ | {"TZ": "Asia/Tehran"}
    with subprocess.Popen(command, env=settings, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as driver:
        yield TypeScript(driver)


@pytest.fixture(scope="package")
def typescript(compiled: Path, store: None) -> Iterator[TypeScript]:
    with start_driver(compiled) as reader:
        yield reader


@pytest.fixture
def document_client(compiled: Path, store: None) -> Iterator[TypeScript]:
    with start_driver(compiled, "document") as reader:
        yield reader


@pytest.fixture(params=["python", "typescript"])
def read(request: pytest.FixtureRequest) -> Reader:
    reader: Reader = request.getfixturevalue(request.param)
    return reader
