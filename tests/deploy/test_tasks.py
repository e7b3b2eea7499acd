"""Backfills and audits that run in the function."""

import gzip
import json
from pathlib import Path

import boto3
from harness import (
    ROOT,
    App,
    Json,
    assert_eventually,
    create_table,
    fire,
    forget_earlier_changes,
    json_lines,
    metrics,
    shop_app,
    write_changes,
)

CORPUS = ROOT / "tests/corpus"
TOTAL = "CREATE VIEW total AS SELECT count(*) AS n, sum(x) AS x FROM shop WHERE SK = 'ITEM';"


def app_over_items(stack: str, count: int, folder: Path, sql: str = TOTAL) -> App:
    create_table(f"{stack}-source", "PK", "SK")
    with boto3.resource("dynamodb").Table(f"{stack}-source").batch_writer() as batch:
        for number in range(count):
            batch.put_item(Item={"PK": f"item{number}", "SK": "ITEM", "x": 2})
    forget_earlier_changes(f"{stack}-source")
    (folder / "views.sql").write_text(sql)
    return shop_app(stack, f"{stack}-source", folder / "views.sql")


def status(app: App) -> Json:
    [line] = json.loads(app.cli("status", "--json"))["projections"]
    return dict(line)


def corpus_lines(path: str) -> list[Json]:
    return json_lines(gzip.decompress((CORPUS / "shop-small" / path).read_bytes()).decode())


