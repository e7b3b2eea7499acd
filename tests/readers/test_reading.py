"""Both readers against rows that the engine wrote. What they should give is worked out from the items."""

import itertools
import json
from collections import Counter
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from typing import Any

import boto3
import pytest

from .data import CUSTOMERS, LONG, MOMENTS, NAMES, NUMBERS, ORDERS, OVERLONG, SHOP, SHORT, THINGS, VIEW_NAMES, Item
from .languages import TABLE, Between, Python, Reader, RefusedError, TypeScript

BUCKETED = ["new_york_days", "havana_days", "new_york_hours", "lord_howe_hours", "kathmandu_weeks"]
BUCKETED += ["auckland_quarters", "months", "years", "shifts", "blinks"]


def order(part: object) -> tuple[int, Any]:
    """Sorts as keys do, and tells `True` from 1."""
    kinds: list[Any] = [type(None), bool, bytes, int | Decimal, str]
    return next(rank for rank, kind in enumerate(kinds) if isinstance(part, kind)), part or type(part)()


def column(rows: list[Item], name: str) -> list[Any]:
    return [row[name] for row in rows]


def ordered(rows: list[Item], name: str) -> list[tuple[int, Any]]:
    return [order(row[name]) for row in rows]


def spent(orders: list[Item]) -> list[tuple[str, Any]]:
    """By customer, from the most."""
    totals = {name: sum(o["total"] for o in orders if o["customer"] == name) for name in column(orders, "customer")}
    return sorted(totals.items(), key=lambda entry: -entry[1])


def in_region(region: str) -> list[Item]:
    return [item for item in ORDERS if item["region"] == region]


def pages(read: Reader, view: str, method: str, *arguments: object, **options: object) -> list[list[Item]]:
    found = [read(view, method, *arguments, **options)]
    while found[-1]["cursor"]:
        found.append(read(view, method, *arguments, **options, cursor=found[-1]["cursor"]))
    return column(found, "rows")


def test_every_awkward_key_gets_its_row(read: Reader) -> None:
    counts = Counter(tuple(order(thing[name]) for name in "abc") for thing in THINGS)
    for thing in THINGS:
        row = read("awkward", "get", {name: thing[name] for name in "abc"})
        key = tuple(order(thing[name]) for name in "abc")
        assert row, thing
        assert (tuple(order(row[name]) for name in "abc"), row["n"]) == (key, counts[key])
    assert read("awkward", "get", {"a": "all", "b": "absent", "c": 1}) is None


def test_a_float_is_the_number_that_it_prints_as(read: Reader) -> None:
    for given, stored in [(0.05, "0.05"), (1e-7, "1e-7"), (1e21, "1e21"), (-0.0, "0"), (Decimal("1200.00"), "1200")]:
        assert read("awkward", "get", {"a": given, "b": "b", "c": "c"})["a"] == Decimal(stored)
        assert read("awkward", "get", {"a": "all", "b": given, "c": 1}, consistent=True)["b"] == Decimal(stored)


def test_a_partition_comes_in_the_order_of_its_keys(read: Reader) -> None:
    expected = sorted(map(order, SHORT))
    assert ordered(read("awkward", "query", {"a": "all"})["rows"], "b") == expected
    assert ordered(read("awkward", "iterate", {"a": "all"}, descending=True), "b") == expected[::-1]


def test_leading_parts_match_whole_values(read: Reader) -> None:
    for part in SHORT:
        assert ordered(read("awkward", "iterate", {"a": "all", "b": part}), "b") == [order(part)]
    for part in ("", "a", 7, None):
        rows = read("awkward", "iterate", {"a": "nested", "b": part})
        assert [(row["b"], row["c"]) for row in rows] == [(part, None), (part, 1), (part, "a")]


def test_a_query_by_a_whole_overlong_key_finds_its_row(read: Reader) -> None:
    for part in OVERLONG:
        assert column(read("awkward", "iterate", {"a": "long", "b": part, "c": "c"}), "b") == [part]
    assert len(read("awkward", "iterate", {"a": "long", "b": Between("x" * 800, "y")})) == 4


def test_a_range_holds_its_start_and_not_its_end_and_keeps_to_their_type(read: Reader) -> None:
    parts = sorted((part for part in SHORT if part is not None), key=order)
    for _, group in itertools.groupby(parts, key=lambda part: order(part)[0]):
        values = list(group)
        for start, end in [(n, None) for n in range(len(values))] + [(None, n) for n in range(1, len(values))]:
            ends = Between(*(None if n is None else values[n] for n in (start, end)))
            rows = read("awkward", "iterate", {"a": "all", "b": ends})
            assert ordered(rows, "b") == [order(part) for part in values[start:end]], ends
        for first, second in itertools.pairwise(values):
            assert ordered(read("awkward", "iterate", {"a": "all", "b": Between(first, second)}), "b") == [order(first)]


