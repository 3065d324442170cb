"""The kernels that verify trees, against each path run alone. With a GPU they run on it, and
attention in a CUDA graph too. Without one, Triton interprets them."""

import itertools
import os
import random
import subprocess
import sys
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import pytest
import torch
from kernel_device import DEVICE, ON_GPU, on_device

from draftd.engines.common.draft_tree import DraftTree
from draftd.engines.gpu.cache_mover import CacheMover
from draftd.engines.gpu.tiling import Tiling
from draftd.engines.gpu.tree_attention import MOST_ROWS, Layer, Scoring, TreeAttention
from draftd.engines.gpu.tree_batch import MOST_NODES, TreeBatch

DTYPE, TOLERANCE = (torch.bfloat16, 3e-2) if ON_GPU else (torch.float32, 1e-5)
SLOTS, WIDTH, BLOCK, CACHE_HEADS = 6, MOST_NODES, 16, 2
LONGEST_HISTORY = 5000 if ON_GPU else 90
PAGES = (LONGEST_HISTORY + 2 * MOST_ROWS) // BLOCK + 1
FP8 = torch.float8_e4m3fn


class Kind(NamedTuple):
    heads: int
    head_size: int
    tiling: Tiling | None = None
    window: int = 0
    cap: float = 0.0
    has_sinks: bool = False
    scales: int = 0  # Of each kind, for a cache in FP8.
    query_type: torch.dtype = DTYPE


