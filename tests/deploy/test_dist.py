"""The packages that scripts/dist builds, each installed offline into an empty project."""

import contextlib
import json
import os
import platform
import re
import shutil
import signal
import subprocess
import sys
import tarfile
import zipfile
from collections.abc import Iterator
from pathlib import Path

import boto3
import pytest
import yaml
from harness import (
    BINARIES,
    ROOT,
    Json,
    Result,
    assert_eventually,
    create_table,
    forget_earlier_changes,
    json_lines,
    run,
)
from installing import DIST, npm_install

pytestmark = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="the debug function must be the one for x86_64"
)

VIEWS = """
    CREATE VIEW spending AS
    SELECT c.name AS name, count(*) AS orders, sum(o.total) AS spent
    FROM shop o JOIN shop c ON c.PK = o.customer
    WHERE o.SK = 'ORDER' AND c.SK = 'PROFILE'
    GROUP BY c.name;"""
# As much of an executable as tells its platform.
HEADERS = {
    "linux-x64": b"\x7fELF".ljust(18, b"\0") + b"\x3e\0",
    "linux-arm64": b"\x7fELF".ljust(18, b"\0") + b"\xb7\0",
    "darwin-arm64": b"\xcf\xfa\xed\xfe\x0c\0\0\x01",
}


@pytest.fixture(scope="module")
def version() -> str:
    return run(BINARIES / "rowfold", "--version").stdout.split()[1]


@pytest.fixture(autouse=True)
def _outside_the_checkout(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)


def test_the_wheel_alone_takes_a_full_table_to_live_rows(from_pypi: Path) -> None:
    """test_journey.py does more than this with the npm packages."""
    rowfold, stack = from_pypi, "from-pypi"
    create_table(f"{stack}-Shop", "PK", "SK")
    table = boto3.resource("dynamodb").Table(f"{stack}-Shop")
    source = ("--source", f"shop={table.name}")

    def put_customer(customer: str, name: str) -> None:
        table.put_item(Item={"PK": customer, "SK": "PROFILE", "name": name})

    def put_order(order: str, customer: str, total: int) -> None:
        table.put_item(Item={"PK": order, "SK": "ORDER", "customer": customer, "total": total})

    def rows() -> list[Json]:
        store = ("--store", f"dynamodb://{stack}")
        return json_lines(run(rowfold, "rows", "spending", "--format", "jsonl", *store, *source).stdout)

    put_customer("c1", "Ann")
    put_customer("c2", "Bo")
    put_order("o1", "c1", 10)
    put_order("o2", "c1", 5)
    put_order("o3", "c2", 7)
    put_order("o4", "c3", 100)
    forget_earlier_changes(table.name)
    Path("views.sql").write_text(VIEWS)

    run(rowfold, "deploy", stack, *source, "--set", "BackfillDelaySeconds=0")
    assert rows() == [{"name": "Ann", "orders": 2, "spent": 15}, {"name": "Bo", "orders": 1, "spent": 7}]

    put_customer("c1", "Anna")
    put_customer("c3", "Cy")
    put_order("o5", "c1", 1)
    table.delete_item(Key={"PK": "o3", "SK": "ORDER"})
    assert_eventually(rows, [{"name": "Anna", "orders": 3, "spent": 16}, {"name": "Cy", "orders": 1, "spent": 100}])


def test_the_launcher_passes_on_arguments_output_and_exit_codes(from_npm: Path) -> None:
    run(from_npm, "init", "--example")
    record = json.loads(Path("feed.jsonl").read_text().splitlines()[0])
    record["dynamodb"]["NewImage"]["total"] = {"N": "many"}
    Path("feed.jsonl").rename("a $feed *.jsonl")
    Path("failing.jsonl").write_text(json.dumps(record))
    for status, words in [
        (0, ["replay", "a $feed *.jsonl"]),
        (1, ["replay", "failing.jsonl"]),
        (2, ["no such command"]),
    ]:
        launched, direct = (
            run(program, "--store", "memory:", *words, status=status) for program in (from_npm, BINARIES / "rowfold")
        )
        assert untimed(launched) == untimed(direct)


