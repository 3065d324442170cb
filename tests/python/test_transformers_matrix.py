"""With draftd, `generate` gives what it gives without: for each model, argument and cache.

Each case is run plainly, and then with that output as a hint, of which some tokens are wrong. So
drafts are both accepted and cut short. Cases sample with a seed, and their logits are compared too.
"""

import copy
import inspect
import itertools
import random
import statistics

import numpy as np
import pytest
import torch
import transformers
import xgrammar
from conftest import MODEL, started
from published import take_published
from tiny_models import VOCABULARY, families, tiny
from transformers import AutoTokenizer, DynamicCache, StaticCache
from transformers.generation import logits_process, stopping_criteria

from draftd.engines.common.draft_tree import ROOT, DraftTree
from draftd.engines.transformers import Speculator
from draftd.engines.transformers.models import EXACT, EXACT_IN_TREES, EXACT_WITH_A_WINDOW
from draftd.engines.transformers.safety import PROCESSORS

pytestmark = pytest.mark.filterwarnings("ignore")

PROMPT = torch.tensor([[5, 9, 17, 33, 21, 8, 99, 42, 7, 11, 60, 3, 14, 90, 2, 77]])
USUAL = {
    "max_new_tokens": 24,
    "do_sample": True,
    "top_k": 0,
    "return_dict_in_generate": True,
    "output_logits": True,
    "output_scores": True,
}


@pytest.fixture(scope="module")
def server():
    with started() as daemon:
        yield daemon


@pytest.fixture(scope="module")
def llama():
    return tiny("LlamaForCausalLM")


@pytest.fixture(scope="module")
def tokenizer():
    return AutoTokenizer.from_pretrained(MODEL)


@pytest.fixture(scope="module")
def wordy(tokenizer):
    """A model with a real vocabulary."""
    return tiny("LlamaForCausalLM", vocab_size=len(tokenizer))


def generate(model, inputs=PROMPT, **arguments):
    torch.manual_seed(1)
    return model.generate(inputs, **USUAL | arguments)


@pytest.fixture(params=["chain", "tree"])
def compare(server, caplog, request):
    """`arguments` makes new ones for each call. `cause` is why there must be no drafts."""
    ours = Speculator(
        server=server.address, deadline_ms=60_000, lengths="fixed", shape=request.param
    )

    def call(model, arguments=dict, cause=None):
        plain = generate(model, **arguments())
        random_state = torch.get_rng_state()
        hint = plain.sequences[0].clone()
        hint[-17::8] ^= 1
        before = ours.bridge.totals()
        caplog.clear()
        drafted = generate(model, custom_generate=ours, draftd_hint=hint, **arguments())
        assert torch.equal(drafted.sequences, plain.sequences)
        assert torch.equal(torch.get_rng_state(), random_state)
        assert drafted.keys() == plain.keys()
        for name in ("logits", "scores"):
            torch.testing.assert_close(drafted[name], plain[name], atol=1e-4, rtol=1e-4)
        counts = {name: total - before[name] for name, total in ours.bridge.totals().items()}
        told = [
            record.getMessage() for record in caplog.records if "no drafts" in record.getMessage()
        ]
        if cause is None:
            assert not told
            assert counts["accepted_tokens"] > 0
        else:
            assert counts["drafted_tokens"] == 0
            assert len(told) == 1
            assert f"no drafts for {cause}" in told[0]
        return plain, drafted

    call.speculator = ours
    yield call
    ours.bridge.drafter.shutdown()


@pytest.mark.parametrize("name", sorted(EXACT))
def test_a_listed_family_gets_drafts(compare, name):
    for window in {False, name in EXACT_WITH_A_WINDOW}:
        model = tiny(name, window)
        compare(model)
        model.set_attn_implementation("eager")
        compare(model)


@pytest.mark.parametrize("compare", ["chain"], indirect=True)
def test_every_other_family_generates_as_usual(compare):
    ran = set()
    for name in sorted(set(families()) - EXACT):
        try:
            model = tiny(name)
            generate(model, max_new_tokens=2)
        except Exception:  # It needs an image, another package, or a config made for it.
            continue
        compare.speculator._drafts._causes_told.clear()
        compare(model, cause="")
        ran.add(name)
    assert {"MambaForCausalLM", "Qwen3NextForCausalLM", "RwkvForCausalLM", "BertLMHeadModel"} < ran