def test_a_range_of_the_last_part_stays_under_the_leading_ones(read: Reader) -> None:
    for ends, expected in [(Between(""), ["a"]), (Between(0), [1]), (Between(0, 1), []), (Between(), [None, 1, "a"])]:
        assert column(read("awkward", "iterate", {"a": "nested", "b": "a", "c": ends}), "c") == expected
    quantities = sorted({item["quantity"] for item in in_region("eu") if -2 <= item["quantity"] < 11}, reverse=True)
    rows = read("by_quantity", "iterate", {"region": "eu", "quantity": Between(-2, 11)}, descending=True)
    assert column(rows, "quantity") == quantities


def test_an_items_key_is_a_list_of_values(read: Reader) -> None:
    def sort_keys(key: object) -> list[str]:
        return column(read("everything", "iterate", {"item_key": key}), "SK")

    assert sort_keys("c#1") == sort_keys(["c#1"]) == ["ORDER#1", "ORDER#2", "PROFILE"]
    assert sort_keys(["c#1", "ORDER#2"]) == ["ORDER#2"]
    assert sort_keys(["c#1", Between("ORDER#", "ORDER$")]) == ["ORDER#1", "ORDER#2"]
    assert read("things_by_id", "get", {"id": "t0", "item_key": []}) == {"id": "t0", "a": "all"}


def test_a_row_has_its_columns_and_no_bookkeeping(read: Reader) -> None:
    for item in SHOP[:3]:
        expected = {name: list(value) if isinstance(value, set) else value for name, value in item.items()}
        assert read("everything", "get", {"item_key": [item["PK"], item["SK"]]}) == expected


def test_names_stay_as_they_are(read: Reader) -> None:
    key = {name: f"in {name}" for name in NAMES}
    # The AWS SDK for JavaScript loses the value of this attribute before the reader sees it.
    row = key | {"__proto__": None} if isinstance(read, TypeScript) else key
    assert read("names", "get", key) == row
    assert read("names", "iterate", {NAMES[0]: key[NAMES[0]]}) == [row]
    for number, name in enumerate(VIEW_NAMES):
        assert read(name, "get", {}) == {"n": len(SHOP) + number}


def test_javascript_numbers_are_used_only_where_they_are_exact(typescript: TypeScript) -> None:
    row = json.loads(typescript.raw("everything", "get", {"item_key": ["c#1", "ORDER#2"]}))
    long = [2**53 + 1, 10**38 - 1, LONG, LONG.copy_negate()]
    assert [[*number] for number in row["numbers"]] == [["$decimal" if n in long else "$number"] for n in NUMBERS]
    assert row["nested"]["long"] == [{"$decimal": str(LONG)}]


def test_whole_numbers_are_ints_in_python(python: Python) -> None:
    numbers = python("everything", "get", {"item_key": ["c#1", "ORDER#2"]})["numbers"]
    assert [type(number) for number in numbers] == [int if number == int(number) else Decimal for number in NUMBERS]