def untimed(result: Result) -> list[str]:
    return [re.sub(r"in [\d.]+ s", "", text) for text in (result.stdout, result.stderr)]


@contextlib.contextmanager
def replaying_standard_input(rowfold: Path) -> Iterator[subprocess.Popen[bytes]]:
    """Gives the launcher once the program runs."""
    run(rowfold, "init", "--example")
    command: list[str | Path] = [rowfold, "replay", "-", "--store", "sqlite:started.db"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True) as launcher:
        try:
            assert_eventually(Path("started.db").exists, True)
            yield launcher
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(launcher.pid, signal.SIGKILL)


def test_the_launcher_passes_on_standard_input(from_npm: Path) -> None:
    with replaying_standard_input(from_npm) as launcher:
        output, _ = launcher.communicate(Path("feed.jsonl").read_bytes(), timeout=30)
    assert launcher.returncode == 0
    assert re.search(rb"alice +3 +2 +62\.29", output)


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_a_signal_to_the_launcher_ends_the_program_and_then_the_launcher(name: str, from_npm: Path) -> None:
    with replaying_standard_input(from_npm) as launcher:
        launcher.send_signal(signal.Signals[name])
        assert launcher.wait(timeout=30) == -signal.Signals[name]
        with pytest.raises(ProcessLookupError):
            os.killpg(launcher.pid, 0)


def test_the_launcher_names_the_package_that_is_missing(dist: Path, version: str, tmp_path: Path) -> None:
    rowfold = npm_install(tmp_path, dist / f"rowfold-{version}.tgz")
    message = run(rowfold, "--version", status=2).stderr
    assert f"the optional package @rowfold/linux-x64@{version}, which is not installed" in message


def test_the_launcher_names_the_platforms_that_have_a_package(from_npm: Path) -> None:
    pretend = "data:text/javascript,Object.defineProperty(process, 'platform', { value: 'win32' })"
    message = run("node", "--import", pretend, from_npm, "--version", status=2).stderr
    assert "no package for win32-x64, only for linux-x64, linux-arm64, darwin-arm64" in message


def release_step(job: str, name: str) -> tuple[str, ...]:
    steps = yaml.safe_load((ROOT / ".github/workflows/release.yml").read_text())["jobs"][job]["steps"]
    [script] = [step["run"] for step in steps if step.get("name") == name]
    return ("bash", "-eo", "pipefail", "-c", script)


def read_tarball(path: Path) -> tuple[Json, set[str]]:
    with tarfile.open(path) as archive:
        manifest = archive.extractfile("package/package.json")
        assert manifest
        return json.load(manifest), {name.removeprefix("package/") for name in archive.getnames()}


