"""The daemon that an adapter starts for itself. Each engine here is a process of its own."""

import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from conftest import eventually, run, started

ENGINE = """
import os, sys
import draftd._native
draftd._native.default_address = lambda: sys.argv[1]
from draftd.engines.common.bridge import Bridge
from draftd.engines.common.settings import Settings

options = draftd.Options(max_draft=3)
bridges = [Bridge("test", Settings.load(), options) for _ in range(int(sys.argv[2]))]
for line in sys.stdin:
    if line == "fork\\n":
        if (child := os.fork()) == 0:
            sys.exit()
        os.waitpid(child, 0)
    if line in ("move\\n", "stay\\n"):
        bridges[-1].place_daemon(0, "the test says so" if line == "move\\n" else None)
    id = bridges[-1].new_id()
    bridges[-1].open(id, [1, 2, 3, 4, 5, 1], {})
    print(bridges[-1].step([id], [1], [2])[0], flush=True)
"""


class Engine:
    def __init__(self, process, log):
        self.process, self._log = process, log

    @property
    def log(self):
        return self._log.read_text()

    @property
    def address(self):
        (address,) = re.findall(r"private daemon; watch it with: draftctl --server (\S+)", self.log)
        return address

    def drafts(self, command=""):
        print(command, file=self.process.stdin, flush=True)
        return self.process.stdout.readline() == "[3 4 5]\n"

    def daemons(self):
        found = subprocess.run(
            ["pgrep", "--full", f"exit-with-parent={self.process.pid} "], capture_output=True
        )
        return [int(pid) for pid in found.stdout.split()]


@pytest.fixture
def engine(tmp_path):
    @contextmanager
    def start(site, default=None, adapters=2, **settings):
        environment = os.environ | {"PYTHONPATH": str(site), "DRAFTD_DEADLINE_MS": "5000"}
        default = default or f"unix:{tmp_path}/draftd-{os.geteuid()}/socket"
        with (tmp_path / "log").open("w") as log:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
            command = [sys.executable, "-c", ENGINE, default, str(adapters)]
            with subprocess.Popen(command, env=environment | settings, text=True, **pipes) as child:
                yield Engine(child, tmp_path / "log")

    return start


def test_one_is_started_for_all_adapters_and_ends_with_them(engine, installed):
    with engine(installed, DRAFTD_TLS_CA="/meant/for/another") as running:
        assert running.drafts()
        assert running.log.count("\n") == 2
        assert "DRAFTD_SERVER=127.0.0.1:7433" in running.log
        assert "DRAFTD_CORPUS" in running.log
        folder = Path(running.address.removeprefix("unix:")).parent
        assert folder.stat().st_mode & 0o777 == 0o700
        assert re.search(
            r"device +cpu", run("draftctl", "--server", running.address, "health").stdout
        )
        (daemon,) = running.daemons()
        assert running.drafts("fork")
        assert running.daemons() == [daemon]
    assert running.daemons() == []
    assert not folder.exists()


def test_it_is_restarted_and_does_not_outlive_an_engine_that_is_killed(engine, installed):
    with engine(installed, DRAFTD_CORPUS="c") as running:
        assert running.drafts()
        assert "DRAFTD_CORPUS" not in running.log
        (first,) = running.daemons()
        os.kill(first, signal.SIGKILL)
        eventually(lambda: "has ended" in running.log and running.drafts())
        assert "signal 9" in running.log
        assert running.daemons() not in ([], [first])
        running.process.kill()
    eventually(lambda: running.daemons() == [])
    assert not Path(running.address.removeprefix("unix:")).parent.exists()


def test_it_moves_to_the_gpu_once_and_to_the_cpu_if_that_fails(engine, installed):
    with started("--device=auto") as daemon:
        has_gpu = daemon.json("health")["device"].startswith("cuda")
    with engine(installed, adapters=1) as running:
        assert running.drafts()
        first = running.daemons()
        assert running.drafts("move") or (not has_gpu and eventually(running.drafts))
        assert "GPU 0 with a budget of 512MiB, because the test says so" in running.log
        assert ("has ended" in running.log) != has_gpu
        health = run("draftctl", "--server", running.address, "health").stdout
        assert re.search(r"device +cuda:0" if has_gpu else r"device +cpu", health)
        (second,) = running.daemons()
        assert [second] != first
        assert running.drafts("move")
        assert running.daemons() == [second]
        os.kill(second, signal.SIGKILL)
        eventually(lambda: running.daemons() not in ([], [second]) and running.drafts())
        health = run("draftctl", "--server", running.address, "health").stdout
        assert re.search(r"device +cpu", health)


def test_one_that_has_stayed_on_the_cpu_does_not_move_later(engine, installed):
    with engine(installed, adapters=1) as running:
        assert running.drafts("stay")
        daemons = running.daemons()
        assert running.drafts("move")
        assert running.daemons() == daemons


def test_one_that_others_use_does_not_move(engine, installed):
    with engine(installed) as running:
        assert running.drafts()
        daemons = running.daemons()
        assert running.drafts("move")
        assert running.daemons() == daemons
    with (
        started() as daemon,
        engine(installed, adapters=1, DRAFTD_SERVER=daemon.address) as running,
    ):
        assert running.drafts("move")
        assert "moves" not in running.log


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("name", ["x" * 120, "a b%41?#\n", "missing/folder"])
def test_it_needs_no_tmpdir_and_leaves_no_folder(engine, installed, tmp_path, name, stop):
    temporary = tmp_path / name
    if temporary.parent.exists():
        temporary.mkdir()
    with engine(installed, TMPDIR=str(temporary)) as running:
        assert running.drafts()
        folder = Path(running.address.removeprefix("unix:")).parent
        assert folder.exists()
        running.process.send_signal(stop)
        eventually(lambda: running.daemons() == [])
    assert not folder.exists()
    assert list(temporary.glob("*")) == []


def test_the_folder_of_one_that_was_killed_is_removed_by_the_next():
    with started() as killed, started() as alive:
        killed.kill()
        with started():
            assert not Path(killed.address.removeprefix("unix:")).parent.exists()
            assert alive.json("health")["status"] == "SERVING"


def test_none_is_started_when_another_is_named_or_at_the_default_address(engine, installed):
    with started() as daemon:
        for settings in {"default": daemon.address}, {"DRAFTD_SERVER": daemon.address}:
            with engine(installed, **settings) as running:
                assert running.drafts()
                assert running.daemons() == []


def test_the_engine_goes_on_when_there_is_none_to_start(engine, tmp_path):
    with engine(tmp_path) as running:
        assert not running.drafts()
        assert "private" not in running.log
    assert running.process.returncode == 0


def test_one_that_cannot_start_says_why_and_the_engine_goes_on(engine, installed):
    with engine(installed, DRAFTD_BROKER="nowhere") as running:
        assert not running.drafts()
        assert "--broker: must be nats://" in running.log
    assert running.process.returncode == 0
