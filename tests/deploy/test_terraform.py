"""The Terraform module, as OpenTofu runs it from the installed packages."""

import json
import re
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import boto3
import pytest
import yaml
from cluster import Cluster, private_cluster
from harness import BINARIES, ROOT, App, Json, assert_eventually, create_table, forget_earlier_changes, run, shop_app
from journey import journey, source_table
from settings import NO_FUNCTION, SETTINGS_ONLY, differences, settings_of
from tofu import Project, tofu

MODULE = ROOT / "packages/terraform"
PARAMETERS = yaml.safe_load((ROOT / "infra/template.yaml").read_text())["Parameters"]
ARN = "arn:aws:{}:us-east-1:000000000000:{}"

ORDERS = "CREATE VIEW orders AS SELECT count(*) AS n FROM shop WHERE starts_with(SK, 'ORDER#');"
PUBLISHING = """
    CREATE VIEW to_queue WITH (publish = 'sqs:tofu-out') AS SELECT count(*) AS n FROM shop WHERE SK = 'PROFILE';
    CREATE VIEW to_bus WITH (publish = 'eventbridge:tofu-out') AS SELECT count(*) AS n FROM owners;
"""
# Each differs from its default. BackfillDelaySeconds is 0 in every test.
TUNED: Json = {
    "AlarmTopicArn": ARN.format("sns", "pager"),
    "Audit": "repair",
    "AuditSchedule": "rate(1 day)",
    "AutoBackfill": False,
    "BackfillMaxUnits": 77,
    "BackfillSegments": 3,
    "BatchSize": 50,
    "BatchingWindowSeconds": 2,
    "IteratorAgeAlarmMilliseconds": 1234,
    "JobsOverdueAlarmSeconds": 321,
    "LogLevel": "warn",
    "LogRetentionDays": 7,
    "MemorySize": 256,
    "OnPoison": "park",
    "OtherSinkArns": [ARN.format("events", "event-bus/other")],
    "ParallelizationFactor": 4,
    "Timeout": 60,
    "VacuumOlderThan": "7 days",
}
RESOURCES = """
resource "aws_dynamodb_table" "owners" {
  name             = "tofu-owners"
  billing_mode     = "PAY_PER_REQUEST"
  hash_key         = "id"
  stream_enabled   = true
  stream_view_type = "NEW_AND_OLD_IMAGES"
  attribute {
    name = "id"
    type = "S"
  }
}
resource "aws_cloudwatch_event_bus" "out" { name = "tofu-out" }
data "aws_dynamodb_table" "shop" { name = "tofu-shop" }
output "plain" { value = module.tofu-plain }
output "postgres" { value = module.tofu-postgres }
"""


def variable(parameter: str) -> str:
    return re.sub(r"(?<=.)(?=[A-Z])", "_", parameter).lower()


def postgres_url(cluster: Cluster) -> str:
    return f"postgres://tofu@127.0.0.1:{cluster.port}/tofu?sslmode=verify-full&sslrootcert={cluster.certificate.name}"


@pytest.fixture(scope="module", autouse=True)
def installed_tofu() -> None:
    run(ROOT / "scripts/install-tofu")


@pytest.fixture(scope="module")
def cluster() -> Iterator[Cluster]:
    with private_cluster() as cluster:
        cluster.create_database("tofu", "open sesame")
        yield cluster


