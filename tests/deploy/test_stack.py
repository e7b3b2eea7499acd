"""The stack that `rowfold deploy` makes, and how it changes."""

import json
from pathlib import Path
from typing import Any

import boto3
import yaml
from harness import (
    BINARIES,
    ROOT,
    App,
    Json,
    assert_eventually,
    create_table,
    replicate,
    run,
    shop_app,
    stand_in,
    sweep,
)
from samtranslator.translator.transform import transform

ORDERS = "CREATE VIEW orders AS SELECT count(*) AS n FROM shop WHERE starts_with(SK, 'ORDER#');"


def lint(template: Json, path: Path, *options: str) -> None:
    """cfn-lint sees much more in a template that SAM has expanded."""
    expand: Any = transform
    path.write_text(json.dumps(expand(template, {}, None)))
    run("cfn-lint", "--template", path, *options)


def deployed_template(app: App) -> Json:
    body: Any = boto3.client("cloudformation").get_template(StackName=app.stack, TemplateStage="Original")
    return dict(json.loads(json.dumps(body["TemplateBody"])))


def test_the_template_is_valid_as_written_and_as_deployed(shop: App, tmp_path: Path) -> None:
    lint(yaml.safe_load((ROOT / "infra/template.yaml").read_text()), tmp_path / "written.json")
    # W2001 is an unused parameter: `deploy` writes the mapping's numbers in place of their Refs.
    lint(deployed_template(shop), tmp_path / "deployed.json", "--ignore-checks", "W2001")


def test_the_mapping_gives_up_no_record_unseen(shop: App) -> None:
    mapping = shop.mappings()["prod-Shop"]
    assert mapping["FunctionResponseTypes"] == ["ReportBatchItemFailures"]
    assert mapping["StartingPosition"] == "TRIM_HORIZON"
    assert mapping["BisectBatchOnFunctionError"] is True
    assert mapping["MaximumRetryAttempts"] == -1
    assert 0 < mapping["MaximumRecordAgeInSeconds"] < 24 * 3600
    assert mapping["DestinationConfig"]["OnFailure"]["Destination"].startswith("arn:aws:s3:::")
    assert json.loads(shop.cli("check", "--json", "--function", shop.stack))["problems"] == []


def test_check_names_a_mapping_that_ignores_partial_failures(shop: App) -> None:
    functions, mapping = boto3.client("lambda"), shop.mappings()["prod-Shop"]["UUID"]
    functions.update_event_source_mapping(UUID=mapping, FunctionResponseTypes=[])
    try:
        [problem] = json.loads(shop.cli("check", "--json", "--function", shop.stack, status=1))["problems"]
        assert "ReportBatchItemFailures" in problem
    finally:
        functions.update_event_source_mapping(UUID=mapping, FunctionResponseTypes=["ReportBatchItemFailures"])


def test_alarms_and_dashboard_watch_metrics_that_the_function_emits(shop: App) -> None:
    cloudwatch, logs = boto3.client("cloudwatch"), boto3.client("logs")
    alarms = cloudwatch.describe_alarms(AlarmNamePrefix=shop.stack)["MetricAlarms"]
    assert {alarm["MetricName"] for alarm in alarms} >= {"IteratorAge", "Errors", "Failed", "Parked"}
    watched = {
        (alarm["Namespace"], alarm["MetricName"], dimension["Name"], dimension["Value"])
        for alarm in alarms
        for dimension in alarm["Dimensions"]
    }
    assert shop.mappings()["prod-Shop"]["UUID"] in {value for *_, value in watched}
    dashboard = json.loads(cloudwatch.get_dashboard(DashboardName=f"{shop.stack}-us-east-1")["DashboardBody"])
    watched |= {tuple(metric) for widget in dashboard["widgets"] for metric in widget["properties"]["metrics"]}

    def emitted() -> set[tuple[str, ...]]:
        events = logs.filter_log_events(logGroupName=f"/aws/lambda/{shop.stack}")["events"]
        lines = [json.loads(line) for event in events for line in event["message"].splitlines() if '"_aws"' in line]
        return {
            (directive["Namespace"], metric["Name"], dimension, line[dimension])
            for line in lines
            for directive in line["_aws"]["CloudWatchMetrics"]
            for [dimension] in directive["Dimensions"]
            for metric in directive["Metrics"]
        }

    boto3.resource("dynamodb").Table("prod-Shop").put_item(
        Item={"PK": "CUSTOMER#eve", "SK": "PROFILE", "type": "Customer"}
    )
    # A stack with no backfill to do reports nothing of one. test_tasks.py has those metrics.
    of_tasks = {("rowfold", "BackfillFailures", "FunctionName", shop.stack)}
    assert of_tasks <= watched
    assert_eventually(emitted, {metric for metric in watched if metric[0] == "rowfold"} - of_tasks)


