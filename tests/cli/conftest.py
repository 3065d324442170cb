"""Real daemons and the real draftctl, from DRAFTD_BUILD (default: build/)."""

import json
import os
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("DRAFTD_BUILD", ROOT / "build"))


def run(program, *arguments, **options):
    command = [BUILD / "bin" / program, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)


class Daemon:
    def __init__(self, process):
        self.process = process
        self.log = ""
        for line in process.stderr:
            self.log += line
            if " listening on " in line:
                self.address = line.split(" listening on ")[1].strip()
                return
        pytest.fail(f"the daemon did not start:\n{self.log}")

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
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            try:
                yield Daemon(process)
            finally:
                process.kill()


@pytest.fixture
def daemon():
    with started() as running:
        yield running


@pytest.fixture
def sample():
    return ROOT / "tools/sample/sample.jsonl"
