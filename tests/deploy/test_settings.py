"""The comparison that holds the CDK construct and the Terraform module to the stack of `rowfold deploy`."""

import json
from pathlib import Path

import boto3
from harness import create_table, shop_app
from settings import differences, settings_of

VIEW = "CREATE VIEW n AS SELECT count(*) AS n FROM shop WHERE starts_with(SK, '{}');"


def test_two_stacks_differ_in_what_was_changed_and_not_in_their_names(tmp_path: Path) -> None:
    create_table("compared", "PK", "SK")
    views = tmp_path / "views.sql"
    views.write_text(VIEW.format("ORDER#"))
    shop_app("compared-one", "compared", views).deploy("--no-wait")
    views.write_text(VIEW.format("ITEM#"))
    other = shop_app("compared-other", "compared", views)
    changes = ("MemorySize=256", "LogLevel=warn", "LogRetentionDays=7", "IteratorAgeAlarmMilliseconds=5")
    other.deploy("--no-wait", "--store", "dynamodb://named-apart", *(f"--set={change}" for change in changes))
    more = {"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Action": "s3:*", "Resource": "*"}]}
    role = other.role().split("/")[-1]
    boto3.client("iam").put_role_policy(RoleName=role, PolicyName="more", PolicyDocument=json.dumps(more))
    boto3.client("cloudwatch").delete_dashboards(DashboardNames=["compared-other-us-east-1"])

    found = differences(settings_of("compared-one"), settings_of("compared-other"))
    assert found["function / MemorySize"] == ("512", "256")
    assert found["dashboard / widget 1 / properties / title"] == ("Records", None)
    assert {(path.split(" / ")[0], path.split(" / ")[-1]) for path in found if "dashboard" not in path} == {
        ("function", "MemorySize"),
        ("environment", "ROWFOLD_LOG"),
        ("logs", "retentionInDays"),
        ("alarms", "Threshold"),
        ("mappings", "filters"),
        ("role", "s3:* on *"),
    }