def test_a_stopped_mapping_and_a_rejected_item_each_raise_an_alarm(tmp_path: Path) -> None:
    views = tmp_path / "views.sql"
    views.write_text(f"{ORDERS} CREATE VIEW others AS SELECT count(*) AS n FROM watched_too;")
    create_table("watched", "PK", "SK")
    create_table("watched_too", "PK", "SK")
    topic = "arn:aws:sns:us-east-1:000000000000:pager"
    app = shop_app("alarming", "watched", views)
    app.deploy("--set", f"AlarmTopicArn={topic}")
    alarms = boto3.client("cloudwatch").describe_alarms(AlarmNamePrefix=app.stack)["MetricAlarms"]
    assert {tuple(alarm["AlarmActions"]) for alarm in alarms} == {(topic,)}

    def conditions(metric: str) -> list[tuple[object, ...]]:
        fields = ("Namespace", "Statistic", "ComparisonOperator", "Threshold", "TreatMissingData")
        return sorted(
            (dimension["Name"], dimension["Value"], *map(alarm.get, fields))
            for alarm in alarms
            if alarm["MetricName"] == metric
            for dimension in alarm["Dimensions"]
        )

    # An idle table is polled too, and reports 0. So the alarm counts the reports, and not the records.
    mappings = sorted(mapping["UUID"] for mapping in app.mappings().values())
    assert len(mappings) == 2
    assert conditions("PolledEventCount") == [
        ("EventSourceMappingUUID", mapping, "AWS/Lambda", "SampleCount", "LessThanThreshold", 1, "breaching")
        for mapping in mappings
    ]
    assert [
        resource["Properties"]["MetricsConfig"]
        for name, resource in deployed_template(app)["Resources"].items()
        if resource["Type"] == "AWS::Lambda::EventSourceMapping" and name != "TaskMapping"
    ] == [{"Metrics": ["EventCount"]}] * 2
    assert conditions("Rejected") == [
        ("FunctionName", app.stack, "rowfold", "Sum", "GreaterThanThreshold", 0, "notBreaching")
    ]


def test_the_role_may_describe_its_tables_and_read_the_store_in_a_transaction() -> None:
    events = ("--events", "dynamodb://described-events")
    run(BINARIES / "accounts-cli", "init", "--store", "memory:", *events)
    app = App("described", events, package="accounts", program="accounts-cli")
    app.deploy()

    def allowed(table: str) -> set[str]:
        return {action for entry in app.statements() if f"table/{table}'" in repr(entry) for action in entry["Action"]}

    # IAM authorizes each part of a TransactGetItems as a GetItem.
    assert allowed("described") & allowed("described-state") >= {"dynamodb:DescribeTable", "dynamodb:GetItem"}
    assert allowed("described-events") == {"dynamodb:DescribeTable", "dynamodb:Query", "dynamodb:Scan"}


def sweep_and_job_resources(app: App) -> set[str]:
    resources = boto3.client("cloudformation").describe_stack_resources(StackName=app.stack)["StackResources"]
    names = {resource["LogicalResourceId"] for resource in resources}
    return {name for name in names if "Sweep" in name or "Jobs" in name}


def test_a_stack_with_no_jobs_has_the_sweep_only_while_a_view_needs_it(tmp_path: Path) -> None:
    views = tmp_path / "views.sql"
    groups = "CREATE VIEW sizes AS SELECT PK, count(*) AS n FROM shop GROUP BY PK;"
    join = "CREATE VIEW named AS SELECT s.SK, o.name FROM shop s JOIN owners o ON o.PK = s.PK;"
    create_table("swept", "PK", "SK")
    create_table("owners", "PK", "SK")
    app = shop_app("sweeping", "swept", views)

    views.write_text(groups)
    app.deploy()
    assert sweep_and_job_resources(app) == set()

    views.write_text(groups + join)
    app.deploy("--yes")
    assert sweep_and_job_resources(app) == {"Sweep", "SweepPermission"}
    statements = {entry["Sid"]: entry for entry in app.statements() if "Sid" in entry}
    assert statements.keys() == {
        "Store",
        "SourceTables",
        "Streams",
        "ListStreams",
        "ListMappings",
        "Tasks",
        "Failures",
        "Logs",
    }
    assert [arn.split("/")[1] for arn in statements["SourceTables"]["Resource"]] == ["owners", "swept"]
    sweep(app)

    views.write_text(groups)
    app.deploy()
    assert sweep_and_job_resources(app) == set()


