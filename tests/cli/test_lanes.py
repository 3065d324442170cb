"""Lanes, as draftctl and an operator meet them."""

import os
import shutil
import subprocess
import time
from pathlib import Path

import pytest
from conftest import BUILD, LOOP, run, started

from draftd import Drafter


def over(transport):
    return {"env": os.environ | {"DRAFTD_TRANSPORT": transport}}


@pytest.mark.parametrize(
    "flags",
    [["--policy=ngram"], ["--policy=automaton"], ["--corpus=c"], ["--corpus=c", "--tree"]],
    ids=" ".join,
)
def test_a_replay_has_the_same_digest_over_a_lane_and_over_grpc(sample, flags, monkeypatch):
    digests = set()
    for transport in "lane", "grpc":
        monkeypatch.setenv("DRAFTD_TRANSPORT", transport)
        with started() as daemon:
            digests.add(daemon.json("replay", sample, *flags)["digest"])
    assert len(digests) == 1


def test_lane_is_an_error_where_none_can_be_had(sample):
    with started("--no-lanes") as daemon:
        command = ("draftctl", "--server", daemon.address, "replay", sample)
        assert run(*command, **over("auto")).returncode == 0
        refused = run(*command, **over("lane"))
        assert refused.returncode > 0
        assert "--no-lanes" in refused.stderr


def test_a_client_in_another_network_namespace_finds_its_lane_beside_the_socket(daemon, sample):
    apart = ["unshare", "--net", "--map-root-user"]
    if not shutil.which("unshare") or subprocess.run([*apart, "true"]).returncode != 0:
        pytest.skip("no network namespace can be made")
    command = [*apart, BUILD / "bin/draftctl", "--server", daemon.address, "replay", sample]
    assert subprocess.run(command, capture_output=True, **over("lane")).returncode == 0


def test_an_idle_daemon_burns_no_core():
    def running_threads(pid):
        stats = (task / "stat" for task in Path(f"/proc/{pid}/task").iterdir())
        return sum(stat.read_text().rpartition(") ")[2][0] == "R" for stat in stats)

    with started("--polling-streams=1", "--cpu-threads=2", "--device=cpu") as daemon:
        drafter = Drafter(daemon.address, deadline=60)
        assert drafter.wait_ready(60)
        assert drafter.on_lane
        for id in range(4):
            drafter.open(id, LOOP)
        assert drafter.submit(range(4)).result().counts.all()
        drafter.expect_step()
        time.sleep(0.5)
        # A thread that polls is always runnable, and one that wakes for a chore seldom is.
        samples = [time.sleep(0.01) or running_threads(daemon.process.pid) for _ in range(20)]
        assert min(samples) == 0