class Oracle:
    """Gives seeded random trees, in which the true text runs down any branch, for any distance."""

    def __init__(self, text):
        self.text, self.random = text, random.Random(0)
        self.length, self.side_branches = PROMPT.shape[1], 0

    def __call__(self, id, added, tokens_left):
        self.length += len(added)
        future = self.text[self.length :][: max(0, min(tokens_left - 1, self.random.randrange(6)))]
        edges, last = [], ROOT
        for depth, token in enumerate(future):
            for _ in range(self.random.randrange(3)):
                edge = self.random.randrange(ROOT, len(edges)), self.random.randrange(VOCABULARY)
                edges += [edge] * (edge[1] not in future and edge not in edges)
            edges.append((last, token))
            last = len(edges) - 1
            self.side_branches += last != depth
        return DraftTree([token for _, token in edges], [parent for parent, _ in edges])


def check_random_trees(server, model, **arguments):
    ours = Speculator(server=server.address, shape="tree")
    plain = generate(model, **arguments)
    ours._drafts.draft = oracle = Oracle(plain.sequences[0].tolist())
    drafted = generate(model, custom_generate=ours, **arguments)
    ours.bridge.drafter.shutdown()
    assert not ours._drafts._causes_told
    assert oracle.side_branches > 3
    assert torch.equal(drafted.sequences, plain.sequences)
    torch.testing.assert_close(drafted.logits, plain.logits, atol=1e-4, rtol=1e-4)
    for layer, expected in zip(drafted.cache.layers, plain.cache.layers, strict=True):
        unpadded = (part.values[..., 3:, :] for part in (layer, expected))
        torch.testing.assert_close(*unpadded, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", sorted(EXACT_IN_TREES))
def test_a_node_has_the_logits_of_its_own_path(server, name):
    model = tiny(name, window=None)
    check_random_trees(server, model)
    model.set_attn_implementation("eager")
    check_random_trees(server, model, attention_mask=(torch.arange(16) > 2).long()[None])


def test_a_side_branch_of_the_daemons_own_tree_is_accepted(server, llama):
    """The hint has the text twice, and each copy is wrong where the other is right."""
    plain = generate(llama, max_new_tokens=96).sequences
    copies = plain.repeat(2, 1)
    copies[0, 20::8] ^= 1
    copies[1, 24::8] ^= 1
    ours = Speculator(server=server.address, deadline_ms=60_000, lengths="fixed", shape="tree")
    draft, steps = ours._drafts.draft, []

    def noting(id, added, tokens_left):
        steps.append((added[:-1], tree := draft(id, added, tokens_left)))
        return tree

    ours._drafts.draft = noting
    drafted = generate(llama, max_new_tokens=96, custom_generate=ours, draftd_hint=copies.ravel())
    assert torch.equal(drafted.sequences, plain)
    assert any(
        accepted != tree.first_branch().tokens[: len(accepted)]
        for (_, tree), (accepted, _) in itertools.pairwise(steps)
    )


@pytest.mark.parametrize("compare", ["tree"], indirect=True)
@pytest.mark.parametrize("name", ["MistralForCausalLM", "BloomForCausalLM"])
def test_a_window_or_an_unlisted_family_gets_chains_and_says_why(compare, name, caplog):
    compare(tiny(name))
    assert caplog.text.count("chains in place of trees for") == 1


def ropes(**parameters):
    return {"rope_parameters": {"rope_theta": 1e4, **parameters}, "max_position_embeddings": 48}


SCALED = {"factor": 2.0, "original_max_position_embeddings": 24}
LONG = {"short_factor": [1.0] * 8, "long_factor": [3.0] * 8}


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        (ropes(rope_type="linear", factor=2.0), None),
        (ropes(rope_type="yarn", **SCALED), None),
        (ropes(rope_type="llama3", low_freq_factor=1.0, high_freq_factor=4.0, **SCALED), None),
        (ropes(rope_type="proportional", partial_rotary_factor=0.5), None),
        (ropes(rope_type="dynamic", factor=2.0), "the rope_type dynamic"),
        (ropes(rope_type="longrope", **SCALED, **LONG), "the rope_type longrope"),
        ({"sliding_window": 4}, "a sliding window in LlamaForCausalLM"),
        ({"is_causal": False}, "attention that is not causal"),
    ],
)
def test_a_models_config_is_heeded(compare, changes, cause):
    compare(tiny("LlamaForCausalLM", **changes), cause=cause)


