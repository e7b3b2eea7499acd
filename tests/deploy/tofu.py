"""A user's folder for OpenTofu, whose AWS is ministack."""

import contextlib
import json
import os
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread
from urllib.parse import urlsplit

from harness import ROOT, Json

TOOLS = ROOT / "target/tools/tofu"

PROVIDER = 'provider "aws" { s3_use_path_style = true }\n'


class ToMinistack(BaseHTTPRequestHandler):
    """The provider asks for a bucket's tags at ACCOUNT.127.0.0.1, which is no host. This proxy takes that request."""

    def do_GET(self) -> None:
        ministack = HTTPConnection(urlsplit(os.environ["AWS_ENDPOINT_URL"]).netloc)
        with contextlib.closing(ministack):
            ministack.request("GET", urlsplit(self.path).path, headers=dict(self.headers))
            reply = ministack.getresponse()
            self.send_response(reply.status)
            self.end_headers()
            self.wfile.write(reply.read())

    def log_message(self, *_: object) -> None:
        """It would fill the output of a failed test."""


@contextlib.contextmanager
def proxy() -> Iterator[str]:
    with HTTPServer(("127.0.0.1", 0), ToMinistack) as server:
        Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def tofu(folder: Path, *words: str, status: int = 0) -> str:
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("TF_", "OTEL_"))}
    environment |= {"TF_CLI_CONFIG_FILE": str(TOOLS / "tofurc"), "TF_INPUT": "0", "CHECKPOINT_DISABLE": "1"}
    command = [str(TOOLS / "bin/tofu"), words[0], "-no-color", *words[1:]]
    with proxy() as url:
        environment |= {"HTTP_PROXY": url, "HTTPS_PROXY": url}
        result = subprocess.run(
            command, cwd=folder, env=environment, capture_output=True, text=True, timeout=300, check=False
        )
    assert result.returncode == status, f"{command} exited with {result.returncode}:\n{result.stdout}{result.stderr}"
    return result.stdout


@dataclass(frozen=True)
class Project:
    folder: Path
    # The arguments that every use of the module has, such as its source.
    common: Json

    def write(self, modules: dict[str, Json], resources: str = "") -> None:
        """Each module's key is its `name` too. In a value, ${...} is an expression."""
        calls = {name: self.common | {"name": name} | arguments for name, arguments in modules.items()}
        (self.folder / "modules.tf.json").write_text(json.dumps({"module": calls}, default=str))
        (self.folder / "main.tf").write_text(PROVIDER + resources)
        tofu(self.folder, "get")

    def errors(self, *words: str) -> list[str]:
        """Of a command that must fail. Each starts with its resource's address, if it has one."""
        events = map(json.loads, tofu(self.folder, *words, "-json", status=1).splitlines())
        found = [event["diagnostic"] for event in events if event["@level"] == "error" and "diagnostic" in event]
        return [f"{one.get('address', '')}: {one['summary']}: {one['detail']}" for one in found]

    def apply(self, *words: str) -> None:
        # Most of an apply is the provider's waiting.
        tofu(self.folder, "apply", "-auto-approve", "-parallelism=100", *words)

    def outputs(self) -> Json:
        return {name: output["value"] for name, output in json.loads(tofu(self.folder, "output", "-json")).items()}
