"""This build with the last release, both ways. scripts/test-release builds that, and runs these."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import BUILD, ROOT, Daemon, started

import draftd

RELEASE = Path(os.environ.get("DRAFTD_RELEASE", ""))
pytestmark = pytest.mark.skipif(not RELEASE.name, reason="scripts/test-release runs it")
EXAMPLE = """
import draftd
with draftd.Drafter(options=draftd.Options(max_draft=3), deadline=60) as drafter:
    assert drafter.wait_ready(60)
    drafter.open(7, [1, 2, 3, 4, 5, 1])
    print(drafter.step([7], [1], [2])[0], drafter.step([7], [1], [3])[0], draftd.__file__)
"""


@pytest.fixture(params=["old daemon", "old client"])
def pair(request, tmp_path):
    """A daemon, and the build and the Python path of a client of the other release."""
    old_daemon = request.param == "old daemon"
    program = (RELEASE / "build" if old_daemon else BUILD) / "bin/draftd"
    daemon = Daemon([program, "--listen", f"unix:{tmp_path}/socket"])
    daemon.start()
    yield (
        (daemon, BUILD, "")
        if old_daemon
        else (daemon, RELEASE / "build", RELEASE / "client/python/src")
    )
    daemon.kill()


def test_the_python_client_gets_drafts(pair):
    daemon, _, path = pair
    environment = os.environ | {"DRAFTD_SERVER": daemon.address, "PYTHONPATH": str(path)}
    # Without -S, an editable install of this checkout would come before the path.
    plain = ["-S"] if path else []
    environment["PYTHONPATH"] += os.pathsep + os.pathsep.join(sys.path) if path else ""
    output = subprocess.check_output(
        [sys.executable, *plain, "-c", EXAMPLE], env=environment, text=True
    )
    assert output.startswith(f"[3 4 5] [4 5 1] {path}")
    assert daemon.requests() == 0


@pytest.mark.parametrize("shape", [[], ["--tree"]])
def test_a_replay_gives_the_same_drafts(pair, sample, shape):
    other, build, _ = pair
    arguments = ["replay", sample, "--corpus=c", *shape]
    output = subprocess.check_output(
        [build / "bin/draftctl", "--server", other.address, *arguments, "--json"], text=True
    )
    weights = ["--weights", ROOT / "tests/data/v1.weights"] if build == BUILD else []
    with started(*weights) as daemon:
        assert daemon.json(*arguments)["digest"] in output


@pytest.mark.parametrize("pair", ["old daemon"], indirect=True)
def test_top_shows_what_an_old_daemon_knows(pair):
    daemon, _, _ = pair
    with draftd.Drafter(daemon.address, deadline=60) as drafter:
        assert drafter.wait_ready(60)
        drafter.open(7, [1, 2])
        drafter.step([7], [1], [1])
        (client,) = daemon.json("top", "--count=1", "--interval=0.01")["clients"]
    assert (client["requests"], client["tokens/s"]) == (1, None)
