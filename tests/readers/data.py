"""The items that the tests replay. They are the same on every run."""

import base64
import json
import random
from collections.abc import Iterator
from datetime import datetime, timedelta, timezone
from decimal import Decimal
from pathlib import Path
from typing import Any

Item = dict[str, Any]

chance = random.Random(7)

LONG = Decimal("12345678901234567890.123456789012345678")
NUMBERS: list[Any] = [0, 1, -1, 7, 70, -70, 1200, 2**53 + 1, 10**21, 10**38 - 1, LONG, LONG.copy_negate()] + [
    Decimal(text) for text in ("0.05", "-0.05", "-12.5", "-12.55", "7.5", "1e-7", "1e-130", "-1e-130", "9.9e125")
]
STRINGS = ["", " ", "#", "%", "%%", "%23", "!", "!true", "$350", "a", "a#b", "a b", "a&", "ab", "\0", "\n", "\ufeff"]
# JavaScript's own order of the last two is not DynamoDB's.
STRINGS += ["é", "\uffee", "😀"]
SHORT = [None, False, True, b"", b"\0", b"\0\xff", b"\xff", *NUMBERS, *STRINGS]
# They lie on both sides of the limits of `sk` and of `pk`, and are cut in the middle of a character.
OVERLONG = ["x" * 1020, "x" * 1025, "x" * 2040, "x" * 2041, "ab" + "😀" * 600, "€" * 700, "#" * 700, b"\x01" * 1100]


def random_part() -> object:
    text = "".join(chance.choices('\0\x1f !"#$%&az~\x7fé\u2028😀', k=chance.randrange(1, 6)))
    number = Decimal(f"{chance.randrange(-(10**30), 10**30) // 10 ** chance.randrange(30)}e{chance.randrange(-40, 40)}")
    return chance.choice([text, number, chance.randbytes(3), chance.choice(SHORT)])


def things() -> Iterator[tuple[object, object, object]]:
    yield from (("all", part, 1) for part in SHORT)
    yield from (("nested", first, second) for first in ("", "a", "a#b", "ab", 7, 70, None) for second in ("a", 1, None))
    yield from ((part, "b", "c") for part in SHORT + OVERLONG)
    yield from (("long", part, "c") for part in OVERLONG)
    yield from ((random_part(), random_part(), random_part()) for _ in range(60))


THINGS: list[Item] = [{"id": f"t{n}", "a": a, "b": b, "c": c} for n, (a, b, c) in enumerate(things())]

# These would end a string, a comment or a line, or mean something to an object.
NAMES = [
    'a"b',
    "a'b",
    "a\\",
    "a\nb",
    "*/",
    "${a}",
    "{a}",
    "\u2028",
    "\u202e",
    "😀",
    "é",
    "class",
    "a b",
    "1",
    "pk",
    "sk",
]
NAMES += ["__proto__", "constructor", "toString"]

SHOP: list[Item] = [
    {
        "PK": "c#1",
        "SK": "ORDER#1",
        "pk": "mine",
        "sk": 2,
        "_rowfold_of": "me",
        "nothing": None,
        "no": False,
        "blank": "",
    },
    {"PK": "c#1", "SK": "ORDER#2", "numbers": NUMBERS, "nested": {"long": [LONG], "bytes": b"\1", "empty": {}}},
    {"PK": "c#1", "SK": "PROFILE", "strings": {"a"}, "longs": {LONG}, "blobs": {b"\2"}},
    {"PK": "c#2", "SK": "PROFILE", **{name: f"in {name}" for name in NAMES}},
]

CUSTOMERS: list[Item] = [
    {"id": name, "name": name.title(), "photo": name.encode(), "is_active": name < "c"}
    for name in ("alice", "bob", "carol", "dan", "erin")
]
ORDERS: list[Item] = [
    {
        "id": f"o{n:02}",
        "customer": chance.choice(CUSTOMERS)["id"],
        "region": chance.choice(["eu", "us west"]),
        "total": Decimal(cents) / 100,
        "quantity": chance.randrange(-3, 13),
        "skus": ["x", "y"][: n % 3],
    }
    for n, cents in enumerate(chance.sample(range(10_000), 30))
]

