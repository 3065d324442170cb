"""`stored`, `queued` and `dropped` hold under a full disk, an absent broker and a restart."""

import base64
import hashlib
import json
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from conftest import ROOT, eventually
from fleets import Fleet, all_hold, broker_status, caught_up, document, held, once, publish, use

from draftd import DraftdError

SMALL_BROKER = "--broker-bytes=1MiB"  # It holds about 270 of the documents below.


@pytest.fixture
def fleet(tmp_path):
    with Fleet(tmp_path) as running:
        running.start_brokers()
        yield running


@pytest.fixture
def broker(fleet):
    return fleet.brokers[0]


def load(daemon, numbers, corpus="c", **options):
    documents = [document(number, 900) for number in numbers]
    return daemon.calls.load_corpus(corpus, documents, **options).broker


def error_of(call, *arguments):
    with pytest.raises(DraftdError) as caught:
        call(*arguments)
    return caught.value


def has_sent_all(daemon):
    return eventually(
        lambda: (
            (now := broker_status(daemon))["connected"]
            and now["waiting_tokens"] == 0
            and not list(daemon.folder.glob("backlog/*"))
        )
    )


def newcomer_gets(fleet, expected, corpus="c", *flags):
    late = fleet.start_daemon(*flags)
    use(late, corpus)
    caught_up(late)
    return all_hold([late], expected, corpus)


def set_aside(daemon):
    """Damages the end of each of its snapshots, and restarts it."""
    daemon.terminate(60)
    for path in daemon.folder.glob("*.corpus"):
        os.truncate(path, path.stat().st_size - 1)
    daemon.start()
    assert daemon.calls.corpora() == []


def test_a_drop_takes_earlier_text_out_of_the_queues_and_it_is_never_sent(fleet, broker):
    daemon = fleet.start_daemon()
    fleet.kill_broker()
    assert [load(daemon, [1]), load(daemon, range(100, 300)), load(daemon, [2], "d")] == [
        "queued"
    ] * 3
    publish(daemon, "c", document(3))
    assert len(daemon.files_with(1, 100)) == 3
    assert daemon.calls.drop_corpus("c") == "queued"
    assert daemon.files_with(1, 3, 100) == []
    assert load(daemon, [4]) == "queued"
    assert broker_status(daemon)["waiting_tokens"] == 2 * 928
    broker.start()
    has_sent_all(daemon)
    assert broker_status(daemon)["sent_tokens"] == 2 * 928
    assert newcomer_gets(fleet, once(4))
    assert newcomer_gets(fleet, once(2), "d")


def test_a_drop_with_no_broker_removes_the_loads_that_waited_for_one(fleet, broker):
    daemon = fleet.start_daemon()
    fleet.kill_broker()
    assert load(daemon, [1]) == load(daemon, [2], "d") == "queued"
    (waiting,) = (path for path in daemon.files_with(1) if path.suffix == ".change")
    shutil.copy(waiting, waiting.with_name("partly-written.change.tmp"))
    waiting.with_name("damaged.change").write_bytes(waiting.read_bytes()[:-1])
    daemon.broker = None
    daemon.restart()
    assert daemon.calls.drop_corpus("c") == "none"
    assert daemon.files_with(1) == []
    broker.start()
    daemon.broker = broker.url
    daemon.restart()
    has_sent_all(daemon)
    assert broker.messages() == 1


def test_text_that_waits_is_given_up_for_another_daemons_drop(fleet, broker):
    first, second = fleet.start_daemon(), fleet.start_daemon()
    fleet.kill_broker()
    assert load(first, [1]) == "queued"
    publish(first, "c", document(2))
    assert second.calls.drop_corpus("c") == "queued"
    time.sleep(0.2)  # Text that waits is dated to a tenth of a second.
    publish(first, "c", document(3))
    first.stop()
    broker.start()
    has_sent_all(second)
    first.resume()
    has_sent_all(first)
    assert all_hold([first], once(3))
    eventually(lambda: first.files_with(1, 2) == [])
    assert broker.request("$JS.API.STREAM.INFO.DRAFTD_TEXT")["state"]["last_seq"] == 1
    assert broker.request("$JS.API.STREAM.INFO.DRAFTD_LOADS")["state"]["last_seq"] == 0


def test_a_late_drop_removes_older_text_that_lies_behind_newer(fleet, broker):
    early, dropping, late = (fleet.start_daemon() for _ in range(3))
    fleet.kill_broker()
    assert [load(early, [1]), dropping.calls.drop_corpus("c"), load(late, [2])] == ["queued"] * 3
    early.kill()
    dropping.kill()
    broker.start()
    has_sent_all(late)
    for daemon in early, dropping:
        daemon.start()
        has_sent_all(daemon)
    assert broker.messages() == 1
    assert all_hold([early, late], once(2))
    assert newcomer_gets(fleet, once(2))


