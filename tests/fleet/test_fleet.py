"""Daemons that share their corpora through a real broker."""

import base64
import functools
import os
import shutil
import socket
import subprocess
import time

import pytest
from conftest import BUILD, ROOT, eventually, run, started
from fleets import Fleet, all_hold, broker_status, caught_up, document, held, once, publish, use

from draftd import Connection, Options
from draftd.engines.common.bridge import Bridge
from draftd.engines.common.settings import Settings

# More than one message holds.
LARGE = [document(number, 900) for number in range(100, 300)]


@pytest.fixture
def fleet(tmp_path):
    with Fleet(tmp_path) as running:
        yield running


@pytest.fixture
def broker(fleet):
    return fleet.start_brokers()


@pytest.fixture
def pair(fleet, broker):
    return fleet.start_daemon(), fleet.start_daemon()


def test_without_a_broker_nothing_speaks_of_one(daemon):
    assert "broker" not in daemon.json("health")
    assert Connection(daemon.address).load_corpus("c", [[1]]).broker == "none"
    assert "nats://HOST:PORT" in run("draftd", "--broker=localhost:4222").stderr


def test_text_and_loads_reach_the_daemons_that_use_the_corpus_and_no_other(fleet, pair):
    first, second = pair
    idle = fleet.start_daemon()
    use(second, "c")
    publish(first, "c", document(1))
    assert first.calls.load_corpus("c", [document(2), *LARGE]).broker == "stored"
    publish(second, "c", document(3))
    assert all_hold(pair, once(1, 2, 3, *range(100, 300)))
    assert second.json("draft", "--corpus=c", "--tokens=1000,1001,1002")["tokens"][:2] == [
        1003,
        1004,
    ]
    assert idle.calls.corpora() == []
    use(idle, "c")
    assert all_hold([idle], held(first, "c"))


@pytest.mark.parametrize("ending", ["kill", "terminate"])
def test_a_restart_stores_nothing_twice_and_gets_back_what_was_not_saved(broker, pair, ending):
    first, second = pair
    for number, daemon in enumerate(pair):
        publish(daemon, "c", document(number))
        daemon.calls.load_corpus("c", [document(10 + number)])
    publish(second, "c", document(2))
    assert all_hold(pair, once(0, 1, 2, 10, 11))
    getattr(second.process, ending)()
    second.process.wait()
    publish(first, "c", document(3))
    second.start()
    assert all_hold(pair, once(0, 1, 2, 3, 10, 11))
    assert broker_status(second)["received_tokens"] <= 4 * 96


def test_a_drop_purges_the_stream_and_reaches_a_daemon_that_was_away(fleet, broker, pair):
    first, second = pair
    second.calls.load_corpus("c", [document(1)])
    second.kill()
    assert first.json("corpus", "drop", "c") == {"dropped": "c", "broker": "stored"}
    assert broker.messages() == 0
    assert "no corpus" in first.error("corpus", "drop", "c")
    second.start()
    assert all_hold(pair, None)
    eventually(lambda: not list(second.folder.glob("*.corpus")))
    first.calls.load_corpus("c", [document(2)])
    assert all_hold(pair, once(2))
    second.calls.drop_corpus("c")
    assert all_hold(pair, None)


def test_changes_wait_on_disk_for_the_broker_and_a_late_drop_spares_later_text(broker, pair):
    first, second = pair
    for name in "c", "gone":
        use(second, name)
        first.calls.load_corpus(name, [document(1)])
        assert all_hold(pair, once(1), name)
    broker.kill()
    eventually(
        lambda: not broker_status(first)["connected"] and not broker_status(second)["connected"]
    )
    assert second.calls.load_corpus("gone", [document(2)]).broker == "queued"
    assert [first.calls.drop_corpus(name) for name in ("c", "gone")] == ["queued"] * 2
    assert second.calls.load_corpus("c", LARGE).broker == "queued"
    first.kill()
    second.start()
    publish(second, "c", document(3))
    assert broker_status(second)["waiting_tokens"] > 180_000
    broker.start()
    eventually(lambda: broker_status(second)["waiting_tokens"] == 0)
    first.start()
    use(first, "c")
    assert all_hold(pair, once(3, *range(100, 300)))
    assert all_hold(pair, None, "gone")
    eventually(lambda: not list(first.folder.parent.glob("*/backlog/*")))


