"""The native round trip between two forward passes."""

import ctypes
import random

import pytest
import torch
from conftest import LOOP, eventually
from published import take_published
from test_drafter import longest_leftmost

from draftd import Connection, Options
from draftd._native import Lengths
from draftd.engines.common.bridge import Bridge
from draftd.engines.common.settings import Settings
from draftd.engines.gpu.forecasts import HeadForecasts, Verified
from draftd.engines.gpu.relay import Relay, TokenTable

WIDTH, SLOTS, LONGEST = 3, 5, 2000


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    return request.getfixturevalue("gpu") if request.param == "cuda" else torch.device("cpu")


class Engine:
    """A table of requests on a device. A request's id is its slot plus 100."""

    def __init__(self, daemon, device, lengths=None, coherent=True, **settings):
        chosen = {"server": daemon.address, "deadline_ms": 60_000, "policy": "ngram"} | settings
        self.bridge = Bridge("test", Settings.load(chosen), Options(max_draft=WIDTH))
        assert self.bridge.drafter.wait_ready(60)
        zeros = torch.zeros(SLOTS, LONGEST, dtype=torch.int32, device=device)
        self.table = TokenTable(zeros, zeros[:, 0].clone())
        self.head = HeadForecasts(SLOTS, WIDTH, device)
        self.relay = Relay(self.bridge, self.table, WIDTH, lengths, coherent, self.head)
        self.device = device
        self.texts = {}

    def open(self, slot, prompt, **ending):
        self.texts[slot] = []
        self.add(slot, prompt)
        self.relay.open(100 + slot, prompt, None, **ending)

    def add(self, slot, tokens):
        text = self.texts[slot]
        self.table.histories[slot, len(text) : len(text) + len(tokens)] = self.upload(tokens)
        text += tokens
        self.table.lengths[slot].fill_(len(text))

    def upload(self, values):
        """Without waiting for the stream."""
        host = torch.tensor(values, dtype=torch.int32, pin_memory=self.device.type == "cuda")
        return host.to(self.device, non_blocking=True)

    def verify(self, passes):
        """Each is a slot, its chain, and what the model expects after its root and each token.
        Returns whether the relay took those forecasts."""
        rows = [
            (slot, node, token, expected[node])
            for slot, chain, expected in passes
            for node, token in enumerate([self.texts[slot][-1], *chain])
        ]
        if not self.relay.wants_forecasts(len(passes), len(rows)):
            return False
        slots, nodes, tokens, expected = map(self.upload, zip(*rows, strict=True))
        logits = 20 * torch.nn.functional.one_hot(expected.long(), 100).float()
        step = Verified(tokens, self.upload(range(len(rows))), slots, nodes, None)
        self.relay.post_forecasts(logits - torch.arange(100, device=self.device) / 100, step)
        return True

    def exchange(self, slots, max_length=LONGEST, chains=()):
        """`chains` has the head's for each slot."""
        passes = list(zip(*chains, strict=True))
        for number, tokens in enumerate(passes):
            logits = 20 * torch.nn.functional.one_hot(self.upload(tokens).long(), 100).float()
            self.head.keep(logits, self.upload([number]).long(), 1)
        drafts = torch.full((len(slots), WIDTH), -7, device=self.device)
        chances = torch.full((len(slots), WIDTH), torch.nan, device=self.device)
        ids, max_lengths = [100 + slot for slot in slots], [max_length] * len(slots)
        boards = drafts, chances, torch.zeros_like(drafts)
        self.relay.exchange(ids, self.upload(slots), max_lengths, WIDTH, *boards, len(passes))
        return drafts, chances


@pytest.mark.parametrize("round_trip", ["side_thread", "blocking"])
@pytest.mark.usefixtures("transport")
def test_random_batches_get_the_drafts_of_their_own_texts(daemon, device, round_trip):
    engine, rng, steps = Engine(daemon, device, round_trip=round_trip), random.Random(1), []
    for _ in range(300):
        slots = rng.sample(range(SLOTS), rng.randint(1, SLOTS))
        expected = []
        for slot in slots:
            if slot not in engine.texts or rng.random() < 0.05:
                engine.relay.close(100 + slot)
                engine.open(slot, rng.choices(range(4), k=rng.randint(1, 30)))
            engine.add(slot, added := rng.choices(range(4), k=rng.randint(0, WIDTH + 1)))
            text = engine.texts[slot]
            expected.append((longest_leftmost(text) if added else [], text[-1]))
        steps.append((engine.exchange(slots), expected))
    for (drafts, chances), expected in steps:
        assert drafts.tolist() == [[*draft, *[last] * WIDTH][:WIDTH] for draft, last in expected]
        assert chances.tolist() == [[i < len(draft) for i in range(WIDTH)] for draft, _ in expected]
    engine.relay.shutdown()
    assert daemon.requests() == 0


