"""A daemon that has run out of descriptors or threads serves again once it has some."""

import contextlib
import json
import re
import resource
import socket
import urllib.request
from pathlib import Path

import pytest
from conftest import BUILD, LOOP, Daemon, eventually, started, started_on_tcp

from draftd import Connection, Drafter

METRICS = "--metrics-listen=127.0.0.1:0"
LIMIT = 128


@pytest.fixture(params=[started, started_on_tcp])
def daemon(request):
    with request.param("--device=cpu", METRICS) as running:
        running.metrics = re.search(r"http://(\S+)/metrics", running.log)[1]
        yield running


@contextlib.contextmanager
def connections(address, count):
    kind, _, place = address.rpartition(":")
    family = socket.AF_UNIX if kind == "unix" else socket.AF_INET
    with contextlib.ExitStack() as stack:
        for _ in range(count):
            opened = stack.enter_context(socket.socket(family))
            opened.connect(place if kind == "unix" else (kind, int(place)))
        yield


def scrape(daemon):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    return opener.open(f"http://{daemon.metrics}/metrics", timeout=60).read().decode()


def drafts(drafter):
    drafter.open(1, LOOP)
    return drafter.submit([1]).result().tokens[:1].tolist() == [13]


def connected(daemon):
    drafter = Drafter(Connection(daemon.address, transport="lane"), deadline=60)
    assert drafter.wait_ready(60)
    return drafter


def test_the_soft_limit_on_descriptors_is_raised():
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with Daemon(["prlimit", f"--nofile={LIMIT}:", BUILD / "bin/draftd", "--device=cpu"]) as daemon:
        assert resource.prlimit(daemon.process.pid, resource.RLIMIT_NOFILE) == (hard, hard)


def test_too_many_connections_leave_descriptors_for_the_rest(daemon):
    resource.prlimit(daemon.process.pid, resource.RLIMIT_NOFILE, (LIMIT, LIMIT))
    old = connected(daemon)
    for _ in range(2):
        with connections(daemon.address, 2 * LIMIT):
            eventually(lambda: 'code="RESOURCE_EXHAUSTED",what="call"' in scrape(daemon))
            assert drafts(old)
        eventually(lambda: daemon.ctl("health").returncode == 0)
        assert drafts(connected(daemon))
    daemon.terminate()
    assert "limit on open files" in daemon.later_log()
    assert daemon.wait() == 0


def test_every_listener_recovers_from_having_no_descriptor_at_all(daemon):
    pid, log = daemon.process.pid, daemon.lines
    old, limits = connected(daemon), resource.prlimit(pid, resource.RLIMIT_NOFILE)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (8, limits[1]))
    with connections(daemon.address, 20), connections(daemon.metrics, 5):
        eventually(lambda: any("Too many open files" in line for line in log))
        assert drafts(old)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)
    assert drafts(connected(daemon))
    assert "draftd_serving 1" in scrape(daemon)


def test_it_recovers_from_having_no_threads(host):
    user = 123457  # The limit counts all of a user's threads, and does not bind root.
    daemon = host.daemon(user=user)

    def ctl(*arguments):
        return host.run("draftctl", f"--server={daemon.address}", *arguments)

    threads = len(list(Path(f"/proc/{daemon.pid}/task").iterdir()))
    limit = f"prlimit --pid {daemon.pid} --nproc="
    host.shell(f"{limit}1:", user=user)
    for _ in range(3):
        assert "cannot start another thread" in ctl("corpus", "list").stderr
        ctl("--timeout=1", "health", "--probe")
    host.shell(f"{limit}{threads + 100}:", user=user)
    assert "SERVING" in ctl("health").stdout
    assert json.loads(ctl("--json", "draft", "--tokens=1,2,1").stdout)["tokens"][0] == 2
    daemon.terminate()
    assert daemon.wait() == 0
