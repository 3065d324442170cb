"""Whole vLLM on a GPU, with its own kernels, CUDA graphs and async scheduling. The model is small
and has random weights. transformers runs it in 32 bits as the reference, one path at a time."""

import contextlib
import os
import random
from collections import Counter
from typing import NamedTuple
from unittest import mock

import pytest
import torch
from eagle_head import write_random_head
from small_model import PATTERN, SPOKEN, VOCABULARY, Model, allowed_by_pattern

BLOCK = 16
# The logits that matter have a deviation of about 1, and bfloat16 has 8 bits.
TOLERANCE, HYBRID_TOLERANCE = 0.12, 0.25
# With the second, as by default, a step with a prefill has graphs too, with attention between them.
DECODE_GRAPHS, ALL_GRAPHS = "FULL_DECODE_ONLY", "FULL_AND_PIECEWISE"
WHOLE_GRAPHS = "FULL"  # Those steps' graphs hold attention as well.
HYBRID = {
    "additional_config": {"gdn_prefill_backend": "triton"},
    "kv_cache_memory_bytes": 1 << 29,
    "num_gpu_blocks_override": None,
}


@contextlib.contextmanager
def engine(model, daemon=None, settings=None, graphs=DECODE_GRAPHS, **options):
    """In this process, so that a test can look into its model runner."""
    environment = {
        "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
        "VLLM_NO_USAGE_STATS": "1",
        "VLLM_USE_BREAKABLE_CUDAGRAPH": str(int(graphs == ALL_GRAPHS)),
    }
    if daemon:
        chosen = {"server": daemon.address, "deadline_ms": 1000} | (settings or {})
        given = options.get("speculative_config", {})
        options["speculative_config"] = {"method": "draftd", "speculator_options": chosen} | given
    defaults = {
        "skip_tokenizer_init": True,
        "max_model_len": 256,
        "max_num_seqs": 24,
        "max_num_batched_tokens": 512,
        "block_size": BLOCK,
        "gpu_memory_utilization": 0.1,
        "kv_cache_memory_bytes": 1 << 26,
        "num_gpu_blocks_override": 100,  # So few that requests are preempted.
        "scheduler_reserve_full_isl": False,
        "compilation_config": {"mode": 0, "cudagraph_mode": graphs},
    }
    with mock.patch.dict(os.environ, environment):
        from vllm import LLM

        llm = LLM(model.folder, **defaults | options)
        try:
            (runner,) = llm.collective_rpc(lambda worker: worker.model_runner)
            assert runner.scheduler_config.async_scheduling
            assert runner.cudagraph_manager.cudagraph_mode.name == graphs
            yield llm, runner
        finally:
            llm.llm_engine.engine_core.shutdown()


def generate(llm, prompts, options=({},)):
    """The requests take those sampling options in turn."""
    from vllm import SamplingParams

    common = {"temperature": 0, "max_tokens": 40, "ignore_eos": True, "detokenize": False}
    sampling = [SamplingParams(**common | options[i % len(options)]) for i in range(len(prompts))]
    return llm.generate([{"prompt_token_ids": text} for text in prompts], sampling, use_tqdm=False)


def random_prompts(seed):
    rng = random.Random(seed)
    lengths = [1, 2, BLOCK - 1, BLOCK, BLOCK + 1, *rng.choices(range(3, 120), k=27)]
    return [rng.choices(range(VOCABULARY), k=length) for length in lengths]


def whole_text(result):
    return [*result.prompt_token_ids, *result.outputs[0].token_ids]


class Draft(NamedTuple):
    """What a step verified for one request. Its rows are the root's and then the nodes'."""

    request: str
    root_position: int
    tokens: list[int]
    parents: list[int]
    logits: torch.Tensor

    def path_to(self, node):
        return [*self.path_to(self.parents[node]), self.tokens[node]] if node >= 0 else []


class Watcher:
    """Keeps every step's drafts and logits. It only queues copies, so the host still runs ahead."""

    def __init__(self, runner):
        self._runner, self._steps = runner, []
        self._sample, runner.sample = runner.sample, self._watch
        self.opens = runner.speculator.drafts.open = mock.Mock(wraps=runner.speculator.drafts.open)

    def _watch(self, hidden, step, *others):
        rows, trees = step.logits_indices, getattr(self._runner, "trees", None)
        parents = torch.arange(-1, self._runner.num_speculative_steps).expand(step.num_reqs, -1)
        if trees and trees.places is not None:
            parents = trees.batch.parents[step.idx_mapping]
        columns = (
            step.positions[rows],
            step.input_ids[rows],
            self._runner.model.compute_logits(hidden[rows]),
        )
        self._steps.append((list(step.req_ids), step.cu_num_logits.clone(), parents, columns))
        return self._sample(hidden, step, *others)

    def drafts(self):
        for requests, starts, parents, columns in self._steps:
            counts = starts.diff().tolist()[: len(requests)]
            rows = zip(*(column.cpu().split(counts) for column in columns), strict=True)
            for i, (positions, tokens, logits) in enumerate(rows):
                nodes = tokens[1:].tolist(), parents[i, : len(tokens) - 1].tolist()
                yield Draft(requests[i].split("-")[0], int(positions[0]), *nodes, logits.float())