@pytest.mark.parametrize("mode", ["on", "shadow"])
def test_no_token_past_a_requests_end_is_published(daemon, device, mode):
    engine = Engine(daemon, device, policy="blend", corpus="c", mode=mode)
    rng, stops = random.Random(2), [7, 0]
    for _ in range(60):
        most, unknown, output, ended = rng.randint(1, 20), rng.random() < 0.3, [], False
        engine.open(0, LOOP, ends=stops, unknown_stops=unknown)
        for _ in range(8):
            if rng.random() < 0.1:  # It is preempted, and its last tokens are taken back.
                del output[rng.randint(0, max(len(output) - 1, 0)) :]
                engine.texts[0], ended = LOOP + output, False
                engine.relay.truncate(100, len(engine.texts[0]))
            engine.add(0, added := rng.choices(range(20), k=rng.randint(1, WIDTH + 1)))
            engine.exchange([0], max_length=len(LOOP) + most)
            before = len(output)
            for token in added:
                if not ended:
                    output.append(token)
                    ended = token in stops or len(output) == most
            if ended and unknown:
                del output[before + 1 :]
        engine.relay.close(100)
        engine.relay.flush()
        engine.relay.await_idle()
        assert engine.bridge.drafter.wait_ready(60)
        assert take_published(daemon, "c") == [output]


@pytest.mark.parametrize("round_trip", ["side_thread", "blocking"])
def test_each_draft_starts_from_its_own_heads_chain(daemon, device, round_trip):
    engine, steps = Engine(daemon, device, policy="blend", round_trip=round_trip), []
    for slot in range(3):
        engine.open(slot, [1, 2])
    for token in range(10, 30):
        slots = random.Random(token).sample(range(3), 3)
        for slot in slots:
            engine.add(slot, [token + 30 * slot])
        chains = [[token + 30 * slot + i for i in range(1, 2 + token % 3)] for slot in slots]
        steps.append((engine.exchange(slots, chains=chains)[0], chains))
    for drafts, chains in steps:
        assert drafts[:, : len(chains[0])].tolist() == chains
    assert engine.bridge.totals()["drafted_tokens"] > 100  # So they came from the daemon.


@pytest.mark.parametrize("cause", ["dead", "exact policy"])
def test_a_head_keeps_its_chain_when_no_daemon_weighs_it(daemon, device, cause):
    engine = Engine(daemon, device, policy="blend" if cause == "dead" else "ngram")
    engine.open(0, LOOP)
    if cause == "dead":
        daemon.kill()
    for is_right in True, False:
        for _ in range(200):
            engine.add(0, [50 if is_right else 1])
            drafts, chances = engine.exchange([0], chains=[[50, 51]])
        assert drafts[0, :2].tolist() == [50, 51]
        assert chances[0].tolist() == pytest.approx([1.0 * is_right] * 2 + [0], abs=0.1)
    engine.add(0, [1])
    _, chances = engine.exchange([0], len(engine.texts[0]) + 2, chains=[[50, 51]])
    assert chances[0].count_nonzero() == 1  # The engine's own token fills the request.


def test_a_tree_comes_with_its_parents_and_is_filled_up_as_a_chain(daemon, device):
    engine = Engine(daemon, device, policy="blend")
    prompt = [1, 2, 9, 1, 3, 8]
    engine.texts[0] = []
    engine.add(0, prompt)
    engine.relay.open(100, prompt, None, tree=True)
    engine.add(0, [1])
    drafts, parents = (torch.zeros(1, WIDTH, dtype=torch.int32, device=device) for _ in range(2))
    chances = torch.zeros(1, WIDTH, device=device)
    engine.relay.exchange([100], engine.upload([0]), [LONGEST], 2, drafts, chances, parents)
    assert sorted(drafts[0, :2].tolist()) == [2, 3]
    assert parents.tolist() == [[-1, -1, 1]]
    engine.relay.shutdown()