# With these, shares begin and end within tiles.
_FEW = Tiling(6, 3, keys=32, merged_cells=64, merged_shares=1)
_MANY = Tiling(40, 5, keys=16, merged_cells=64, merged_shares=2)
KINDS = {
    "plain": Kind(8, 128),
    "few_programs": Kind(6, 96, _FEW),
    "many_programs": Kind(14, 64, _MANY),
    "window_with_sinks": Kind(16, 64, _MANY, window=70, has_sinks=True),
    "window_shorter_than_paths": Kind(8, 64, _FEW, window=3),
    "capped_heads_of_256": Kind(4, 256, window=LONGEST_HISTORY // 3, cap=2.5),
    "heads_of_512": Kind(16, 512),
    "fp8": Kind(8, 128, scales=1, query_type=FP8),
    "fp8_by_head": Kind(8, 64, _FEW, cap=3.0, scales=CACHE_HEADS, query_type=FP8),
    "fp8_with_wide_queries": Kind(4, 256, scales=1),
}


def starts_of(counts):
    return on_device([0, *itertools.accumulate(counts)])


def path_to(parents, node):
    return [*path_to(parents, parents[node]), node] if node >= 0 else []


class Request:
    """It has `history` keys stored, and brings a chunk of its prompt or a root and a draft."""

    def __init__(self, rng, slot):
        self.slot, self.kind = slot, rng.choice(["tree"] * 4 + ["chain", "barred", "prefill"])
        self.history = rng.choice(
            [1, 2, BLOCK - 1, BLOCK, *rng.sample(range(1, LONGEST_HISTORY), 3)]
        )
        size = rng.choice([0, 1, WIDTH, rng.randint(2, WIDTH)]) * (self.kind != "prefill")
        self.sent = [
            rng.randint(max(-1, node - rng.choice([1, 4, 40])), node - 1) for node in range(size)
        ]
        chain = list(range(-1, size - 1))
        self.sent = chain if self.kind == "chain" else self.sent
        self.parents = chain if self.kind == "barred" else self.sent
        chunk = rng.choice([MOST_ROWS, MOST_ROWS + 1, rng.randint(1, 2 * MOST_ROWS)])
        self.rows = chunk if self.kind == "prefill" else size + 1
        self.prefill = self.history + (self.rows if self.kind == "prefill" else 0)

    def seen_by(self, row):
        """Places in its cache."""
        if self.kind == "prefill":
            return list(range(self.history + row + 1))
        nodes = [self.history + 1 + node for node in path_to(self.parents, row - 1)]
        return [*range(self.history + 1), *nodes]


class Step:
    def __init__(self, rng, head_size):
        slots = rng.sample(range(SLOTS), rng.randint(1, SLOTS - 1))
        self.requests = requests = [Request(rng, slot) for slot in slots]
        self.batch, self.slots = TreeBatch(SLOTS, WIDTH, DEVICE), on_device(slots, torch.int64)
        self.prefill = torch.zeros(SLOTS, dtype=torch.int32, device=DEVICE)
        for r in requests:
            self.batch.allowed[r.slot], self.prefill[r.slot] = r.kind != "barred", r.prefill
            self.batch.parents[r.slot, : len(r.sent)] = on_device(r.sent)
        # One request more pads the step, as in a CUDA graph.
        self.starts = starts_of([r.rows for r in requests] + [0])
        self.logit_starts = starts_of([len(r.sent) + 1 for r in requests])
        self.key_counts = on_device([r.history + r.rows for r in requests] + [0])
        chained = [r.history + row for r in requests for row in range(r.rows)]
        self.positions = on_device(chained, torch.int64)
        self.table = on_device(rng.sample(range(SLOTS * PAGES), SLOTS * PAGES)).view(SLOTS, PAGES)
        places = [
            self.place(i, r.history + j) for i, r in enumerate(requests) for j in range(r.rows)
        ]
        self.places = on_device(places, torch.int64)
        shape = SLOTS * PAGES, BLOCK, CACHE_HEADS, 2 * head_size
        self.caches = [
            torch.randn(shape, device=DEVICE).to(DTYPE).transpose(1, 2) for _ in range(2)
        ]

    def place(self, index, position):
        return int(self.table[index, position // BLOCK]) * BLOCK + position % BLOCK

    def read(self, cache, index, positions):
        positions = on_device(positions, torch.int64)
        return cache[self.table[index, positions // BLOCK], :, positions % BLOCK]

    def lay_out(self):
        self.batch.lay_out(self.slots, self.logit_starts, self.starts, self.prefill, self.positions)

    def spoil_unseen_places(self, cache, window):
        """A cache's memory may hold anything, and NaN survives a weight of zero."""
        used = torch.zeros(len(cache), BLOCK, dtype=torch.bool)
        positions = torch.arange(PAGES * BLOCK).view(PAGES, BLOCK)
        for own, r in zip(self.table.tolist(), self.requests, strict=False):
            oldest = r.history + 1 - window if window else 0
            used[own] = (oldest <= positions) & (positions < r.history + r.rows)
        cache.transpose(1, 2)[~used] = torch.nan


def random_layer(step, kind):
    """Also returns its queries and its cache as they are meant, in 32 bits."""
    queries = torch.randn(len(step.positions), kind.heads, kind.head_size, device=DEVICE)
    step.spoil_unseen_places(cache := step.caches[0], kind.window)
    queries, output = queries.to(kind.query_type), torch.empty_like(queries, dtype=DTYPE)
    sinks = (3 + 3 * torch.randn(kind.heads, device=DEVICE)).to(DTYPE) if kind.has_sinks else None
    if not kind.scales:
        return Layer(queries, output, cache, sinks), queries.float(), cache.float()
    scales = tuple(0.5 + torch.rand(kind.scales, device=DEVICE) for _ in range(3))
    for_query, *for_pair = (scale.expand(CACHE_HEADS) for scale in scales)
    meant, cache = queries.float(), cache.to(FP8)
    if kind.query_type == FP8:
        meant = meant * for_query.repeat_interleave(kind.heads // CACHE_HEADS)[:, None]
    for_cache = torch.stack(for_pair, 1).repeat_interleave(kind.head_size, 1)[:, None]
    layer = Layer(queries, output, cache.view(torch.uint8), sinks, scales)
    return layer, meant, cache.float() * for_cache


def plain_attention(query, pairs, scoring, sinks):
    keys, values = pairs.repeat_interleave(len(query) // CACHE_HEADS, 1).chunk(2, -1)
    scores = torch.einsum("hd,khd->hk", query, keys) * scoring.scale
    if scoring.cap:
        scores = scoring.cap * torch.tanh(scores / scoring.cap)
    if sinks is not None:
        scores = torch.cat([scores, sinks[:, None]], 1)
    return torch.einsum("hk,khd->hd", scores.softmax(-1)[:, : len(keys)], values)


def test_the_kernels_have_run_on_a_gpu(gpu):
    assert DEVICE.type == gpu.type


@pytest.mark.parametrize("name", ["A100", "L40S", "H100"])
def test_the_kernels_compile_for_a_gpu_and_fit_its_shared_memory(name):
    script = Path(__file__).with_name("compile_kernels.py")
    environment = os.environ | {"TRITON_INTERPRET": "0"}
    compiled = subprocess.check_output([sys.executable, script, name], env=environment, text=True)
    assert set(compiled.split()) == {
        *("lay_out", "attend_shares", "merge_shares", "walk", "move_paths", "move_rows"),
        *("tag_drafts", "penalize", "ban_words", "post_forecasts", "share", "apply_masks"),
        *("straighten", "keep_head_forecasts"),
    }


@pytest.mark.parametrize("seed", range(8 if ON_GPU else 3))
@pytest.mark.parametrize("name", KINDS)
def test_each_node_attends_to_its_history_and_its_own_path(name, seed):
    torch.manual_seed(seed)
    kind = KINDS[name]
    step = Step(random.Random(f"{name} {seed}"), kind.head_size)
    layer, queries, cache = random_layer(step, kind)
    scoring = Scoring(2 * kind.head_size**-0.5, kind.window, kind.cap)

    def attend(key_counts=step.key_counts):
        attention = TreeAttention(step.batch, kind.tiling)
        attention.bind(layer, scoring, step.table, step.starts, key_counts)(layer)

    if ON_GPU:  # It is captured with no tree and no history, as an engine's graphs are.
        attend(key_counts := step.starts.diff())
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            attend(key_counts)
        key_counts[:] = step.key_counts
    step.lay_out()
    output = layer.output.fill_(7)
    graph.replay() if ON_GPU else attend()
    tolerance = max(TOLERANCE, 3e-3 * (kind.query_type == FP8))  # Its weights have 16 bits.
    for index, request in enumerate(step.requests):
        if request.rows > MOST_ROWS:
            assert (output[step.starts[index] : step.starts[index + 1]] == 7).all()
            continue
        for row in range(request.rows):
            at, seen = int(step.starts[index]) + row, request.seen_by(row)
            assert step.positions[at] == len(seen) - 1
            pairs = step.read(cache, index, seen[-kind.window :])
            expected = plain_attention(queries[at], pairs, scoring, layer.sinks)
            torch.testing.assert_close(output[at].float(), expected, atol=tolerance, rtol=0)


def test_a_draft_with_tags_is_the_tree_that_is_laid_out():
    rng = random.Random(0)
    step, drafts = Step(rng, 64), torch.randint(1 << 31, (SLOTS, WIDTH), device=DEVICE)
    step.batch.parents[:, ::7] = on_device(rng.choices([-9, 3, 99], k=9))  # Not all are trees.
    drafts[:, -1] = -1
    tagged = step.batch.tagged(drafts, step.slots).tolist()
    step.lay_out()
    assert step.batch.sizes.any()
    for row, request in zip(tagged, step.requests, strict=True):
        assert row[-1] == -1
        tree = DraftTree.from_tagged(row[:-1][: len(request.sent)])
        assert tree.tokens == drafts[request.slot, : len(tree)].tolist()
        assert tree.parents == step.batch.parents[request.slot, : len(tree)].tolist()


@pytest.mark.parametrize("seed", range(12))
def test_the_walk_follows_the_samples_and_leaves_the_cache_as_a_chain_would(seed):
    rng = random.Random(seed)
    step = Step(rng, 64)
    drafts = torch.randint(3, (SLOTS, WIDTH), generator=torch.manual_seed(seed)).to(DEVICE)
    samples = on_device(rng.choices(range(3), k=int(step.logit_starts[-1])), torch.int64)
    step.lay_out()
    ends = step.starts[1:].tolist()
    rows = [
        row
        for r, end in zip(step.requests, ends, strict=False)
        for row in range(end - len(r.sent) - 1, end)
    ]
    tokens, counts = step.batch.walk(
        samples, step.positions[rows], step.slots, step.logit_starts, step.prefill, drafts
    )
    # A second group keeps each token one block later, in caches of two kinds.
    more = [torch.randint(256, (SLOTS * PAGES + 1, 3, BLOCK, 16), device=DEVICE).byte()]
    more.append(torch.cat([step.caches[0], step.caches[0][:1]]))
    caches = [(cache, 0) for cache in step.caches] + [(cache, 1) for cache in more]
    logits = torch.randn(len(samples), 2100, device=DEVICE)[:, :-3]
    before, expected = [cache.clone() for cache, _ in caches], [c.clone() for c, _ in caches]
    expected_logits = logits.clone()
    inputs = torch.arange(len(step.positions), dtype=torch.int32, device=DEVICE)
    expected_inputs, chains_positions = inputs.tolist(), step.positions.tolist()
    for index, request in enumerate(step.requests):
        root = int(step.logit_starts[index])
        own, path, at = samples[root:].tolist(), [], -1
        for node, parent in enumerate(request.parents):
            if parent == at and drafts[request.slot, node] == own[at + 1]:
                path.append(at := node)
        assert tokens[index, : counts[index]].tolist() == [own[node + 1] for node in [-1, *path]]
        first = rows[root]
        for depth in range(1, len(request.sent) + 1):
            chains_positions[first + depth] = chains_positions[first] + depth
        for depth, node in enumerate(path):
            expected_inputs[first + 1 + depth] = first + 1 + node
            expected_logits[root + 1 + depth] = logits[root + 1 + node]
            to, source = (step.place(index, request.history + 1 + each) for each in (depth, node))
            for (_, group), old, wanted in zip(caches, before, expected, strict=True):
                moved = old[source // BLOCK + group, :, source % BLOCK]
                wanted[to // BLOCK + group, :, to % BLOCK] = moved
    places = torch.stack([step.places, step.places + BLOCK])
    CacheMover(step.batch, caches)(step.slots, step.starts, places, counts)
    assert all(map(torch.equal, (cache for cache, _ in caches), expected))
    step.batch.move_rows(logits, step.slots, step.logit_starts, counts)
    assert torch.equal(logits, expected_logits)
    step.batch.straighten(inputs, step.positions, step.slots, step.starts, counts)
    assert (inputs.tolist(), step.positions.tolist()) == (expected_inputs, chains_positions)


def test_walked_tokens_have_the_distribution_of_the_model():
    """The model is a Markov chain, and the tree favours its unlikely tokens."""
    model = torch.tensor([[0.1, 0.3, 0.6], [0.5, 0.2, 0.3], [0.7, 0.2, 0.1]])
    drafted, parents, trials = [0, 1, 1, 0, 2], [-1, -1, 1, 0, 1], 1500
    rng, size = torch.manual_seed(1), len(drafted)
    batch = TreeBatch(trials, size, DEVICE)
    batch.parents[:] = on_device(parents)
    samples = torch.multinomial(model[[0, *drafted]].repeat(trials, 1), 1, generator=rng)[:, 0]
    tokens, counts = batch.walk(
        samples.to(DEVICE),
        torch.ones(len(samples), dtype=torch.int64, device=DEVICE),
        torch.arange(trials, device=DEVICE),
        starts_of([size + 1] * trials),
        torch.zeros(trials, dtype=torch.int32, device=DEVICE),
        on_device([drafted] * trials, torch.int64),
    )
    assert counts.max() == 3
    seen = Counter()
    for (first, second, *_), count in zip(tokens.tolist(), counts.tolist(), strict=True):
        seen[
            first, second if count > 1 else int(torch.multinomial(model[first], 1, generator=rng))
        ] += 1
    pairs = itertools.product(range(3), repeat=2)
    expected = {(a, b): trials * float(model[0, a] * model[a, b]) for a, b in pairs}
    # With 8 degrees of freedom, a fair walk passes 26 once in a thousand seeds.
    assert sum((seen[pair] - mean) ** 2 / mean for pair, mean in expected.items()) < 26