def check_logits(model, watcher, results, tolerance=TOLERANCE):
    """Holds each row to its own path, run alone. Returns counts of what the steps had in them."""
    texts, seen = {result.request_id: whole_text(result) for result in results}, Counter()
    for draft in watcher.drafts():
        text, nodes = texts[draft.request], range(-1, len(draft.tokens))
        history, future = text[: draft.root_position + 1], text[draft.root_position + 1 :]
        if not future:  # The host queued this step before it knew that the request had ended.
            continue
        expected = model.logits_after([history + draft.path_to(node) for node in nodes])
        torch.testing.assert_close(draft.logits, expected, atol=tolerance, rtol=0)
        seen["worst error"] = max(seen["worst error"], float((draft.logits - expected).abs().max()))
        as_chain = model.logits_after([history + draft.tokens[: node + 1] for node in nodes])
        seen["steps"] += 1
        seen["rows"] += len(nodes)
        seen["unlike a chain's"] += int(((as_chain - expected).abs() > tolerance).any(1).sum())
        paths = [draft.path_to(node) for node in nodes]
        accepted = max((path for path in paths if path == future[: len(path)]), key=len)
        seen["accepted"] += len(accepted)
        seen["side branches"] += accepted != draft.tokens[: len(accepted)]
    print(dict(seen))
    return seen


def draft_at_random(runner, seed):
    rng, drafts = random.Random(seed), runner.speculator.drafts

    def fetch(step, *_, **__):
        shape, nodes = (step.num_reqs, drafts.width), range(drafts.width)
        reaches = rng.choices([1, 3, 6, drafts.width], k=step.num_reqs)
        parents = [[max(-1, node - rng.randint(1, reach)) for node in nodes] for reach in reaches]
        on_device = torch.tensor(parents, dtype=torch.int32).to(runner.device, non_blocking=True)
        drafts.trees.parents[step.idx_mapping] = on_device
        drafts.tokens[: step.num_reqs] = torch.randint(SPOKEN, shape, device=runner.device)
        chances = 1 - torch.rand(shape) / 4
        drafts.chances[: step.num_reqs] = chances.to(runner.device, non_blocking=True)
        drafts.lengths.note(list(range(step.num_reqs)), chances.ravel().tolist())

    drafts.fetch = fetch


@pytest.mark.parametrize(
    ("family", "lengths", "graphs"),
    [
        ("Llama", "auto", DECODE_GRAPHS),
        ("Qwen3", "auto", ALL_GRAPHS),
        ("Mistral", "fixed", DECODE_GRAPHS),
        ("Qwen2", "fixed", ALL_GRAPHS),
        ("Llama", "fixed", WHOLE_GRAPHS),
    ],
)
def test_whole_engine_gives_each_node_the_logits_of_its_path(
    gpu, daemon, tmp_path, family, lengths, graphs
):
    model, settings = Model(tmp_path, gpu, family), {"shape": "tree", "lengths": lengths}
    with engine(model, daemon, settings, graphs) as (llm, runner):
        watcher = Watcher(runner)
        draft_at_random(runner, seed=1)
        sampled = {"temperature": 1, "allowed_token_ids": list(range(SPOKEN))}
        kinds = sampled, {}, sampled | {"top_p": 0.9}, {"repetition_penalty": 1.01}
        results = generate(llm, random_prompts(seed=2), kinds)
        later = generate(llm, [whole_text(result) for result in results[-4:]], kinds)
        seen = check_logits(model, watcher, results + later)
    assert watcher.opens.call_count > len(results + later)  # Some were preempted.
    assert any(result.num_cached_tokens > len(result.prompt_token_ids) - 32 for result in later)
    assert seen["side branches"] > 30
    assert seen["unlike a chain's"] > seen["rows"] / 4  # So wrong attention would show.


