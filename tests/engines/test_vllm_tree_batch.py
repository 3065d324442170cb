"""The kernels that verify trees, against each path run alone. With a GPU they run on it, and
attention in a CUDA graph too. Without one, Triton interprets them."""

import itertools
import os
import random
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
import torch
from kernel_device import DEVICE, ON_GPU, on_device

from draftd.engines.gpu.tree_attention import MOST_ROWS, Tiling, TreeAttention
from draftd.engines.gpu.tree_batch import MOST_NODES, TreeBatch

DTYPE, TOLERANCE = (torch.bfloat16, 3e-2) if ON_GPU else (torch.float32, 1e-5)
SLOTS, WIDTH, BLOCK, CACHE_HEADS = 6, MOST_NODES, 16, 2
LONGEST_HISTORY = 5000 if ON_GPU else 90
PAGES = (LONGEST_HISTORY + 2 * MOST_ROWS) // BLOCK + 1
# Heads, their size, and a tiling. In the last two, shares begin and end within tiles.
MODELS = [
    (8, 128, None),
    (6, 96, Tiling(6, 3, keys=32, merged_cells=64, merged_shares=1)),
    (14, 64, Tiling(40, 5, keys=16, merged_cells=64, merged_shares=2)),
]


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
        self.batch.use_caches(self.caches)

    def place(self, index, position):
        return int(self.table[index, position // BLOCK]) * BLOCK + position % BLOCK

    def read(self, cache, index, positions):
        positions = on_device(positions, torch.int64)
        return cache[self.table[index, positions // BLOCK], :, positions % BLOCK]

    def lay_out(self):
        self.batch.lay_out(self.slots, self.logit_starts, self.starts, self.prefill, self.positions)

    def spoil_unused_places(self):
        """A cache's memory may hold anything, and NaN survives a weight of zero."""
        cache, pages = self.caches[0], self.table.tolist()
        used = torch.zeros(len(cache), BLOCK, dtype=torch.bool)
        for own, count in zip(pages, self.key_counts.tolist(), strict=False):
            used[own] = torch.arange(PAGES * BLOCK).view(PAGES, BLOCK) < count
        cache.transpose(1, 2)[~used] = torch.nan


def test_the_kernels_have_run_on_a_gpu(gpu):
    assert DEVICE.type == gpu.type


def test_the_kernels_compile_for_hopper():
    script = Path(__file__).with_name("compile_kernels.py")
    environment = os.environ | {"TRITON_INTERPRET": "0"}
    compiled = subprocess.check_output([sys.executable, script], env=environment, text=True)
    assert compiled.split() == [
        *("lay_out", "attend_shares", "merge_shares", "walk", "move_paths"),
        *("post_forecasts", "share", "apply_masks"),
    ]


@pytest.mark.parametrize("seed", range(48 if ON_GPU else 18))
def test_each_node_attends_to_its_history_and_its_own_path(seed):
    torch.manual_seed(seed)
    heads, head_size, tiling = MODELS[seed % len(MODELS)]
    step = Step(random.Random(seed), head_size)
    step.spoil_unused_places()
    queries = torch.randn(len(step.positions), heads, head_size, device=DEVICE).to(DTYPE)
    output, attention = torch.empty_like(queries), TreeAttention(step.batch, tiling)

    def attend(key_counts=step.key_counts):
        layer = queries, output, step.caches[0]
        attention.bind(*layer, step.table, step.starts, key_counts, 0.2)(*layer)

    if ON_GPU:  # It is captured with no tree and no history, as an engine's graphs are.
        attend(key_counts := step.starts.diff())
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            attend(key_counts)
        key_counts[:] = step.key_counts
    step.lay_out()
    output.fill_(7)
    graph.replay() if ON_GPU else attend()
    for index, request in enumerate(step.requests):
        if request.rows > MOST_ROWS:
            assert (output[step.starts[index] : step.starts[index + 1]] == 7).all()
            continue
        for row in range(request.rows):
            at, seen = int(step.starts[index]) + row, request.seen_by(row)
            assert step.positions[at] == len(seen) - 1
            pairs = step.read(step.caches[0], index, seen).float()
            keys, values = pairs.repeat_interleave(heads // CACHE_HEADS, 1).chunk(2, -1)
            weights = (torch.einsum("hd,khd->hk", queries[at].float(), keys) * 0.2).softmax(-1)
            expected = torch.einsum("hk,khd->hd", weights, values)
            torch.testing.assert_close(output[at].float(), expected, atol=TOLERANCE, rtol=0)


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
    expected = [cache.clone() for cache in step.caches]
    for index, request in enumerate(step.requests):
        own = samples[int(step.logit_starts[index]) :].tolist()
        path, at = [], -1
        for node, parent in enumerate(request.parents):
            if parent == at and drafts[request.slot, node] == own[at + 1]:
                path.append(at := node)
        assert tokens[index, : counts[index]].tolist() == [own[node + 1] for node in [-1, *path]]
        for depth, node in enumerate(path):
            place = step.place(index, request.history + 1 + depth)
            for cache, wanted in zip(step.caches, expected, strict=True):
                moved = step.read(cache, index, [request.history + 1 + node])
                wanted[place // BLOCK, :, place % BLOCK] = moved[0]
    step.batch.move_paths(step.slots, step.starts, step.places, counts)
    assert all(map(torch.equal, step.caches, expected))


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
