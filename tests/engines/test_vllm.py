import pytest
from conftest import eventually
from ranks import on_two_ranks
from vllm_engine import WIDTH, Engine, configure, join

from draftd import Connection


def cycle(base, length):
    return [base + i % 10 for i in range(length)]


@pytest.fixture(scope="module")
def _one_rank(tmp_path_factory):
    join(configure(""), f"file://{tmp_path_factory.mktemp('vllm')}/ranks")


@pytest.fixture
def start(_one_rank, daemon):
    return lambda blocks=100, **options: Engine(configure(daemon.address, **options), blocks)


def histories(engine, daemon):
    """What the daemon holds, by vLLM's names."""
    drafter = engine.speculator.bridge.drafter
    assert drafter.wait_ready(60)
    requests, read = drafter._requests, Connection(daemon.address).read_history
    return {
        name: read(drafter.client_id, int(requests.wire_ids[requests._slots[id]])).tolist()
        for name, id in engine.speculator._ids.items()
        if requests.wire_ids[requests._slots[id]]
    }


def test_the_plug_in_drafts_and_feeds_a_requests_corpus(start, daemon):
    engine = start()
    engine.add("a", cycle(100, 45), 51, draftd_corpus="mine")
    engine.run()
    assert list(engine.requests["a"].all_token_ids) == cycle(100, 96)
    assert engine.speculator.bridge.totals()["accepted_tokens"] == 50 // (WIDTH + 1) * WIDTH
    eventually(lambda: daemon.requests() == 0)
    (corpus,) = Connection(daemon.address).corpora()
    assert (corpus.name, len(corpus.tokenizer_id)) == ("mine", 32)
    assert corpus.tokens > 50


def test_histories_stay_right_through_preemption_absence_and_aborts(start, daemon):
    engine = start(blocks=11)
    for index, name in enumerate("abcd"):
        engine.add(name, cycle(100 * (index + 1), 20), 70)
    aborted = absences = 0
    while engine.scheduler.has_requests():
        engine.step()
        held = histories(engine, daemon)
        absences += len(held.keys() - engine.drafts[-1].keys())
        for name, history in held.items():
            known = list(engine.requests[name].all_token_ids)
            assert history[: len(known)] == known
        waiting = [
            name for name, request in engine.requests.items() if request.status.name == "PREEMPTED"
        ]
        if waiting and not aborted:
            engine.abort(aborted := waiting[0])
    assert aborted
    assert engine.preemptions > 1
    assert absences > 0
    assert [len(request.output_token_ids) for request in engine.requests.values()].count(70) == 3
    assert engine.speculator.bridge.totals()["row_errors"] == 0
    eventually(lambda: daemon.requests() == 0)


@pytest.mark.parametrize("mode", ["on", "shadow", "off"])
def test_with_no_drafts_every_place_holds_a_real_token(start, daemon, mode):
    engine = start(mode=mode)
    if mode == "on":
        daemon.kill()
    engine.add("a", cycle(100, 20), 12)
    engine.run()
    assert [step["a"] for step in engine.drafts[:11]] == [
        [token] * WIDTH for token in cycle(100, 11)
    ]
    if mode == "shadow":
        assert engine.speculator.bridge.totals()["accepted_tokens"] > 5


def test_adaptive_verification_gets_each_places_chance(start):
    engine = start()
    engine.speculator.enable_adaptive_verification = True
    engine.add("a", cycle(100, 25), 3)
    engine.step()
    chances = engine.speculator.draft_token_confidence_probs[0]
    assert 0.5 < chances[0] < 1
    assert not chances[1:].any()


def test_a_wrong_setting_stops_the_start():
    with pytest.raises(ValueError, match="sever"):
        configure("", sever="x")


def run_rank(rank, init_method, address):
    config = configure(address)
    join(config, init_method, rank, 2)
    engine = Engine(config)
    engine.add("a", cycle(100, 20), 30)
    engine.add("b", cycle(200, 3), 30)
    engine.run()
    return engine.drafts


def test_two_ranks_get_the_same_drafts_from_one_client(daemon, tmp_path):
    first, second = on_two_ranks(run_rank, tmp_path, daemon.address)
    assert first == second
    assert first[0]["a"] == [101, 102, 103, 104]
    assert len(daemon.json("inspect")["clients"]) == 1