@pytest.fixture(scope="module")
def applying(from_pypi: Path, cluster: Cluster, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Future[Project]]:
    """Three uses of the wheel's module, applied and planned `again`. Other tests run while the provider waits."""
    folder, kms = tmp_path_factory.mktemp("tofu"), boto3.client("kms")
    table_key, queue_key, secret_key = (kms.create_key()["KeyMetadata"]["Arn"] for _ in range(3))
    create_table("tofu-shop", "PK", "SK")
    boto3.resource("dynamodb").Table("tofu-shop").put_item(Item={"PK": "a", "SK": "ORDER#1"})
    forget_earlier_changes("tofu-shop")
    (folder / "orders.sql").write_text(ORDERS)
    (folder / "publishing.sql").write_text(PUBLISHING)
    App("tofu-existing", ("--views", folder / "publishing.sql", "--no-publish")).cli("init")
    boto3.client("dynamodb").update_table(
        TableName="tofu-existing", SSESpecification={"Enabled": True, "SSEType": "KMS", "KMSMasterKeyId": table_key}
    )
    boto3.client("sqs").create_queue(QueueName="tofu-out", Attributes={"KmsMasterKeyId": queue_key})
    secret = boto3.client("secretsmanager").create_secret(Name="tofu", SecretString="open sesame", KmsKeyId=secret_key)

    shop = {"shop": "${data.aws_dynamodb_table.shop}"}
    common = {"command": [from_pypi], "views": "orders.sql", "tables": shop, "backfill_delay_seconds": 0}
    project = Project(folder, common | {"source": from_pypi.parents[1] / "share/rowfold/terraform"})
    tuned = {variable(name): value for name, value in TUNED.items()} | {
        "views": "publishing.sql",
        "tables": shop | {"owners": "${aws_dynamodb_table.owners}"},
        "store": "tofu-existing",
        "create_store": False,
        "publish": {
            "sqs:tofu-out": ARN.format("sqs", "tofu-out"),
            "eventbridge:tofu-out": "${aws_cloudwatch_event_bus.out.arn}",
        },
        "table_key_arns": [table_key],
        "queue_key_arns": [queue_key],
    }
    postgres = {
        "postgres": {
            "url": postgres_url(cluster),
            "secret_arn": secret["ARN"],
            "secret_key_arn": secret_key,
            "root_certificate": cluster.certificate,
        },
        "vpc": {"subnet_ids": ["subnet-0a"], "security_group_ids": ["sg-0b"]},
    }
    project.write({"tofu-plain": {}, "tofu-tuned": tuned, "tofu-postgres": postgres}, RESOURCES)

    def apply() -> Project:
        project.apply()
        tofu(folder, "plan", "-out=again")
        return project

    with ThreadPoolExecutor() as pool:
        yield pool.submit(apply)


@pytest.mark.usefixtures("applying")
def test_opentofu_fills_follows_and_replaces_a_view(from_npm: Path) -> None:
    name, folder = "journey-tofu", from_npm.parents[2] / "infra"
    folder.mkdir()
    project = Project(
        folder, {"source": "../node_modules/rowfold/terraform", "command": ["npx", "--offline", "rowfold"]}
    )

    def deploy(views: Path) -> None:
        arguments = {"views": views.name, "tables": {"shop": "${data.aws_dynamodb_table.shop}"}}
        table = f'data "aws_dynamodb_table" "shop" {{ name = "{source_table(name)}" }}'
        project.write({name: arguments | {"backfill_delay_seconds": 0}}, table)
        project.apply()

    journey(deploy, name, folder)


def test_the_module_is_formatted_and_valid() -> None:
    tofu(MODULE, "fmt", "-check", "-diff")
    report = json.loads(tofu(MODULE, "validate", "-json"))
    assert [one["summary"] for one in report["diagnostics"] if "development overrides" not in one["summary"]] == []


def test_every_setting_of_the_template_is_a_variable_with_the_same_default() -> None:
    refusal = run(BINARIES / "rowfold", "deploy", "any", "--set", "Unknown=1", status=2).stderr
    settable = refusal.splitlines()[0].partition("it takes ")[2].split(", ")
    assert set(settable) == {*TUNED, "BackfillDelaySeconds"}
    variables = json.loads(tofu(MODULE, "show", "-json", "-module=."))["root_module"]["variables"]
    assert {name: as_parameter(variables[variable(name)].get("default")) for name in settable} == {
        name: str(PARAMETERS[name]["Default"]) for name in settable
    }


