"""Real daemons and the real draftctl, from DRAFTD_BUILD (default: build/)."""

import json
import os
import re
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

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


class Daemon:
    def __init__(self, command):
        self.command = command
        self.process = None

    def start(self):
        """In place of the last one, if that is still there."""
        self.kill()
        self.process = subprocess.Popen(self.command, stderr=subprocess.PIPE, text=True)
        self.log = ""
        for line in self.process.stderr:
            self.log += line
            if " listening on " in line:
                self.address = re.search(r' listening on ([^"\n]*)', line)[1]
                return
        pytest.fail(f"the daemon did not start:\n{self.log}")

    def kill(self):
        if self.process:
            with self.process:
                self.process.kill()

    def stop(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.process.pid, os.WSTOPPED)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    def requests(self):
        return sum(client["requests"] for client in self.json("inspect")["clients"])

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


@contextmanager
def started(*flags, listen=None):
    with tempfile.TemporaryDirectory() as folder:
        command = [BUILD / "bin/draftd", "--listen", listen or f"unix:{folder}/socket", *flags]
        daemon = Daemon(command)
        try:
            daemon.start()
            yield daemon
        finally:
            daemon.kill()


@pytest.fixture
def daemon():
    with started() as running:
        yield running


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
