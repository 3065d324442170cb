"""The kernels that take forecasts from logits, against plain PyTorch. With a GPU they run on it,
and otherwise in Triton's interpreter."""

import random

import pytest
import torch
from kernel_device import DEVICE, ON_GPU, on_device

from draftd.engines.gpu.forecasts import ForecastBoard, HeadForecasts, Verified

ROOT = -2


@pytest.mark.parametrize("method", ["fill", "fill_and_wait"])
@pytest.mark.parametrize(
    ("vocabulary", "dtype", "trees"),
    [(9, torch.float32, True), (8192, torch.float16, False), (50_257, torch.float32, True)]
    + [(200_064, torch.bfloat16, True)] * ON_GPU,
)
def test_each_row_gets_its_top_tokens_and_its_place_in_its_tree(method, vocabulary, dtype, trees):
    rng, width, counts, slots = random.Random(vocabulary), 4, [3, 0, 4], [2, 0, 3]
    nodes = [node for count in counts for node in range(count + 1)]
    owners = [slot for slot, count in zip(slots, counts, strict=True) for _ in range(count + 1)]
    parents = [[rng.randint(-1, node - 1) for node in range(width)] for _ in range(4)]
    inputs, input_rows = rng.sample(range(99), 30), rng.sample(range(30), len(nodes))
    padded = torch.randn(len(nodes), vocabulary + 3, generator=torch.manual_seed(1)).to(dtype)
    padded[:, vocabulary:] = 99
    logits = padded.to(DEVICE)[:, :vocabulary]
    logits[1, ::8192] += 9  # The kernel meets these in one column.
    logits[2, 3:] = -torch.inf
    logits[3, :2] = torch.tensor([torch.nan, torch.inf])
    step = Verified(
        on_device(inputs),
        on_device(input_rows, torch.int64),
        on_device(owners),
        on_device(nodes),
        on_device(parents) if trees else None,
    )
    board = ForecastBoard(20, ON_GPU)
    getattr(board, method)(logits, step)
    clean = logits.float().nan_to_num(-torch.inf, -torch.inf, -torch.inf).cpu()

    tokens, posted_parents, top_tokens, top_logits = (array[: len(nodes)] for array in board.arrays)
    assert tokens.tolist() == [inputs[row] for row in input_rows]
    assert posted_parents.tolist() == [
        ROOT if node == 0 else parents[slot][node - 1] if trees else node - 2
        for slot, node in zip(owners, nodes, strict=True)
    ]
    assert torch.equal(top_logits, clean.topk(8).values)
    assert top_tokens.min() >= 0
    assert top_tokens.max() < vocabulary
    for row, (own, values) in enumerate(zip(top_tokens.long(), top_logits, strict=True)):
        real = own[values.isfinite()]
        assert torch.equal(clean[row, real], values[values.isfinite()])
        assert len(real.unique()) == len(real)
    assert not any(array[len(nodes) :].any() for array in board.arrays)


@pytest.mark.parametrize("method", ["keep", "_launch", "keep_tokens"])
@pytest.mark.parametrize("at_once", [1, 3])
def test_a_heads_forecasts_are_kept_by_request_and_pass(method, at_once):
    logits = torch.randn(2, 3, 9000, generator=torch.manual_seed(2)).to(DEVICE)
    head, top = HeadForecasts(4, 3, DEVICE), logits.topk(8)
    for first in range(0, 3, at_once):
        rows = logits[:, first : first + at_once].flatten(0, 1)
        passes = on_device(first if at_once == 1 else [0, 1, 2] * 2, torch.int64)
        if method == "keep_tokens":
            head.keep_tokens(rows.argmax(1), passes, at_once)
        else:
            drafted = getattr(head, method)(rows, passes, at_once)
            assert torch.equal(drafted, rows.argmax(1))
            assert drafted.is_contiguous()  # vLLM's kernels take that for granted.
    known = 1 if method == "keep_tokens" else 8
    assert torch.equal(head.tokens[:2, :, :known].long(), top.indices[..., :known])
    assert torch.equal(head.logits[:2].softmax(2)[..., :known], top.values[..., :known].softmax(2))
    assert not head.tokens[2:].any()
