import numpy as np
import pytest
from conftest import eventually
from ranks import on_two_ranks
from sglang_engine import NODES, Engine, join

from draftd import Connection


def cycle(base, length):
    return [base + i % 10 for i in range(length)]


@pytest.fixture(scope="module")
def arguments(tmp_path_factory):
    return join(f"file://{tmp_path_factory.mktemp('sglang')}/ranks")


@pytest.fixture(autouse=True)
def _settings(daemon, monkeypatch):
    monkeypatch.setenv("DRAFTD_SERVER", daemon.address)
    monkeypatch.setenv("DRAFTD_DEADLINE_MS", "60000")


def history(engine, daemon, rid):
    drafter = engine.worker.bridge.drafter
    requests = drafter._requests
    wire_id = int(requests.wire_ids[requests._slots[engine.worker._running[rid].id]])
    return Connection(daemon.address).read_history(drafter.client_id, wire_id).tolist()


@pytest.mark.parametrize("overlap", [False, True])
def test_the_plug_in_drafts_and_feeds_a_requests_corpus(arguments, daemon, overlap):
    engine = Engine(arguments, overlap)
    engine.add("a", cycle(100, 45), 60, draftd_corpus="mine")
    while engine.running():
        engine.decode(["a"])
    assert engine.text("a")[:105] == cycle(100, 105)
    assert len(engine.trees) <= 60 // (NODES - 1) + 2
    eventually(lambda: daemon.requests() == 0)
    assert [corpus.name for corpus in Connection(daemon.address).corpora()] == ["mine"]


def test_a_tree_branches_and_its_mask_marks_ancestors(arguments):
    engine = Engine(arguments)
    engine.add("a", [1, 2, 30, 31, 1, 2, 40, 41, 1], 9)
    engine.decode(["a"])
    tokens, mask = engine.trees[0]
    mask = np.reshape(mask, (NODES, NODES))
    paths = [[tokens[node] for node in np.flatnonzero(row)] for row in mask]
    assert all(path in paths for path in ([2], [2, 30], [2, 40]))
    assert len(set(map(tuple, paths))) == NODES


@pytest.mark.parametrize("overlap", [False, True])
def test_histories_stay_right_through_retraction_absence_and_aborts(arguments, daemon, overlap):
    engine = Engine(arguments, overlap)
    for index, rid in enumerate("abc"):
        engine.add(rid, cycle(100 * (index + 1), 20), 10_000)

    def decode(rids):
        before = {rid: engine.text(rid) for rid in rids}
        engine.decode(list(rids))
        assert {rid: history(engine, daemon, rid) for rid in rids} == before

    for rids in "abc", "ac", "ac", "cba", "abc":
        decode(rids)
    engine.late.pop("b", None)  # Retracted, and its last step is thrown away.
    decode("a")
    engine.prefill("b")
    decode("ab")
    assert daemon.requests() == 3
    engine.abort_while_waiting("c")
    eventually(lambda: decode("ab") or daemon.requests() == 2)
    assert engine.worker.bridge.totals()["row_errors"] == 0


@pytest.mark.parametrize("mode", ["on", "shadow", "off"])
def test_with_no_drafts_the_tree_is_still_whole(arguments, daemon, monkeypatch, mode):
    monkeypatch.setenv("DRAFTD_MODE", mode)
    engine = Engine(arguments)
    if mode == "on":
        daemon.kill()
    engine.add("a", cycle(100, 20), 8)
    while engine.running():
        engine.decode(["a"])
    assert len(engine.trees) == 7
    assert engine.trees[0] == ([100] + [0] * (NODES - 1), np.tri(NODES).ravel().tolist())


def run_rank(rank, init_method):
    engine = Engine(join(init_method, rank, 2))
    engine.add("a", cycle(100, 20), 30)
    engine.add("b", cycle(200, 3), 30)
    while engine.running():
        engine.decode(engine.running())
    return engine.trees


def test_two_ranks_get_the_same_trees_from_one_client(daemon, tmp_path):
    first, second = on_two_ranks(run_rank, tmp_path)
    assert first == second
    assert first[0][0][:3] == [100, 101, 102]
    assert len(daemon.json("inspect")["clients"]) == 1
