"""Three real daemons behind a real HAProxy, with the chart's configuration."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from unittest import mock

import grpc
import pytest
from conftest import LOOP, ROOT, Daemon, eventually, started_on_tcp

from draftd import Connection, Drafter, Options

KEYS = [f"pool-{number}" for number in range(24)]


@contextmanager
def proxy_for(addresses, folder):
    """The proxy, as if it were a daemon."""
    config = (ROOT / "deploy/helm/draftd/files/haproxy.cfg").read_text()
    config += "".join(
        f"  server d{i} {address} id {i + 1}\n" for i, address in enumerate(addresses)
    )
    (folder / "haproxy.cfg").write_text(config)
    with subprocess.Popen(
        ["/usr/sbin/haproxy", "-db", "-n", "100", "-f", folder / "haproxy.cfg"],
        env={**os.environ, "DRAFTD_PROXY_LISTEN": f"unix@{folder}/proxy"},
    ) as haproxy:
        try:
            proxy = Daemon(None)
            proxy.address = f"unix:{folder}/proxy"
            eventually(lambda: proxy.ctl("health", "--probe").returncode == 0)
            yield proxy
        finally:
            haproxy.kill()


@pytest.fixture
def fleet(tmp_path):
    """The proxy, and the daemons by their instance ids."""
    with ExitStack() as stack:
        daemons = [stack.enter_context(started_on_tcp()) for _ in range(3)]
        proxy = stack.enter_context(proxy_for([daemon.address for daemon in daemons], tmp_path))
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


def test_a_daemon_that_listens_but_is_not_serving_gets_no_calls(tmp_path):
    """Only a faulty device brings that about, so a stand-in gives the health service's answers."""
    serving, not_serving = b"\x08\x01", b"\x08\x02"
    answer = mock.Mock(return_value=serving)
    check = grpc.unary_unary_rpc_method_handler(lambda *_: answer())
    health = grpc.method_handlers_generic_handler("grpc.health.v1.Health", {"Check": check})
    stand_in = grpc.server(ThreadPoolExecutor(2), [health])
    address = f"127.0.0.1:{stand_in.add_insecure_port('127.0.0.1:0')}"
    stand_in.start()

    def reaches_the_real_one():
        return [proxy.ctl("corpus", "list", "--routing-key", key).returncode == 0 for key in KEYS]

    with (
        started_on_tcp() as real,
        proxy_for([real.address, address], tmp_path) as proxy,
    ):
        eventually(lambda: answer.call_count > 5)
        assert set(reaches_the_real_one()) == {True, False}
        answer.return_value = not_serving
        eventually(lambda: all(reaches_the_real_one()))
    stand_in.stop(None)