@pytest.mark.parametrize("round_trip", ["side_thread", "blocking"])
def test_each_request_drafts_from_its_own_forecasts(daemon, device, round_trip):
    engine, rng = Engine(daemon, device, policy="blend", round_trip=round_trip), random.Random(3)
    steps = []
    for _ in range(40):
        slots = rng.sample(range(SLOTS), rng.randint(1, SLOTS))
        # The model rejects 99 in favour of a, and shows that b and c would follow. A short draft
        # ends in a filler, and a request in its prefill gains no token.
        texts = {slot: rng.sample(range(20, 99), 3) for slot in slots}
        kinds = {slot: rng.choice(["whole", "short", "prefill"]) for slot in slots}
        passes = []
        for slot, (a, b, c) in texts.items():
            engine.relay.close(100 + slot)
            engine.open(slot, [11, 12, 13])
            chain = {"whole": [99, a, b], "short": [99, a, 13], "prefill": []}[kinds[slot]]
            passes.append((slot, chain, [a, a, b, c]))
        assert engine.verify(passes)
        for slot in slots:
            engine.add(slot, texts[slot][: kinds[slot] != "prefill"])
        steps.append((engine.exchange(slots), [(kinds[slot], texts[slot]) for slot in slots]))
    for (drafts, chances), expected in steps:
        for draft, own, (kind, (_, b, c)) in zip(drafts.tolist(), chances, expected, strict=True):
            assert (draft[0] == b, draft[1] == c) == (kind != "prefill", kind == "whole")
            assert own.any() == (kind != "prefill")
    assert engine.bridge.totals()["row_errors"] == 0


def test_forecasts_stop_while_they_do_not_pay_and_start_again(daemon, device):
    engine = Engine(daemon, device, policy="blend")
    engine.open(0, LOOP)

    def taken(steps, expected):
        count = 0
        for _ in range(steps):
            count += engine.verify([(0, [], [expected])])
            engine.add(0, [50])
            engine.exchange([0])
            engine.relay.await_idle()
        return count

    assert taken(20, 50) == 20
    taken(40, 60)
    assert (taken(64, 60), engine.relay.forecasts_agree) == (2, False)
    taken(160, 50)
    assert (taken(20, 50), engine.relay.forecasts_agree) == (20, True)
    shadow = Engine(daemon, device, policy="blend", mode="shadow")
    assert not shadow.relay.wants_forecasts(1, 1)


def test_chances_are_conditional_and_a_draft_leaves_room_for_the_last_token(daemon, device):
    engine = Engine(daemon, device, policy="blend")
    engine.open(0, LOOP[:-1])
    engine.add(0, LOOP[-1:])
    drafts, chances = engine.exchange([0], max_length=len(LOOP) + 3)
    assert drafts.tolist() == [[13, 14, 12]]
    engine.relay.shutdown()
    direct = Engine(daemon, device, policy="blend").bridge
    direct.open(1, LOOP, None, output_length=1)
    probabilities = direct.step([1], [0], []).probabilities[:2]
    assert chances[0].cumprod(0).tolist() == pytest.approx([*probabilities, 0])


@pytest.mark.usefixtures("transport")
def test_the_engine_goes_on_while_the_daemon_is_frozen_or_dead_and_loses_no_token(daemon, device):
    engine = Engine(daemon, device, deadline_ms=50)
    engine.open(0, LOOP)

    def step():
        engine.add(0, [token := 11 + len(engine.texts[0]) % 6])
        drafts = engine.exchange([0])[0].tolist()[0]
        assert drafts in ([token] * WIDTH, longest_leftmost(engine.texts[0][-100:]))
        return drafts != [token] * WIDTH

    for fault, cure in (daemon.stop, daemon.resume), (daemon.kill, daemon.start):
        eventually(step)
        engine.relay.await_idle()
        timeouts = engine.bridge.totals()["timeouts"]
        fault()
        assert not any(step() for _ in range(50))
        assert engine.bridge.totals()["timeouts"] <= timeouts + 1
        cure()
    eventually(step)
    engine.relay.await_idle()
    drafter = engine.bridge.drafter
    held = Connection(daemon.address).read_history(drafter.client_id, drafter.wire_ids([100])[0])
    assert held.tolist() == engine.texts[0]


