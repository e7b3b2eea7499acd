"""A new user's first hour with the installed package: a typo, a test, a typed read, and a total that looks wrong."""

import json
import subprocess
import urllib.request
from decimal import Decimal
from pathlib import Path

import boto3
import pytest
from boto3.dynamodb.types import TypeSerializer
from harness import ROOT, Json, create_table, run

VIEW = """
CREATE VIEW units_by_tier AS
SELECT c.tier, sum(line.quantty) AS units
FROM orders o JOIN customers c ON c.PK = o.PK, UNNEST(o.lines) AS line GROUP BY c.tier;
"""
READ = """
import { DynamoDBClient } from "@aws-sdk/client-dynamodb";
import { openViews } from "./views.js";

const row = await openViews(new DynamoDBClient(), "dynamodb://first-hour").units_by_tier.get({ tier: "bronze" });
console.log(JSON.stringify(row));
"""
# Somebody has typed 1000 for 1.
SLIP = {"PK": "CUSTOMER#dev", "SK": "ORDER#2000", "type": "Order", "status": "PLACED", "lines": [{"quantity": 1000}]}


def mend_the_typo_in_dev(rowfold: Path, views: Path) -> Json:
    """Gives the page's row for the tier bronze."""
    with subprocess.Popen([rowfold, "dev", "items.jsonl", "--json"], stdout=subprocess.PIPE, text=True) as dev:
        try:
            assert dev.stdout is not None
            printed = map(json.loads, dev.stdout)
            url = next(printed)["url"]
            assert next(printed)["warnings"] == []
            views.write_text(views.read_text() + VIEW)
            [hint] = next(printed)["warnings"]
            assert "no item has `line.quantty`" in hint["message"]
            assert "`quantity`" in hint["message"]
            views.write_text(views.read_text().replace("quantty", "quantity"))
            assert next(printed)["warnings"] == []
            with urllib.request.urlopen(f"{url}api/rows?view=units_by_tier&key=bronze") as answer:
                row: Json = json.load(answer)["rows"][0]["values"]
                return row
        finally:
            dev.terminate()


def test_from_a_typo_to_the_item_behind_a_wrong_total(
    from_npm: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.chdir(tmp_path)
    run(from_npm, "init", "--starter")
    items = [json.loads(line, parse_float=Decimal) for line in Path("items.jsonl").read_text().splitlines()]
    orders = [item for item in items if item["PK"] == "CUSTOMER#dev" and item.get("status") in ("PLACED", "SHIPPED")]
    units = sum(line["quantity"] for order in orders for line in order["lines"])
    assert mend_the_typo_in_dev(from_npm, Path("views.sql")) == {"tier": "bronze", "units": units}

    case = '\ntest units\nexpect units_by_tier\n{"tier": "gold", "units": 3}\n{"tier": "silver", "units": 3}\n'
    Path("views.test").write_text(Path("views.test").read_text() + case)
    assert "4 passed" in run(from_npm, "test").stdout

    create_table("first-hour-Shop", "PK", "SK")
    for item in [*items, SLIP | {"placed_at": "2026-03-12T09:00:00Z"}]:
        boto3.client("dynamodb").put_item(TableName="first-hour-Shop", Item=TypeSerializer().serialize(item)["M"])
    store = ("--store", "dynamodb://first-hour", "--source", "shop=first-hour-Shop")
    run(from_npm, "backfill", *store)

    run(from_npm, "types", "--lang", "typescript", "--out", "views.ts")
    Path("read.ts").write_text(READ)
    Path("package.json").write_text('{"type": "module"}')
    Path("node_modules").symlink_to(ROOT / "tests/readers/node_modules")
    run("node_modules/.bin/tsc", "--strict", "--skipLibCheck", "--module", "nodenext", "--target", "es2022", "read.ts")
    assert json.loads(run("node", "read.js").stdout) == {"tier": "bronze", "units": units + 1000}

    inputs = json.loads(run(from_npm, "why", "units_by_tier", "--key", "bronze", "--json", *store).stdout)["inputs"]
    largest = max(inputs, key=lambda one: one["gives"]["sum(line.quantity)"])
    assert largest["from"][0]["keys"] == {"PK": SLIP["PK"], "SK": SLIP["SK"]}
