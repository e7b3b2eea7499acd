"""Reads the rows of rowfold views from DynamoDB."""

import contextlib
import hashlib
import itertools
import re
import typing
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from typing import Any, Generic, Literal, Protocol, TypeAlias, TypeVar
from zoneinfo import ZoneInfo

_Row = TypeVar("_Row")
_Key = TypeVar("_Key")
_Query = TypeVar("_Query")
_Partition = TypeVar("_Partition")
_Bound_co = TypeVar("_Bound_co", covariant=True)


@dataclass(frozen=True)
class Range(Generic[_Bound_co]):
    """From one value up to another, which is left out. Either may be missing."""

    from_: _Bound_co | None = None
    to: _Bound_co | None = None


# What a column can hold. A set is read as a list.
Value: TypeAlias = bool | int | Decimal | str | bytes | list["Value"] | dict[str, "Value"] | None
Numeric: TypeAlias = int | float | Decimal
# A date, a datetime, or text such as `2026-01`, `2026-01-05` or `2026-01-05T09:30:00+01:00`.
Time: TypeAlias = date | str
Scalar: TypeAlias = bool | Numeric | str | bytes
# The values of an item's key, in order.
Several: TypeAlias = Scalar | Sequence[Scalar | None] | None
SeveralOrRange: TypeAlias = Scalar | Range[Scalar] | Sequence[Scalar | Range[Scalar] | None] | None


class Client(Protocol):
    """What `boto3.client("dynamodb")` gives."""

    def get_item(self, *args: Any, **kwargs: Any) -> Any: ...

    def query(self, *args: Any, **kwargs: Any) -> Any: ...


@dataclass(frozen=True)
class Page(Generic[_Row]):
    rows: list[_Row]
    # It is set only if more rows follow.
    cursor: str | None


class ReadError(ValueError):
    """A read that cannot be made as it was asked for."""


class View(Generic[_Row, _Key, _Query]):
    def __init__(self, client: Client, table: str, shape: "_Shape") -> None:
        if hasattr(getattr(client, "meta", None), "client"):
            raise ReadError('the reader takes boto3.client("dynamodb"), and not a resource or a Table')
        self._client, self._table, self._shape = client, table, shape

    def get(self, key: _Key, *, consistent: bool = False) -> _Row | None:
        """The row with this key, if there is one."""
        place = _locate(self._shape, key, "get")
        stored = {"pk": {"S": place.pk}, "sk": {"S": _shorten("#".join(place.sort) or "#", 1024)}}
        answer = self._client.get_item(TableName=self._table, Key=stored, ConsistentRead=consistent)
        return typing.cast(_Row | None, _decode_row(self._shape, answer.get("Item", {})))

    def query(
        self,
        where: _Query,
        *,
        descending: bool = False,
        limit: int | None = None,
        cursor: str | None = None,
        consistent: bool = False,
    ) -> Page[_Row]:
        """Rows of one partition, in the order of their keys. The last part that is given may be a `Range`."""
        return self._page(_find_span(self._shape, where), descending, limit, cursor, consistent)

    def iterate(
        self,
        where: _Query,
        *,
        descending: bool = False,
        limit: int | None = None,
        cursor: str | None = None,
        consistent: bool = False,
    ) -> Iterator[_Row]:
        """The same rows as `query` gives, fetched as they are needed."""
        _check_limit(limit)
        found = self._read(_find_span(self._shape, where), descending, limit, cursor, consistent)
        return (row for _, row in itertools.islice(found, limit))

    def _page(
        self, span: "_Span", descending: bool, limit: int | None, cursor: str | None, consistent: bool
    ) -> Page[_Row]:
        _check_limit(limit)
        rows: list[_Row] = []
        last = ""
        # One more row shows whether there is another page.
        for sk, row in self._read(span, descending, limit and limit + 1, cursor, consistent):
            if len(rows) == limit:
                return Page(rows, _make_cursor(span, descending, last))
            rows.append(row)
            last = sk
        return Page(rows, None)

    def _read(
        self, span: "_Span", descending: bool, limit: int | None, cursor: str | None, consistent: bool
    ) -> Iterator[tuple[str, _Row]]:
        condition = " AND sk BETWEEN :low AND :high" if span.high else " AND sk >= :low" if span.low else ""
        values = {":pk": span.pk, ":low": span.low, ":high": span.high}
        request: dict[str, object] = {
            "TableName": self._table,
            "KeyConditionExpression": f"pk = :pk{condition}",
            "ExpressionAttributeValues": {name: {"S": text} for name, text in values.items() if text},
            "ScanIndexForward": not descending,
            "ConsistentRead": consistent,
        }
        if cursor is not None:
            request["ExclusiveStartKey"] = {"pk": {"S": span.pk}, "sk": {"S": _read_cursor(span, descending, cursor)}}
        while True:
            if limit:
                request["Limit"] = min(limit, 2**31 - 1)
                # Records that are not rows count towards DynamoDB's limit, so each request asks for twice as many.
                limit *= 2
            answer = self._client.query(**request)
            for item in answer["Items"]:
                sk, row = item["sk"]["S"], _decode_row(self._shape, item)
                if row is not None and (span.holds is None or span.holds(sk)):
                    yield sk, typing.cast(_Row, row)
            if "LastEvaluatedKey" not in answer:
                return
            request["ExclusiveStartKey"] = answer["LastEvaluatedKey"]


