"""The generated files: what type checkers make of them, and how `--check` keeps them fresh."""

import re
import shutil
import sys
from pathlib import Path

import pytest

from .languages import ROOT, ROWFOLD, TSC, run, write_tsconfig

# Each line that ends in `wrong` must get an error, and no other may.
TYPESCRIPT = """
import { DynamoDBClient } from "@aws-sdk/client-dynamodb";
import { DynamoDBDocumentClient } from "@aws-sdk/lib-dynamodb";
import { Decimal, openViews, type CustomerTotalsRow, type Value } from "./views.js";

const client = new DynamoDBClient();
const views = openViews(client, "rows");
openViews(DynamoDBDocumentClient.from(client), "rows");
openViews("rows", "rows"); // wrong
const row = await views.customer_totals.get({ customer: "alice" }, { consistent: true });
row satisfies CustomerTotalsRow | undefined;
row.orders; // wrong
row!.orders satisfies number;
row!.spent satisfies number | Decimal | null;
row!.spent satisfies number | null; // wrong
row!.total; // wrong
views.customer_total; // wrong
views.customer_totals.get({ customer: 7 }); // wrong
views.customer_totals.get({ customer: "a", region: "eu" }); // wrong
views.customer_totals.query({}); // wrong
views.customer_totals.query({ customer: { from: "a" } }); // wrong
views.customer_totals.top(3); // wrong
views.totals.get({});
views.totals.get({ customer: "alice" }); // wrong
views.by_quantity.get({ region: "eu", quantity: 7n });
views.by_quantity.get({ region: "eu" }); // wrong
views.by_quantity.get({ region: null, quantity: new Decimal("7") }); // wrong
const page = await views.months.query({ sensor: "s", at: { from: "2026-01", to: new Date() } }, { limit: 5 });
views.months.query({ sensor: "s" }, { cursor: page.cursor, descending: true });
views.months.query({ sensor: "s", at: { from: 2026 } }); // wrong
for await (const month of views.months.iterate({ sensor: "s" })) month.at satisfies string | null;
(await views.best.top(3)).rows[0]?.orders satisfies number | undefined;
views.best_in_region.top(3, { region: "eu" });
views.best_in_region.top(3); // wrong
(await views.everything.query({ item_key: ["c#1", { from: "A" }] })).rows[0]?.["any"] satisfies Value | undefined;
views.everything.get({ item_key: ["c#1", { from: "A" }] }); // wrong
(await views.details.get({ id: "o1" }))!.photo satisfies Uint8Array | null;
(await views.names.query({ 'a"b': "x" })).rows[0]?.["*/"];
views["a-b"].get({});
views.__proto__.get({});
"""

PYTHON = """
from datetime import date
from decimal import Decimal

import boto3
from typing_extensions import assert_type
from views import CustomerTotalsRow, Range, Value, open_views

views = open_views(boto3.client("dynamodb"), "rows")
open_views(boto3.resource("dynamodb"), "rows")  # wrong
row = views.customer_totals.get({"customer": "alice"}, consistent=True)
assert_type(row, CustomerTotalsRow | None)
row["orders"]  # wrong
assert row
assert_type(row["orders"], int)
assert_type(row["spent"], int | Decimal | None)
row["total"]  # wrong
views.customer_total  # wrong
views.customer_totals.get({"customer": 7})  # wrong
views.customer_totals.get({"customer": "a", "region": "eu"})  # wrong
views.customer_totals.query({})  # wrong
views.customer_totals.query({"customer": Range("a")})  # wrong
views.customer_totals.top(3)  # wrong
views.totals.get({})
views.by_quantity.get({"region": "eu", "quantity": Decimal(7)})
views.by_quantity.get({"region": "eu"})  # wrong
views.by_quantity.get({"region": None, "quantity": 7})  # wrong
page = views.months.query({"sensor": "s", "at": Range("2026-01", date.today())}, limit=5)
views.months.query({"sensor": "s"}, cursor=page.cursor, descending=True)
views.months.query({"sensor": "s", "at": Range(to=2026)})  # wrong
assert_type(next(views.months.iterate({"sensor": "s"}))["at"], str | None)
assert_type(views.best.top(3).rows[0]["orders"], int)
views.best_in_region.top(3, {"region": "eu"})
views.best_in_region.top(3)  # wrong
assert_type(views.everything.query({"item_key": ["c#1", Range("A")]}).rows[0]["any"], Value)
views.everything.get({"item_key": ["c#1", Range("A")]})  # wrong
views.names.query({'a"b': "x"}).rows[0]["*/"]
views.a_b_.get({})
views.class_.get({})
"""


def wrong_lines(name: str, program: str) -> set[tuple[str, str]]:
    return {(name, str(number)) for number, line in enumerate(program.split("\n"), 1) if line.endswith(" wrong")}


def test_tsc_takes_right_uses_and_refuses_wrong_ones(project: Path, tmp_path: Path) -> None:
    shutil.copy(project / "views.ts", tmp_path)
    (tmp_path / "uses.ts").write_text(TYPESCRIPT)
    write_tsconfig(tmp_path, "uses.ts", module="nodenext", paths={})
    output = run(TSC, "--pretty", "false", cwd=tmp_path, status=2)
    assert set(re.findall(r"^(\S+)\((\d+),\d+\): error", output, re.M)) == wrong_lines("uses.ts", TYPESCRIPT), output


def test_mypy_takes_right_uses_and_refuses_wrong_ones(project: Path, tmp_path: Path) -> None:
    shutil.copy(project / "views.py", tmp_path)
    (tmp_path / "uses.py").write_text(PYTHON)
    options = ("--strict", "--python-version", "3.10", "--cache-dir", ROOT / "target/tools/mypy-readers-cache")
    output = run(sys.executable, "-m", "mypy", *options, "uses.py", "views.py", cwd=tmp_path, status=1)
    assert set(re.findall(r"^(\S+):(\d+): error", output, re.M)) == wrong_lines("uses.py", PYTHON), output


@pytest.mark.parametrize(("language", "name"), [("typescript", "views.ts"), ("python", "views.py")])
def test_check_fails_only_when_the_file_is_stale(project: Path, tmp_path: Path, language: str, name: str) -> None:
    views, reader = Path(shutil.copy(project / "views.sql", tmp_path)), tmp_path / name
    types = (ROWFOLD, "types", "--lang", language)
    text = run(*types, cwd=tmp_path)
    assert text.encode() == (project / name).read_bytes()
    assert f"`rowfold types --lang {language}`. Do not edit." in text.splitlines()[0]

    for ending in ("\n", "\r\n"):
        reader.write_bytes(text.replace("\n", ending).encode())
        run(*types, "--check", name, cwd=tmp_path)
    views.write_bytes(views.read_bytes().replace(b"AS spent FROM orders GROUP BY c", b"AS paid FROM orders GROUP BY c"))
    run(*types, "--check", name, cwd=tmp_path, status=1)
    assert reader.read_bytes() == text.replace("\n", "\r\n").encode()
    run(*types, "--out", name, cwd=tmp_path)
    run(*types, "--check", name, cwd=tmp_path)