def as_parameter(value: object) -> str:
    if isinstance(value, list):
        return ",".join(value)
    return "" if value is None else value if isinstance(value, str) else json.dumps(value)


def faulty(folder: Path) -> Project:
    table = {"name": "t", "arn": "arn", "stream_arn": ARN.format("dynamodb", "table/t/stream/1"), "hash_key": "PK"}
    (folder / "orders.sql").write_text(ORDERS)
    common = {"command": [BINARIES / "rowfold"], "binary": NO_FUNCTION, "views": "orders.sql"}
    return Project(folder, common | {"source": MODULE, "tables": {"shop": table}})


def assert_errors(errors: list[str], expected: list[str]) -> None:
    """One error for each of the expected texts, and no other."""
    found = [next((text for text in expected if text in error), error) for error in errors]
    assert sorted(found) == sorted(expected)


def test_a_plan_says_what_is_wrong_with_the_sql_or_the_tables(tmp_path: Path) -> None:
    project = faulty(tmp_path)
    table = project.common["tables"]["shop"]
    files = {
        "bad.sql": f"{ORDERS}\n\nCREATE VIEW b AS SELECT count(*) FROM shop WHERE ORDER BY 1;",
        "two.sql": f"{ORDERS} CREATE VIEW b AS SELECT count(*) AS n FROM owners;",
        "publishing.sql": PUBLISHING,
        "kept.sql": "CREATE VIEW n WITH (expired = 'keep') AS SELECT count(*) AS n FROM kept;",
    }
    for name, sql in files.items():
        (tmp_path / name).write_text(sql)
    create_table("tofu-streamless", "PK", "SK", None)
    queue = {"sqs:tofu-out": ARN.format("sqs", "tofu-out")}
    cases: dict[str, Json] = {
        "bad.sql: line 3": {"views": "bad.sql"},
        "cannot read absent; $(file).sql": {"views": "absent; $(file).sql"},
        "The views read `owners`, which `tables` lacks": {"views": "two.sql"},
        "no view reads a table `shpo`; they read `shop`": {"tables": {"shpo": table}},
        "Table `shop` has no stream": {"tables": {"shop": "${data.aws_dynamodb_table.streamless}"}},
        "`shop` must be NEW_IMAGE or NEW_AND_OLD": {"tables": {"shop": table | {"stream_view_type": "KEYS_ONLY"}}},
        "`kept` must be NEW_AND_OLD": {
            "views": "kept.sql",
            "tables": {"kept": table | {"stream_view_type": "NEW_IMAGE"}},
        },
        "The views publish to `eventbridge:tofu-out`, which `publish` lacks": {
            "views": "publishing.sql",
            "tables": {"shop": table, "owners": table},
            "publish": queue,
        },
        "Leave it out with postgres": {
            "store": "rows",
            "postgres": {"url": "postgres://127.0.0.1", "secret_arn": "arn"},
        },
    }
    # The SQL is checked even if its table is still to be created.
    cases["bad.sql: line 3"]["tables"] = {"shop": "${aws_dynamodb_table.owners}"}
    resources = RESOURCES.partition('resource "aws_cloudwatch_event_bus"')[0]
    resources += 'data "aws_dynamodb_table" "streamless" { name = "tofu-streamless" }'
    project.write({f"case-{number}": case for number, case in enumerate(cases.values())}, resources)
    assert_errors(project.errors("plan"), list(cases))