def check_output(model, expected, results, tolerance=TOLERANCE):
    """Each is the same, up to a near tie that rounding has flipped."""
    margins = []
    for plain, drafted in zip(map(whole_text, expected), map(whole_text, results), strict=True):
        if plain != drafted:
            at = next(i for i, token in enumerate(plain) if token != drafted[i])
            (logits,) = model.logits_after([plain[:at]])
            margins.append(abs(float(logits[plain[at]] - logits[drafted[at]])))
    print("the margins of the near ties:", margins)
    assert len(margins) <= len(results) / 2
    assert max(margins, default=0) < tolerance / 2


@pytest.mark.parametrize("case", ["trees", "extended_cache", "chains", "one_length", "head"])
def test_whole_engine_gives_the_greedy_output_of_no_speculation(gpu, daemon, tmp_path, case):
    model, prompts = Model(tmp_path / "model", gpu), random_prompts(seed=3)
    with engine(model) as (llm, _):
        expected = generate(llm, prompts)
    settings, options = {}, {}
    if case == "extended_cache":  # As by default, it gets its size after the warm-up.
        options = {"kv_cache_memory_bytes": None, "num_gpu_blocks_override": None}
    elif case == "chains":
        settings = {"shape": "chain"}
    elif case == "one_length":  # As with FlashAttention 2.
        options = {"speculative_config": {"enable_adaptive_verification": False}}
    elif case == "head":
        head = write_random_head(model.folder, tmp_path / "head")
        options = {"speculative_config": {"method": "draftd_eagle", **head}}
    with engine(model, daemon, settings, **options) as (llm, runner):
        assert bool(runner.cache_config.enable_extensible_kv_cache) == (case == "extended_cache")
        watcher = Watcher(runner)
        results = generate(llm, prompts)
        seen = check_logits(model, watcher, results)
    assert seen["accepted"] > 200
    assert (seen["side branches"] > 10) == (case in ("trees", "extended_cache"))
    check_output(model, expected, results)


@pytest.mark.parametrize("uneven", [None, False], ids=["uneven", "one_length"])
def test_whole_engine_gives_a_hybrid_model_its_own_greedy_output(gpu, daemon, tmp_path, uneven):
    model, prompts = Model(tmp_path, gpu, "Qwen3Next"), random_prompts(seed=4)
    with engine(model, **HYBRID) as (llm, _):
        expected = generate(llm, prompts)
    speculation = {} if uneven is None else {"enable_adaptive_verification": uneven}
    with engine(model, daemon, speculative_config=speculation, **HYBRID) as (llm, runner):
        assert (runner.adaptive_verification is None) == (uneven is False)
        watcher = Watcher(runner)
        results = generate(llm, prompts)
        seen = check_logits(model, watcher, results, HYBRID_TOLERANCE)
    assert seen["accepted"] > 100
    assert seen["rows"] - seen["steps"] - seen["accepted"] > 100  # These were rejected.
    check_output(model, expected, results, HYBRID_TOLERANCE)


def test_whole_engine_holds_as_many_hybrid_requests_as_with_a_short_head(gpu, daemon, tmp_path):
    model, held = Model(tmp_path, gpu, "Qwen3Next"), {}
    head = {"method": "mtp", "num_speculative_tokens": 2}
    for name, caller, speculation in (
        ("head", None, head),
        ("draftd", daemon, {}),
        ("both", daemon, head | {"method": "draftd_mtp"}),
    ):
        options = HYBRID | {"speculative_config": speculation, "load_format": "dummy"}
        with engine(model, caller, **options) as (_, runner):
            held[name] = runner.cache_config.kv_cache_max_concurrency
    print(held)
    assert min(held.values()) == held["head"] > 1


@pytest.mark.parametrize("shape", ["tree", "chain"])
def test_whole_engine_keeps_to_a_grammar_that_the_daemon_does_not_know(
    gpu, daemon, tmp_path, shape
):
    from vllm.sampling_params import StructuredOutputsParams

    (model := Model(tmp_path, gpu)).add_tokenizer()
    settings, prompts = {"shape": shape, "grammar": "off"}, random_prompts(seed=5)
    grammar = {"structured_outputs": StructuredOutputsParams(regex=PATTERN)}
    with engine(model, daemon, settings, skip_tokenizer_init=False) as (llm, runner):
        watcher = Watcher(runner)
        results = generate(llm, prompts, (grammar, {}, grammar | {"temperature": 1}))
        assert check_logits(model, watcher, results)["accepted"] > 200
    for number, result in enumerate(results):
        output = result.outputs[0].token_ids
        fits = all(token in allowed_by_pattern(index) for index, token in enumerate(output))
        assert (len(output), fits) == (40, number % 3 != 1)
