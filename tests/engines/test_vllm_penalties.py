"""The kernels for sampling options that look at a node's path, against plain code."""

import random

import pytest
import torch
from kernel_device import DEVICE, on_device

from draftd.engines.gpu.penalties import BadWords, Paths, Penalties, ban_words, penalize

SLOTS, WIDTH, VOCABULARY = 4, 12, 4200
SPOKEN = [0, 31, 4199]


class Step:
    """`outputs` has, for each row of logits, its slot and all that has been generated before it."""

    def __init__(self, rng):
        self.prompts = [
            rng.choices(SPOKEN[slot % 2 :], k=rng.randint(1, 5)) for slot in range(SLOTS)
        ]
        self.before = [rng.choices(SPOKEN, k=rng.randint(1, 3)) for _ in range(SLOTS)]
        drafts = [rng.choices([*SPOKEN, 7], k=WIDTH) for _ in range(SLOTS)]
        parents = [[rng.randint(max(-1, n - 3), n - 1) for n in range(WIDTH)] for _ in range(SLOTS)]
        self.outputs, places = [], []
        for slot in rng.sample(range(SLOTS), SLOTS):
            texts = [self.before[slot]]
            for node in range(rng.randint(0, WIDTH)):
                texts.append([*texts[parents[slot][node] + 1], drafts[slot][node]])
            self.outputs += [(slot, text) for text in texts]
            places += range(len(texts))
        slots = on_device([slot for slot, _ in self.outputs], torch.int64)
        self.paths = Paths(
            slots, on_device(places), on_device(drafts, torch.int64), on_device(parents)
        )
        self.logits = torch.randn(len(places), VOCABULARY).to(DEVICE)


def padded(rows):
    return on_device([row + [0] * (16 - len(row)) for row in rows])


@pytest.mark.parametrize("seed", range(4))
def test_penalties_count_a_nodes_own_path(seed):
    torch.manual_seed(seed)
    step = Step(rng := random.Random(seed))
    sizes = rng.sample([(1.3, 0, 0), (1, 0.4, 0), (0.8, -0.2, 0.7), (1, 0, 0.5), (1, 0, 0)], SLOTS)
    in_prompt = torch.zeros(SLOTS, -(-VOCABULARY // 32), dtype=torch.int64)
    for slot, prompt in enumerate(step.prompts):
        for token in set(prompt):
            in_prompt[slot, token // 32] += 1 << token % 32
    counts = [torch.tensor(text).bincount(minlength=VOCABULARY).tolist() for text in step.before]
    expected = step.logits.cpu().clone()
    for row, (slot, output) in zip(expected, step.outputs, strict=True):
        factor, each_time, once = sizes[slot]
        for token in {*step.prompts[slot], *output}:
            row[token] = row[token] / factor if row[token] > 0 else row[token] * factor
            row[token] -= each_time * output.count(token) + once * (token in output)
    columns = (on_device(column, torch.float32) for column in zip(*sizes, strict=True))
    penalize(
        step.logits, step.paths, Penalties(*columns, in_prompt.int().to(DEVICE), on_device(counts))
    )
    torch.testing.assert_close(step.logits.cpu(), expected)


@pytest.mark.parametrize("seed", range(4))
def test_a_bad_word_is_banned_where_a_nodes_own_path_leads_to_it(seed):
    step = Step(rng := random.Random(seed))
    words = [
        [rng.choices(SPOKEN, k=rng.randint(1 + (slot > 1), 4)) for _ in range(slot + (slot > 0))]
        for slot in range(SLOTS)
    ]
    expected = step.logits.clone()
    for row, (slot, output) in zip(expected, step.outputs, strict=True):
        for *start, last in words[slot]:
            if len(start) <= len(output) and output[len(output) - len(start) :] == start:
                row[last] = -torch.inf
    histories = [prompt + text for prompt, text in zip(step.prompts, step.before, strict=True)]
    bad = BadWords(
        padded([[token for word in own for token in word] for own in words]),
        padded([[sum(map(len, own[:count])) for count in range(len(own) + 1)] for own in words]),
        on_device(list(map(len, words))),
        padded(histories),
        on_device(list(map(len, step.prompts))),
        on_device(list(map(len, histories))),
    )
    ban_words(step.logits, step.paths, bad, SLOTS)
    assert expected.isinf().any()
    assert torch.equal(step.logits, expected)
