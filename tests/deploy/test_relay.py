"""The relay of `scripts/test-dynamodb aws`, with ministack in the place of an account."""

import runpy
import sys

import boto3
import pytest
from botocore.exceptions import ClientError
from harness import ROOT, create_table, run

SCRIPT = ROOT / "scripts/test-dynamodb"


def test_the_relay_reaches_only_scratch_tables_and_deletes_them() -> None:
    create_table("not-scratch", "PK", "SK")
    key, scratch = {"PK": {"S": "a"}, "SK": {"S": "b"}}, "rowfold-test-1-table"
    with runpy.run_path(str(SCRIPT))["relay"](boto3.Session()) as endpoint, pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", endpoint)
        create_table(scratch, "PK", "SK")
        relayed = boto3.client("dynamodb")
        relayed.put_item(TableName=scratch, Item=key)
        assert relayed.get_item(TableName=scratch, Key=key)["Item"] == key
        for refused in (
            lambda: relayed.put_item(TableName="not-scratch", Item=key),
            lambda: relayed.batch_get_item(RequestItems={scratch: {"Keys": [key]}, "not-scratch": {"Keys": [key]}}),
            lambda: relayed.transact_write_items(
                TransactItems=[{"Put": {"TableName": table, "Item": key}} for table in (scratch, "not-scratch")]
            ),
            relayed.list_tables,
        ):
            with pytest.raises(ClientError, match="the relay passes only"):
                refused()
    dynamodb = boto3.client("dynamodb")
    assert scratch not in dynamodb.list_tables()["TableNames"]
    assert dynamodb.scan(TableName="not-scratch")["Items"] == []


def test_nothing_runs_unless_the_account_is_named_and_is_that_of_the_credentials() -> None:
    assert "name the account" in run(sys.executable, SCRIPT, "aws", status=2).stderr
    assert "are for the account" in run(sys.executable, SCRIPT, "aws", "--account", "123", status=2).stderr
