"""What a deployed function has, in a form that is the same whichever tool deployed it and whatever it named things.

    assert differences(settings_of("by-deploy"), settings_of("by-another-tool")) == {}

Both must be over the same source tables, queues and keys. ministack keeps neither a mapping's MetricsConfig nor the
VpcConfig of a function in a stack, so a test must find those in what the tool sends.
"""

import json
import shutil
from collections.abc import Iterator
from typing import Any

import boto3
import yaml
from harness import Json

# Any executable will do where the function need not run, and a small one is zipped in no time.
NO_FUNCTION = str(shutil.which("true"))
SETTINGS_ONLY = ("--binary", NO_FUNCTION, "--no-wait")

FUNCTION = ("Runtime", "Handler", "Architectures", "MemorySize", "Timeout")
MAPPING = ("State", "BatchSize", "MaximumBatchingWindowInSeconds", "FunctionResponseTypes")
STREAM_MAPPING = (
    *MAPPING,
    "StartingPosition",
    "BisectBatchOnFunctionError",
    "MaximumRetryAttempts",
    "MaximumRecordAgeInSeconds",
    "ParallelizationFactor",
    "DestinationConfig",
)
QUEUE = ("FifoQueue", "DelaySeconds", "VisibilityTimeout", "MessageRetentionPeriod", "RedrivePolicy", "KmsMasterKeyId")
ALARM = (
    "AlarmDescription",
    "ActionsEnabled",
    "AlarmActions",
    "OKActions",
    "Statistic",
    "Period",
    "EvaluationPeriods",
    "ComparisonOperator",
    "Threshold",
    "TreatMissingData",
)


def client(service: Any) -> Any:
    return boto3.client(service)


