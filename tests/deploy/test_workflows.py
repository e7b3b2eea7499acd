"""What can be checked of the GitHub workflows without GitHub."""

import re
import shutil
import sys
from pathlib import Path

import pytest
import yaml
from harness import BINARIES, ROOT, Json, run

# GitHub keeps two versions of each system. Take a label out when its retirement is announced.
RUNNERS = {"ubuntu-24.04", "ubuntu-24.04-arm", "ubuntu-26.04", "ubuntu-26.04-arm", "macos-26"}
# The first version of each that runs on Node.js 24. The runners have no older Node.js.
ACTIONS = {"checkout": 5, "setup-python": 6, "setup-node": 5, "upload-artifact": 6, "download-artifact": 7}


def jobs(workflow: str) -> Json:
    return dict(yaml.safe_load((ROOT / ".github/workflows" / workflow).read_text())["jobs"])


@pytest.mark.parametrize("workflow", sorted(path.name for path in (ROOT / ".github/workflows").iterdir()))
def test_no_job_needs_a_retired_runner(workflow: str) -> None:
    for job in jobs(workflow).values():
        matrix = job.get("strategy", {}).get("matrix", {}).get("include", [])
        assert ({entry["runner"] for entry in matrix if "runner" in entry} or {job["runs-on"]}) <= RUNNERS
        for step in job["steps"]:
            if action := re.fullmatch(r"actions/(.+)@v(\d+)", step.get("uses", "")):
                assert int(action[2]) >= ACTIONS[action[1]], step["uses"]


def test_the_release_builds_for_the_glibc_that_the_readme_promises() -> None:
    assert re.findall(r"glibc\s+(2\.\d+)", (ROOT / "README.md").read_text()) == [
        jobs("release.yml")["binary"]["env"]["GLIBC"]
    ]


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("readelf"), reason="needs Linux and binutils")
@pytest.mark.parametrize(("glibc", "status"), [("2.9", 1), ("2.100", 0)])
def test_the_release_stops_at_a_binary_that_needs_a_newer_glibc(
    glibc: str, status: int, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    steps = jobs("release.yml")["binary"]["steps"]
    [check] = [step["run"] for step in steps if step.get("name") == "It needs no newer glibc"]
    (tmp_path / "target/any").mkdir(parents=True)
    (tmp_path / "target/any/release").symlink_to(BINARIES)
    monkeypatch.chdir(tmp_path)
    result = run("env", "TARGET=any", f"GLIBC={glibc}", "bash", "-eo", "pipefail", "-c", check, status=status)
    assert ("needs glibc 2." in result.stdout) == bool(status)