class RankedView(View[_Row, _Key, _Query]):
    def top(self, limit: int, *, cursor: str | None = None, consistent: bool = False) -> Page[_Row]:
        """The first rows by the view's `ORDER BY`."""
        return self._page(_Span(f"{self._shape.name}:top"), False, limit, cursor, consistent)


class PartitionRankedView(View[_Row, _Key, _Query], Generic[_Row, _Key, _Query, _Partition]):
    def top(
        self, limit: int, partition: _Partition, *, cursor: str | None = None, consistent: bool = False
    ) -> Page[_Row]:
        """The first rows of one partition by the view's `ORDER BY`."""
        name, pk = self._shape.name, _locate(self._shape, partition, "top").pk
        span = _Span(_shorten(f"{name}:top{pk.removeprefix(name)}", 2048))
        return self._page(span, False, limit, cursor, consistent)


def _check_limit(limit: object) -> None:
    if limit is not None and not (isinstance(limit, int) and limit > 0):
        raise ReadError(f"a limit is a whole number from 1, not {limit!r}")


# Keys


@dataclass(frozen=True)
class _Fixed:
    width: int
    origin: int


@dataclass(frozen=True)
class _Calendar:
    unit: str
    zone: str


@dataclass(frozen=True)
class _Part:
    name: str
    kind: Literal["string", "number", "integer", "boolean", "binary", "time", "microseconds", "any", "several"]
    nullable: bool
    buckets: _Fixed | _Calendar | None = None


@dataclass(frozen=True)
class _Shape:
    name: str
    columns: list[str]
    key: list[_Part]
    # How many of the key's values make up `pk`.
    partition: int


@dataclass(frozen=True)
class _Place:
    pk: str
    sort: list[str]
    ranged: tuple[_Part, Range[object]] | None
    is_whole: bool


@dataclass(frozen=True)
class _Span:
    """The records of a partition from `low` to `high`, of which `holds` may leave some out."""

    pk: str
    low: str = ""
    high: str = ""
    holds: Callable[[str], bool] | None = None


# Only about this many bytes of an overlong `sk` are stored as they are.
_LONGEST_BOUND = 880