def test_text_that_reaches_the_broker_after_its_drop_is_removed_there(fleet, broker):
    daemon = fleet.start_daemon()
    load(daemon, [1])
    stored = broker.request("$JS.API.STREAM.MSG.GET.DRAFTD_LOADS", b'{"seq": 1}')["message"]
    assert daemon.calls.drop_corpus("c") == "stored"
    assert broker.request(stored["subject"], base64.b64decode(stored["data"]))["seq"] == 2
    eventually(lambda: broker.messages() == 0)
    assert held(daemon, "c") is None


def test_of_drops_that_arrive_together_the_broker_keeps_the_latest(fleet, broker):
    first, second, away = (fleet.start_daemon() for _ in range(3))
    names = [f"c{number}" for number in range(20)]
    fleet.kill_broker()
    for name in names:
        first.calls.drop_corpus(name)
        load(away, [1], name)
        second.calls.drop_corpus(name)
    away.kill()
    broker.start()
    has_sent_all(first)
    has_sent_all(second)
    away.start()
    eventually(lambda: away.calls.corpora() == [] and away.files_with(1) == [])


@pytest.mark.parametrize("where", ["here", "here, with no broker", "elsewhere"])
def test_a_file_that_was_set_aside_does_not_outlive_a_drop(fleet, where):
    daemon = fleet.start_daemon()
    daemon.broker, url = None, daemon.broker
    daemon.restart()
    load(daemon, [1])
    load(daemon, [2], "d")
    daemon.broker = None if "no broker" in where else url
    set_aside(daemon)
    assert daemon.files_with(1)
    if where == "elsewhere":
        assert error_of(fleet.start_daemon().calls.drop_corpus, "c").code == "NOT_FOUND"
        eventually(lambda: daemon.has_logged("was dropped in the fleet"))
    else:
        daemon.calls.drop_corpus("c")
    assert daemon.files_with(1) == []
    assert daemon.files_with(2)


def test_an_old_drop_spares_what_was_made_later_with_no_broker(fleet, broker):
    first, second = fleet.start_daemon(), fleet.start_daemon()
    second.broker = None
    second.restart()
    load(second, [1], "mixed")
    for name in "c", "mixed", "published":
        assert error_of(first.calls.drop_corpus, name).code == "NOT_FOUND"
    load(second, [2])
    load(second, [3], "mixed")
    publish(second, "published", document(4))
    load(first, [5])
    publish(first, "published", document(6))
    second.broker = broker.url
    for round in range(2):
        second.restart()
        assert all_hold([second], once(2, 5))
        assert all_hold([second], once(3), "mixed")
        assert all_hold([second], once(4, 6), "published")
        if round == 0:
            eventually(
                lambda: second.has_logged("mixed") and second.has_logged("removed 928 tokens")
            )
        assert second.files_with(1) == []


@pytest.mark.parametrize("ending", ["kill", "terminate"])
def test_a_drop_on_a_full_disk_with_no_broker_holds_across_a_restart(fleet, broker, ending):
    first, second = fleet.start_daemon(), fleet.start_daemon()
    name = "n" * 250  # It is too long for a file's name.
    load(first, [1], name)
    use(second, name)
    assert all_hold([second], once(1), name)
    fleet.kill_broker()
    assert load(first, [2], name) == "queued"
    first.limit_files(0)
    assert first.calls.drop_corpus(name) == "queued"
    assert first.files_with(1, 2) == []
    getattr(first, ending)()
    broker.start()
    first.start()
    use(first, name)
    assert held(first, name) is None
    assert all_hold([first, second], None, name)
    has_sent_all(first)
    assert (broker.messages(), broker_status(first)["received_tokens"]) == (0, 0)
    assert broker_status(second)["bad_messages"] == 0


def test_a_load_that_the_disk_cannot_queue_says_so_and_leaves_no_tail(fleet, broker):
    daemon = fleet.start_daemon()
    fleet.kill_broker()
    daemon.limit_files(300_000)
    assert error_of(load, daemon, range(100, 300)).code == "DATA_LOSS"
    assert daemon.files_with(100) == []
    assert load(daemon, [1], "d") == "queued"
    daemon.limit_files()
    daemon.restart()
    broker.start()
    assert newcomer_gets(fleet, once(1), "d")
    assert newcomer_gets(fleet, once(*range(100, 300)))


def test_a_load_that_only_the_backlog_cannot_take_is_not_called_queued(fleet):
    daemon = fleet.start_daemon()
    fleet.kill_broker()
    (daemon.folder / "backlog").rmdir()
    assert error_of(load, daemon, [1]).code == "DATA_LOSS"
    assert error_of(daemon.calls.drop_corpus, "d").code == "DATA_LOSS"
    daemon.start()
    assert held(daemon, "c") == once(1)


@pytest.mark.parametrize("broker_is", ["up", "down"])
def test_a_load_larger_than_the_broker_is_refused_whole(fleet, broker, broker_is):
    daemon = fleet.start_daemon(SMALL_BROKER)
    assert load(daemon, [1]) == "stored"
    if broker_is == "down":
        fleet.kill_broker()
    error = error_of(load, daemon, range(100, 400))
    assert error.code == "RESOURCE_EXHAUSTED"
    assert "--broker-bytes" in str(error)
    assert held(daemon, "c") == once(1)
    assert daemon.files_with(100) == []


