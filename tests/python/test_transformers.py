"""A real model generates through a real daemon."""

import pytest
import tasks
import torch
from conftest import MODEL, eventually
from transformers import AutoModelForCausalLM, AutoTokenizer

from draftd.engines.transformers import Speculator


class Engine:
    def __init__(self):
        self.tokenizer = AutoTokenizer.from_pretrained(MODEL)
        self.model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
        self.model.register_forward_pre_hook(self.count_pass)
        self.passes = 0
        self.before_pass = {}
        self.plain = [self.edit(task) for task in range(4)]

    def count_pass(self, *_):
        self.passes += 1
        self.before_pass.pop(self.passes, int)()

    def edit(self, task, **options):
        """Returns the tokens, and the forward passes that they took."""
        inputs = self.tokenizer.apply_chat_template(
            tasks.edit(task), add_generation_prompt=True, return_tensors="pt"
        )
        self.passes = 0
        output = self.model.generate(
            **inputs, **{"max_new_tokens": 70, "do_sample": False} | options
        )
        return output[0].tolist(), self.passes


@pytest.fixture(scope="module")
def engine():
    return Engine()


def speculator(engine, daemon, **settings):
    """With fixed lengths, the number of passes does not depend on how long each takes."""
    usual = {"server": daemon.address, "deadline_ms": 10_000, "lengths": "fixed"}
    return Speculator(engine.tokenizer, **usual | settings)


def test_greedy_output_is_the_same_in_no_more_passes_than_prompt_lookup(engine, daemon):
    """With drafts of 8, both come within a pass of the fewest that these edits can take."""
    ours = speculator(engine, daemon, corpus="edits")
    drafted = [engine.edit(task, custom_generate=ours) for task in range(4)]
    lookup = [engine.edit(task, prompt_lookup_num_tokens=8) for task in range(4)]
    assert [tokens for tokens, _ in drafted] == [tokens for tokens, _ in engine.plain]
    passes = [sum(count for _, count in runs) for runs in (drafted, lookup, engine.plain)]
    assert passes[0] <= passes[1] < passes[2]
    eventually(lambda: daemon.requests() == 0)


@pytest.mark.parametrize("shape", ["chain", "tree"])
def test_forecasts_save_passes_on_text_that_repeats_nothing(engine, daemon, monkeypatch, shape):
    def tell(**options):
        chat = [{"role": "user", "content": "Tell me about the sea."}]
        inputs = engine.tokenizer.apply_chat_template(
            chat, add_generation_prompt=True, return_tensors="pt"
        )
        engine.passes = 0
        output = engine.model.generate(**inputs, max_new_tokens=100, do_sample=False, **options)
        return output.tolist(), engine.passes

    ours = speculator(engine, daemon, shape=shape, max_draft=12)
    text, passes = tell(custom_generate=ours)
    monkeypatch.setattr(ours.bridge, "forecast", lambda *_: None)
    same_text, passes_without = tell(custom_generate=ours)
    assert text == same_text
    assert passes < passes_without
    assert ours.bridge.totals()["row_errors"] == 0


def test_output_is_the_same_with_lengths_by_cost(engine, daemon):
    ours = speculator(engine, daemon, lengths="auto")
    tokens, passes = engine.edit(0, custom_generate=ours)
    assert (tokens, passes < engine.plain[0][1]) == (engine.plain[0][0], True)


def test_a_seed_gives_the_same_sample_in_fewer_passes(engine, daemon):
    runs = []
    for options in {}, {"custom_generate": speculator(engine, daemon)}:
        torch.manual_seed(0)
        runs.append(engine.edit(0, do_sample=True, temperature=0.7, **options))
    (plain, plain_passes), (drafted, drafted_passes) = runs
    assert drafted == plain
    assert drafted_passes < plain_passes


@pytest.mark.parametrize(
    ("fault", "cure"), [("kill", "start"), ("stop", "resume"), ("start", None)]
)
def test_output_is_the_same_when_the_daemon_fails_and_drafts_come_back(engine, daemon, fault, cure):
    ours = speculator(engine, daemon, deadline_ms=200)
    totals = []
    engine.before_pass = {
        2: getattr(daemon, fault),
        6: getattr(daemon, cure) if cure else int,
        3: lambda: totals.append(ours.bridge.totals()),
    }
    assert engine.edit(0, custom_generate=ours)[0] == engine.plain[0][0]
    assert totals[0]["timeouts"] + totals[0]["faults"] > 0
    assert ours.bridge.totals()["accepted_tokens"] > totals[0]["accepted_tokens"]


def test_shadow_mode_predicts_the_passes_and_saves_none(engine, daemon):
    shadow = speculator(engine, daemon, mode="shadow")
    assert engine.edit(0, custom_generate=shadow) == engine.plain[0]
    _, passes = engine.edit(0, custom_generate=speculator(engine, daemon))
    assert abs(shadow.bridge.totals()["shadow_steps"] - passes) <= 1


def test_the_off_switch_wins_and_calls_nobody(engine, daemon, monkeypatch):
    monkeypatch.setenv("DRAFTD_MODE", "off")
    assert engine.edit(0, custom_generate=speculator(engine, daemon, mode="on")) == engine.plain[0]
    assert daemon.json("inspect")["steps"] == 0


def test_a_request_chooses_its_corpus_hint_and_streamer(engine, daemon):
    class Streamer(list):
        put = list.append
        end = int

    ours, streamer = speculator(engine, daemon), Streamer()
    tokens, _ = engine.plain[0]
    options = {"draftd_corpus": "mine", "draftd_hint": tokens, "draftd_streamer": streamer}
    assert engine.edit(0, custom_generate=ours, **options)[1] <= 12
    assert torch.cat(streamer, 1)[0].tolist() == tokens
    assert [corpus["name"] for corpus in daemon.json("corpus", "list")["corpora"]] == ["mine"]


def test_a_batch_is_generated_plainly(engine, daemon):
    inputs = engine.tokenizer(["a b a", "c d c"], return_tensors="pt")
    ours = engine.model.generate(
        **inputs, max_new_tokens=3, custom_generate=speculator(engine, daemon)
    )
    assert torch.equal(ours, engine.model.generate(**inputs, max_new_tokens=3))
