"""Three real daemons behind a real HAProxy, with the chart's configuration."""

import os
import subprocess
from contextlib import ExitStack

import pytest
from conftest import LOOP, ROOT, Daemon, eventually, started

from draftd import Connection, Drafter, Options

KEYS = [f"pool-{number}" for number in range(24)]


@pytest.fixture
def fleet(tmp_path):
    """The proxy, as if it were a daemon, and the daemons by their instance ids."""
    with ExitStack() as stack:
        daemons = [stack.enter_context(started(listen="127.0.0.1:0")) for _ in range(3)]
        config = (ROOT / "deploy/helm/draftd/files/haproxy.cfg").read_text()
        config += "".join(f"  server d{i} {d.address} id {i + 1}\n" for i, d in enumerate(daemons))
        (tmp_path / "haproxy.cfg").write_text(config)
        haproxy = subprocess.Popen(
            ["/usr/sbin/haproxy", "-db", "-n", "100", "-f", tmp_path / "haproxy.cfg"],
            env={**os.environ, "DRAFTD_PROXY_LISTEN": f"unix@{tmp_path}/proxy"},
        )
        stack.enter_context(haproxy)
        stack.callback(haproxy.kill)
        proxy = Daemon(None)
        proxy.address = f"unix:{tmp_path}/proxy"
        eventually(lambda: proxy.ctl("health").returncode == 0)
        yield proxy, {daemon.json("health")["instance_id"]: daemon for daemon in daemons}


def home(proxy, key):
    return proxy.json("health", "--routing-key", key)["instance_id"]


def test_a_key_stays_on_one_daemon_from_either_client(fleet):
    proxy, daemons = fleet
    homes = {key: home(proxy, key) for key in [*KEYS, "", 'odd "\\ key']}
    assert set(homes.values()) == set(daemons)
    for key, instance in homes.items():
        assert home(proxy, key) == instance
        assert int(Connection(proxy.address, routing_key=key).info()["instance_id"]) == int(
            instance, 16
        )
    Connection(proxy.address, routing_key=KEYS[0]).load_corpus("c", [[81, 82, 83] * 100_000])
    draft = "draft", "--tokens", "81,82", "--corpus", "c", "--max-draft", 1
    assert proxy.json(*draft, "--routing-key", KEYS[0])["tokens"] == [83]
    assert sum(len(daemon.json("corpus", "list")["corpora"]) for daemon in daemons.values()) == 1


def test_when_a_daemon_is_killed_its_clients_draft_again_and_the_others_stay(fleet):
    proxy, daemons = fleet
    homes = {key: home(proxy, key) for key in KEYS}
    victim = homes[KEYS[0]]
    with ExitStack() as stack:
        drafters = {}
        for key in KEYS:
            connection = Connection(proxy.address, routing_key=key)
            drafters[key] = stack.enter_context(
                Drafter(connection, Options(max_draft=3), deadline=60)
            )
            drafters[key].open(1, LOOP)

        def all_draft():
            drafts = [drafter.submit([1]).result()[0].tolist() for drafter in drafters.values()]
            return drafts == [[13, 14, 15]] * len(KEYS)

        eventually(all_draft)
        daemons.pop(victim).kill()
        eventually(all_draft)
        for key, drafter in drafters.items():
            assert (drafter.stats.reopens > 0) == (homes[key] == victim)
            assert (home(proxy, key) == homes[key]) == (homes[key] != victim)
        assert sum(daemon.requests() for daemon in daemons.values()) == len(KEYS)
