"""A real model answers questions with drafts. Prints their tokens per step and their calibration.

The questions are shuffled, and only the second half of them is counted: the first fills any corpus.
"""

import argparse
import json
import random
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from draftd.tools import record
from draftd.tools.heads import Head, Tops
from draftd.tools.live import Answer
from draftd.tools.tree_model import TreeModel

BINS = 10


class SpoiledHead(Head):
    """Given the model itself, it is a made-up head that is `right` with a fixed probability. Its
    logits say nothing of whether it is, and after a wrong token all its tokens are random."""

    def __init__(self, right: float, name: str, model: TreeModel, *sizes: int) -> None:
        super().__init__(name, model, *sizes)
        self._right, self._vocabulary = right, model.model.config.vocab_size
        self._random = np.random.default_rng(0)

    def draft(self, slots: Sequence[int]) -> Tops:
        known, logits = super().draft(slots)
        tokens = self._random.integers(self._vocabulary, size=known.shape, dtype=np.int32)
        kept = (self._random.random(known.shape[:2]) < self._right).cumprod(1) > 0
        tokens[kept, 0] = known[kept, 0]
        logits[:] = -2 * np.arange(known.shape[2])
        return tokens, logits


def gains_of_head(answer: Answer) -> Iterator[int]:
    """What each of its chains would have given in a step."""
    text = answer.prompt + answer.response
    for each in answer.head_passes:
        real = text[each.length : each.length + len(each.top_tokens)]
        right = int((each.top_tokens[: len(real), 0] == real).cumprod().sum())
        yield min(1 + right, len(text) - each.length)


def calibration(
    probabilities: NDArray[np.float64], accepted: NDArray[np.bool_]
) -> dict[str, float]:
    """By tenths of probability: the mean gap to the share accepted, and the largest."""
    bins = np.minimum((probabilities * BINS).astype(int), BINS - 1)
    counts = np.bincount(bins, minlength=BINS)
    gaps = np.abs(np.bincount(bins, probabilities - accepted, BINS))
    return {
        "mean_gap": round(gaps.sum() / counts.sum(), 4),
        "largest_gap": round((gaps / np.maximum(counts, 1)).max(), 4),
        "expected_over_accepted": round(probabilities.sum() / accepted.sum(), 3),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    record.add_flags(parser)
    parser.add_argument("--no-forecasts", action="store_true", help="draft from text alone")
    parser.add_argument("--head-right", type=float, help="spoil its tokens but for this share")
    flags = parser.parse_args()
    spoiled = None if flags.head_right is None else partial(SpoiledHead, flags.head_right)
    prompts = record.read_prompts(flags)
    random.Random(0).shuffle(prompts)
    uncounted = len(prompts) // 2
    if not flags.corpus:
        prompts, uncounted = prompts[uncounted:], 0
    tokens = steps = 0
    probabilities: list[float] = []
    accepted: list[bool] = []
    of_head: list[int] = []
    for answer in record.answers(flags, prompts, not flags.no_forecasts, spoiled):
        if answer.number < uncounted:
            continue
        tokens += len(answer.response) - 1
        of_head += gains_of_head(answer)
        for step in answer.passes[1:]:
            steps += 1
            probabilities += step.probabilities
            accepted += [node in step.accepted for node in range(len(step.tokens))]
    report = {"tokens": tokens, "tokens_per_step": round(tokens / steps, 3)}
    if spoiled:  # A real head's chains would begin at other, easier places if it were alone.
        report["head_alone"] = round(float(np.mean(of_head)), 3)
    print(json.dumps(report | calibration(np.array(probabilities), np.array(accepted))))


if __name__ == "__main__":
    main()
