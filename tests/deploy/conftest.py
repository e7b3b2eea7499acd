"""Runs ministack on loopback, and points this process and its children at it alone."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness", "journey")

from harness import BINARIES, App, create_table, function_binary, run, shop_app  # noqa: E402
from installing import DIST, npm_install, pip_install  # noqa: E402


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def isolate(patch: pytest.MonkeyPatch, port: int) -> None:
    for name in list(os.environ):
        if name.startswith(("AWS_", "ROWFOLD_", "LOCALSTACK_")) or name.lower().endswith("_proxy"):
            patch.delenv(name)
    for name, value in {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_REGION": "us-east-1",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_EC2_METADATA_DISABLED": "true",
        "LOCALSTACK_PORT": str(port),
    }.items():
        patch.setenv(name, value)


@pytest.fixture(scope="session", autouse=True)
def ministack(tmp_path_factory: pytest.TempPathFactory) -> Iterator[None]:
    for name in ("rowfold", "rowfold-views", "accounts", "accounts-cli"):
        if not (BINARIES / name).exists():
            pytest.exit(f"{BINARIES / name} is missing; run `cargo build --workspace`", returncode=2)
    port, folder = free_port(), tmp_path_factory.mktemp("ministack")
    settings = {
        "BIND_HOST": "127.0.0.1",
        "GATEWAY_PORT": str(port),
        "SFTP_ENABLED": "0",
        "IOT_MTLS_ENABLED": "0",
        "LAMBDA_EXECUTOR": "local",
        # Holds each function to the policy of its role.
        "AUTH": "true",
        "TMPDIR": str(folder),
    }
    with pytest.MonkeyPatch.context() as patch, (folder / "log").open("w") as log:
        isolate(patch, port)
        command = [sys.executable, str(Path(__file__).with_name("emulator.py"))]
        server = subprocess.Popen(command, env=os.environ | settings, stdout=log, stderr=log, start_new_session=True)
        try:
            deadline = time.monotonic() + 60
            while not is_listening(port):
                assert server.poll() is None, f"ministack exited; see {log.name}"
                assert time.monotonic() < deadline, f"ministack does not listen; see {log.name}"
                time.sleep(0.1)
            yield
        finally:
            # The whole group, since the functions are its children.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)
            server.wait()


@pytest.fixture(scope="session")
def shop() -> App:
    """The single-table example, deployed over a table that was empty."""
    create_table("prod-Shop", "PK", "SK")
    app = shop_app("shop-views", "prod-Shop")
    app.deploy()
    return app


@pytest.fixture(scope="session")
def dist(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A folder with the program's packages, made of the debug binaries."""
    folder = tmp_path_factory.mktemp("dist")
    binaries = ("--cli", function_binary("rowfold"), "--function", function_binary("rowfold-views"))
    run(*DIST, "--only", "program", *binaries, "--output", folder)
    return folder


@pytest.fixture(scope="session")
def from_npm(dist: Path, tmp_path_factory: pytest.TempPathFactory) -> Path:
    """The `rowfold` that npm installs, outside the checkout."""
    return npm_install(tmp_path_factory.mktemp("npm"), *dist.glob("*.tgz"))


@pytest.fixture(scope="session")
def from_pypi(dist: Path, tmp_path_factory: pytest.TempPathFactory) -> Path:
    """The `rowfold` that pip installs, outside the checkout."""
    venv = tmp_path_factory.mktemp("pypi")
    # By name, so that pip must find the wheel's tag to suit this machine.
    pip_install(venv, "--isolated", "--no-index", "--no-cache-dir", "--pre", "--find-links", dist, "rowfold")
    return venv / "bin/rowfold"
