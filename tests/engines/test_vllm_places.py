"""The kernels that share out places and apply masks, against plain Python. With a GPU they run on
it, and otherwise in Triton's interpreter."""

import itertools
import random

import pytest
import torch
from kernel_device import DEVICE, on_device

from draftd.engines.gpu.places import PlaceSharer, apply_masks, owners_of


def starts_of(counts):
    return [0, *itertools.accumulate(counts)]


@pytest.mark.parametrize(("most", "width"), [(1, 1), (5, 3), (150, 32)])
def test_a_steps_places_go_to_its_likeliest_tokens(most, width):
    rng, share = random.Random(most), PlaceSharer(most, width, DEVICE)
    for _ in range(12):
        choices = [0, 1, 1, *(rng.random() ** 0.3 for _ in range(20))]
        chances = [rng.choices(choices, k=width) for _ in range(most)]
        share.chances[:] = on_device(chances, torch.float32)
        slots = rng.sample(range(most), rng.randint(1, most))
        places = [rng.choice([0, width, rng.randint(0, width)]) for _ in slots]
        others = [rng.choice([1, 1, 70]) for _ in slots]
        total = rng.choice([0, sum(places), *rng.choices(range(sum(places) + 1), k=4)])
        row_starts = on_device([0] + [-1] * most)
        logit_starts = share(
            on_device(slots, torch.int64), on_device(places + others), total, row_starts
        )
        lengths = (logit_starts.diff() - 1).tolist()
        assert (logit_starts[0], sum(lengths)) == (0, total)
        rows = [*map(sum, zip(lengths, others, strict=True))] + [0] * (most - len(slots))
        assert row_starts.tolist() == starts_of(rows)
        taken, left = [1], [0]
        for slot, length, limit in zip(slots, lengths, places, strict=True):
            assert 0 <= length <= limit
            probabilities = share.chances[slot].cumprod(0).tolist()
            taken += probabilities[:length]
            left += probabilities[length:limit]
        assert min(taken) > max(left) - 0.01
        assert min(taken) == 1 or max(left) < 1
        assert min(taken) > 0 or max(left) == 0


@pytest.mark.parametrize("seed", range(8))
def test_a_row_gets_its_mask_or_else_cannot_be_reached(seed):
    rng, vocabulary, width = random.Random(seed), [70, 8200][seed % 2], 4
    slots = rng.sample(range(9), 6)
    starts = starts_of(rng.randint(1, width + 1) for _ in slots)
    counts = {request: rng.randint(1, width + 1) for request in rng.sample(range(6), 4)}
    requests = [request for request, count in counts.items() for _ in range(count)]
    shape = len(requests), -(-vocabulary // 32)
    masks = torch.randint(-(1 << 31), 1 << 31, shape, generator=torch.manual_seed(seed)).int()
    allowed = (masks[:, :, None] >> torch.arange(32) & 1).flatten(1)[:, :vocabulary].bool()
    wider = torch.zeros(starts[-1], vocabulary + 3, device=DEVICE)
    inputs, drafts = on_device([5] * (starts[-1] + 2)), on_device([[5] * width] * 9, torch.int64)
    expected = wider.cpu().clone(), inputs.cpu().clone(), drafts.cpu().clone()
    for request, count in counts.items():
        start, rows = starts[request], starts[request + 1] - starts[request]
        for place in range(min(count, rows)):
            expected[0][start + place, :vocabulary][
                ~allowed[requests.index(request) + place]
            ] = -torch.inf
        if count < rows:
            expected[1][2 + start + count] = expected[2][slots[request], count - 1 : rows - 1] = -1
    apply_masks(
        wider[:, :vocabulary],
        masks.to(DEVICE),
        on_device(owners_of(requests)),
        on_device(slots, torch.int64),
        on_device(starts),
        2 + torch.arange(starts[-1], device=DEVICE),
        inputs,
        drafts,
    )
    assert all(map(torch.equal, (wider.cpu(), inputs.cpu(), drafts.cpu()), expected))
