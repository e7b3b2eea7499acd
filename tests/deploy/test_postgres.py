"""`rowfold deploy` to a real Postgres, whose password is in ministack's Secrets Manager."""

import json
import socket
from collections.abc import Iterator
from pathlib import Path

import boto3
import pytest
from cluster import Cluster, private_cluster
from harness import BINARIES, App, assert_eventually, create_table, forget_earlier_changes, refusal, run, shop_app
from settings import NO_FUNCTION, settings_of

SIZES = "CREATE VIEW sizes AS SELECT PK AS owner, count(*) AS n FROM shop GROUP BY PK;"
NETWORK = ("--subnets", "subnet-0a,subnet-0b", "--security-groups", "sg-0c")


@pytest.fixture(scope="module")
def cluster() -> Iterator[Cluster]:
    with private_cluster() as cluster:
        yield cluster


def put(app: App, *keys: str) -> None:
    """Each key is one letter of PK, and then SK."""
    for key in keys:
        boto3.resource("dynamodb").Table(app.stack).put_item(Item={"PK": key[0], "SK": key[1:]})


def app_over_old_items(stack: str, folder: Path) -> App:
    (folder / "views.sql").write_text(SIZES)
    create_table(stack, "PK", "SK")
    app = shop_app(stack, stack, folder / "views.sql")
    put(app, "a1", "a2", "b1")
    forget_earlier_changes(stack)
    return app


def sizes(cluster: Cluster, database: str) -> list[str]:
    return cluster.sql("SELECT owner, n FROM rowfold.sizes ORDER BY owner", database)


