"""Runs the README, the tutorial and the recipes as a reader would, and compares what they print.

A page's blocks are taken in order, in one empty folder. A block opened with `file=NAME` is written to that file. In a
`console` block, bash runs each line that starts with `$ `. It must exit 0, and print the lines that follow it, where a
line of only `...` stands for any lines. Other blocks are not run.
"""

import os
import re
import shlex
import subprocess
from collections.abc import Iterator
from pathlib import Path

import boto3
import pytest
from harness import BINARIES, EXAMPLE, ROOT, function_binary

PAGES = [ROOT / "README.md", ROOT / "docs/tutorial.md", *sorted((ROOT / "docs/recipes").glob("*.md"))]
BLOCK = re.compile(r"^```([^\n]*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
DURATION = re.compile(r"(?<= in )\d+(\.\d+)? m?s\b")
FROM_CHECKOUT = "cargo run -- "


def steps(block: str) -> Iterator[tuple[str, str]]:
    """Each command, with the output that the block shows for it."""
    before, *commands = re.split(r"^\$ ", block, flags=re.MULTILINE)
    assert not before, f"a console block must start with a command:\n{block}"
    for step in commands:
        command, _, shown = step.partition("\n")
        yield command, shown


def matches(shown: str, printed: str) -> bool:
    lines = DURATION.sub("", shown).splitlines()
    pattern = "".join(r"(?:.*\n)*" if line == "..." else re.escape(line) + r"\n" for line in lines)
    return re.fullmatch(pattern, DURATION.sub("", printed)) is not None


def output(command: str, folder: Path) -> str:
    if command.startswith(FROM_CHECKOUT):
        command, folder = f"rowfold {command.removeprefix(FROM_CHECKOUT)}", ROOT
    result = subprocess.run(
        ["bash", "-o", "pipefail", "-c", command],
        cwd=folder,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        timeout=90,
        check=False,
    )
    assert result.returncode == 0, f"`{command}` exited with {result.returncode}:\n{result.stdout}"
    return result.stdout


def follow(page: str, folder: Path) -> int:
    """Gives the number of commands that it ran."""
    ran = 0
    for opening, block in BLOCK.findall(page):
        if name := opening.partition(" file=")[2]:
            (folder / name).write_text(block, encoding="utf-8")
        elif opening == "console":
            for command, shown in steps(block):
                printed = output(command, folder)
                assert matches(shown, printed), f"`{command}` printed:\n{printed}\nbut the page shows:\n{shown}"
                ran += 1
    return ran


@pytest.fixture
def project(tmp_path: Path, tmp_path_factory: pytest.TempPathFactory, monkeypatch: pytest.MonkeyPatch) -> Path:
    """A folder as the tutorial's steps for installing leave it."""
    program, function = (shlex.quote(str(path)) for path in (BINARIES / "rowfold", function_binary("rowfold-views")))
    launcher = tmp_path_factory.mktemp("bin") / "rowfold"
    # A package would bring the function. ministack applies a changed filter at once, so the backfill need not wait.
    launcher.write_text(
        "#!/bin/sh\n"
        f'if [ "$1" = deploy ]; then set -- "$@" --binary {function} --set BackfillDelaySeconds=0; fi\n'
        f'exec {program} "$@"\n'
    )
    launcher.chmod(0o755)
    packages = ROOT / "tests/readers/node_modules"
    (tmp_path / "node_modules").symlink_to(packages)
    monkeypatch.setenv("PATH", os.pathsep.join([str(launcher.parent), str(packages / ".bin"), os.environ["PATH"]]))
    # The AWS SDK warns of Node.js 20, as the tutorial says.
    monkeypatch.setenv("NODE_NO_WARNINGS", "1")
    return tmp_path


@pytest.fixture(scope="module")
def users_table() -> None:
    """The recipe for erasing a person makes this with the AWS CLI, which the tests do not have."""
    boto3.client("dynamodb").create_table(
        TableName="demo-users",
        BillingMode="PAY_PER_REQUEST",
        AttributeDefinitions=[{"AttributeName": "email", "AttributeType": "S"}],
        KeySchema=[{"AttributeName": "email", "KeyType": "HASH"}],
    )


@pytest.mark.usefixtures("users_table")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_page_shows_what_its_commands_print(page: Path, project: Path) -> None:
    assert follow(page.read_text(encoding="utf-8"), project) > 0


def test_the_readme_shows_the_view_that_it_runs() -> None:
    assert ("sql", (EXAMPLE / "join.sql").read_text()) in BLOCK.findall((ROOT / "README.md").read_text())


@pytest.mark.parametrize(
    "block",
    ["$ echo 1\n2\n", "$ echo 1\n", "$ seq 2\n1\n", "$ seq 3\n...\n2\n", "$ echo 1 >&2\n", "$ false\n", "1\n"],
)
def test_a_page_that_is_wrong_fails(block: str, tmp_path: Path) -> None:
    with pytest.raises(AssertionError):
        follow(f"```console\n{block}```\n", tmp_path)
