"""Finds the program that pip installed. Node.js cannot tell which Python started it, and the PATH may not either."""

from __future__ import annotations

from importlib import metadata
from pathlib import Path


def program() -> str | None:
    try:
        files = metadata.files("rowfold") or []
    except metadata.PackageNotFoundError:
        return None
    return next((str(Path(file.locate()).resolve()) for file in files if file.name == "rowfold"), None)
