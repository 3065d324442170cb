"""Real daemons and the real draftctl, from DRAFTD_BUILD (default: build/)."""

import http.client
import json
import os
import re
import shutil
import subprocess
import time
from pathlib import Path

import pytest
from own_host import Host

from draftd._daemon_process import DaemonProcess

ROOT = Path(__file__).resolve().parents[1]
BUILD = Path(os.environ.get("DRAFTD_BUILD", ROOT / "build"))
# Small, and tuned to follow instructions.
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# With matches of 2 or more and drafts of 3, its draft is 13 14 15.
LOOP = [11, 12, 13, 14, 15, 16, 11, 12]


def run(program, *arguments, **options):
    command = [BUILD / "bin" / program, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)


def eventually(condition):
    """Polls for what another thread or process will bring about."""
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline, "it did not happen within a minute"
        time.sleep(0.002)
    return result


class Daemon(DaemonProcess):
    """With draftctl at hand."""

    def start(self):
        self.lines = []
        self.on_line = self.lines.append
        super().start()

    def later_log(self):
        """Waits for it to end, and returns what it wrote after it had started."""
        self.wait()
        return "".join(self.lines).removeprefix(self.log)

    def close(self):
        # pytest shows this only if the test has failed.
        if status := self.process.poll():
            print(f"the daemon had ended with status {status}:\n{''.join(self.lines)}")
        super().close()

    stop = DaemonProcess.freeze

    def requests(self):
        return sum(client["requests"] for client in self.json("inspect")["clients"])

    def scrape(self):
        """It must have been started with --metrics-listen."""
        from prometheus_client.parser import text_string_to_metric_families

        connection = http.client.HTTPConnection(re.search("http://(.*)/metrics", self.log)[1])
        connection.request("GET", "/metrics")
        families = text_string_to_metric_families(connection.getresponse().read().decode())
        connection.close()
        return [sample for family in families for sample in family.samples]

    def metric(self, name, **labels):
        return sum(
            sample.value
            for sample in self.scrape()
            if sample.name == f"draftd_{name}" and labels.items() <= sample.labels.items()
        )

    def ctl(self, *arguments):
        return run("draftctl", "--server", self.address, *arguments)

    def json(self, *arguments):
        result = self.ctl(*arguments, "--json")
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    def error(self, *arguments):
        result = self.ctl(*arguments)
        assert result.returncode > 0
        assert result.stdout == ""
        return result.stderr


def started(*flags, listen=None):
    """For a `with` statement."""
    return Daemon([BUILD / "bin/draftd", *flags], listen)


def started_on_tcp(*flags):
    return started("--allow-insecure", *flags, listen="127.0.0.1:0")


@pytest.fixture
def daemon():
    with started() as running:
        yield running


@pytest.fixture
def host():
    with Host(BUILD / "bin") as own:
        yield own


@pytest.fixture
def installed(tmp_path):
    """The folder to put on Python's path for draftd-server to be installed."""
    package = tmp_path / "site/draftd_server"
    shutil.copytree(ROOT / "deploy/wheel/draftd_server", package)
    (package / "bin").symlink_to(BUILD / "bin")
    return package.parent


@pytest.fixture(params=["lane", "grpc"])
def transport(request, monkeypatch):
    monkeypatch.setenv("DRAFTD_TRANSPORT", request.param)
    return request.param


@pytest.fixture
def sample():
    return ROOT / "tools/sample/sample.jsonl"


@pytest.fixture
def pem(tmp_path):
    """A certificate and its key. Each is its own authority."""

    def make(file, common_name):
        paths = tmp_path / f"{file}.crt", tmp_path / f"{file}.key"
        flags = "req -x509 -nodes -newkey rsa:2048 -addext subjectAltName=IP:127.0.0.1"
        command = [
            "openssl",
            *flags.split(),
            "-subj",
            f"/CN={common_name}",
            "-out",
            paths[0],
            "-keyout",
            paths[1],
        ]
        subprocess.run(command, check=True, capture_output=True)
        return paths

    return make


@pytest.fixture
def gpu():
    """Skips without a GPU; or fails, if DRAFTD_REQUIRE_GPU is set."""
    import torch

    if not torch.cuda.is_available():
        assert "DRAFTD_REQUIRE_GPU" not in os.environ
        pytest.skip("no GPU")
    return torch.device("cuda", 0)
