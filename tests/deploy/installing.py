"""Builds the packages, and installs them as a user would."""

import sys
from pathlib import Path

from harness import ROOT, run

DIST = (sys.executable, ROOT / "scripts/dist")


def npm_install(project: Path, *packages: Path) -> Path:
    """Offline, into an empty project. Gives the launcher."""
    (project / "package.json").write_text("{}")
    quiet = ("--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier")
    run("npm", "install", "--prefix", project, "--cache", project / "cache", "--offline", *quiet, *packages)
    return project / "node_modules/.bin/rowfold"


def pip_install(venv: Path, *arguments: str | Path) -> None:
    """Into a new environment."""
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    pip = (sys.executable, "-m", "pip", "--python", venv / "bin/python", "--disable-pip-version-check")
    run(*pip, "install", *arguments)