def test_a_model_that_is_not_as_it_was_shipped_gets_no_drafts(compare, llama):
    compare(copy.deepcopy(llama).train(), cause="a model in training mode")
    own = type("LlamaForCausalLM", (type(llama),), {"__module__": __name__})
    compare(own(llama.config).eval(), cause="the model LlamaForCausalLM")
    split = copy.deepcopy(llama)
    split.lm_head.weight.device_mesh = object()
    compare(split, cause="a model that is split between processes")


def test_a_draft_stays_within_a_table_of_positions(compare):
    def arguments():
        return {"max_new_tokens": 100, "stopping_criteria": [StopAt(41)]}

    compare(tiny("GPT2LMHeadModel", n_positions=40), arguments)


SAFE_ARGUMENTS = [
    {"do_sample": False},
    {"do_sample": False, "max_new_tokens": None, "max_length": 37, "max_time": 1e6},
    {"temperature": 0.7, "top_k": 20, "top_p": 0.9, "min_p": 0.01, "typical_p": 0.95},
    {"top_h": 0.8, "epsilon_cutoff": 1e-3, "eta_cutoff": 1e-3},
    {"repetition_penalty": 1.3, "encoder_repetition_penalty": 1.2},
    {"no_repeat_ngram_size": 2, "encoder_no_repeat_ngram_size": 2},
    {"eos_token_id": list(range(100, 128)), "min_new_tokens": 19},
    {"eos_token_id": list(range(100, 128)), "min_length": 36},
    {"eos_token_id": 4, "exponential_decay_length_penalty": (18, 2.0)},
    {"bad_words_ids": [[4], [5, 6]], "sequence_bias": [[[7], 2.0]]},
    {"suppress_tokens": [4, 5], "begin_suppress_tokens": [6]},
    {"inputs": PROMPT[:, :1], "forced_bos_token_id": 4, "forced_eos_token_id": 5},
    {"remove_invalid_values": True, "renormalize_logits": True},
    {"prefix_allowed_tokens_fn": lambda _, ids: list(range(len(ids), 100))},
    {"watermarking_config": transformers.WatermarkingConfig()},
    {"watermarking_config": transformers.SynthIDTextWatermarkingConfig(3, [1, 2, 3])},
    {"attention_mask": (torch.arange(16) > 2).long()[None]},
    {"position_ids": torch.arange(16)[None] * 2},
    {"prefill_chunk_size": 5},
    {"logits_to_keep": 0},
    {"cache_implementation": "dynamic", "synced_gpus": False},
]


@pytest.mark.parametrize("arguments", SAFE_ARGUMENTS, ids=lambda arguments: ",".join(arguments))
def test_an_argument_that_is_safe_keeps_its_drafts(compare, llama, arguments):
    compare(llama, lambda: arguments)


def test_those_arguments_try_each_listed_processor(llama):
    tried = {"xgrammar.contrib.hf.LogitsProcessor"}

    def note(model, input_ids, logits_processor, **_):
        tried.update(f"{type(one).__module__}.{type(one).__name__}" for one in logits_processor)

    for arguments in SAFE_ARGUMENTS:
        generate(llama, custom_generate=note, **arguments)
    assert tried == PROCESSORS


