"""Whole vLLM on a GPU, with its own kernels, CUDA graphs and async scheduling. The model is small
and has random weights. transformers runs it in 32 bits as the reference, one path at a time."""

import contextlib
import os
import random
from collections import Counter
from typing import NamedTuple
from unittest import mock

import torch
from small_model import SPOKEN, VOCABULARY

BLOCK = 16
# The logits that matter have a deviation of about 1, and bfloat16 has 8 bits.
TOLERANCE = 0.12
# With the second, as by default, a step with a prefill has graphs too, with attention between them.
DECODE_GRAPHS, ALL_GRAPHS = "FULL_DECODE_ONLY", "FULL_AND_PIECEWISE"
WHOLE_GRAPHS = "FULL"  # Those steps' graphs hold attention as well.
# As by default, such a cache gets the memory that is left after the warm-up.
EXTENDED_CACHE = {
    "gpu_memory_utilization": 0.1,
    "kv_cache_memory_bytes": None,
    "num_gpu_blocks_override": None,
}


@contextlib.contextmanager
def engine(model, daemon=None, settings=None, graphs=DECODE_GRAPHS, **options):
    """In this process, so that a test can look into its model runner. With no `graphs` it compiles
    the model and chooses them, as by default."""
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
        "gpu_memory_utilization": 0.02,
        "kv_cache_memory_bytes": 1 << 26,
        "num_gpu_blocks_override": 100,  # So few that requests are preempted.
        "scheduler_reserve_full_isl": False,
        "compilation_config": {"mode": 0, "cudagraph_mode": graphs} if graphs else {},
    }
    with mock.patch.dict(os.environ, environment):
        from vllm import LLM

        llm = LLM(model.folder, **defaults | options)
        try:
            (runner,) = llm.collective_rpc(lambda worker: worker.model_runner)
            assert runner.scheduler_config.async_scheduling
            assert graphs is None or runner.cudagraph_manager.cudagraph_mode.name == graphs
            yield llm, runner
        finally:
            llm.llm_engine.engine_core.shutdown()


def generate(llm, prompts, options=({},), as_prompt=lambda text: {"prompt_token_ids": text}):
    """The requests take those sampling options in turn."""
    from vllm import SamplingParams

    common = {"temperature": 0, "max_tokens": 40, "ignore_eos": True, "detokenize": False}
    sampling = [SamplingParams(**common | options[i % len(options)]) for i in range(len(prompts))]
    return llm.generate(list(map(as_prompt, prompts)), sampling, use_tqdm=False)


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
    prompts = {result.request_id: result.prompt_token_ids for result in results}
    rows, paths, chains = [], [], []
    for draft in (each for each in watcher.drafts() if each.request in texts):
        text, nodes = texts[draft.request], range(-1, len(draft.tokens))
        history, future = text[: draft.root_position + 1], text[draft.root_position + 1 :]
        if not future:  # The host queued this step before it knew that the request had ended.
            continue
        if len(history) < len(prompts[draft.request]):  # A chunk may end within an image.
            continue
        own = [draft.path_to(node) for node in nodes]
        rows.append(draft.logits)
        paths += (history + path for path in own)
        chains += (history + draft.tokens[: node + 1] for node in nodes)
        accepted = max((path for path in own if path == future[: len(path)]), key=len)
        seen["accepted"] += len(accepted)
        seen["side branches"] += accepted != draft.tokens[: len(accepted)]
    actual, expected = torch.cat(rows), model.logits_after(paths)
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=2**-7)
    unlike = (model.logits_after(chains[::7]) - expected[::7]).abs().gt(tolerance).any(1)
    seen["share unlike a chain's"] = round(float(unlike.float().mean()), 2)
    seen["steps"], seen["rows"] = len(rows), len(paths)
    print(dict(seen), "worst error:", float((actual - expected).abs().max()))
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
