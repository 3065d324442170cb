"""Draft lengths and the choice beside a head, held to brute force."""

import itertools

import numpy as np
import pytest
import torch

from draftd._native import LearnedCost, Lengths, StepCosts
from draftd.engines.gpu.head_choice import HeadChoice


def told_of(chances, head_tokens=0):
    lengths = Lengths(chances.shape[1], head_tokens)
    lengths.note(list(range(len(chances))), chances.ravel().tolist())
    return lengths


def full_step(chances):
    """Its places, tokens and context."""
    rows, width = chances.shape
    return [width] * rows, rows * (width + 1), 0


@pytest.mark.parametrize("seed", range(40))
def test_no_other_lengths_give_more_tokens_a_second(seed):
    random = np.random.default_rng(seed)
    rows, width, head = int(random.choice([1, 2, 4])), 4, int(random.integers(2))
    chances = random.random((rows, width)) ** random.choice([0.1, 1, 4])
    probabilities = np.where(np.arange(width) < head, 1, chances.cumprod(1))
    seconds = 1 + (random.random(32) * random.choice([0.01, 0.1, 1])).cumsum()
    costs, lengths = StepCosts(dict(enumerate(seconds[1:], 1)), 31, 0, []), told_of(chances, head)

    def speed(chosen):
        gain = sum(row[:length].sum() for row, length in zip(probabilities, chosen, strict=True))
        return (rows + gain) / seconds[rows + sum(chosen)]

    allowed, step = range(head, width + 1), full_step(chances)
    best = max(itertools.product(allowed, repeat=rows), key=speed)
    assert speed(lengths.choose_each(costs, *step, list(range(rows)))) == pytest.approx(speed(best))
    assert lengths.choose_total(costs, *step) == sum(best)
    even = max(allowed, key=lambda length: speed([length] * rows))
    assert lengths.choose_even(costs, *step, list(allowed)) == even


def chosen_total(costs, chance, rows):
    chances = np.full((rows, 32), chance)
    return told_of(chances).choose_total(costs, *full_step(chances))


def test_drafts_are_long_only_where_they_are_likely_and_the_batch_is_small():
    costs = StepCosts({1: 8.0, 64: 8.5, 128: 10.0, 512: 30.0}, 8192, 0, [])
    assert chosen_total(costs, 0.99, rows=1) == 32
    assert chosen_total(costs, 0.2, rows=128) == 0
    assert chosen_total(costs, 0.0, rows=1) == 0


def test_a_step_fills_its_graph_and_stays_inside_the_last():
    costs = StepCosts({8: 8.0, 16: 8.1, 24: 20.0}, 64, 0, [8, 16])
    assert 1 + chosen_total(costs, 0.9, rows=1) == 16


@pytest.mark.parametrize(("rows", "least"), [(1, 0), (100, 0.9 * 0.125)])
def test_a_large_batch_does_not_ask_for_tokens_that_likelier_ones_crowd_out(rows, least):
    """Two tokens for each request are free, and a third is too dear."""
    costs = StepCosts({3 * rows: 1.0, 6 * rows: 3.0}, 1024, 0, [3 * rows, 6 * rows])
    chances = np.full((rows, 4), 0.5)
    lengths = told_of(chances)
    assert lengths.draft_cost is None
    assert lengths.choose_total(costs, *full_step(chances)) == 2 * rows
    assert lengths.draft_cost == pytest.approx(least / 4)


def test_one_slow_timing_does_not_rule_out_the_larger_sizes():
    costs = StepCosts({1: 8.0, 8: 30.0, 16: 8.2, 64: 40.0}, 64, 0, [])
    assert 1 + chosen_total(costs, 0.7, rows=1) == 16


def test_recent_drafts_speak_for_a_batch_of_another_size_and_fade_without_more():
    costs, lengths = StepCosts({1: 1.0, 64: 1.1}, 64, 0, []), told_of(np.full((4, 2), 0.5))
    step = full_step(np.zeros((8, 2)))
    assert (lengths.choose_total(costs, *step), lengths.choose_even(costs, *step, [0, 2])) == (
        16,
        2,
    )
    for _ in range(64):
        lengths.note([1], [0, 0])
    assert (lengths.choose_total(costs, *step), lengths.choose_even(costs, *step, [0, 2])) == (0, 0)
    assert lengths.unprofitable_steps == 0


def test_a_step_whose_drafts_do_not_pay_is_counted():
    chances = np.full((1, 2), 0.5)
    lengths = told_of(chances)
    assert lengths.choose_total(StepCosts({1: 1.0, 2: 2.0}, 8, 0, []), *full_step(chances)) == 0
    assert lengths.unprofitable_steps == 1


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