def _locate(shape: _Shape, where: object, read: Literal["get", "query", "top"]) -> _Place:
    """Checks the parts that a read gives, and encodes them."""

    def refuse(cause: str) -> ReadError:
        names = ", ".join(f"`{part.name}`" for part in shape.key)
        return ReadError(f"{shape.name}: {cause}; its key has {names or 'no parts'}")

    if not isinstance(where, Mapping):
        raise refuse(f"a key is a dict of named parts, not {where!r}")
    for name in where:
        if all(part.name != name for part in shape.key):
            raise refuse(f"`{name}` is not a part of the key")

    encoded: list[str] = []
    missing: _Part | None = None
    ranged: tuple[_Part, Range[object]] | None = None
    for part in shape.key:
        if part.name not in where:
            missing = missing or part
            continue
        if missing:
            raise refuse(f"`{missing.name}` is missing, and comes before `{part.name}`")
        value = where[part.name]
        for one in value if part.kind == "several" and isinstance(value, list | tuple) else [value]:
            in_sk = len(encoded) >= shape.partition
            if ranged:
                raise refuse(f"nothing can follow the range of `{ranged[0].name}`")
            if in_sk and read == "top":
                raise refuse(f"top takes only the partition, and `{part.name}` goes beyond it")
            if not isinstance(one, Range):
                with _about(shape, part):
                    encoded.append(_encode_part(part, one, in_sk))
            elif not in_sk:
                raise refuse(f"`{part.name}` picks the partition, so it takes a value and not a range")
            elif read == "get":
                raise refuse(f"get takes a value for `{part.name}`, and only a query takes a range")
            else:
                ranged = part, one
    if missing and read == "get":
        raise refuse(f"`{missing.name}` is missing, and get needs the whole key")
    if len(encoded) < shape.partition:
        raise refuse(f"`{missing.name}` is missing, and picks the partition" if missing else "too few values are given")
    pk = _shorten("#".join([shape.name, *encoded[: shape.partition]]), 2048)
    is_whole = not missing and not ranged and all(part.kind != "several" for part in shape.key)
    return _Place(pk, encoded[shape.partition :], ranged, is_whole)


@contextlib.contextmanager
def _about(shape: _Shape, part: _Part) -> Iterator[None]:
    """Says in an error which view and part it is about. Only a time can overflow."""
    try:
        yield
    except (ReadError, OverflowError) as error:
        raise ReadError(f"{shape.name}: `{part.name}`: {error}") from None


def _find_span(shape: _Shape, where: object) -> _Span:
    place = _locate(shape, where, "query")
    leading = "#".join(place.sort)
    if place.is_whole and leading:
        sk = _shorten(leading, 1024)
        return _Span(place.pk, sk, sk)
    # `#` comes between parts, and whatever else can follow a part sorts after `$`.
    span = _Span(place.pk, leading, leading and f"{leading}$")
    if place.ranged:
        with _about(shape, place.ranged[0]):
            span = _narrow(span, place.sort, *place.ranged)
    if max(len(span.low.encode()), len(span.high.encode())) > _LONGEST_BOUND:
        raise ReadError(f"{shape.name}: a query cannot go by more than {_LONGEST_BOUND} bytes of a sort key; use get")
    return span


def _narrow(span: _Span, leading: list[str], part: _Part, ends: Range[object]) -> _Span:
    """Narrows the span of the leading parts to a range of the next."""
    if ends.from_ is None and ends.to is None:
        return span
    prefix = "".join(f"{text}#" for text in leading)
    empty = "the range is empty, since `to` is left out and is not after `from_`"

    if part.kind == "time":
        since = None if ends.from_ is None else _bucket_start(part, _parse_time(part, ends.from_))
        until = None if ends.to is None else _parse_time(part, ends.to)
        if since is not None and until is not None and since >= until:
            raise ReadError(empty)

        # As text, times sort only to the second. So this reads whole seconds, and then compares the times.
        def holds(sk: str) -> bool:
            time = _parse_time(part, sk.split("#")[len(leading)])
            return (since is None or since <= time) and (until is None or time < until)

        low = "0" if since is None else _whole_seconds(since)
        high = ":" if until is None else _whole_seconds(until) + ("~" if until % _SECOND else "")
        return _Span(span.pk, prefix + low, prefix + high, holds)

    start, end = ("" if bound is None else _encode_part(part, bound, True) for bound in (ends.from_, ends.to))
    least, beyond = _extent(start or end)
    if end and _extent(end)[0] != least:
        raise ReadError("the ends of a range must have the same type")
    if end and (start or least) >= end:
        raise ReadError(empty)
    high = prefix + (end or beyond) if end or beyond else span.high
    return _Span(span.pk, prefix + (start or least), high, lambda sk: sk != high)


def _extent(encoded: str) -> tuple[str, str]:
    """What the encoded values of this one's type lie between. Strings come last."""
    if encoded.startswith("!"):
        return ("!x", "!y") if encoded.startswith("!x") else ("!false", "!u")
    return ("$", "%") if encoded.startswith("$") else ("%", "")