@pytest.mark.skipif(not shutil.which("unzip"), reason="needs unzip")
@pytest.mark.parametrize(
    ("name", "tag", "limits"),
    [
        ("linux-x64", "manylinux_2_28_x86_64", [["linux"], ["x64"], ["glibc"]]),
        ("linux-arm64", "manylinux_2_28_aarch64", [["linux"], ["arm64"], ["glibc"]]),
        ("darwin-arm64", "macosx_11_0_arm64", [["darwin"], ["arm64"], None]),
    ],
)
def test_the_release_packs_both_functions_for_each_platform(name: str, tag: str, limits: object, version: str) -> None:
    for copied in ("scripts", "packages"):
        shutil.copytree(ROOT / copied, copied, ignore=shutil.ignore_patterns("node_modules"))
    for copied in ("Cargo.toml", "LICENSE-APACHE", "LICENSE-MIT"):
        shutil.copy(ROOT / copied, copied)
    Path("built").mkdir()
    Path("rowfold").write_bytes(HEADERS[name] + b"\0GLIBC_2.3.4\0GLIBC_2.28\0GLIBC_2.9\0")
    with tarfile.open(f"built/rowfold-{version}-any.tar.gz", "w:gz") as binary:
        binary.add("rowfold", f"rowfold-{version}-any/rowfold")
    functions = {"x86_64": HEADERS["linux-x64"], "arm64": HEADERS["linux-arm64"]}
    for architecture, code in functions.items():
        with zipfile.ZipFile(f"built/rowfold-views-{version}-lambda-{architecture}.zip", "w") as function:
            function.writestr("bootstrap", code)

    github = (f"GITHUB_REF_NAME=v{version}", "GITHUB_SERVER_URL=https://example.com", "GITHUB_REPOSITORY=an/owner")
    run("env", *github, f"PLATFORM={name}", "TARGET=any", *release_step("packages", "Build the packages"))

    documents = {"package.json", "README.md", "LICENSE-APACHE", "LICENSE-MIT"}
    launcher, files = read_tarball(Path(f"dist/rowfold-{version}.tgz"))
    module = {f"terraform/{file.name}" for file in (ROOT / "packages/terraform").glob("*.tf")}
    assert files == {"launcher.mjs", *module, *documents}
    assert launcher["optionalDependencies"] == {f"@rowfold/{other}": version for other in HEADERS}
    package, files = read_tarball(Path(f"dist/rowfold-{name}-{version}.tgz"))
    assert files == {"bin/rowfold", "share/rowfold/bootstrap-x86_64", "share/rowfold/bootstrap-arm64", *documents}
    assert [package.get(limit) for limit in ("os", "cpu", "libc")] == limits
    for manifest in (launcher, package):
        assert "scripts" not in manifest
        assert manifest["repository"]["url"] == "git+https://example.com/an/owner.git"

    [path] = Path("dist").glob(f"rowfold-*-py3-none-{tag}.whl")
    stem = path.name.partition("-py3-")[0]
    with zipfile.ZipFile(path) as wheel:
        for architecture, code in functions.items():
            assert wheel.read(f"{stem}.data/data/share/rowfold/bootstrap-{architecture}") == code
        for licence in ("LICENSE-APACHE", "LICENSE-MIT"):
            assert wheel.read(f"{stem}.dist-info/licenses/{licence}") == (ROOT / licence).read_bytes()


@pytest.mark.skipif(not shutil.which("jq"), reason="needs jq")
@pytest.mark.parametrize(("release", "tag"), [("1.2.3", "latest"), ("1.2.3-rc.1", "next")])
def test_the_release_publishes_what_npm_lacks_and_each_after_its_needs(release: str, tag: str) -> None:
    Path("dist").mkdir()
    for name in ("rowfold", "rowfold-cdk", *(f"@rowfold/{target}" for target in HEADERS)):
        Path("package.json").write_text(json.dumps({"name": name}))
        with tarfile.open(f"dist/{name.lstrip('@').replace('/', '-')}-{release}.tgz", "w:gz") as archive:
            archive.add("package.json", "package/package.json")
    # A registry that has one of the packages already.
    npm = f"""npm() {{
        if [[ $1 == view ]]; then [[ $2 == @rowfold/linux-arm64@{release} ]] && echo {release}; else echo "$@"; fi
    }}
    """
    *shell, script = release_step("npm", "Publish to npm")
    assert run("env", f"GITHUB_REF_NAME=v{release}", *shell, npm + script).stdout.splitlines() == [
        f"publish ./dist/{name}-{release}.tgz --access public --tag {tag}"
        for name in ("rowfold-linux-x64", "rowfold-darwin-arm64", "rowfold", "rowfold-cdk")
    ]


@pytest.mark.parametrize(
    ("cli", "functions", "message"),
    [
        ("linux-arm64", ["linux-x64"], "linux-arm64 is not an executable for linux-x64"),
        ("linux-x64", ["darwin-arm64"], "darwin-arm64 is not a Linux executable"),
        ("linux-x64", ["linux-x64", "linux-x64"], "a second function for x86_64"),
    ],
)
def test_a_binary_for_the_wrong_platform_is_refused(cli: str, functions: list[str], message: str) -> None:
    for name, header in HEADERS.items():
        Path(name).write_bytes(header)
    flags = [f"--function={function}" for function in functions]
    assert message in run(*DIST, "--cli", cli, *flags, "--output", "dist", status=2).stderr
    assert not Path("dist").exists()
