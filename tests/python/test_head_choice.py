"""The choice between a head's draft and draftd's."""

import numpy as np
import pytest
import torch

from draftd.engines.gpu.head_choice import HeadChoice


def merged(choice, head, tokens, chances):
    tokens, chances = torch.tensor([tokens]), torch.tensor([chances])
    choice.merge(torch.tensor([0]), torch.tensor([head]), torch.tensor([True]), tokens, chances)
    return tokens[0].tolist(), chances[0].cumprod(0).tolist()


def test_a_head_keeps_its_draft_until_another_promises_more():
    choice = HeadChoice(1, 2, torch.device("cpu"))
    ours = [7, 8, 9, 10], [0.5, 1.0, 0.5, 0.5]
    assert merged(choice, [1, 2], *ours) == ([1, 2, 9, 10], [1, 1, 0, 0])
    assert merged(choice, [7, 8], *ours) == ([7, 8, 9, 10], [1, 1, 0.25, 0.125])
    for _ in range(20):  # The head is wrong each time.
        choice.score(torch.tensor([0]), torch.tensor([[5]]), torch.tensor([1]), torch.tensor([1]))
    assert merged(choice, [1, 2], *ours) == ([7, 8, 9, 10], [1, 1, 0.25, 0.125])
    assert merged(choice, [1, 2], [0] * 4, [0.0] * 4) == ([1, 2, 0, 0], [1, 1, 0, 0])


@pytest.mark.parametrize("skill", [0.1, 0.6, 0.95])
def test_a_good_head_loses_nothing_and_its_promise_is_what_it_gains(skill):
    """The text is all ones. Each drafter is right as often as its chances say."""
    random, choice = np.random.default_rng(1), HeadChoice(1, 3, torch.device("cpu"))
    gained, alone, steps = 0, 0, 3000
    for _ in range(steps):
        head = (random.random(3) < skill).astype(int)
        chance = random.choice([0.1, 0.5, 0.98])
        ours = 2 - (random.random(8) < chance)
        tokens, probabilities = merged(choice, head.tolist(), ours.tolist(), [float(chance)] * 8)
        accepted = int(((np.array(tokens) == 1) & (np.array(probabilities) > 0)).cumprod().sum())
        gained, alone = gained + accepted, alone + head.cumprod().sum()
        count = torch.tensor([accepted + 1])
        choice.score(torch.tensor([0]), torch.ones(1, 9, dtype=torch.long), count, count)
    assert gained > alone
    assert float(choice.promise()) == pytest.approx(alone / steps, abs=0.25)
