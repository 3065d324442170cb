"""Draft lengths and the choice beside a head, held to brute force."""

import itertools

import numpy as np
import pytest
import torch

from draftd.engines.head_choice import HeadChoice
from draftd.engines.lengths import (
    LearnedCost,
    RecentGains,
    StepCosts,
    gains_if_even,
    gains_if_shared,
    share,
)


def gain(probabilities, lengths):
    return sum(row[:length].sum() for row, length in zip(probabilities, lengths, strict=True))


@pytest.mark.parametrize("seed", range(30))
def test_no_other_lengths_give_more_tokens_a_second(seed):
    random = np.random.default_rng(seed)
    rows, width = random.integers(1, 5), 4
    probabilities = (random.random((rows, width)) ** random.choice([0.1, 1, 4])).cumprod(1)
    seconds = 1 + (random.random(32) * random.choice([0.01, 0.1, 1])).cumsum()
    costs = StepCosts(dict(enumerate(seconds[1:], 1)), most_tokens=31)

    def speed(lengths):
        return (rows + gain(probabilities, lengths)) / seconds[rows + sum(lengths)]

    gains = gains_if_shared(probabilities)
    total, _ = costs.choose(np.arange(len(gains)), gains, rows, other_tokens=rows, context=0)
    best = max(map(speed, itertools.product(range(width + 1), repeat=rows)))
    assert speed(share(probabilities, total)) == pytest.approx(best)
    even = [gain(probabilities, [length] * rows) for length in range(width + 1)]
    assert gains_if_even(probabilities) == pytest.approx(even)


def chosen_total(costs, chance, rows, width=32):
    gains = gains_if_shared(np.full((rows, width), chance).cumprod(1))
    return costs.choose(np.arange(len(gains)), gains, rows, rows, context=0)[0]


def test_drafts_are_long_only_where_they_are_likely_and_the_batch_is_small():
    costs = StepCosts({1: 8.0, 64: 8.5, 128: 10.0, 512: 30.0}, most_tokens=8192)
    assert chosen_total(costs, 0.99, rows=1) == 32
    assert chosen_total(costs, 0.2, rows=128) == 0
    assert chosen_total(costs, 0.0, rows=1) == 0


def test_a_step_fills_its_graph_and_stays_inside_the_last():
    costs = StepCosts({8: 8.0, 16: 8.1, 24: 20.0}, most_tokens=64, graph_sizes=(8, 16))
    assert 1 + chosen_total(costs, 0.9, rows=1) == 16


@pytest.mark.parametrize(("rows", "expected"), [(1, 0), (100, 0.9 * 0.25)])
def test_a_large_batch_does_not_ask_for_tokens_that_likelier_ones_crowd_out(rows, expected):
    """Two tokens for each request are free, and a third is too dear."""
    costs = StepCosts({3 * rows: 1.0, 6 * rows: 3.0}, 1024, graph_sizes=(3 * rows, 6 * rows))
    gains = gains_if_shared(np.tile([0.9, 0.5, 0.25, 0.1], (rows, 1)))
    total, least = costs.choose(np.arange(len(gains)), gains, rows, rows, context=0)
    assert (total, least) == (2 * rows, pytest.approx(expected))


def test_one_slow_timing_does_not_rule_out_the_larger_sizes():
    costs = StepCosts({1: 8.0, 8: 30.0, 16: 8.2, 64: 40.0}, most_tokens=64)
    assert 1 + chosen_total(costs, 0.7, rows=1) == 16


@pytest.mark.parametrize("shared", [False, True])
def test_recent_gains_scale_with_the_batch_and_fade_without_drafts(shared):
    recent = RecentGains(2, shared)
    recent.add(np.array([[0.5, 0.25]] * 4))
    assert recent.expected(np.array([0, 8, 16]), requests=8) == pytest.approx([0, 4, 6])
    for _ in range(64):
        recent.add(np.zeros((4, 2)))
    assert recent.expected(np.array([16]), requests=8)[0] == 0


def test_a_tokens_cost_is_learned_through_steps_that_were_held_up():
    cost, random = LearnedCost(), np.random.default_rng(0)
    for step in range(64):
        assert cost.value is None
        tokens = int(random.integers(9))
        cost.add(tokens, 0.02 * (1 + 0.05 * tokens) + (step % 10 == 0))
    assert cost.value == pytest.approx(0.05, rel=0.05)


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