class Counting(logits_process.LogitsProcessor):
    calls = 0

    def __call__(self, input_ids, scores):
        self.calls += 1
        return scores.roll(self.calls)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (lambda: {"guidance_scale": 2.0}, "the logits processor UnbatchedClassifierFreeGuidance"),
        (lambda: {"logits_processor": [Counting()]}, "the logits processor Counting"),
        (lambda: {"inputs": PROMPT.view(2, 8)}, "several sequences"),
        (lambda: {"num_return_sequences": 2}, "several sequences"),
        (lambda: {"num_beams": 2, "do_sample": False}, "beam search"),
        (lambda: {"num_beams": 2}, "beam sample"),
        (lambda: {"prompt_lookup_num_tokens": 3}, "assisted generation"),
        (lambda: {"assistant_model": tiny("MistralForCausalLM")}, "assisted generation"),
        (lambda: {"use_cache": False}, "use_cache=False"),
        (lambda: {"output_hidden_states": True}, "output_attentions or output_hidden_states"),
        (lambda: {"cache_implementation": "static"}, "the cache StaticCache"),
        (lambda: {"cache": type("Own", (DynamicCache,), {})()}, "the cache Own"),
        (lambda: {"labels": PROMPT}, "the argument labels"),
    ],
)
def test_any_other_argument_generates_as_usual_and_says_why(compare, llama, arguments, cause):
    compare(llama, arguments, cause)


def test_the_cause_is_told_only_once(compare, llama, caplog):
    for _ in range(3):
        generate(llama, custom_generate=compare.speculator, use_cache=False)
    assert [record.name for record in caplog.records].count("draftd") == 1


def test_a_static_cache_with_a_window_generates_as_usual(compare):
    model = tiny("MistralForCausalLM", window=True)
    compare(model, lambda: {"cache": StaticCache(model.config, 64)}, "the cache StaticCache")


def test_other_forms_of_a_prompt_get_drafts(compare, llama):
    embedded = llama.get_input_embeddings()(PROMPT)
    compare(llama, lambda: {"inputs": None, "inputs_embeds": embedded})
    compare(tiny("GPT2LMHeadModel"), lambda: {"token_type_ids": PROMPT})
    start = {
        "decoder_input_ids": PROMPT[:, :3],
        "decoder_attention_mask": torch.tensor([[1, 0, 1]]),
    }
    compare(tiny("T5ForConditionalGeneration"), lambda: start)


class StopAt(stopping_criteria.StoppingCriteria):
    def __init__(self, length):
        self.length, self.seen = length, []

    def __call__(self, input_ids, scores, **_):
        self.seen.append(input_ids.shape[1])
        return torch.tensor([input_ids.shape[1] == self.length])


@pytest.mark.parametrize("length", range(34, 40))
@pytest.mark.parametrize("window", [False, True])
def test_a_callers_cache_is_left_as_without_drafts_after_a_stop(compare, window, length):
    model = tiny("MistralForCausalLM", sliding_window=4 if window else None)
    stops = []

    def arguments():
        cache = DynamicCache(config=model.config)
        with torch.no_grad():
            model(PROMPT[:, :10], cache=cache)
        stops.append(StopAt(length))
        return {"cache": cache, "stopping_criteria": stops[-1:]}

    plain, drafted = compare(model, arguments)
    assert drafted.sequences.shape[1] == length
    assert stops[0].seen == stops[1].seen
    for ours, theirs in zip(drafted.cache.layers, plain.cache.layers, strict=True):
        torch.testing.assert_close(ours.keys, theirs.keys, atol=1e-4, rtol=1e-4)
        assert ours.get_seq_length() == theirs.get_seq_length()
        assert not getattr(ours, "record_past", False)


def test_each_stopping_criterion_ends_the_text_at_the_same_token(compare, wordy, tokenizer):
    free = generate(wordy).sequences[0]
    stops = {
        "StopStringCriteria": {
            "stop_strings": tokenizer.decode(free[36:38]),
            "tokenizer": tokenizer,
        },
        "EosTokenCriteria": {"eos_token_id": int(free[37])},
        "MaxLengthCriteria": {"max_new_tokens": 22},
        "MaxTimeCriteria": {"max_time": 1e6, "max_new_tokens": 22},
        "ConfidenceCriteria": {
            "stopping_criteria": [stopping_criteria.ConfidenceCriteria(0.0)],
            "max_new_tokens": 22,
        },
    }
    shipped = inspect.getmembers(stopping_criteria, inspect.isclass)
    assert {name for name, _ in shipped if name.endswith("Criteria")} == {
        *stops,
        "StoppingCriteria",
    }
    for arguments in stops.values():
        assert compare(wordy, arguments.copy)[1].sequences.shape[1] == 38


