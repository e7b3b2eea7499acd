"""The CDK construct, installed from its built packages into an empty folder."""

import json
import os
import platform
import re
import shutil
import subprocess
import sys
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import boto3
import pytest
import yaml
from harness import ROOT, App, Json, assert_eventually, create_table, run, shop_app
from installing import DIST, npm_install, pip_install
from journey import FIRST, Reader, journey, source_table
from settings import differences, settings_of

pytestmark = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="the debug function must be the one for x86_64"
)

# scripts/test-deploy fetches both.
LIBRARIES = ROOT / "packages/cdk/node_modules"
WHEELS = ROOT / "target/tools/cdk-wheels"
QUIET = {"CDK_DISABLE_CLI_TELEMETRY": "true", "CDK_DISABLE_VERSION_CHECK": "true"}
# As much of a function as `rowfold package` looks at. A whole one takes seconds to zip.
X86_64, ARM64 = (b"\x7fELF".ljust(18, b"\0") + machine for machine in (b"\x3e\0", b"\xb7\0"))

COUNT = "CREATE VIEW n AS SELECT count(*) AS n FROM shop WHERE SK = 'ORDER';"
PUBLISHED = "CREATE VIEW n WITH (publish = '{}') AS SELECT count(*) AS n FROM shop;"
KEEPS_EXPIRED = "CREATE VIEW n WITH (expired = 'keep') AS SELECT count(*) AS n FROM shop;"
TWO_TABLES = COUNT + 'CREATE VIEW m AS SELECT count(*) AS m FROM "a.shop";'
MAPPING = "AWS::Lambda::EventSourceMapping"
START = "Custom::RowfoldStart"