def test_a_vacuum_brings_the_sweep_and_runs_under_the_role_with_no_backfill(tmp_path: Path) -> None:
    views = tmp_path / "views.sql"
    views.write_text(ORDERS)
    create_table("vacuumed", "PK", "SK")
    app = shop_app("vacuuming", "vacuumed", views)

    def age() -> str | None:
        function = boto3.client("lambda").get_function_configuration(FunctionName=app.stack)
        return function["Environment"]["Variables"].get("ROWFOLD_VACUUM_OLDER_THAN")

    def has_vacuumed() -> bool:
        """A vacuum leaves this record once it has ended."""
        items = boto3.resource("dynamodb").Table(f"{app.stack}-state").scan()["Items"]
        return any((item["pk"], item["sk"]) == ("vacuum", "#") for item in items)

    app.deploy("--yes", "--set", "AutoBackfill=false", "--set", "VacuumOlderThan=7 days")
    assert (age(), sweep_and_job_resources(app)) == ("7 days", {"Sweep", "SweepPermission"})
    sweep(app)
    assert_eventually(has_vacuumed, True)

    for bad in ("7", "0h", "30m", "1 month", "7 dyas"):
        assert "VacuumOlderThan" in app.deploy("--set", f"VacuumOlderThan={bad}", status=2).stderr
    assert age() == "7 days"

    app.deploy("--set", "VacuumOlderThan=")
    assert (age(), sweep_and_job_resources(app)) == (None, set())


def test_the_template_deployed_by_hand_has_the_sweep(shop: App) -> None:
    create_table("by-hand", "PK", "SK")
    table = boto3.client("dynamodb").describe_table(TableName="by-hand")["Table"]
    parameters = {name: shop.parameters()[name] for name in ("CodeBucket", "CodeKey", "Architecture")}
    parameters |= {"Store": "by-hand-views", "Sources": "shop=by-hand"}
    parameters |= {"StreamArns": table["LatestStreamArn"], "SourceTableArns": table["TableArn"]}
    stacks, app = boto3.client("cloudformation"), App("by-hand-views", ())
    stacks.create_stack(
        StackName=app.stack,
        TemplateBody=(ROOT / "infra/template.yaml").read_text(),
        Parameters=[{"ParameterKey": name, "ParameterValue": value} for name, value in parameters.items()],
        Capabilities=["CAPABILITY_IAM", "CAPABILITY_AUTO_EXPAND"],
    )
    try:
        stacks.get_waiter("stack_create_complete").wait(StackName=app.stack, WaiterConfig={"Delay": 1})
        assert sweep_and_job_resources(app) == {"Sweep", "SweepPermission"}
    finally:
        # ministack keeps this mapping's numbers as text, which no SDK can parse in a listing.
        stacks.delete_stack(StackName=app.stack)
        stacks.get_waiter("stack_delete_complete").wait(StackName=app.stack, WaiterConfig={"Delay": 1})


def test_a_global_table_can_be_a_source(tmp_path: Path) -> None:
    views = tmp_path / "views.sql"
    views.write_text(ORDERS)
    create_table("worldwide", "PK", "SK", "NEW_AND_OLD_IMAGES")
    replicate("worldwide")
    app = shop_app("regional", "worldwide", views)
    app.deploy()
    boto3.resource("dynamodb").Table("worldwide").put_item(Item={"PK": "a", "SK": "ORDER#1"})
    assert_eventually(lambda: app.rows("orders"), [{"n": 1}])


def test_the_role_cannot_write_to_a_source_table(shop: App) -> None:
    statements = shop.statements()
    on_source = {action for entry in statements if "prod-Shop" in str(entry["Resource"]) for action in entry["Action"]}
    reads = {"DescribeTable", "Scan", "BatchGetItem", "DescribeStream", "GetRecords", "GetShardIterator"}
    assert on_source == {f"dynamodb:{action}" for action in reads}
    assert [entry["Action"] for entry in statements if entry["Resource"] == "*"] == [
        "dynamodb:ListStreams",
        "lambda:ListEventSourceMappings",
    ]