def test_a_plan_refuses_the_values_that_deploy_refuses(tmp_path: Path) -> None:
    def postgres(url: str, **more: str) -> Json:
        return {"postgres": {"url": url, "secret_arn": ARN.format("secretsmanager", "secret:db"), **more}}

    cases = [
        ("The url has a password", postgres("postgres://app:hunter2@127.0.0.1/shop")),
        ("The url has a password", postgres("postgres://app@127.0.0.1/shop?password=hunter2")),
        ("Expected a url such as", postgres("127.0.0.1:5432")),
        ("cannot read this machine's", postgres("postgres://app@127.0.0.1/shop?password_file=token")),
        ("just its file name", postgres("postgres://app@127.0.0.1/shop?sslrootcert=roots.pem")),
        ("just its file name", postgres("postgres://app@127.0.0.1/shop", root_certificate="roots.pem")),
        ("needs a subnet and a security group", {"vpc": {"subnet_ids": ["subnet-0a"], "security_group_ids": []}}),
        ("the ARN of that queue or bus", {"publish": {"sqs:orders": ARN.format("sqs", "another")}}),
        *(("hours, days or weeks", {"vacuum_older_than": age}) for age in ("7", "0h", "30m", "1 month", "7 dyas")),
    ]
    modules, expected = {f"case-{n}": case for n, (_, case) in enumerate(cases)}, [text for text, _ in cases]
    low, high = modules.setdefault("low", {}), modules.setdefault("high", {})
    for parameter in {*TUNED, "BackfillDelaySeconds"}:
        name, declared = variable(parameter), PARAMETERS[parameter]
        if "MinValue" in declared:
            limits = f"{name} takes a whole number, from {declared['MinValue']}"
            low[name] = declared["MinValue"] - 1
            if "MaxValue" in declared:
                high[name] = declared["MaxValue"] + 1
                expected += [f"{limits} to {declared['MaxValue']}."] * 2
            else:
                expected.append(f"{limits}.")
        elif "AllowedValues" in declared and name != "auto_backfill":
            low[name] = "other"
            expected.append(f"{name} takes one of {', '.join(declared['AllowedValues'])}.")
    project = faulty(tmp_path)
    project.write(modules)
    assert_errors(project.errors("plan"), expected)


def test_a_vacuum_brings_the_sweep(tmp_path: Path) -> None:
    project = faulty(tmp_path)
    project.write({"without": {}, "with": {"vacuum_older_than": "36h", "auto_backfill": False}})
    tofu(tmp_path, "plan", "-out=plan")
    planned = {one["address"] for one in json.loads(tofu(tmp_path, "show", "-json", "plan"))["resource_changes"]}
    assert {address for address in planned if "aws_cloudwatch_event_rule" in address} == {
        'module.with.aws_cloudwatch_event_rule.rule["sweep"]',
        'module.without.aws_cloudwatch_event_rule.rule["backfill"]',
    }


def test_the_defaults_are_those_of_deploy_and_a_difference_would_show(applying: Future[Project]) -> None:
    folder = applying.result().folder
    shop_app("as-plain", "tofu-shop", folder / "orders.sql").deploy(*SETTINGS_ONLY)
    by_module = settings_of("tofu-plain")
    assert differences(settings_of("as-plain"), by_module) == {}

    functions, stack = boto3.client("lambda"), App("as-plain", ())
    more = {"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Action": "s3:*", "Resource": "*"}]}
    boto3.client("iam").put_role_policy(
        RoleName=stack.role().split("/")[-1], PolicyName="more", PolicyDocument=json.dumps(more)
    )
    functions.update_function_configuration(FunctionName=stack.stack, MemorySize=256)
    mapping = stack.mappings()["tofu-shop"]
    functions.update_event_source_mapping(UUID=mapping["UUID"], FilterCriteria={"Filters": [{"Pattern": '{"a": [1]}'}]})
    boto3.client("logs").put_retention_policy(logGroupName="/aws/lambda/as-plain", retentionInDays=7)
    assert differences(settings_of("as-plain"), by_module).keys() == {
        "role / may / s3:* on *",
        "function / MemorySize",
        f"mappings / {mapping['EventSourceArn']} / filters",
        "logs / retentionInDays",
    }