def test_a_frozen_broker_costs_no_step_and_what_is_given_up_is_counted(fleet, broker):
    first, second = fleet.start_daemon("--broker-queue-bytes=8KiB"), fleet.start_daemon()
    use(second, "c")
    publish(first, "c", document(0))
    assert all_hold([second], once(0))
    broker.stop()
    for number in range(1, 31):
        publish(first, "c", document(number))
    assert [first.calls.load_corpus("d", LARGE).broker for _ in range(2)] == ["queued", "refused"]
    broker.resume()
    eventually(lambda: broker_status(first)["waiting_tokens"] == 0)
    publish(first, "c", document(31))
    eventually(lambda: 31 in held(second, "c"))
    lost = 32 - len(held(second, "c"))
    assert lost > 0
    assert set(held(second, "c").values()) == {1}
    assert broker_status(second)["missed_tokens"] == lost * 64
    assert broker_status(first)["unsent_tokens"] == lost * 64 + 200 * 928


def test_tenants_and_tokenizers_stay_apart(pair):
    first, second = pair
    for tenant in "a", "b":
        use(second, "c", tenant=tenant)
    use(second, "c", tokenizer_id="other")
    publish(first, "c", document(1))
    publish(first, "c", document(2), tenant="a")
    assert all_hold(pair, once(2), tenant="a")
    eventually(lambda: broker_status(second)["bad_messages"] == 1)
    assert second.calls.corpora("b") == second.calls.corpora() == []


def test_a_message_that_is_repeated_damaged_or_foreign_is_passed_over(fleet, broker, pair):
    first, second = pair
    first.calls.load_corpus("secret", [document(9)])
    publish(first, "c", document(1))
    use(second, "c")
    assert all_hold(pair, once(1))
    foreign, own = (
        broker.request(f"$JS.API.STREAM.MSG.GET.DRAFTD_{stream}", b'{"seq": 1}')["message"]
        for stream in ("LOADS", "TEXT")
    )
    assert "secret" not in foreign["subject"]
    data = base64.b64decode(own["data"])
    damaged = [b"", b"\xff" * 99, data[:-20], data[:-40] + b"x" + data[-39:], data + b"\x08\x02"]
    for payload in [data, base64.b64decode(foreign["data"]), *damaged]:
        broker.request(own["subject"], payload)
    broker.request(own["subject"].replace(".text.", ".drop."), data)
    publish(first, "c", document(2))
    late = fleet.start_daemon()
    use(late, "c")
    assert all_hold([*pair, late], once(1, 2))
    assert broker_status(late)["bad_messages"] == 7


def test_a_broker_that_has_lost_its_streams_is_used_anew(broker, pair):
    first, second = pair
    use(second, "c")
    for number in range(3):
        first.calls.load_corpus("c", [document(number)])
    assert all_hold(pair, once(0, 1, 2))
    broker.kill()
    shutil.rmtree(broker.folder)
    second.stop()
    broker.start()
    for number in range(3, 8):
        first.calls.load_corpus("c", [document(number)])
    eventually(lambda: broker_status(first)["waiting_tokens"] == 0)
    second.resume()
    assert all_hold(pair, once(*range(8)))


def test_a_sequence_that_the_broker_uses_twice_hides_no_text(broker, pair):
    first, second = pair
    use(second, "c")
    first.calls.load_corpus("c", [document(1)])
    assert all_hold(pair, once(1))
    stored = broker.request("$JS.API.STREAM.MSG.GET.DRAFTD_LOADS", b'{"seq": 1}')["message"]
    broker.announce(stored, sequence=2, previous=1)
    for number in 2, 3:
        first.calls.load_corpus("c", [document(number)])
    assert all_hold(pair, once(1, 2, 3))


def test_daemons_go_on_with_the_rest_of_a_cluster_when_their_server_dies(fleet):
    known = fleet.start_brokers(3)
    pair = first, second = fleet.start_daemon(), fleet.start_daemon()
    use(second, "c")
    first.calls.load_corpus("c", [document(1)])
    assert all_hold(pair, once(1))
    known.kill()
    first.calls.load_corpus("c", [document(2)])
    assert all_hold(pair, once(1, 2))