def test_a_stack_grows_and_its_store_outlives_it(tmp_path: Path) -> None:
    views = tmp_path / "views.sql"
    views.write_text(ORDERS)
    create_table("growing", "PK", "SK")
    create_table("added", "PK", "SK")
    table, app = boto3.resource("dynamodb").Table("growing"), shop_app("growing-views", "growing", views)
    app.deploy("--on-poison", "park", "--set", "BatchSize=50")
    first = app.mappings()["growing"]
    [reported] = json.loads(app.cli("check", "--json"))["tables"]
    assert first["FilterCriteria"] == reported["filter"]
    table.put_item(Item={"PK": "a", "SK": "PROFILE"})
    table.put_item(Item={"PK": "a", "SK": "ORDER#1"})
    assert_eventually(lambda: app.rows("orders"), [{"n": 1}])

    # One new view needs what the filter dropped. The other reads a table that sorts before the first.
    views.write_text(f"""{ORDERS}
        CREATE VIEW everything AS SELECT count(*) AS n FROM shop;
        CREATE VIEW others AS SELECT count(*) AS n FROM added;""")
    App(app.stack, ("--views", views)).deploy("--yes")
    second = app.mappings()["growing"]
    assert (second["UUID"], second["BatchSize"]) == (first["UUID"], 50)
    assert (app.parameters()["OnPoison"], app.parameters()["Sources"]) == ("park", "shop=growing")
    table.put_item(Item={"PK": "b", "SK": "PROFILE"})
    boto3.resource("dynamodb").Table("added").put_item(Item={"PK": "a", "SK": "a"})
    assert_eventually(lambda: app.rows("everything") + app.rows("others"), [{"n": 3}, {"n": 1}])

    assert "--yes" in run(BINARIES / "rowfold", "destroy", app.stack, status=2).stderr
    assert app.mappings().keys() == {"growing", "added"}
    run(BINARIES / "rowfold", "destroy", app.stack, "--yes")
    assert "no stack `growing-views`" in run(BINARIES / "rowfold", "destroy", app.stack, "--yes", status=2).stderr
    assert app.rows("everything") == [{"n": 3}]

    # The new mapping delivers the whole stream again.
    app.deploy()
    assert app.parameters()["CreateStore"] == "false"
    table.put_item(Item={"PK": "b", "SK": "ORDER#2"})
    assert_eventually(lambda: app.rows("everything") + app.rows("orders"), [{"n": 4}, {"n": 2}])

    # A fold with a row layout would leave this in the registry.
    state = boto3.resource("dynamodb").Table("growing-views-state")
    registry: Any = state.get_item(Key={"pk": "registry", "sk": "#"})["Item"]
    marked = {**registry["_rowfold_projections"]["orders"], "is_in_own_table": True}
    state.put_item(Item={**registry, "_rowfold_projections": {"orders": marked}})
    refused = run(BINARIES / "rowfold", "destroy", app.stack, "--yes", "--delete-rows", status=2)
    assert "is your own table" in refused.stderr
    state.put_item(Item=registry)

    run(BINARIES / "rowfold", "destroy", app.stack, "--yes", "--delete-rows")
    assert [name for name in boto3.client("dynamodb").list_tables()["TableNames"] if "growing" in name] == ["growing"]


def test_a_stack_that_fails_to_be_created_says_why_and_what_to_do() -> None:
    create_table("fine", "PK", "SK")
    # Lambda takes code only from a bucket in its own region.
    far_away = boto3.client("s3", region_name="eu-west-1")
    far_away.create_bucket(Bucket="far-away", CreateBucketConfiguration={"LocationConstraint": "eu-west-1"})
    app = shop_app("failing", "fine")
    assert "must be in us-east-1" in app.deploy("--bucket", "far-away", status=1).stderr

    # With an S3 that takes the upload, it is CloudFormation that fails.
    with stand_in("S3", [(200, "")]):
        assert "Function: CREATE_FAILED" in app.deploy("--bucket", "far-away", status=1).stderr
    assert "rowfold destroy failing" in app.deploy(status=2).stderr
    run(BINARIES / "rowfold", "destroy", "failing", "--yes")
    app.deploy(script="scripts/deploy")
