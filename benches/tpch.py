"""Replays each TPC-H query as a view. docs/internals/performance.md has the method.

usage: tpch.py times ROWFOLD_BINARY   into SQLite, beside DuckDB running the query afresh after every batch
       tpch.py units ROWFOLD_BINARY   into the DynamoDB emulator at AWS_ENDPOINT_URL, which counts the units

SCALE sets the scale, which for times is the larger of two. QUERIES picks some, as in "q03 q09".
"""

import gzip
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import duckdb

MAKE = Path(__file__).resolve().parent.parent / "tests" / "corpus" / "make.py"
BATCH = 1000
DEFAULT_SCALE = 0.005
MOST_RATIO = 13
MOST_MB = 500
# A change to a subquery over a whole table reads every row of its query, so their cost is not in step with the data.
OVER_A_WHOLE_TABLE = {"q11", "q15", "q22"}


@dataclass(frozen=True)
class Replayed:
    seconds: float
    peak_mb: float
    # Of the tables that the views read.
    records: int
    consumed: dict[str, float] | None


class Corpus:
    def __init__(self, folder: Path, scale: float) -> None:
        self.folder = folder
        subprocess.run([sys.executable, MAKE, "tpch", folder, f"--scale={scale}"], check=True, capture_output=True)
        self.tables, *views = (folder / "views.sql").read_text().split("CREATE VIEW ")
        self.views = {view.split()[0]: f"CREATE VIEW {view}" for view in views}
        self.picked = os.environ.get("QUERIES", "").split() or list(self.views)

    def replay(self, binary: str, names: list[str], store: str | None = None) -> Replayed:
        with tempfile.TemporaryDirectory() as scratch:
            views, peak = Path(scratch, "views.sql"), Path(scratch, "peak")
            views.write_text(self.tables + "".join(self.views[name] for name in names))
            command = [binary, "replay", f"{self.folder}/feed.jsonl.gz", "--json", f"--batch-size={BATCH}"]
            command += [f"--views={views}", "--store", store or f"sqlite:{scratch}/rows.db"]
            # A child of this process would inherit its peak, so GNU time stands between them.
            command = ["time", "--format=%M", f"--output={peak}", *command]
            summary = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
            records = summary["records"] - summary["ignored"]
            return Replayed(summary["seconds"], int(peak.read_text()) / 1024, records, summary["consumed"])

    def load_versions(self, db: duckdb.DuckDBPyConnection) -> int:
        """Gives each table another, with every version of its items and the records between which that held."""
        tables = re.findall(r"CREATE TABLE (\w+)", self.tables)
        versions: dict[str, list[dict[str, object]]] = {table: [] for table in tables}
        newest: dict[str, dict[str, object]] = {}
        with gzip.open(self.folder / "feed.jsonl.gz") as feed:
            for number, line in enumerate(feed):
                record = json.loads(line)
                table, change = record["eventSourceARN"].split("/")[1], record["dynamodb"]
                key = f"{table} {change['Keys']}"
                newest.pop(key, {})["until"] = number
                if "NewImage" in change:
                    values = {name: next(iter(typed.values())) for name, typed in change["NewImage"].items()}
                    newest[key] = values | {"since": number, "until": sys.maxsize}
                    versions[table].append(newest[key])
        db.execute(re.sub(r", PRIMARY KEY \([^)]*\)", "", self.tables))
        for table, rows in versions.items():
            path = self.folder / "versions.jsonl"
            path.write_text("".join(json.dumps(row) + "\n" for row in rows))
            columns = {name: kind for name, kind, *_ in db.execute(f"DESCRIBE {table}").fetchall()}
            columns |= {"since": "BIGINT", "until": "BIGINT"}
            db.execute(f"CREATE TABLE {table}_versions AS FROM read_json('{path}', columns = {columns})")
        return number + 1

    def rerun(self, names: list[str]) -> dict[str, float]:
        """Only the queries are timed, and not the changes to their tables."""
        db, seconds = duckdb.connect(config={"threads": 1}), dict.fromkeys(names, 0.0)
        records = self.load_versions(db)
        db.execute("".join(self.views.values()))
        for done in range(BATCH, records + BATCH, BATCH):
            for table in re.findall(r"CREATE TABLE (\w+)", self.tables):
                held = f"SELECT * EXCLUDE (since, until) FROM {table}_versions WHERE since < $1 AND until >= $1"
                db.execute(f"CREATE OR REPLACE TABLE {table} AS {held}", [done])
            for name in names:
                started = time.perf_counter()
                db.execute(f"FROM {name}").fetchall()
                seconds[name] += time.perf_counter() - started
        return seconds


def units(binary: str, folder: Path) -> None:
    corpus = Corpus(folder, float(os.environ.get("SCALE", "0.002")))
    print("| Query | Write units a record | Read units a record |")
    for name in corpus.picked:
        run = corpus.replay(binary, [name], f"dynamodb://{name}")
        assert run.consumed is not None
        writes, reads = (run.consumed[kind] / run.records for kind in ("write_units", "read_units"))
        print(f"| {name} | {writes:.1f} | {reads:.1f} |", flush=True)


def times(binary: str, folder: Path) -> list[str]:
    """Gives the targets that were missed."""
    scale, misses = float(os.environ.get("SCALE", "0.02")), []
    small, large = Corpus(folder / "small", scale / 10), Corpus(folder / "large", scale)
    names = small.picked
    theirs = small.rerun(names), large.rerun(names)
    print("| Query | rowfold, s | At ten times | Ratio | DuckDB, s | At ten times |")
    for name in names:
        # A run of a third of a second is at the mercy of whatever else the machine does.
        few = statistics.median(small.replay(binary, [name]).seconds for _ in range(5))
        many = large.replay(binary, [name]).seconds
        ratio = many / few
        ours = f"{few:.2f} | {many:.1f} | {ratio:.1f}"
        print(f"| {name} | {ours} | {theirs[0][name]:.2f} | {theirs[1][name]:.1f} |", flush=True)
        if ratio > MOST_RATIO and name not in OVER_A_WHOLE_TABLE:
            misses.append(f"{name} takes {ratio:.1f} times as long")
    together = Corpus(folder / "default", DEFAULT_SCALE).replay(binary, names)
    print(f"Together, at scale {DEFAULT_SCALE}: {together.seconds:.1f} s, {together.peak_mb:.0f} MB")
    if together.peak_mb > MOST_MB:
        misses.append(f"together they take {together.peak_mb:.0f} MB")
    return misses


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        if sys.argv[1] == "units":
            units(sys.argv[2], Path(temporary))
        else:
            sys.exit("; ".join(times(sys.argv[2], Path(temporary))) or None)