@pytest.mark.parametrize("round_trip", ["side_thread", "blocking"])
def test_shadow_mode_sends_every_token_and_gives_no_drafts(daemon, device, round_trip):
    engine = Engine(daemon, device, mode="shadow", round_trip=round_trip)
    engine.open(2, LOOP)
    steps = []
    for token in [13, 14, 15, 16, 11, 12] * 4:
        engine.add(2, [token])
        steps.append(engine.exchange([2])[0])
    engine.relay.await_idle()
    assert torch.cat(steps).unique().tolist() == [-7]
    totals = engine.bridge.totals()
    assert (totals["shadow_tokens"], totals["shadow_steps"]) == (23, 6)


def test_lengths_follow_the_drafts_that_the_relay_has_brought(daemon, device):
    lengths = Lengths(WIDTH, [], [])
    engine = Engine(daemon, device, lengths)
    for slot, prompt in enumerate([LOOP, [1, 2, 3]]):
        engine.open(slot, prompt[:-1])
        engine.add(slot, prompt[-1:])
    engine.exchange([0, 1])
    engine.relay.await_idle()
    assert lengths.share([101, 100], [WIDTH] * 2, 8) == [0, WIDTH]


def test_a_gpu_does_not_wait_for_drafts_that_are_not_wanted(daemon, gpu):
    lengths = Lengths(WIDTH, [], [])
    engine, step = Engine(daemon, gpu, lengths), ([WIDTH], WIDTH + 1, 0, False, False)
    engine.open(0, LOOP[:-1])
    engine.add(0, LOOP[-1:])
    assert (lengths.choose_total(step), lengths.wants_drafts) == (0, False)
    daemon.stop()
    assert engine.exchange([0])[1].tolist() == [[0] * WIDTH]
    daemon.resume()
    engine.relay.await_idle()
    assert (lengths.choose_total(step), lengths.wants_drafts) == (0, True)
    engine.add(0, [13])
    assert engine.exchange([0])[0].tolist() == [[14, 15, 16]]


@pytest.mark.parametrize("fault", ["confidential mode", "RuntimeError"])
def test_a_gpu_that_cannot_watch_the_host_never_waits_for_it(
    daemon, gpu, monkeypatch, caplog, fault
):
    monkeypatch.setattr("draftd.engines.gpu.kernels.relay.wait", pytest.fail)
    if fault == "RuntimeError":
        monkeypatch.setattr("draftd.engines.gpu.kernels.relay._write_value", unsupported)
    engine = Engine(daemon, gpu, coherent=fault != "confidential mode")
    engine.open(0, LOOP[:-1])
    engine.add(0, LOOP[-1:])
    assert engine.exchange([0])[0].tolist() == [[13, 14, 15]]
    assert fault in caplog.text


def unsupported(*_):
    return 801


def test_a_step_that_never_reached_the_gpu_does_not_hold_up_the_next(daemon, device):
    engine = Engine(daemon, device)
    engine.open(0, LOOP[:-1])
    engine.add(0, LOOP[-1:])
    with pytest.raises((AttributeError, TypeError)):
        engine.relay.exchange([100], [0], [LONGEST], WIDTH, None, None, None)
    assert engine.exchange([0])[0].tolist() == [[13, 14, 15]]


def test_the_gpu_gets_its_drafts_while_python_is_held_up(daemon, gpu, monkeypatch):
    monkeypatch.setenv("DRAFTD_TRANSPORT", "lane")
    engine = Engine(daemon, gpu)
    engine.open(0, LOOP)

    def run_ahead():
        torch.cuda._sleep(1_000_000_000)
        for token in 13, 14, 15, 16, 11, 12:
            engine.add(0, [token])
            drafts, _ = engine.exchange([0])
        stream = torch.cuda.current_stream()
        ahead = not stream.query()
        # Unlike PyTorch's own, this wait keeps the interpreter's lock.
        driver = ctypes.PyDLL("libcuda.so.1")
        assert driver.cuStreamSynchronize(ctypes.c_void_p(stream.cuda_stream)) == 0
        return ahead, drafts.tolist()

    run_ahead()  # Allocating and loading kernels wait for the GPU, the first time.
    assert run_ahead() == (True, [[13, 14, 15]])