def _encode_part(part: _Part, value: object, in_sk: bool) -> str:
    def takes(*kinds: str) -> bool:
        return part.kind in (*kinds, "any", "several")

    if value is None:
        if part.nullable or part.kind == "several":
            return "!"
        raise ReadError("it is never null")
    if part.kind == "time":
        return _spell_time(part, _bucket_start(part, _parse_time(part, value)))
    if part.kind == "microseconds":
        return _encode_number(Decimal(_parse_time(part, value)), in_sk)
    if isinstance(value, bool) and takes("boolean"):
        return "!true" if value else "!false"
    if isinstance(value, bytes | bytearray) and takes("binary"):
        return f"!x{value.hex()}"
    if isinstance(value, str) and takes("string"):
        if re.search(r"[\ud800-\udfff]", value):
            raise ReadError("the string has half of a surrogate pair")
        return re.sub(r"[\x00-%]", lambda char: f"%{ord(char[0]):02X}", value) or "%"
    if isinstance(value, int | float | Decimal) and not isinstance(value, bool) and takes("number", "integer"):
        number = Decimal(str(value) if isinstance(value, float) else value)
        if not number.is_finite():
            raise ReadError(f"{value} is not a finite number")
        if part.kind != "integer" or number == number.to_integral_value():
            return _encode_number(number, in_sk)
    wanted = "a string, number, boolean or binary value" if takes() else f"a value of the type {part.kind}"
    raise ReadError(f"expected {wanted}, found {value!r}")


def _encode_number(number: Decimal, in_sk: bool) -> str:
    if not number:
        return "$350" if in_sk else "$0"
    # The number is 0.`digits` times ten to the `magnitude`.
    digits, magnitude = "".join(map(str, number.as_tuple().digits)).rstrip("0"), number.adjusted() + 1
    if len(digits) > 38 or not -129 <= magnitude <= 126:
        raise ReadError(f"{number} does not fit DynamoDB, whose numbers have 38 digits and lie from 1E-130 to 1E+126")
    if not in_sk:
        text = f"${number:f}"
        return text.rstrip("0").rstrip(".") if "." in text else text
    if number > 0:
        return f"${500 + magnitude}.{digits}"
    return f"${200 - magnitude:03}.{''.join(str(9 - int(digit)) for digit in digits)}~"


def _shorten(key: str, limit: int) -> str:
    data = key.encode()
    return key if len(data) <= limit else f"{data[:900].decode(errors='ignore')}%%{hashlib.sha256(data).hexdigest()}"


def _make_cursor(span: _Span, descending: bool, sk: str) -> str:
    """A cursor is the last row's `sk`, after a checksum that ties it to its query."""
    query = "\n".join([span.pk, span.low, span.high, "down" if descending else "up", sk])
    return hashlib.sha256(query.encode()).hexdigest()[:8] + sk.encode().hex()


def _read_cursor(span: _Span, descending: bool, cursor: str) -> str:
    with contextlib.suppress(ValueError):
        sk = bytes.fromhex(cursor[8:]).decode()
        if cursor == _make_cursor(span, descending, sk):
            return sk
    raise ReadError("the cursor does not come from this query")


# Times, as microseconds since 1970. A local time is counted as if it were in UTC.

_SECOND = 1_000_000
_DAY = 86_400 * _SECOND
_MICROSECOND = timedelta(microseconds=1)
_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
_TIME = re.compile(
    r"(\d{4})(?:-(\d\d)(?:-(\d\d)(?:[T ](\d\d):(\d\d)(?::(\d\d)(?:\.(\d+))?)?(Z|[-+]\d\d(?::?[0-5]\d)?)?)?)?)?",
    re.ASCII,
)


def _parse_time(part: _Part, value: object) -> int:
    if isinstance(value, datetime) and value.utcoffset() is not None:
        return _from_datetime(value)
    text = value.isoformat() if isinstance(value, date) else value
    refusal = ReadError(f"expected a date or text like 2026-01-05 or 2026-01-05T09:30:00Z, found {value!r}")
    if not isinstance(text, str) or not (match := _TIME.fullmatch(text.upper())):
        raise refusal
    *fields, fraction, offset = match.groups("")
    year, month, day, hour, minute, second = (
        int(field or default) for field, default in zip(fields, (0, 1, 1, 0, 0, 0), strict=True)
    )
    try:
        local = _from_datetime(datetime(year, month, day, hour, minute, second, tzinfo=timezone.utc))
    except ValueError:
        raise refusal from None
    local += int(fraction.ljust(6, "0")[:6])
    if offset:
        hours, minutes = divmod(int(offset[1:].replace(":", "").ljust(4, "0")), 100)
        return local - (hours * 60 + minutes) * 60 * (-_SECOND if offset[0] == "-" else _SECOND)
    return _from_local(local, part.buckets.zone) if isinstance(part.buckets, _Calendar) else local