def test_neither_published_text_nor_other_loads_push_a_load_out_of_the_broker(fleet, broker):
    daemon = fleet.start_daemon(SMALL_BROKER)
    assert load(daemon, range(100, 300)) == "stored"
    for number in range(8):
        publish(daemon, "cd"[number % 2], document(1000, 60_000))
    has_sent_all(daemon)
    assert broker.request("$JS.API.STREAM.INFO.DRAFTD_TEXT")["state"]["first_seq"] > 1
    assert error_of(load, daemon, range(300, 400), "e").code == "RESOURCE_EXHAUSTED"
    assert held(daemon, "e") is None
    one_by_one = (load(daemon, [number], "e") for number in range(300, 400))
    assert "--broker-bytes" in str(error_of(list, one_by_one))
    late = fleet.start_daemon()
    use(late, "c")
    eventually(lambda: (held(late, "c") or once()) >= once(*range(100, 300)))
    assert daemon.calls.drop_corpus("c") == "stored"
    assert load(daemon, range(400, 500), "e") == "stored"


def test_of_loads_that_race_for_room_each_is_on_the_broker_whole_or_not_at_all(fleet, broker):
    daemons = [fleet.start_daemon(SMALL_BROKER) for _ in range(3)]

    def outcome(number):
        try:
            return load(daemons[number], range(100, 300), f"c{number}")
        except DraftdError as error:
            return error.code

    with ThreadPoolExecutor() as pool:
        outcomes = list(pool.map(outcome, range(3)))
    assert set(outcomes) <= {"stored", "refused", "RESOURCE_EXHAUSTED"}
    assert broker.messages() == 3 * outcomes.count("stored") <= 3
    if "stored" in outcomes:
        assert newcomer_gets(fleet, once(*range(100, 300)), f"c{outcomes.index('stored')}")


def test_a_queued_load_that_finds_the_broker_full_waits_for_room(fleet, broker):
    daemon = fleet.start_daemon(SMALL_BROKER)
    assert load(daemon, range(100, 300), "d") == "stored"
    fleet.kill_broker()
    assert load(daemon, range(300, 500)) == "queued"
    broker.start()
    daemon.restart()
    eventually(lambda: daemon.has_logged("--broker-bytes"))
    assert broker.messages() == 3
    assert daemon.calls.drop_corpus("d") == "stored"
    assert newcomer_gets(fleet, once(*range(300, 500)))


@pytest.mark.parametrize("bound", [50, 200])
def test_a_corpus_at_its_bound_takes_loads_for_ever_and_leaves_room_for_others(fleet, bound):
    flag = f"--max-corpus-bytes={bound * 928 * 24}"
    daemon = fleet.start_daemon(SMALL_BROKER, flag)
    for first in range(100, 700, 25):
        assert load(daemon, range(first, first + 25)) == "stored"
    assert load(daemon, range(25), "d") == "stored"
    assert newcomer_gets(fleet, once(*range(700 - bound, 700)), "c", flag)


def test_a_daemon_with_no_room_for_a_load_gets_it_when_it_has(fleet):
    first, second = fleet.start_daemon(), fleet.start_daemon("--memory=48MiB")
    assert load(second, range(1200), "d") == load(first, range(1200)) == "stored"
    use(second, "c")
    eventually(lambda: broker_status(second)["missed_tokens"] > 0)
    assert held(second, "c") is None
    second.calls.drop_corpus("d")
    assert all_hold([second], once(*range(1200)))


def test_a_restart_reads_no_load_again(fleet, broker):
    first, second = fleet.start_daemon(), fleet.start_daemon()
    load(first, [1])
    use(second, "c")
    assert all_hold([second], once(1))
    second.terminate(60)
    broker.start()  # It forgets its consumers.
    second.start()
    caught_up(second)
    assert broker.request("$JS.API.STREAM.INFO.DRAFTD_LOADS")["state"]["consumer_count"] == 0


def test_the_streams_of_an_earlier_release_are_read_whole(fleet, broker):
    stored = ROOT / "tests/data/broker-v1"
    for config in json.loads((stored / "streams.json").read_text()):
        made = broker.request(
            f"$JS.API.STREAM.CREATE.{config['name']}", json.dumps(config).encode()
        )
        assert "error" not in made
    topic = hashlib.sha256(b"1:ac").hexdigest()[:32]
    broker.request(f"draftd.text.{topic}", (stored / "load.message").read_bytes())
    first, second = fleet.start_daemon(), fleet.start_daemon()
    assert first.has_logged("Upgrade every daemon")
    assert load(first, [1], tenant="a", tokenizer_id="t") == "stored"
    use(second, "c", tenant="a", tokenizer_id="t")
    assert all_hold([first, second], once(0, 1), tenant="a")
    assert first.calls.drop_corpus("c", "a") == "stored"
    assert broker.messages() == 0
