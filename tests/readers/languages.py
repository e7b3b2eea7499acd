"""The generated readers of both languages, behind one way to call them."""

import json
import os
import subprocess
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from types import ModuleType
from typing import Any, Protocol

from .data import VIEW_NAMES

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
BUILT = ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "debug/rowfold"
ROWFOLD = Path(os.environ.get("ROWFOLD_BINARY", BUILT)).resolve()
TSC = HERE / "node_modules/.bin/tsc"
TABLE = "reader-rows"


def run(*command: str | Path, cwd: Path, status: int = 0) -> str:
    result = subprocess.run(command, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, timeout=150, check=False)
    assert result.returncode == status, (result.stdout + result.stderr).decode()
    return result.stdout.decode()


def write_tsconfig(folder: Path, name: str, **options: object) -> None:
    """For one file, with the options that reader.ts is linted by."""
    config = {"extends": str(HERE / "tsconfig.json"), "compilerOptions": options, "files": [name]}
    (folder / "tsconfig.json").write_text(json.dumps(config))
    (folder / "package.json").write_text('{"type": "module"}')
    (folder / "node_modules").symlink_to(HERE / "node_modules")


@dataclass(frozen=True)
class Between:
    """A range, in either language."""

    start: object = None
    end: object = None


class RefusedError(Exception):
    """The reader threw its `ReadError`."""


class Reader(Protocol):
    def __call__(self, view: str, method: str, *arguments: object, **options: object) -> Any:
        """A page comes back as a dict, and an iterator as a list."""


@dataclass
class Python:
    module: ModuleType
    client: object

    def __call__(self, view: str, method: str, *arguments: object, **options: object) -> Any:
        reader = getattr(self.module.open_views(self.client, f"dynamodb://{TABLE}"), VIEW_NAMES.get(view, view))
        try:
            result = getattr(reader, method)(*map(self.native, arguments), **options)
            return list(result) if method == "iterate" else result if method == "get" else vars(result)
        except self.module.ReadError as error:
            raise RefusedError(str(error)) from error

    def native(self, value: object) -> object:
        match value:
            case Between(start, end):
                return self.module.Range(start, end)
            case dict():
                return {name: self.native(part) for name, part in value.items()}
            case list():
                return [self.native(part) for part in value]
        return value


@dataclass
class TypeScript:
    """Talks to driver.mjs in lines of JSON, where `{"$type": text}` stands for a value that JSON lacks."""

    driver: "subprocess.Popen[bytes]"

    def __call__(self, view: str, method: str, *arguments: object, **options: object) -> Any:
        return json.loads(self.raw(view, method, *arguments, **options), object_hook=from_javascript)

    def raw(self, view: str, method: str, *arguments: object, **options: object) -> str:
        given = {name: value for name, value in options.items() if value is not None}
        call = {"view": view, "method": method, "args": to_javascript([*arguments, given])}
        assert self.driver.stdin
        assert self.driver.stdout
        self.driver.stdin.write(json.dumps(call).encode() + b"\n")
        self.driver.stdin.flush()
        answer = json.loads(self.driver.stdout.readline())
        if "refusal" in answer:
            raise RefusedError(answer["refusal"])
        assert "result" in answer, answer["failure"]
        return json.dumps(answer["result"])


def to_javascript(value: object) -> object:
    match value:
        case Between(start, end):
            return to_javascript({name: bound for name, bound in (("from", start), ("to", end)) if bound is not None})
        case dict():
            return {name: to_javascript(part) for name, part in value.items()}
        case list():
            return [to_javascript(part) for part in value]
        case bytes():
            return {"$bytes": value.hex()}
        case Decimal():
            return {"$decimal": str(value)}
        case float():
            return {"$number": str(value)}
        case int() if abs(value) > 2**53:
            return {"$bigint": str(value)}
        case datetime() if value.tzinfo and value.microsecond % 1000 == 0:
            return {"$date": value.isoformat()}
        case date():
            return value.isoformat()
    return value


def from_javascript(value: dict[str, Any]) -> object:
    match value:
        case {"$number": text} | {"$decimal": text}:
            return Decimal(text)
        case {"$bytes": text}:
            return bytes.fromhex(text)
    return value