def test_a_deploy_fills_a_join_while_the_table_changes(tmp_path: Path) -> None:
    """DuckDB's answer is for the whole feed, whose last tenth comes while the function backfills."""
    statements = (CORPUS / "shop.sql").read_text().split(";")
    wanted = [text for text in statements if "stored = 'false'" in text or "VIEW revenue_by_tier " in text]
    (tmp_path / "views.sql").write_text(";".join(wanted))
    feed = corpus_lines("feed.jsonl.gz")
    create_table("busy-shop", "PK", "SK")
    write_changes("busy-shop", feed[: len(feed) // 10 * 9])
    forget_earlier_changes("busy-shop")
    app = shop_app("filling", "busy-shop", tmp_path / "views.sql")

    app.deploy("--no-wait")
    write_changes("busy-shop", feed[len(feed) // 10 * 9 :])
    app.deploy()
    assert app.states() == {"revenue_by_tier": "live"}
    expected = sorted(corpus_lines("expected/revenue_by_tier.jsonl.gz"), key=str)
    assert_eventually(lambda: sorted(app.rows("revenue_by_tier"), key=str), expected)


def test_a_backfill_goes_on_from_invocation_to_invocation_with_nobody_waiting(tmp_path: Path) -> None:
    # An item takes over 3 units, so the limit lets one invocation take at most 120 of the items.
    app = app_over_items("slow", 200, tmp_path)
    limits = ("--set", "Timeout=10", "--set", "BackfillMaxUnits=36", "--set", "BackfillSegments=1")
    app.deploy("--no-wait", *limits)
    assert_eventually(lambda: len(metrics(app, "BackfillFailures")) >= 2, expected=True, seconds=60)
    assert status(app)["state"] == "incomplete"
    assert 0 < status(app)["backfilled"] < 200

    def after_a_minute() -> str:
        assert fire(app, "BackfillRule") == "rate(1 minute)"
        return str(status(app)["state"])

    assert_eventually(after_a_minute, "live", seconds=120)
    assert (app.rows("total"), status(app)["backfilled"]) == ([{"n": 200, "x": 400}], None)
    assert set(metrics(app, "BackfillFailures")) == {0}


def test_nothing_calls_a_view_live_behind_a_filter_that_drops_its_changes(tmp_path: Path) -> None:
    app, functions = app_over_items("filtered", 5, tmp_path), boto3.client("lambda")
    app.deploy()
    mapping = app.mappings()["filtered-source"]
    other = json.dumps({"dynamodb": {"Keys": {"SK": {"S": ["OTHER"]}}}})
    functions.update_event_source_mapping(UUID=mapping["UUID"], FilterCriteria={"Filters": [{"Pattern": other}]})
    app.cli("drop", "total", "--yes")
    app.cli("init")

    fire(app, "BackfillRule")
    functions.invoke(FunctionName=app.stack, Payload='{"rowfold": "repair"}')
    assert_eventually(lambda: (1 in metrics(app, "BackfillFailures"), metrics(app, "AuditFailures")), (True, [1]))
    assert (status(app)["state"], status(app)["backfilled"]) == ("incomplete", None)

    functions.update_event_source_mapping(UUID=mapping["UUID"], FilterCriteria=mapping["FilterCriteria"])
    assert_eventually(lambda: fire(app, "BackfillRule") and status(app)["state"], "live")
    assert app.rows("total") == [{"n": 5, "x": 10}]


def test_what_changed_while_the_stream_was_off_is_found_by_the_next_deploy(tmp_path: Path) -> None:
    app, table = app_over_items("gap", 5, tmp_path), boto3.resource("dynamodb").Table("gap-source")
    app.deploy()
    table.update(StreamSpecification={"StreamEnabled": False})
    table.delete_item(Key={"PK": "item0", "SK": "ITEM"})
    table.put_item(Item={"PK": "item1", "SK": "ITEM", "x": 100})
    table.put_item(Item={"PK": "new", "SK": "ITEM", "x": 1000})
    assert "backfill" in app.deploy("--plan").stdout
    app.deploy("--yes")
    assert (app.rows("total"), status(app)["state"]) == ([{"n": 5, "x": 1106}], "live")


def test_another_queues_messages_are_not_acknowledged(shop: App) -> None:
    message = {
        "eventSource": "aws:sqs",
        "eventSourceARN": "arn:aws:sqs:us-east-1:000000000000:orders",
        "attributes": {"ApproximateReceiveCount": "2"},
        "body": "an order",
    }
    reply = boto3.client("lambda").invoke(FunctionName=shop.stack, Payload=json.dumps({"Records": [message]}))
    assert "FunctionError" in reply
    assert b"not the function's queue" in reply["Payload"].read()


def test_a_deploy_names_the_view_that_poison_holds_up(tmp_path: Path) -> None:
    app = app_over_items("poisoned", 3, tmp_path, "CREATE VIEW copies AS SELECT PK, note, note AS again FROM shop;")
    # The row would be larger than DynamoDB allows.
    item = {"PK": "large", "SK": "ITEM", "note": "x" * 300_000}
    boto3.resource("dynamodb").Table("poisoned-source").put_item(Item=item)
    forget_earlier_changes("poisoned-source")
    assert "an item that always fails holds up `copies`" in app.deploy(status=1).stderr
    assert_eventually(lambda: 1 in metrics(app, "BackfillFailures"), expected=True)

    # One that comes by the stream halts its shard, and is delivered until it can be parked.
    boto3.resource("dynamodb").Table("poisoned-source").put_item(Item=item | {"PK": "later"})
    assert_eventually(lambda: metrics(app, "Failed").count(1) > 1, expected=True)

    app.deploy("--on-poison", "park")
    assert_eventually(lambda: (len(app.rows("copies")), status(app)["parked"], status(app)["halted"]), (3, 2, 0))


def test_scheduled_audits_report_drift_and_mend_it(tmp_path: Path) -> None:
    app = app_over_items("audited", 5, tmp_path)
    app.deploy("--set", "AuditSchedule=rate(1 day)", "--set", "Timeout=20")
    alarms = boto3.client("cloudwatch").describe_alarms(AlarmNamePrefix=app.stack)["MetricAlarms"]
    assert {alarm["MetricName"] for alarm in alarms if alarm["Namespace"] == "rowfold"} >= {"Drift", "AuditFailures"}

    def audit() -> int:
        earlier = len(metrics(app, "Drift"))
        assert fire(app, "AuditRule") == "rate(1 day)"
        assert_eventually(lambda: len(metrics(app, "Drift")), earlier + 1, seconds=60)
        return metrics(app, "Drift")[-1]

    assert audit() == 0
    rows = boto3.resource("dynamodb").Table(app.stack)
    [row] = rows.scan()["Items"]
    rows.put_item(Item={**row, "n": 99})
    assert (audit(), app.rows("total")) == (1, [{"n": 99, "x": 10}])

    app.deploy("--set", "Audit=repair")
    assert (audit(), app.rows("total")) == (1, [{"n": 5, "x": 10}])
    assert audit() == 0


def test_a_mapping_that_another_tool_has_made_anew_has_the_views_backfilled(tmp_path: Path) -> None:
    app, functions = app_over_items("remapped", 3, tmp_path), boto3.client("lambda")
    app.deploy()
    old = app.mappings()["remapped-source"]
    functions.delete_event_source_mapping(UUID=old["UUID"])
    kept = ("EventSourceArn", "FunctionResponseTypes", "DestinationConfig", "FilterCriteria")
    new = {name: old[name] for name in kept}
    made = functions.create_event_source_mapping(FunctionName=app.stack, StartingPosition="TRIM_HORIZON", **new)
    assert made["UUID"] != old["UUID"]
    boto3.client("sqs").set_queue_attributes(
        QueueUrl=boto3.client("sqs").get_queue_url(QueueName="remapped-tasks.fifo")["QueueUrl"],
        Attributes={"DelaySeconds": "600"},
    )
    fire(app, "BackfillRule")
    assert "no mapping" in status(app)["reason"]


def test_a_replacement_whose_filter_is_narrower_leaves_the_old_rows_standing_and_says_so(tmp_path: Path) -> None:
    app = app_over_items("narrowed", 3, tmp_path, TOTAL.replace("SK = 'ITEM'", "starts_with(SK, 'I')"))
    app.deploy()
    (tmp_path / "views.sql").write_text(TOTAL.replace("CREATE", "CREATE OR REPLACE").replace("(x)", "(x * 10)"))
    changes = json.loads(app.deploy("--plan", "--json").stdout)["changes"]
    [note] = [change["note"] for change in changes if (change["action"], change["kind"]) == ("replace", "view")]
    assert "stand still" in note

    app.deploy("--set", "AutoBackfill=false")
    boto3.resource("dynamodb").Table("narrowed-source").put_item(Item={"PK": "new", "SK": "ITEM", "x": 2})
    assert_eventually(lambda: sum(metrics(app, "Applied")), 1)
    assert (app.rows("total"), app.states()) == ([{"n": 3, "x": 6}], {"total": "incomplete"})
    app.deploy("--set", "AutoBackfill=true")
    assert (app.rows("total"), app.states()) == ([{"n": 4, "x": 80}], {"total": "live"})