# Clocks change in New York, in Havana at midnight, and on Lord Howe Island by half an hour.
CHANGES = ["03-08T05:00", "03-08T07:00", "11-01T05:00", "11-01T06:00", "04-04T15:00", "10-03T15:30"]
TIMES = [
    datetime.fromisoformat(f"2026-{change}+00:00") + timedelta(minutes=minutes)
    for change in CHANGES
    for minutes in (-61, -10, 0, 10, 45)
]
TIMES += [datetime(2026, 1, 5, 9, 30, 29, micros, timezone.utc) for micros in (0, 1, 17_000, 250_000, 500_000, 550_000)]
TIMES += [datetime.fromisoformat(f"{time}+00:00") for time in ("1969-12-31T23:59:59.900", "2025-12-31T23:30:00")]
TIMES += [datetime(2026, 3, 9, 4, tzinfo=timezone.utc) + timedelta(microseconds=micros) for micros in (-1, 0)]
MOMENTS = {f"m{n:02}": time for n, time in enumerate(TIMES)}


def with_any_offset(time: datetime) -> str:
    return time.astimezone(timezone(timedelta(minutes=chance.choice([0, 60, -210, 345])))).isoformat()


TABLES: dict[str, list[Item]] = {
    "things": THINGS,
    "shop": SHOP,
    "customers": CUSTOMERS,
    "orders": ORDERS,
    "moments": [{"id": name, "sensor": "s", "t": with_any_offset(time)} for name, time in MOMENTS.items()]
    + [{"id": "timeless", "sensor": "s"}],
}


def attribute(value: object) -> Item:
    match value:
        case None:
            return {"NULL": True}
        case bool():
            return {"BOOL": value}
        case bytes():
            return {"B": base64.b64encode(value).decode()}
        case list():
            return {"L": [attribute(member) for member in value]}
        case dict():
            return {"M": {name: attribute(member) for name, member in value.items()}}
        case set():
            [(tag, member)] = attribute(*value).items()
            return {f"{tag}S": [member]}
    return {"S" if isinstance(value, str) else "N": str(value)}


def write_feed(path: Path) -> None:
    with path.open("w") as feed:
        for table, items in TABLES.items():
            for number, item in enumerate(items):
                image = attribute(item)["M"]
                change = {
                    "Keys": {name: image[name] for name in ("id", "PK", "SK") if name in image},
                    "NewImage": image,
                    "SequenceNumber": str(10**20 + number),
                    "StreamViewType": "NEW_IMAGE",
                }
                stream = f"arn:aws:dynamodb:us-east-1:000000000000:table/{table}/stream/2026-01-01T00:00:00.000"
                print(json.dumps({"eventName": "INSERT", "dynamodb": change, "eventSourceARN": stream}), file=feed)


# Each view's name, and its attribute in Python.
VIEW_NAMES = {
    "a-b": "a_b_",
    "a_b": "a_b",
    "aB": "aB",
    "class": "class_",
    "2026": "view_2026",
    "-": "_",
    "__proto__": "view___proto__",
    "constructor": "constructor",
    "then": "then",
    "self": "self",
}


def views_sql() -> str:
    """views.sql, and views whose names and columns are hard to write in a program."""
    columns = ", ".join('"' + name.replace('"', '""') + '"' for name in NAMES)
    views = [f'CREATE VIEW "{name}" AS SELECT count(*) + {n} AS n FROM shop;' for n, name in enumerate(VIEW_NAMES)]
    views.append(f"CREATE VIEW names AS SELECT {columns} FROM shop WHERE PK = 'c#2' GROUP BY {columns};")
    return Path(__file__).with_name("views.sql").read_text(encoding="utf-8") + "\n".join(views)
