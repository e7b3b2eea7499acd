"""From an empty folder to a replaced view, with the installed `rowfold deploy`."""

from pathlib import Path

import pytest
from harness import run
from journey import journey, source_table


def test_the_command_line_fills_follows_and_replaces_a_view(
    from_npm: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    name = "journey-cli"
    monkeypatch.chdir(tmp_path)

    def deploy(views: Path) -> None:
        source = f"shop={source_table(name)}"
        run(from_npm, "deploy", name, "--views", views, "--source", source, "--set", "BackfillDelaySeconds=0")

    journey(deploy, name, tmp_path)