@pytest.fixture(scope="module")
def construct(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A folder with the construct's two packages."""
    folder = tmp_path_factory.mktemp("construct")
    run(*DIST, "--only", "cdk", "--output", folder)
    return folder


@pytest.fixture(scope="module")
def project(dist: Path, construct: Path, tmp_path_factory: pytest.TempPathFactory) -> Path:
    """Has the apps, compiled against the installed construct. Other people's packages are only linked."""
    folder = tmp_path_factory.mktemp("project")
    linked = [LIBRARIES / name for name in ("aws-cdk", "aws-cdk-lib", "constructs", "typescript", "@types/node")]
    npm_install(folder, *dist.glob("*.tgz"), *construct.glob("*.tgz"), *linked)
    shutil.copytree(ROOT / "tests/deploy/cdk", folder, dirs_exist_ok=True)
    (folder / "documented.ts").write_text(documented("ts"))
    options = {"strict": True, "skipLibCheck": True, "module": "node16", "target": "es2022"}
    (folder / "tsconfig.json").write_text(json.dumps({"compilerOptions": options}))
    run(folder / "node_modules/.bin/tsc", "--project", folder)
    return folder


def documented(language: str) -> str:
    """The page's first example in that language."""
    return str(re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs/deploying/cdk.md").read_text(), re.DOTALL)[0])


@pytest.fixture(autouse=True)
def _outside_the_checkout(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    for name, value in (QUIET | {"CDK_HOME": str(tmp_path / "cdk-home")}).items():
        monkeypatch.setenv(name, value)
    Path("bootstrap").write_bytes(X86_64)


@dataclass(frozen=True)
class Synthesizer:
    """Talks to cdk/synthesize.cjs, which says what the code may use."""

    process: subprocess.Popen[str]

    def ask(self, code: str, sql: str) -> Json:
        assert self.process.stdin
        assert self.process.stdout
        Path("views.sql").write_text(sql)
        print(json.dumps({"folder": str(Path.cwd()), "code": code}), file=self.process.stdin, flush=True)
        return dict(json.loads(self.process.stdout.readline()))

    def template(self, code: str, sql: str = COUNT) -> Json:
        reply = self.ask(code, sql)
        assert "error" not in reply, reply["error"]
        return dict(reply["template"])

    def error(self, code: str, sql: str = COUNT) -> str:
        reply = self.ask(code, sql)
        assert "error" in reply, "the synth passed"
        return str(reply["error"])


@pytest.fixture(scope="module")
def synth(project: Path) -> Iterator[Synthesizer]:
    # Each of these would stop the program, if it got them.
    env = os.environ | {"ROWFOLD_ON_POISON": "neither", "ROWFOLD_EVENTS": "nowhere:"}
    command: list[str | Path] = ["node", project / "synthesize.cjs"]
    with subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield Synthesizer(process)


def resources(template: Json, kind: str) -> Json:
    """The properties of each resource of that type, by its logical id."""
    return {name: body["Properties"] for name, body in template["Resources"].items() if body["Type"] == kind}


def function_in(template: Json) -> Json:
    [function] = [one for one in resources(template, "AWS::Lambda::Function").values() if one["Handler"] == "bootstrap"]
    return dict(function)


def stream_mappings(template: Json) -> Json:
    return {name: mapping for name, mapping in resources(template, MAPPING).items() if "StartingPosition" in mapping}


def statements(template: Json) -> Json:
    """The function's, by their Sid."""
    [policy] = resources(template, "AWS::IAM::Role")[function_in(template)["Role"]["Fn::GetAtt"][0]]["Policies"]
    return {statement["Sid"]: statement for statement in policy["PolicyDocument"]["Statement"]}


def zipped(name: str) -> bytes:
    [asset] = Path("cdk.out").glob("asset.*.zip")
    with zipfile.ZipFile(asset) as archive:
        return archive.read(name)


def stream_of(table: str) -> str:
    return boto3.client("dynamodb").describe_table(TableName=table)["Table"]["LatestStreamArn"]


def stack_status(name: str) -> str:
    stacks = boto3.client("cloudformation").list_stacks()["StackSummaries"]
    return next((stack["StackStatus"] for stack in stacks if stack["StackName"] == name), "DELETE_COMPLETE")


def delete_stacks(*names: str) -> None:
    for name in names:
        boto3.client("cloudformation").delete_stack(StackName=name)
    assert_eventually(lambda: set(map(stack_status, names)), {"DELETE_COMPLETE"})


def test_a_cdk_app_fills_follows_and_replaces_a_view_and_leaves_its_store(project: Path, tmp_path: Path) -> None:
    name = "journey-cdk"
    table = source_table(name)
    boto3.client("s3").create_bucket(Bucket=f"{name}-assets")

    def deploy(views: Path, status: int = 0) -> None:
        context = {"name": name, "table": table, "stream": stream_of(table), "bucket": f"{name}-assets"}
        settings = {"app": f"node {project}/app.js", "notices": False, "versionReporting": False}
        Path("cdk.json").write_text(json.dumps(settings | {"context": context | {"sql": str(views)}}))
        run(project / "node_modules/.bin/cdk", "deploy", "--require-approval=never", "--method=direct", status=status)

    journey(deploy, name, tmp_path)

    # The function refuses a changed view under a plain CREATE VIEW, before its narrower filter reaches the mapping.
    stacks, app = boto3.client("cloudformation"), App(name, ())
    before = app.mappings()[table]["FilterCriteria"]
    assert "ORDER#" in str(before)
    earlier = {event["EventId"] for event in stacks.describe_stack_events(StackName=name)["StackEvents"]}
    (tmp_path / "narrower.sql").write_text(FIRST.replace("'ORDER#'", "'ORDER#2'"))
    deploy(tmp_path / "narrower.sql", status=1)
    assert stack_status(name) == "UPDATE_ROLLBACK_COMPLETE"
    events = [
        one for one in stacks.describe_stack_events(StackName=name)["StackEvents"] if one["EventId"] not in earlier
    ]
    assert "a different definition of `revenue`" in str([one for one in events if one["ResourceType"] == START])
    assert MAPPING not in {one["ResourceType"] for one in events}
    assert app.mappings()[table]["FilterCriteria"] == before

    # The old function serves again, even an order that the narrower filter would drop.
    def orders() -> int:
        return sum(int(row["orders"]) for row in Reader(name).scan().values())

    source, count = boto3.resource("dynamodb").Table(table), orders()
    [order] = [item for item in source.scan()["Items"] if item["SK"] == "ORDER#platinum"]
    source.put_item(Item=order | {"SK": "ORDER#late"})
    assert_eventually(orders, count + 1)

    shop_app(f"{name}-twin", table, tmp_path / "views.sql").deploy("--no-wait", "--binary", "bootstrap")
    assert differences(settings_of(f"{name}-twin"), settings_of(name)) == {}

    rows = Reader(name).scan()
    delete_stacks(name, f"{name}-twin")
    assert Reader(name).scan() == rows
    assert boto3.client("dynamodb").scan(TableName=f"{name}-state", Limit=1)["Items"]


def test_every_setting_gives_what_it_gives_to_the_command_line(synth: Synthesizer) -> None:
    name, table = "cdk-set", "cdk-set-source"
    table_key, queue_key = (boto3.client("kms").create_key()["KeyMetadata"]["Arn"] for _ in range(2))
    create_table(table, "PK", "SK")
    encryption: Any = {"Enabled": True, "SSEType": "KMS", "KMSMasterKeyId": table_key}
    boto3.client("dynamodb").update_table(TableName=table, SSESpecification=encryption)
    boto3.client("sqs").create_queue(QueueName=name, Attributes={"KmsMasterKeyId": queue_key})
    bus = boto3.client("events").create_event_bus(Name=name)["EventBusArn"]
    topic = "arn:aws:sns:us-east-1:000000000000:cdk-set"
    sql = PUBLISHED.format(f"sqs:{name}") + PUBLISHED.format(f"eventbridge:{name}").replace("VIEW n", "VIEW m")
    code = f"""
        const {{ seconds }} = cdk.Duration;
        const shop = cdk.aws_dynamodb.Table.fromTableAttributes(stack, "Shop", {{
            tableName: "{table}", tableStreamArn: "{stream_of(table)}",
            encryptionKey: cdk.aws_kms.Key.fromKeyArn(stack, "Key", "{table_key}") }});
        const queue = cdk.aws_sqs.Queue.fromQueueAttributes(stack, "Queue", {{
            queueArn: "arn:aws:sqs:us-east-1:000000000000:{name}", keyArn: "{queue_key}" }});
        views({{
            name: "{name}", tables: {{ shop }}, queues: {{ "{name}": queue }},
            buses: {{ "{name}": cdk.aws_events.EventBus.fromEventBusArn(stack, "Bus", "{bus}") }},
            alarmTopic: cdk.aws_sns.Topic.fromTopicArn(stack, "Topic", "{topic}"),
            onPoison: rowfold.OnPoison.PARK, logLevel: rowfold.LogLevel.WARN, logRetention: 7,
            memorySize: 256, timeout: seconds(61), batchSize: 62, batchingWindow: seconds(3), parallelizationFactor: 2,
            autoBackfill: false, backfillSegments: 5, backfillMaxUnits: 63, backfillDelay: seconds(64),
            auditSchedule: cdk.aws_events.Schedule.rate(cdk.Duration.days(2)), audit: rowfold.Audit.REPAIR,
            iteratorAgeAlarm: seconds(65), jobsOverdueAlarm: seconds(66), vacuumOlderThan: cdk.Duration.days(3) }});"""
    changes = f"""AlarmTopicArn={topic} OnPoison=park LogLevel=warn LogRetentionDays=7 MemorySize=256 Timeout=61
        BatchSize=62 BatchingWindowSeconds=3 ParallelizationFactor=2 AutoBackfill=false BackfillSegments=5
        BackfillMaxUnits=63 BackfillDelaySeconds=64 Audit=repair IteratorAgeAlarmMilliseconds=65000
        JobsOverdueAlarmSeconds=66 VacuumOlderThan=72h""".split()
    template = synth.template(code, sql)
    twin = App(f"{name}-twin", ("--views", "views.sql", "--source", f"shop={table}"))
    twin.deploy("--binary", "bootstrap", "--set=AuditSchedule=rate(2 days)", *(f"--set={one}" for one in changes))

    # This function cannot run, so the deploy must not start it.
    [start] = resources(template, START)
    del template["Resources"][start]
    for body in template["Resources"].values():
        body["DependsOn"] = [other for other in body.get("DependsOn", []) if other != start]
    place = twin.parameters()
    function_in(template)["Code"].update(S3Bucket=place["CodeBucket"], S3Key=place["CodeKey"])
    boto3.client("cloudformation").create_stack(
        StackName=name, TemplateBody=json.dumps(template), Capabilities=["CAPABILITY_IAM"]
    )
    assert_eventually(lambda: stack_status(name), "CREATE_COMPLETE")
    assert differences(settings_of(twin.stack), settings_of(name)) == {}
    # Their functions cannot run, and their rules would go on invoking them.
    delete_stacks(name, twin.stack)


def test_the_documented_apps_give_one_template(
    project: Path, dist: Path, construct: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    venv = tmp_path / "venv"
    links = [f"--find-links={folder}" for folder in (dist, construct, WHEELS)]
    pip_install(venv, "--isolated", "--no-index", "--no-cache-dir", "--no-compile", "--pre", *links, "rowfold-cdk")
    Path("views.sql").write_text(documented("sql"))
    Path("app.py").write_text(documented("python"))
    monkeypatch.setenv("JSII_RUNTIME_PACKAGE_CACHE", "disabled")
    monkeypatch.setenv("CDK_OUTDIR", "cdk.out")

    def synthesize(*command: str | Path) -> Json:
        run(*command)
        return dict(json.loads(Path("cdk.out/Shop.template.json").read_text()))

    # The environment is not activated, so its programs are not on the PATH.
    from_python = synthesize(venv / "bin/python", "app.py")
    assert zipped("bootstrap") == (venv / "share/rowfold/bootstrap-x86_64").read_bytes()
    assert zipped("views.sql").decode() == documented("sql")
    Path("cdk.out/Shop.template.json").unlink()
    assert synthesize("node", project / "documented.js")["Resources"] == from_python["Resources"]


@pytest.mark.parametrize(
    ("code", "sql", "message"),
    [
        ("views()", f"{COUNT}\n\nCREATE VIEW m AS SELECT FROM;", "views.sql: line 3, column"),
        ("views({ sqlFile: '$(x) *.sql' })", COUNT, "cannot read $(x) *.sql"),
        ("views()", TWO_TABLES, "the SQL reads a table `a.shop`, which is not in `tables`"),
        ("views({ tables: { shops: table('T') } })", COUNT, "no view reads a table `shops`; they read `shop`"),
        (
            "views({ tables: { shop: table('T'), more: cdk.aws_dynamodb.Table.fromTableName(stack, 'U', 'u') } })",
            COUNT,
            "no view reads a table `more`",
        ),
        ("const shop = table('T'); views({ tables: { shop, 'a.shop': shop } })", TWO_TABLES, "are one table"),
        ("views({ tables: { shop: table('T', { stream: undefined }) } })", COUNT, "table `shop` has no stream"),
        (
            "views({ tables: { shop: new cdk.aws_dynamodb.TableV2(stack, 'T', keys) } })",
            COUNT,
            "table `shop` has no stream. Give it one of NEW_IMAGE",
        ),
        (
            "views({ tables: { shop: cdk.aws_dynamodb.Table.fromTableName(stack, 'T', 'orders') } })",
            COUNT,
            "table `shop` has no stream. Import it with its tableStreamArn",
        ),
        ("views({ tables: { shop: table('T', { stream: 'KEYS_ONLY' }) } })", COUNT, "KEYS_ONLY, and NEW_IMAGE is"),
        ("views()", KEEPS_EXPIRED, "is NEW_IMAGE, and NEW_AND_OLD_IMAGES is needed"),
        ("views({ keys: { shop: ['status'] } })", COUNT, "`status` is not a key of table `shop`"),
        ("views({ keys: { shops: ['PK'] } })", COUNT, "`keys` has `shops`, which is not in `tables`"),
        ("views()", PUBLISHED.format("sqs:out"), "publishes to `sqs:out`, which is not in `queues`"),
        ("views()", PUBLISHED.format("eventbridge:out"), "`eventbridge:out`, which is not in `buses`"),
        ("views({ queues: { out: new cdk.aws_sqs.Queue(stack, 'Q') } })", COUNT, "must be its queueName"),
        ("views({ buses: { out: new cdk.aws_events.EventBus(stack, 'B') } })", COUNT, "must be its eventBusName"),
        ("views({ postgres: { url: 'postgres://me:hunter2@db/x' } })", COUNT, "`postgres.url` has a password"),
        ("views({ postgres: { url: 'postgres://me:a?hunter2@db/x' } })", COUNT, "`postgres.url` has a password"),
        ("views({ postgres: { url: 'postgres://db:1/x?password=hunter2' } })", COUNT, "`postgres.url` has a password"),
        ("views({ postgres: { url: 'postgres://db/x?password_file=f' } })", COUNT, "could not read the password_file"),
        ("views({ postgres: { url: 'postgres://db/x?sslrootcert=f' } })", COUNT, "as `postgres.rootCertificate`"),
        ("views({ postgres: { url: 'mysql://me:hunter2@db/x' } })", COUNT, "must start with postgres://"),
        ("views({ postgres: { url: 'postgres://db/x' }, existingStore: { name: 'old' } })", COUNT, "not both"),
        ("views({ postgres: { url: 'postgres://db/x' } }).grantRead({})", COUNT, "has no table to grant"),
        ("views().grantRead({}, 'm')", COUNT, "the SQL stores no view `m`, only n"),
        ("views({ batchSize: 0 })", COUNT, "batchSize takes a whole number, from 1 to 10000"),
        ("views({ timeout: cdk.Duration.seconds(9) })", COUNT, "timeout takes a whole number of seconds, from 10"),
        ("views({ vacuumOlderThan: cdk.Duration.days(0) })", COUNT, "vacuumOlderThan takes a whole number of hours"),
        ("views({ vacuumOlderThan: cdk.Duration.minutes(90) })", COUNT, "a whole number of hours, from 1 to 99999"),
        ("views({ program: './absent' })", COUNT, "cannot run ./absent"),
        ("views({ binary: undefined, architecture: cdk.aws_lambda.Architecture.ARM_64 })", COUNT, "bootstrap-arm64"),
    ],
    ids=lambda value: re.sub(r"\W+", "-", value)[:24],
)
def test_a_mistake_stops_the_synth(code: str, sql: str, message: str, synth: Synthesizer) -> None:
    error = synth.error(code, sql)
    assert message in error
    assert "hunter2" not in error


@pytest.mark.parametrize(
    ("table", "is_filtered"),
    [
        ("table('T')", True),
        ("new cdk.aws_dynamodb.TableV2(stack, 'T', { ...keys, dynamoStream: 'NEW_AND_OLD_IMAGES' })", True),
        ("cdk.aws_dynamodb.Table.fromTableAttributes(stack, 'T', { tableName: 't', tableStreamArn: 's' })", False),
    ],
    ids=["Table", "TableV2", "imported"],
)
def test_a_mapping_filters_on_the_keys_that_cdk_knows(table: str, is_filtered: bool, synth: Synthesizer) -> None:
    [mapping] = stream_mappings(synth.template(f"views({{ tables: {{ shop: {table} }} }})")).values()
    filters = {"Filters": [{"Pattern": '{"dynamodb":{"Keys":{"SK":{"S":["ORDER"]}}}}'}]}
    assert mapping["FilterCriteria"] == (filters if is_filtered else {})
    assert mapping["MetricsConfig"] == {"Metrics": ["EventCount"]}


def test_a_mappings_id_follows_from_its_name_in_the_sql_alone(synth: Synthesizer) -> None:
    alone = stream_mappings(synth.template("views()"))
    both = stream_mappings(synth.template("views({ tables: { 'a.shop': table('A'), shop: table('B') } })", TWO_TABLES))
    # Deployed stacks hold this id, and a change would replace their mappings.
    assert list(alone) == ["ViewsStreamMappingshop67643797"]
    assert len(both) == 2
    assert both["ViewsStreamMappingshop67643797"]["EventSourceArn"]["Fn::GetAtt"][0].startswith("B")


def test_every_mapping_waits_for_a_start_that_follows_the_code_and_the_settings(synth: Synthesizer) -> None:
    template = synth.template("views()")
    [start] = resources(template, START)
    assert [start in template["Resources"][name]["DependsOn"] for name in resources(template, MAPPING)] == [True, True]
    for code, sql in [
        ("views()", COUNT.replace("ORDER", "PROFILE")),
        ("views({ memorySize: 256 })", COUNT),
        ("views().handler.addEnvironment('A', 'b')", COUNT),
    ]:
        assert resources(synth.template(code, sql), START) != resources(template, START)

    [role] = [role for name, role in resources(template, "AWS::IAM::Role").items() if "Starter" in name]
    function = {"Fn::GetAtt": [resources(template, START)[start]["FunctionName"]["Ref"], "Arn"]}
    assert "ManagedPolicyArns" not in role
    assert [policy["PolicyDocument"]["Statement"] for policy in role["Policies"]] == [
        [{"Effect": "Allow", "Action": "lambda:InvokeFunction", "Resource": function}]
    ]


def test_only_the_store_and_the_failure_bucket_outlive_the_stack(synth: Synthesizer) -> None:
    made = [body for name, body in synth.template("views()")["Resources"].items() if name.startswith("Views")]
    kept = [body for body in made if body.get("DeletionPolicy", "Delete") != "Delete"]
    assert sorted(body["Type"] for body in kept) == ["AWS::DynamoDB::Table"] * 2 + ["AWS::S3::Bucket"]
    # A first deploy that fails must not leave tables whose names the next one needs.
    assert {(body["DeletionPolicy"], body["UpdateReplacePolicy"]) for body in kept} == {
        ("RetainExceptOnCreate", "Retain")
    }


def test_a_reader_gets_the_rows_alone_or_only_some_views(synth: Synthesizer) -> None:
    code = """
        const role = (id) => new cdk.aws_iam.Role(stack, id, { assumedBy: new cdk.aws_iam.AccountRootPrincipal() });
        const made = views();
        made.grantRead(role("All"));
        made.grantRead(role("One"), "n");"""
    template = synth.template(code)
    [rows] = [name for name in resources(template, "AWS::DynamoDB::Table") if "RowsTable" in name]
    actions = ["dynamodb:GetItem", "dynamodb:BatchGetItem", "dynamodb:Query"]
    read = {"Effect": "Allow", "Action": actions, "Resource": {"Fn::GetAtt": [rows, "Arn"]}}
    keys = {"ForAllValues:StringLike": {"dynamodb:LeadingKeys": ["n", "n#*", "n:top", "n:top#*"]}}
    policies = resources(template, "AWS::IAM::Policy")
    assert {name[:3]: policy["PolicyDocument"]["Statement"] for name, policy in policies.items()} == {
        "All": [read],
        "One": [read | {"Condition": keys}],
    }


def test_an_existing_store_is_used_with_its_key_and_not_owned(synth: Synthesizer) -> None:
    key = "arn:aws:kms:us-east-1:000000000000:key/store"
    code = f"""
        const encryptionKey = cdk.aws_kms.Key.fromKeyArn(stack, "Key", "{key}");
        views({{ existingStore: {{ name: "kept", encryptionKey }} }}).grantRead(new cdk.aws_iam.User(stack, "U"));"""
    template = synth.template(code)
    assert [name[:4] for name in resources(template, "AWS::DynamoDB::Table")] == ["Shop"]
    assert function_in(template)["Environment"]["Variables"]["ROWFOLD_STORE"] == "dynamodb://kept"
    assert re.findall(r"table/([\w-]+)", str(statements(template)["Store"])) == ["kept", "kept-state"]
    assert statements(template)["TableKeys"]["Resource"] == key
    [reader] = resources(template, "AWS::IAM::Policy").values()
    assert {"Action": "kms:Decrypt", "Resource": key}.items() < reader["PolicyDocument"]["Statement"][0].items()


def test_a_target_that_no_view_uses_any_more_keeps_its_sweep(synth: Synthesizer) -> None:
    def sweeps(template: Json) -> bool:
        return "sweep" in str(resources(template, "AWS::Events::Rule"))

    assert not sweeps(synth.template("views()"))
    template = synth.template("views({ queues: { out: new cdk.aws_sqs.Queue(stack, 'Q', { queueName: 'out' }) } })")
    assert sweeps(template)
    assert "Sinks" in statements(template)


def test_a_vacuum_brings_the_sweep_and_needs_no_more_rights(synth: Synthesizer) -> None:
    plain = synth.template("views()")
    assert "ROWFOLD_VACUUM_OLDER_THAN" not in function_in(plain)["Environment"]["Variables"]
    template = synth.template("views({ vacuumOlderThan: cdk.Duration.days(7), autoBackfill: false })")
    assert function_in(template)["Environment"]["Variables"]["ROWFOLD_VACUUM_OLDER_THAN"] == "168h"
    [rule] = resources(template, "AWS::Events::Rule").values()
    assert json.loads(rule["Targets"][0]["Input"]) == {"rowfold": "sweep"}
    assert statements(template) == statements(plain)


def test_a_postgres_store_gets_its_secret_certificate_and_network(synth: Synthesizer) -> None:
    Path("certificates").mkdir()
    Path("certificates/the roots.pem").write_text("roots")
    Path("bootstrap").write_bytes(ARM64)
    code = """
        const vpc = new cdk.aws_ec2.Vpc(stack, "Vpc");
        const encryptionKey = new cdk.aws_kms.Key(stack, "Key");
        const secret = new cdk.aws_secretsmanager.Secret(stack, "Secret", { encryptionKey });
        const host = new cdk.CfnParameter(stack, "Host").valueAsString;
        const url = `postgres://me@${host}:5432/shop?sslmode=verify-full`;
        const securityGroups = [new cdk.aws_ec2.SecurityGroup(stack, "Group", { vpc })];
        views({ postgres: { url, secret, rootCertificate: "certificates/the roots.pem" }, vpc, securityGroups });"""
    template = synth.template(code)
    function, allowed = function_in(template), statements(template)
    [secret], [key], [group] = (
        resources(template, f"AWS::{kind}") for kind in ("SecretsManager::Secret", "KMS::Key", "EC2::SecurityGroup")
    )
    url = ["postgres://me@", {"Ref": "Host"}, ":5432/shop?sslmode=verify-full&sslrootcert=the%20roots.pem"]
    assert function["Environment"]["Variables"]["ROWFOLD_STORE"] == {"Fn::Join": ["", url]}
    assert zipped("the roots.pem") == b"roots"
    assert function["Environment"]["Variables"]["ROWFOLD_PASSWORD_SECRET"] == {"Ref": secret}
    assert function["Architectures"] == ["arm64"]
    assert function["VpcConfig"]["SecurityGroupIds"] == [{"Fn::GetAtt": [group, "GroupId"]}]
    assert ["Private" in subnet["Ref"] for subnet in function["VpcConfig"]["SubnetIds"]] == [True, True]
    assert [name[:4] for name in resources(template, "AWS::DynamoDB::Table")] == ["Shop"]
    assert "Store" not in allowed

    reference = yaml.safe_load((ROOT / "infra/template.yaml").read_text())["Resources"]["Role"]["Properties"]
    choices = [one["Fn::If"][1] for one in reference["Policies"][0]["PolicyDocument"]["Statement"] if "Fn::If" in one]
    optional = {choice.get("Sid"): choice for choice in choices}
    assert allowed["Network"] == optional["Network"]
    assert allowed["Secret"] == optional["Secret"] | {"Resource": {"Ref": secret}}
    own = {"Action": "kms:Decrypt", "Resource": {"Fn::GetAtt": [key, "Arn"]}}
    assert allowed["SecretKey"] == optional["SecretKey"] | own

    Path("template.json").write_text(json.dumps(template))
    # W3005 is a DependsOn that a Ref makes needless, which CDK adds by itself.
    run("cfn-lint", "--template", "template.json", "--ignore-checks", "W3005")


def test_a_secret_that_is_imported_by_name_is_granted_whatever_its_arn_ends_in(synth: Synthesizer) -> None:
    secret = "cdk.aws_secretsmanager.Secret.fromSecretNameV2(stack, 'Secret', 'shop-passwd')"
    template = synth.template(f"views({{ postgres: {{ url: 'postgres://me@db/shop', secret: {secret} }} }})")
    assert function_in(template)["Environment"]["Variables"]["ROWFOLD_PASSWORD_SECRET"] == "shop-passwd"
    assert statements(template)["Secret"]["Resource"]["Fn::Join"][1][-1] == ":secret:shop-passwd-??????"