def test_a_stack_fills_postgres_through_a_rotation_and_leaves_the_rows(
    cluster: Cluster, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    app, secrets = app_over_old_items("to-postgres", tmp_path), boto3.client("secretsmanager")
    cluster.create_database("rotated", "first p@ss")
    key = boto3.client("kms").create_key()["KeyMetadata"]["Arn"]
    login = {"engine": "postgres", "port": 5432, "username": "rotated", "password": "first p@ss"}
    secret = secrets.create_secret(Name="prod/db", SecretString=json.dumps(login), KmsKeyId=key)["ARN"]
    monkeypatch.chdir(cluster.certificate.parent)
    url = f"postgres://rotated@127.0.0.1:{cluster.port}/rotated?password_secret=prod/db"
    url += f"&sslmode=verify-full&sslrootcert={cluster.certificate.name}"
    tables = boto3.client("dynamodb").list_tables()["TableNames"]

    output = app.deploy("--store", url, *NETWORK)
    assert sizes(cluster, "rotated") == ["a|2", "b|1"]
    put(app, "b2")
    assert_eventually(lambda: sizes(cluster, "rotated"), ["a|2", "b|2"])
    assert boto3.client("dynamodb").list_tables()["TableNames"] == tables

    statements = {entry["Sid"]: entry for entry in app.statements() if "Sid" in entry}
    assert "Store" not in statements
    assert (statements["Secret"]["Action"], statements["Secret"]["Resource"]) == (
        "secretsmanager:GetSecretValue",
        secret,
    )
    assert (statements["SecretKey"]["Action"], statements["SecretKey"]["Resource"]) == (["kms:Decrypt"], key)
    assert "ec2:CreateNetworkInterface" in statements["Network"]["Action"]
    settings, parameters = settings_of(app.stack), app.parameters()
    assert (settings["environment / ROWFOLD_STORE"], settings["environment / ROWFOLD_PASSWORD_SECRET"]) == (url, secret)
    assert (parameters["SubnetIds"], parameters["SecurityGroupIds"]) == ("subnet-0a,subnet-0b", "sg-0c")
    assert "p@ss" not in f"{output.stdout}{output.stderr}{settings}{parameters}"

    # Now the secret is the bare password, and one that is JSON too.
    cluster.sql("ALTER ROLE rotated PASSWORD '12345'")
    secrets.put_secret_value(SecretId=secret, SecretString="12345\n")
    # An open connection would outlast the old password.
    assert "t" in cluster.sql("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'rotated'")
    put(app, "c1")
    assert_eventually(lambda: sizes(cluster, "rotated"), ["a|2", "b|2", "c|1"])

    (tmp_path / "views.sql").write_text(f"{SIZES} CREATE VIEW total AS SELECT count(*) AS n FROM shop;")
    app.deploy()
    assert cluster.sql("SELECT n FROM rowfold.total", "rotated") == ["5"]
    assert {name for name, value in app.parameters().items() if value != parameters[name]} == {"CodeKey"}
    assert "a new store needs a new stack" in refusal(app, "--store", "dynamodb://elsewhere")

    destroy = (BINARIES / "rowfold", "destroy", app.stack, "--yes")
    assert "drop the schema" in run(*destroy, "--delete-rows", status=2).stderr
    run(*destroy)
    assert app.stack not in {one["FunctionName"] for one in boto3.client("lambda").list_functions()["Functions"]}
    assert sizes(cluster, "rotated") == ["a|2", "b|2", "c|1"]


def test_the_secret_names_the_user_if_the_url_does_not(cluster: Cluster, tmp_path: Path) -> None:
    app = app_over_old_items("named-by-secret", tmp_path)
    cluster.create_database("named", "password")
    login = json.dumps({"username": "named", "password": "password"})
    boto3.client("secretsmanager").create_secret(Name="named", SecretString=login)
    url = f"postgres://127.0.0.1:{cluster.port}/named?password_secret=named"
    assert "sizes" in app.deploy("--plan", "--store", url).stdout
    assert 'failed for user "other"' in refusal(app, "--store", url.replace("//", "//other@"))


def test_what_the_function_could_not_use_or_should_not_show_is_refused(cluster: Cluster, tmp_path: Path) -> None:
    app, secrets = app_over_old_items("refused-postgres", tmp_path), boto3.client("secretsmanager")
    cluster.create_database("refused", "hunter2")
    for name, text in {"right": "hunter2", "wrong": "hunter3", "misspelt": '{"pasword": "hunter2"}'}.items():
        secrets.create_secret(Name=name, SecretString=text)
    (tmp_path / "password").write_text("hunter2")
    url = f"postgres://refused@127.0.0.1:{cluster.port}/refused"
    cases = [
        ("has a password", url.replace("@", ":hunter2@")),
        ("has a password", f"{url}?password=hunter2"),
        ("cannot read this machine's password_file", f"{url}?password_file={tmp_path}/password"),
        ("give just its name", f"{url}?password_secret=right&sslrootcert={cluster.certificate}"),
        ("secret `absent`", f"{url}?password_secret=absent"),
        ("secret `absent`", f"{url}?password_secret=absent", *NETWORK),
        ("needs a string `password`", f"{url}?password_secret=misspelt"),
        ("password authentication failed", f"{url}?password_secret=wrong", *NETWORK),
        ("--subnets needs --security-groups", f"{url}?password_secret=right", *NETWORK[:2]),
        ("--security-groups needs --subnets", f"{url}?password_secret=right", *NETWORK[2:]),
    ]
    for expected, *options in cases:
        message = refusal(app, "--store", *options)
        assert expected in message
        assert "hunter" not in message
    assert cluster.sql("SELECT nspname FROM pg_namespace WHERE nspname = 'rowfold'", "refused") == []


def test_a_database_out_of_reach_is_left_to_a_function_in_its_vpc(tmp_path: Path) -> None:
    app = app_over_old_items("out-of-reach", tmp_path)
    boto3.client("secretsmanager").create_secret(Name="private", SecretString="unused")
    # The port is taken, so that nothing else gets it, and refuses connections.
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"postgres://app@127.0.0.1:{closed.getsockname()[1]}/shop?password_secret=private"
        assert "nothing was changed" in app.deploy("--store", url, status=1).stderr
        assert "sizes" in app.deploy("--store", url, *NETWORK, "--plan").stdout
        output = app.deploy("--store", url, *NETWORK, "--binary", NO_FUNCTION).stderr
        assert "warning: this machine cannot reach the store" in output
        assert (app.parameters()["PostgresUrl"], list(app.mappings())) == (url, ["out-of-reach"])
        secret = app.parameters()["SecretArn"]
        app.deploy("--store", url.split("?")[0], "--binary", NO_FUNCTION)
        assert app.parameters()["SecretArn"] == secret != ""
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("PGSSLMODE", "require")
            assert "put sslmode in the URL" in refusal(app, "--binary", NO_FUNCTION)
        other = ("--store", url.replace("/shop", "/other"))
        assert "names another" in run(BINARIES / "rowfold", "destroy", app.stack, "--yes", *other, status=2).stderr
        run(BINARIES / "rowfold", "destroy", app.stack, "--yes")