def test_a_grammars_processor_sees_only_real_tokens(compare, wordy, tokenizer):
    compiler = xgrammar.GrammarCompiler(xgrammar.TokenizerInfo.from_huggingface(tokenizer))
    grammar = compiler.compile_regex("([a-z]{3} [0-9]{2} ){40}")
    compare(wordy, lambda: {"logits_processor": [xgrammar.contrib.hf.LogitsProcessor(grammar)]})


@pytest.mark.parametrize("argument", ["streamer", "draftd_streamer"])
def test_a_streamer_gets_the_whole_answer(compare, wordy, tokenizer, argument):
    streamers = [transformers.TextIteratorStreamer(tokenizer, True, timeout=0) for _ in range(2)]
    hint = generate(wordy, streamer=streamers[0]).sequences
    generate(
        wordy, custom_generate=compare.speculator, draftd_hint=hint, **{argument: streamers[1]}
    )
    assert compare.speculator.bridge.totals()["accepted_tokens"] > 0
    assert list(streamers[1]) == list(streamers[0])


def test_only_the_tokens_that_were_returned_are_published(daemon, llama):
    ours = Speculator(server=daemon.address, deadline_ms=60_000, lengths="fixed", publish="close")
    free = generate(llama).sequences
    for name, hint in ("hinted", free), ("unhinted", None):
        options = {"draftd_hint": hint, "draftd_corpus": name, "stopping_criteria": [StopAt(21)]}
        text = generate(llama, custom_generate=ours, **options).sequences[0].tolist()
        assert ours.bridge.drafter.wait_ready(60)
        assert take_published(daemon, name) == [text[PROMPT.shape[1] :]]
    assert ours.bridge.totals()["drafted_tokens"] > ours.bridge.totals()["accepted_tokens"] > 0


def test_a_sequence_that_is_continued_publishes_only_each_calls_output(daemon, llama):
    ours = Speculator(server=daemon.address, deadline_ms=60_000, corpus="c")
    text, cache = PROMPT, transformers.DynamicCache()
    for _ in range(2):
        whole = llama.generate(text, cache=cache, max_new_tokens=9, custom_generate=ours)
        assert ours.bridge.drafter.wait_ready(60)
        assert take_published(daemon, "c") == [whole[0, text.shape[1] :].tolist()]
        text = torch.cat([whole, PROMPT], 1)


def test_a_hint_is_cut_to_the_models_context(llama):
    with started(f"--max-request-tokens={llama.config.max_position_embeddings}") as daemon:
        ours = Speculator(server=daemon.address, deadline_ms=60_000, lengths="fixed")
        hint = generate(llama).sequences.repeat(1, 10_000)
        generate(llama, custom_generate=ours, draftd_hint=hint)
        assert ours.bridge.totals()["accepted_tokens"] > 16


@pytest.mark.parametrize("form", [torch.Tensor.tolist, np.asarray, torch.clone, lambda ids: ids[0]])
def test_a_hint_may_be_a_list_an_array_or_a_tensor(compare, llama, form):
    hint = form(generate(llama).sequences)
    generate(llama, custom_generate=compare.speculator, draftd_hint=hint)
    assert compare.speculator.bridge.totals()["accepted_tokens"] > 16


@pytest.mark.parametrize(("cost", "usual_pass"), [(0, 33), (3, 1)])
def test_drafts_are_as_long_as_their_cost_allows(server, llama, cost, usual_pass):
    ours = Speculator(server=server.address, deadline_ms=60_000)
    note = ours._drafts.note_time
    ours._drafts.note_time = lambda tokens, seconds: note(tokens, 1 + cost * tokens)
    for step in range(330):  # With this hint, every draft would have the same length.
        ours._drafts.note_time(step * 7 % 33, 0)
    passes = []
    plain = generate(llama, max_new_tokens=200).sequences
    with llama.register_forward_pre_hook(
        lambda _, __, inputs: passes.append(inputs["input_ids"].shape[1]), with_kwargs=True
    ):
        drafted = generate(llama, max_new_tokens=200, custom_generate=ours, draftd_hint=plain)
    assert torch.equal(drafted.sequences, plain)
    assert statistics.mode(passes[1:]) == usual_pass