def pick(source: Json, fields: tuple[str, ...]) -> Json:
    """An empty list says no more than a missing one."""
    return {field: source[field] for field in fields if source.get(field) not in (None, [])}


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def flatten(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from flatten(inner, f"{path} / {key}" if path else key)
    else:
        yield path, value


def declared(physical_id: str) -> Json | None:
    """A resource's properties in its stack's template, if it has a stack. ministack ignores a lifecycle there."""
    stacks = client("cloudformation")
    for page in stacks.get_paginator("describe_stacks").paginate():
        for name in (stack["StackId"] for stack in page["Stacks"]):
            for resource in stacks.describe_stack_resources(StackName=name)["StackResources"]:
                if resource.get("PhysicalResourceId") == physical_id:
                    body = stacks.get_template(StackName=name, TemplateStage="Original")["TemplateBody"]
                    template = yaml.safe_load(body) if isinstance(body, str) else body
                    return dict(template["Resources"][resource["LogicalResourceId"]].get("Properties", {}))
    return None


class Deployed:
    """Finds each part by following the function's own references, as AWS would."""

    def __init__(self, name: str) -> None:
        self.function: Json = client("lambda").get_function_configuration(FunctionName=name)
        self.environment: Json = self.function["Environment"]["Variables"]
        self.mappings: list[Json] = client("lambda").list_event_source_mappings(FunctionName=name)[
            "EventSourceMappings"
        ]
        # What stands for each name that a tool may choose. The readers of the parts add to it.
        self.aliases = {name: "<function>", self.function["FunctionArn"]: "<function ARN>"}

    def plain(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self.plain(inner) for key, inner in value.items()}
        if isinstance(value, list):
            return [self.plain(inner) for inner in value]
        return self.aliases.get(value, value)

    def store(self) -> Json:
        url, found = self.environment["ROWFOLD_STORE"], {}
        if url.startswith("dynamodb://"):
            self.aliases[url] = "<store>"
            for part, suffix in {"rows": "", "state": "-state"}.items():
                table = client("dynamodb").describe_table(TableName=url.removeprefix("dynamodb://") + suffix)["Table"]
                self.aliases[table["TableArn"]] = f"<{part} table>"
                found[part] = pick(table, ("KeySchema", "GlobalSecondaryIndexes", "LocalSecondaryIndexes")) | {
                    "BillingMode": table.get("BillingModeSummary", {}).get("BillingMode"),
                    "types": {one["AttributeName"]: one["AttributeType"] for one in table["AttributeDefinitions"]},
                }
        return found

    def queue(self) -> Json:
        url = self.environment["ROWFOLD_TASK_QUEUE"]
        queue = client("sqs").get_queue_attributes(QueueUrl=url, AttributeNames=["All"])["Attributes"]
        self.aliases |= {url: "<task queue URL>", queue["QueueArn"]: "<task queue>"}
        return {field: value for field, value in pick(queue, QUEUE).items() if value}

    def bucket(self) -> Json:
        configs = [mapping["DestinationConfig"] for mapping in self.mappings if mapping.get("DestinationConfig")]
        [arn] = {config["OnFailure"]["Destination"] for config in configs}
        self.aliases |= {arn: "<failure bucket>", f"{arn}/*": "<failure bucket>/*"}
        s3, name = client("s3"), arn.removeprefix("arn:aws:s3:::")
        if (written := declared(name)) is not None:
            rules = written.get("LifecycleConfiguration", {}).get("Rules", [])
            lifecycle = [(rule["Status"], rule.get("ExpirationInDays"), rule.get("Prefix", "")) for rule in rules]
        else:
            rules = s3.get_bucket_lifecycle_configuration(Bucket=name)["Rules"]
            lifecycle = [
                (rule["Status"], rule["Expiration"].get("Days"), rule.get("Filter", rule).get("Prefix", ""))
                for rule in rules
            ]
        blocks = s3.get_public_access_block(Bucket=name)["PublicAccessBlockConfiguration"]
        return {"public access": blocks, "lifecycle": lifecycle}

    def logs(self) -> Json:
        name = self.function.get("LoggingConfig", {}).get("LogGroup") or f"/aws/lambda/{self.function['FunctionName']}"
        groups = client("logs").describe_log_groups(logGroupNamePrefix=name)["logGroups"]
        [group] = [group for group in groups if group["logGroupName"] == name]
        self.aliases[group["arn"].removesuffix(":*") + ":*"] = "<log streams>"
        return pick(group, ("retentionInDays",))

    def sources(self) -> Json:
        found: Json = {}
        for mapping in self.mappings:
            arn = mapping["EventSourceArn"]
            source = self.plain(arn)
            assert source not in found, f"{arn} has two mappings"
            self.aliases[mapping["UUID"]] = f"<mapping of {source}>"
            patterns = [json.loads(one["Pattern"]) for one in mapping.get("FilterCriteria", {}).get("Filters", [])]
            found[source] = pick(mapping, STREAM_MAPPING if ":dynamodb:" in arn else MAPPING)
            found[source]["filters"] = sorted(json.dumps(pattern, sort_keys=True) for pattern in patterns)
        return found

    def rules(self) -> Json:
        events, found = client("events"), {}
        for page in events.get_paginator("list_rules").paginate():
            for rule in page["Rules"]:
                for target in events.list_targets_by_rule(Rule=rule["Name"])["Targets"]:
                    if target["Arn"] == self.function["FunctionArn"]:
                        event = json.dumps(json.loads(target["Input"]))
                        assert event not in found, f"two rules send {event}"
                        self.aliases[rule["Arn"]] = f"<rule that sends {event}>"
                        found[event] = pick(rule, ("ScheduleExpression", "State"))
        return found

    def grants(self, statements: list[Json]) -> Json:
        """One entry for each action on each resource, so that it does not matter how statements group them."""
        found: Json = {}
        for statement in statements:
            terms = {key: value for key, value in statement.items() if key not in ("Sid", "Action", "Resource")}
            for action in listed(statement["Action"]):
                for resource in self.plain(listed(statement.get("Resource", "itself"))):
                    found.setdefault(f"{action} on {resource}", set()).add(as_text(self.plain(terms)))
        return {grant: " or ".join(sorted(terms)) for grant, terms in found.items()}

    def invokers(self) -> Json:
        functions = client("lambda")
        try:
            policy = functions.get_policy(FunctionName=self.function["FunctionName"])["Policy"]
        except functions.exceptions.ResourceNotFoundException:
            return {}
        return self.grants(json.loads(policy)["Statement"])

    def role(self) -> Json:
        iam, role = client("iam"), {"RoleName": self.function["Role"].split("/")[-1]}
        names, attached = iam.list_role_policies(**role)["PolicyNames"], iam.list_attached_role_policies(**role)
        policies = [iam.get_role_policy(**role, PolicyName=name)["PolicyDocument"] for name in names]
        return {
            "trusts": self.grants(listed(iam.get_role(**role)["Role"]["AssumeRolePolicyDocument"]["Statement"])),
            "may": self.grants([statement for policy in policies for statement in listed(policy["Statement"])]),
            "managed policies": sorted(policy["PolicyArn"] for policy in attached["AttachedPolicies"]),
        }

    def alarms(self) -> Json:
        found: Json = {}
        for page in client("cloudwatch").get_paginator("describe_alarms").paginate():
            for alarm in page["MetricAlarms"]:
                dimensions = {one["Name"]: one["Value"] for one in alarm.get("Dimensions", [])}
                if self.aliases.keys() & dimensions.values():
                    metric = f"{alarm['Namespace']} {alarm['MetricName']} {self.plain(dimensions)}"
                    assert metric not in found, f"{metric} has two alarms"
                    datapoints = alarm.get("DatapointsToAlarm") or alarm["EvaluationPeriods"]
                    found[metric] = pick(alarm, ALARM) | {"DatapointsToAlarm": datapoints}
        return found

    def dashboard(self) -> Json:
        cloudwatch, name = client("cloudwatch"), json.dumps(self.function["FunctionName"])
        entries = cloudwatch.list_dashboards()["DashboardEntries"]
        bodies = [cloudwatch.get_dashboard(DashboardName=one["DashboardName"])["DashboardBody"] for one in entries]
        widgets = [widget for body in bodies if name in body for widget in json.loads(body)["widgets"]]
        return {f"widget {number}": widget for number, widget in enumerate(widgets, 1)}


def settings_of(function: str) -> Json:
    """By a path such as `function / MemorySize`."""
    deployed = Deployed(function)
    sources = deployed.environment.get("ROWFOLD_SOURCES", "")
    # A part comes after those whose names it holds.
    parts = {
        "function": pick(deployed.function, FUNCTION),
        "environment": deployed.environment | {"ROWFOLD_SOURCES": sorted(sources.split(","))},
        "store": deployed.store(),
        "task queue": deployed.queue(),
        "failure bucket": deployed.bucket(),
        "logs": deployed.logs(),
        "mappings": deployed.sources(),
        "rules": deployed.rules(),
        "invokers": deployed.invokers(),
        "role": deployed.role(),
        "alarms": deployed.alarms(),
        "dashboard": deployed.dashboard(),
    }
    return {path: as_text(deployed.plain(value)) for path, value in flatten(parts)}


def as_text(value: Any) -> str:
    """ministack keeps a template's numbers as numbers or as text, according to how they were written."""
    return value if isinstance(value, str) else json.dumps(value, sort_keys=True)


def differences(one: Json, other: Json) -> dict[str, tuple[Any, Any]]:
    """The settings that differ, each with its two values. One that a side lacks is None there."""
    paths = sorted(one.keys() | other.keys())
    return {path: (one.get(path), other.get(path)) for path in paths if one.get(path) != other.get(path)}