def _offset_at(time: int, zone: str) -> int:
    # UTC needs no database of zones, which Windows lacks.
    if zone == "UTC":
        return 0
    # A `datetime` cannot go past the first and last days of its calendar, on which no clocks change.
    time = min(max(time, -719_160 * _DAY), 2_932_894 * _DAY)
    return (_to_datetime(time).astimezone(ZoneInfo(zone)).utcoffset() or timedelta()) // _MICROSECOND


def _from_local(local: int, zone: str) -> int:
    """A local time that occurs twice is the first, and one that is skipped moves forward with the clocks."""
    before, after = _offset_at(local - _DAY, zone), _offset_at(local + _DAY, zone)
    return local - next((offset for offset in (before, after) if _offset_at(local - offset, zone) == offset), before)


def _bucket_start(part: _Part, time: int) -> int:
    if part.buckets is None:
        return time
    if isinstance(part.buckets, _Fixed):
        return time - (time - part.buckets.origin) % part.buckets.width
    unit, zone = part.buckets.unit, part.buckets.zone
    offset = _offset_at(time, zone)
    local = time + offset
    if width := {"second": _SECOND, "minute": 60 * _SECOND, "hour": 3600 * _SECOND}.get(unit):
        local -= local % width
        return local - offset if _offset_at(local - offset, zone) == offset else _from_local(local, zone)
    day = _to_datetime(local - local % _DAY)
    if months := {"month": 1, "quarter": 3, "year": 12}.get(unit):
        day = day.replace(month=day.month - (day.month - 1) % months, day=1)
    if unit == "week":
        day -= timedelta(days=day.weekday())
    return _from_local(_from_datetime(day), zone)


def _spell_time(part: _Part, time: int) -> str:
    """A fixed bucket's start has as many places as any of them needs. Other times have no trailing zeros."""
    fraction = f"{time % _SECOND:06}"
    if isinstance(part.buckets, _Fixed):
        width, origin = part.buckets.width, part.buckets.origin
        fraction = fraction[: 6 if width % 1000 or origin % 1000 else 3 if width % _SECOND or origin % _SECOND else 0]
    else:
        fraction = fraction.rstrip("0")
    return f"{_whole_seconds(time)}{fraction and '.'}{fraction}Z"


def _whole_seconds(time: int) -> str:
    return _to_datetime(time).isoformat()[:19]


def _to_datetime(time: int) -> datetime:
    return _EPOCH + time * _MICROSECOND


def _from_datetime(moment: datetime) -> int:
    return (moment - _EPOCH) // _MICROSECOND


# Rows

_ESCAPED = "_rowfold_column_"


def _decode_row(shape: _Shape, item: Mapping[str, Any]) -> dict[str, Value] | None:
    """A record with no columns is not a row."""
    if int(item.get("_rowfold_format", {}).get("N", 1)) > 1:
        raise ReadError(f"{shape.name}: a newer rowfold wrote this row; run `rowfold types` again with that one")
    stored = {
        name.removeprefix(_ESCAPED): _decode(value)
        for name, value in item.items()
        if name.startswith(_ESCAPED) or not (name in ("pk", "sk") or name.startswith("_rowfold"))
    }
    # A column whose name starts like this only serves the view's ORDER BY.
    shown = {name: value for name, value in stored.items() if not name.startswith("_rowfold ")}
    return {**dict.fromkeys(shape.columns), **shown} if stored else None


def _decode(value: Mapping[str, Any]) -> Value:
    [(tag, content)] = value.items()
    if tag == "N":
        number = Decimal(content)
        return int(number) if number == number.to_integral_value() else number
    if tag == "M":
        return {name: _decode(member) for name, member in content.items()}
    if tag == "L":
        return [_decode(member) for member in content]
    if tag in ("SS", "NS", "BS"):
        return [_decode({tag[0]: member}) for member in content]
    return None if tag == "NULL" else typing.cast(Value, content)
