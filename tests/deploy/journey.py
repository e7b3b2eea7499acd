"""What every way to deploy must do: fill a view with a join, follow new writes, and replace the view under a reader."""

import gzip
import json
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from pathlib import Path
from threading import Event

import boto3
from harness import ROOT, Json, assert_eventually, create_table, forget_earlier_changes, write_changes

# By `pk` and `sk`.
Rows = dict[tuple[str, str], Json]

VIEW = "revenue"
JOIN = """
    FROM shop o JOIN shop c ON c.id = o.customer
    WHERE starts_with(o.SK, 'ORDER#') AND c.SK = 'PROFILE'
    GROUP BY c.tier, o.status;
"""
FIRST = f"""CREATE VIEW {VIEW} AS
    SELECT c.tier, o.status, count(*) AS orders, sum(o.total) AS total {JOIN}"""
SECOND = f"""CREATE OR REPLACE VIEW {VIEW} AS
    SELECT c.tier, o.status, count(*) AS orders, sum(o.total + 5) AS total, max(o.total) AS dearest {JOIN}"""
PATIENCE_SECONDS = 120


def source_table(name: str) -> str:
    """The real name of the table that the views call `shop`. Its keys are PK and SK."""
    return f"{name}-Shop"


def journey(deploy: Callable[[Path], None], name: str, folder: Path) -> None:
    """`deploy` is called twice with a SQL file in `folder`, and need not wait for a backfill.

    It must call both the function and the store `name`, bind `shop` to `source_table(name)`, which exists by
    then, and set BackfillDelaySeconds to 0. The stack is left deployed.
    """
    shop, reader, views = Shop(source_table(name)), Reader(name), folder / "views.sql"

    views.write_text(FIRST)
    deploy(views)
    backfill_until(name, reader.scan, shop.rows(first_columns))

    shop.trade("gold")
    old = shop.rows(first_columns)
    assert_eventually(reader.scan, old)

    new, finished = shop.rows(second_columns), Event()
    views.write_text(SECOND)
    with ThreadPoolExecutor() as pool:
        watching = pool.submit(Reader(name).watch, old, new, finished)
        try:
            deploy(views)
            backfill_until(name, reader.scan, new)
        finally:
            finished.set()
            seen = watching.result()
    assert seen == {"old", "new"}

    shop.trade("platinum")
    assert_eventually(reader.scan, shop.rows(second_columns))


def backfill_until(function: str, read: Callable[[], Rows], expected: Rows) -> None:
    """Sends the event that the stack's rule sends each minute, but more often."""
    client, deadline = boto3.client("lambda"), time.monotonic() + PATIENCE_SECONDS
    while (found := read()) != expected and time.monotonic() < deadline:
        reply = client.invoke(FunctionName=function, Payload=json.dumps({"rowfold": "backfill"}))
        assert "FunctionError" not in reply, reply["Payload"].read()
        time.sleep(2)
    assert found == expected


def first_columns(totals: list[Decimal]) -> Json:
    return {"orders": len(totals), "total": sum(totals)}


def second_columns(totals: list[Decimal]) -> Json:
    return {"orders": len(totals), "total": sum(total + 5 for total in totals), "dearest": max(totals)}


class Shop:
    """A table with the small corpus's items, which its stream does not have."""

    def __init__(self, table: str) -> None:
        create_table(table, "PK", "SK")
        with gzip.open(ROOT / "tests/corpus/shop-small/feed.jsonl.gz") as feed:
            records = [json.loads(line) for line in feed]
        write_changes(table, {json.dumps(one["dynamodb"]["Keys"], sort_keys=True): one for one in records}.values())
        forget_earlier_changes(table)
        self.table = boto3.resource("dynamodb").Table(table)

    def orders_and_customers(self) -> tuple[list[Json], list[Json]]:
        page = self.table.scan(ConsistentRead=True)
        assert "LastEvaluatedKey" not in page
        items: list[Json] = sorted(page["Items"], key=lambda item: (str(item["PK"]), str(item["SK"])))
        return [item for item in items if item["type"] == "Order"], [item for item in items if item["SK"] == "PROFILE"]

    def rows(self, columns: Callable[[list[Decimal]], Json]) -> Rows:
        """The view, worked out from the table as it stands."""
        orders, customers = self.orders_and_customers()
        tiers, groups = {customer["id"]: customer.get("tier") for customer in customers}, defaultdict(list)
        for order in orders:
            if order.get("customer") in tiers:
                groups[tiers[order["customer"]], order["status"]].append(order["total"])
        assert len(groups) > 10
        return {
            (f"{VIEW}#{tier or '!'}", status): {"tier": tier, "status": status, **columns(totals)}
            for (tier, status), totals in groups.items()
        }

    def trade(self, tier: str) -> None:
        """Changes both sides of the join, and moves a customer's orders to a new tier."""
        orders, customers = self.orders_and_customers()
        buyers = {order.get("customer") for order in orders}
        promoted, gone, buyer = [one for one in customers if one["id"] in buyers and one.get("tier") == "free"][:3]
        edited, deleted = [order for order in orders if order.get("customer") in (promoted["id"], buyer["id"])][:2]
        self.table.put_item(Item=promoted | {"tier": tier})
        self.table.put_item(Item=edited | {"total": edited["total"] + Decimal("1000.01")})
        self.table.put_item(Item=deleted | {"SK": f"ORDER#{tier}", "customer": buyer["id"], "total": Decimal("7.25")})
        for item in (gone, deleted):
            self.table.delete_item(Key={"PK": item["PK"], "SK": item["SK"]})


class Reader:
    """Reads the rows table as an application would, with no help from rowfold."""

    def __init__(self, store: str) -> None:
        self.table = boto3.resource("dynamodb").Table(store)

    def scan(self) -> Rows:
        page = self.table.scan(ConsistentRead=True)
        assert "LastEvaluatedKey" not in page
        return rows_in([item for item in page["Items"] if str(item["pk"]).startswith(f"{VIEW}#")])

    def watch(self, old: Rows, new: Rows, finished: Event) -> set[str]:
        """Checks every read until a last round after `finished`, and gives the definitions that it met."""
        assert old.keys() == new.keys()
        seen, is_last = set(), False

        def check(found: Rows, keys: set[tuple[str, str]]) -> None:
            assert found.keys() == keys, f"a reader got {sorted(found)}, and not {sorted(keys)}"
            for key, row in found.items():
                assert row in (old[key], new[key]), f"a reader got {row}, and neither {old[key]} nor {new[key]}"
                seen.add("old" if row == old[key] else "new")

        while not is_last:
            is_last = finished.is_set()
            for pk, sk in old:
                item = self.table.get_item(Key={"pk": pk, "sk": sk}).get("Item")
                check(rows_in([item] if item else []), {(pk, sk)})
                page = self.table.query(KeyConditionExpression="pk = :pk", ExpressionAttributeValues={":pk": pk})
                check(rows_in(page["Items"]), {key for key in old if key[0] == pk})
                # The emulator has one process for the reader, the deploy and the function.
                time.sleep(0.02)
        return seen


def rows_in(items: list[Json]) -> Rows:
    """Without their bookkeeping. An item that has nothing else is not a row."""

    def columns(item: Json) -> Json:
        return {name: item[name] for name in item if name not in ("pk", "sk") and not name.startswith("_rowfold")}

    return {(item["pk"], item["sk"]): columns(item) for item in items if columns(item)}