def test_groups_joins_lists_and_windows_are_read_by_their_keys(read: Reader) -> None:
    assert read("totals", "get", {}) == {"orders": len(ORDERS)}
    for customer, total in spent(ORDERS):
        count = column(ORDERS, "customer").count(customer)
        assert read("customer_totals", "get", {"customer": customer}) == {
            "customer": customer,
            "orders": count,
            "spent": total,
        }
    for item in ORDERS[:6]:
        [buyer] = [dict(customer) for customer in CUSTOMERS if customer["id"] == item["customer"]]
        assert read("details", "get", {"id": item["id"]}) == buyer | {"id": item["id"]}
        assert column(read("lines", "iterate", {"id": item["id"]}), "sku") == item["skus"]
    assert read("lines", "get", {"id": "o02", "place": 2})["sku"] == "y"
    for region in ("eu", "us west"):
        items = sorted(in_region(region), key=lambda item: item["total"])
        median = {"region": region, "median": items[(len(items) - 1) // 2]["total"]}
        assert read("medians", "get", {"region": region}) == median
        assert read("medians", "iterate", {"region": region}) == [median]
        assert read("subtotals", "get", {"region": region, "customer": None, "grouping": 1})["n"] == len(items)
        assert read("dearest", "get", {"region": region})["id"] == items[-1]["id"]
        assert read("places", "get", {"region": region, "id": items[2]["id"]})["place"] == 3


@pytest.mark.parametrize("view", BUCKETED)
def test_any_time_picks_the_bucket_that_the_engine_put_it_in(read: Reader, view: str) -> None:
    for number, (name, time) in enumerate(MOMENTS.items()):
        text = time.astimezone(timezone(timedelta(minutes=-570))).isoformat()
        row = read(view, "get", {"sensor": "s", "at": text if number % 2 else time})
        assert row, time
        assert name in row["ids"], time
    assert read(view, "get", {"sensor": "s", "at": None})["ids"] == ["timeless"]


@pytest.mark.parametrize(
    ("view", "given", "start"),
    [
        ("new_york_days", "2026-03-08", "2026-03-08T05:00:00Z"),
        ("new_york_days", date(2026, 3, 9), "2026-03-09T04:00:00Z"),
        ("new_york_days", datetime(2026, 3, 8, 23, 59), "2026-03-08T05:00:00Z"),
        ("new_york_days", "2026-03-08t00:00:00z", "2026-03-07T05:00:00Z"),
        ("havana_days", "2026-03-08", "2026-03-08T05:00:00Z"),
        ("havana_days", "2026-11-01", "2026-11-01T04:00:00Z"),
        ("new_york_hours", "2026-03-08 02:30", "2026-03-08T07:00:00Z"),
        ("new_york_hours", "2026-11-01 01:30", "2026-11-01T05:00:00Z"),
        ("new_york_hours", "2026-11-01T01:30-0500", "2026-11-01T06:00:00Z"),
        ("kathmandu_weeks", "2026-03-08", "2026-03-01T18:15:00Z"),
        ("auckland_quarters", "2026-05", "2026-03-31T11:00:00Z"),
        ("months", "2026-01", "2026-01-01T00:00:00Z"),
        ("years", "2026", "2025-12-31T23:00:00Z"),
        ("blinks", "2026-01-05T09:30:29.599999999", "2026-01-05T09:30:29.500Z"),
    ],
)
def test_a_time_with_no_offset_is_in_the_zone_of_the_buckets(
    read: Reader, view: str, given: object, start: str
) -> None:
    assert read(view, "get", {"sensor": "s", "at": given})["at"] == start


@pytest.mark.parametrize(
    ("view", "ends", "starts"),
    [
        ("new_york_days", Between("2026-03-08", "2026-03-09"), ["2026-03-08T05:00:00Z"]),
        ("new_york_days", Between("2026-03-08 12:00", "2026-03-08 12:01"), ["2026-03-08T05:00:00Z"]),
        (
            "new_york_days",
            Between("2026-03-08", "2026-03-09T00:00:00.000001"),
            ["2026-03-08T05:00:00Z", "2026-03-09T04:00:00Z"],
        ),
        ("havana_days", Between("2026-10-31", "2026-11-01"), ["2026-10-31T04:00:00Z"]),
        ("havana_days", Between("2026-11-01", "9999-12-31"), ["2026-11-01T04:00:00Z"]),
        ("months", Between("2026-10-20"), ["2026-10-01T00:00:00Z", "2026-11-01T00:00:00Z"]),
        ("months", Between(None, "2026-01"), ["1969-12-01T00:00:00Z", "2025-12-01T00:00:00Z"]),
        ("blinks", Between("2026-01-05 09:30:29.3", "2026-01-05 09:30:29.5"), ["2026-01-05T09:30:29.250Z"]),
    ],
)
def test_a_range_of_buckets_runs_from_the_one_that_holds_its_start(
    read: Reader, view: str, ends: Between, starts: list[str]
) -> None:
    assert column(read(view, "iterate", {"sensor": "s", "at": ends}), "at") == starts


def test_times_are_found_to_the_microsecond(read: Reader) -> None:
    for name, time in MOMENTS.items():
        assert name in read("instants", "get", {"at": time})["ids"]
    close = sorted(time for time in MOMENTS.values() if time.date() == date(2026, 1, 5))
    for start, end in itertools.combinations(close, 2):
        expected = [name for name, time in MOMENTS.items() if start <= time < end]
        assert sorted(column(read("timeline", "iterate", {"at": Between(start, end)}), "id")) == expected
        assert column(read("rolling", "iterate", {"sensor": "s", "time": Between(start, end)}), "id") == expected


def test_a_rolling_window_is_read_by_time_and_item(read: Reader) -> None:
    for name, time in MOMENTS.items():
        count = sum(time - timedelta(hours=1) <= other <= time for other in MOMENTS.values())
        row = read("rolling", "get", {"sensor": "s", "time": time, "item_key": name})
        assert row == {"sensor": "s", "id": name, "n": count}
    by_time = sorted(MOMENTS, key=lambda name: MOMENTS[name])
    assert column(read("rolling", "iterate", {"sensor": "s"}), "id") == ["timeless", *by_time]


@pytest.mark.parametrize("descending", [False, True])
def test_a_limit_counts_rows_and_not_hidden_groups(read: Reader, descending: bool) -> None:
    expected = sorted((item["id"] for item in ORDERS if item["total"] > 60), reverse=descending)
    assert 3 < len(expected) < len(ORDERS) / 2
    for limit in (1, 3, len(expected), 2**40):
        found = [column(page, "id") for page in pages(read, "large", "query", {}, limit=limit, descending=descending)]
        assert found == [expected[n : n + limit] for n in range(0, len(expected), limit)]
        assert column(read("large", "iterate", {}, limit=limit, descending=descending), "id") == expected[:limit]
    hidden = next(item["id"] for item in ORDERS if item["total"] <= 60)
    assert read("large", "get", {"id": hidden}) is None


def test_pages_go_on_after_any_key(read: Reader) -> None:
    found = pages(read, "awkward", "query", {"a": "all"}, limit=1)
    assert [order(row["b"]) for [row] in found] == sorted(map(order, SHORT))
    assert len(pages(read, "awkward", "query", {"a": "long"}, limit=1)) == len(OVERLONG)


def test_a_cursor_works_in_the_other_language(python: Python, typescript: TypeScript) -> None:
    where = {"a": "all", "b": Between("")}
    first = python("awkward", "query", where, limit=5)
    assert typescript("awkward", "query", where, limit=5) == first
    rest = typescript("awkward", "iterate", where, cursor=first["cursor"])
    assert first["rows"] + rest == python("awkward", "iterate", where)


def test_top_goes_by_the_views_order(read: Reader) -> None:
    best = [{"customer": name, "orders": column(ORDERS, "customer").count(name)} for name, _ in spent(ORDERS)]
    assert pages(read, "best", "top", 2) == [best[:2], best[2:4], best[4:]]
    for region in ("eu", "us west"):
        rows = read("best_in_region", "top", 3, {"region": region})["rows"]
        assert [(row["customer"], row["spent"]) for row in rows] == spent(in_region(region))[:3]
    totals = sorted(column(ORDERS, "total"), reverse=True)
    assert column(read("top_three", "top", 10)["rows"], "total") == totals[:3]
    for part in [*OVERLONG, None, "", -70]:
        assert column(read("ranked_things", "top", 5, {"a": part})["rows"], "a") == [part]


@pytest.mark.parametrize(
    ("view", "method", "where", "cause"),
    [
        ("customer_totals", "get", "alice", "named parts, not .alice"),
        ("customer_totals", "get", {"Customer": "a"}, "`Customer` is not a part of the key; its key has `customer`"),
        ("customer_totals", "get", {"customer": 7}, "customer_totals: `customer`: expected .* string, found 7"),
        ("customer_totals", "get", {"customer": "\ud800"}, "half of a surrogate pair"),
        ("customer_totals", "query", {}, "`customer` is missing, and picks the partition"),
        ("customer_totals", "query", {"customer": Between("a")}, "`customer` picks the partition, so it takes a value"),
        ("by_quantity", "get", {"region": "eu"}, "`quantity` is missing, and get needs the whole key"),
        ("by_quantity", "get", {"region": None, "quantity": 1}, "`region`: it is never null"),
        ("by_quantity", "get", {"region": "eu", "quantity": "1"}, "expected .* integer"),
        ("by_quantity", "get", {"region": "eu", "quantity": True}, "expected .* integer"),
        ("by_quantity", "get", {"region": "eu", "quantity": 1.5}, "expected .* integer, found 1.5"),
        ("by_quantity", "get", {"region": "eu", "quantity": Between(1)}, "only a query takes a range"),
        ("by_quantity", "iterate", {"region": "eu", "quantity": Between(2, 2)}, "the range is empty"),
        ("awkward", "query", {"a": "all", "c": 1}, "`b` is missing, and comes before `c`"),
        ("awkward", "query", {"a": "all", "b": Between(1), "c": 1}, "nothing can follow the range of `b`"),
        ("awkward", "query", {"a": "all", "b": Between(1, "z")}, "must have the same type"),
        ("awkward", "query", {"a": "all", "b": Between("😀", "\uffee")}, "the range is empty"),
        ("awkward", "query", {"a": "long", "b": "x" * 1025}, "more than 880 bytes"),
        ("awkward", "query", {"a": ["all"]}, "expected a string, number, boolean or binary"),
        ("awkward", "query", {"a": float("nan")}, "not a finite number"),
        ("awkward", "query", {"a": 10**39 + 1}, "does not fit DynamoDB"),
        ("everything", "query", {"item_key": []}, "too few values"),
        ("months", "get", {"sensor": "s", "at": "2026-02-30"}, "`at`: expected a .ate or text like .*2026-02-30"),
        ("months", "get", {"sensor": "s", "at": "5 January"}, "expected a .ate or text"),
        ("months", "query", {"sensor": "s", "at": Between("2026-03", "2026-03")}, "the range is empty"),
        ("years", "query", {"at": Between("2026")}, "`at` picks the partition"),
        ("rolling", "query", {"sensor": "s", "time": Between(1767605429)}, "expected a .ate or text"),
    ],
)
def test_a_read_that_could_find_nothing_says_why(
    read: Reader, view: str, method: str, where: object, cause: str
) -> None:
    with pytest.raises(RefusedError, match=cause):
        read(view, method, where)


def test_wrong_limits_cursors_and_partitions_are_refused(read: Reader) -> None:
    cursor = read("awkward", "query", {"a": "all"}, limit=1)["cursor"]
    wrong: list[tuple[str, Item]] = [
        ("nested", {"cursor": cursor}),
        ("all", {"cursor": cursor, "descending": True}),
        ("all", {"cursor": cursor + "21"}),
        ("all", {"cursor": "no cursor at all"}),
    ]
    for partition, options in wrong:
        with pytest.raises(RefusedError, match="the cursor does not come from this query"):
            read("awkward", "query", {"a": partition}, **options)
    for method, limit in itertools.product(["query", "iterate"], [0, 1.5]):
        with pytest.raises(RefusedError, match="a limit is a whole number from 1"):
            read("awkward", method, {"a": "all"}, limit=limit)
    with pytest.raises(RefusedError, match="`region` is missing"):
        read("best_in_region", "top", 3, {})
    with pytest.raises(RefusedError, match="top takes only the partition"):
        read("best_in_region", "top", 3, {"region": "eu", "customer": "bob"})


def test_a_range_in_typescript_has_only_its_two_ends(typescript: TypeScript) -> None:
    with pytest.raises(RefusedError, match="has `from` and `to`, and no `gte`"):
        typescript("awkward", "query", {"a": "all", "b": {"gte": 1}})
    with pytest.raises(RefusedError, match="cannot start or end at null"):
        typescript("awkward", "query", {"a": "all", "b": {"from": None}})


def test_a_row_of_a_newer_format_is_refused(read: Reader) -> None:
    item = {"pk": {"S": "customer_totals#future"}, "sk": {"S": "#"}, "_rowfold_format": {"N": "2"}}
    boto3.Session().client("dynamodb").put_item(TableName=TABLE, Item=item)
    with pytest.raises(RefusedError, match="a newer rowfold wrote this row"):
        read("customer_totals", "get", {"customer": "future"})


def test_a_limited_read_asks_for_little_and_passes_on_consistency(python: Python) -> None:
    client, requests = boto3.Session().client("dynamodb"), []
    client.meta.events.register("provide-client-params.dynamodb.*", lambda params, **_: requests.append(dict(params)))
    Python(python.module, client)("awkward", "query", {"a": "all"}, limit=3, consistent=True)
    assert [(request["Limit"], request["ConsistentRead"]) for request in requests] == [(4, True)]


def test_a_document_client_gives_the_same_rows(document_client: TypeScript, typescript: TypeScript) -> None:
    rows = document_client("everything", "iterate", {"item_key": "c#1"})
    assert rows == typescript("everything", "iterate", {"item_key": "c#1"})
    assert document_client("everything", "get", {"item_key": ["c#1", "ORDER#2"]})["numbers"] == NUMBERS


def test_a_boto3_resource_is_refused(python: Python) -> None:
    resource = boto3.Session().resource("dynamodb")
    for wrong in (resource, resource.Table(TABLE)):
        with pytest.raises(python.module.ReadError, match="not a resource or a Table"):
            python.module.open_views(wrong, TABLE)