def test_a_subscription_can_end_while_its_messages_arrive(broker):
    """glibc fills freed memory, so that a use of it crashes."""
    environment = os.environ | {"MALLOC_PERTURB_": "165"}
    with (
        socket.create_connection(("127.0.0.1", broker.port), 60) as sender,
        subprocess.Popen([BUILD / "bin/nats_churn", broker.url], env=environment) as churn,
    ):
        sender.sendall(b'CONNECT {"verbose":false}\r\n')
        while churn.poll() is None:
            sender.sendall(b"PUB busy 1\r\na\r\n" * 300)
            time.sleep(0.0003)
    assert churn.returncode == 0


def test_others_text_does_not_keep_an_idle_corpus(fleet, broker):
    first, second = fleet.start_daemon(), fleet.start_daemon("--corpus-idle-seconds=1")
    publish(second, "c", document(1))
    eventually(lambda: publish(first, "c", document(2)) or broker_status(second)["corpora"] == 0)
    assert second.calls.corpora() == []


@pytest.mark.parametrize("version", ["v1", "3146e36", "v2", "v2-shared"])
def test_a_snapshot_of_each_version_opens_whole_and_joins_in(fleet, broker, tmp_path, version):
    state = ROOT / "tests/data" / f"state-{version}"
    shutil.copytree(state, tmp_path / "plain")
    shutil.copytree(state, tmp_path / "daemon0")
    tenant = "a" if version == "v1" else ""
    with started(f"--state-dir={tmp_path}/plain") as plain:
        (before,) = Connection(plain.address).corpora(tenant)
    first, second = fleet.start_daemon(), fleet.start_daemon()
    assert [corpus.tokens for corpus in first.calls.corpora(tenant)] == [before.tokens]
    second.calls.load_corpus(
        before.name, [document(1)], tenant=tenant, tokenizer_id=before.tokenizer_id
    )
    for _ in range(2):
        eventually(lambda: first.calls.corpora(tenant)[0].tokens == before.tokens + 64)
        first.process.terminate()
        first.process.wait()
        first.start()
        caught_up(first)
    assert broker_status(first)["received_tokens"] == 0


def test_mutual_tls_and_a_token(fleet, pem, tmp_path):
    (server, server_key), (client, client_key) = pem("server", "broker"), pem("client", "draftd")
    fleet.start_brokers(
        1,
        "--tlsverify",
        f"--tlscert={server}",
        f"--tlskey={server_key}",
        f"--tlscacert={client}",
        "--auth=s3cret",
    )
    token = tmp_path / "token"
    token.write_text("wrong")
    own = (
        f"--broker-tls-cert={client}",
        f"--broker-tls-key={client_key}",
        f"--broker-token-file={token}",
    )
    daemon = fleet.start_daemon(f"--broker-tls-ca={server}", *own, connected=False)
    assert "Auth" in broker_status(daemon)["problem"]
    token.write_text("\ufeffs3cret\r\n")
    eventually(lambda: broker_status(daemon)["connected"])
    assert daemon.calls.load_corpus("c", [document(1)]).broker == "stored"
    doubting = fleet.start_daemon(f"--broker-tls-ca={client}", *own, connected=False)
    assert not broker_status(doubting)["connected"]
    assert "s3cret" not in daemon.log + doubting.log


def test_rollouts_of_one_prompt_help_each_other_across_daemons(pair):
    def rollout(daemon, prompt, output, **request):
        settings = Settings.load(
            {
                "server": daemon.address,
                "corpus": "run",
                "corpus_per": "prompt",
                "deadline_ms": 60_000,
            }
        )
        bridge = Bridge("test", settings, Options())
        bridge.open(1, [*prompt, *output[:2]], request, output_length=2)
        draft = bridge.step([1], [1], output[2:3])[0].tolist()
        bridge.close(1, output[3:])
        bridge.drafter.shutdown(60)
        return draft

    assert rollout(pair[0], [1, 2], document(1)) == []
    # It publishes nothing, or one try could draft from the last.
    sample = functools.partial(rollout, pair[1], [1, 2], document(1), draftd_publish="never")
    eventually(lambda: sample()[:4] == [1003, 1004, 1005, 1006])
    assert rollout(pair[1], [1, 3], document(1)) == []
    with pytest.raises(ValueError, match="needs a corpus"):
        Settings.load({"corpus_per": "prompt"})