def test_tuned_values_audits_publishing_and_keys_are_those_of_deploy(applying: Future[Project]) -> None:
    folder = applying.result().folder
    sources = ("--source", "shop=tofu-shop", "--source", "owners=tofu-owners")
    settings = [f"--set={name}={as_parameter(value)}" for name, value in TUNED.items()]
    App("as-tuned", ("--views", folder / "publishing.sql", *sources)).deploy(
        "--store", "dynamodb://tofu-existing", *settings, *SETTINGS_ONLY
    )
    assert differences(settings_of("as-tuned"), settings_of("tofu-tuned")) == {}


def test_a_postgres_store_is_filled_over_tls_and_set_up_as_by_deploy(
    applying: Future[Project], cluster: Cluster, monkeypatch: pytest.MonkeyPatch
) -> None:
    project = applying.result()
    assert_eventually(lambda: cluster.sql("SELECT n FROM rowfold.orders", "tofu"), ["1"])
    network = boto3.client("lambda").get_function_configuration(FunctionName="tofu-postgres")["VpcConfig"]
    assert (network["SubnetIds"], network["SecurityGroupIds"]) == (["subnet-0a"], ["sg-0b"])
    outputs = project.outputs()["postgres"]
    assert (outputs["store"], outputs["reader_policy"]) == (postgres_url(cluster), None)

    monkeypatch.chdir(cluster.certificate.parent)
    monkeypatch.setenv("ROWFOLD_PASSWORD_SECRET", "tofu")
    reference = shop_app("as-postgres", "tofu-shop", project.folder / "orders.sql")
    reference.deploy(
        "--store", postgres_url(cluster), "--subnets", "subnet-0a", "--security-groups", "sg-0b", *SETTINGS_ONLY
    )
    assert differences(settings_of("as-postgres"), settings_of("tofu-postgres")) == {}


def test_a_reader_is_granted_the_rows_and_nothing_else(applying: Future[Project]) -> None:
    outputs = applying.result().outputs()["plain"]
    rows = boto3.client("dynamodb").describe_table(TableName=outputs["rows_table"])["Table"]["TableArn"]
    actions = ["dynamodb:GetItem", "dynamodb:BatchGetItem", "dynamodb:Query"]
    assert json.loads(outputs["reader_policy"])["Statement"] == [
        {"Effect": "Allow", "Action": actions, "Resource": rows}
    ]


def test_a_second_plan_adds_only_the_metrics_that_ministack_forgets(applying: Future[Project]) -> None:
    folder = applying.result().folder
    changes = [one["change"] for one in json.loads(tofu(folder, "show", "-json", "again"))["resource_changes"]]
    assert [
        {name: value for name, value in change["after"].items() if value != change["before"][name]}
        for change in changes
        if change["actions"] != ["no-op"]
    ] == [{"metrics_config": [{"metrics": ["EventCount"]}]}] * 4


def test_neither_a_changed_view_nor_a_destroy_costs_the_rows(applying: Future[Project]) -> None:
    project, views = applying.result(), applying.result().folder / "orders.sql"
    app = shop_app("tofu-plain", "tofu-shop", views)
    assert_eventually(lambda: app.rows("orders"), [{"n": 1}])

    before = app.mappings()["tofu-shop"]["FilterCriteria"]
    assert "ORDER#" in str(before)
    views.write_text(ORDERS.replace("'ORDER#'", "'ORDER#2'"))
    [error] = project.errors("apply", "-auto-approve", "-refresh=false", "-target=module.tofu-plain")
    assert "a different definition of `orders`" in error
    assert app.mappings()["tofu-shop"]["FilterCriteria"] == before

    # The provider waits for two minutes to see a queue go, so this leaves the queue out.
    errors = project.errors(
        "destroy", "-auto-approve", "-refresh=false", "-target=module.tofu-plain.aws_dynamodb_table.store"
    )
    assert_errors(errors, ["protected against deletion"] * 2)
    views.write_text(ORDERS)
    assert app.rows("orders") == [{"n": 1}]
