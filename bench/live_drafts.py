"""A real model answers questions with drafts. Prints their tokens per step and their calibration.

The questions are shuffled, and only the second half of them is counted: the first fills the corpus.
"""

import argparse
import json
import random

import numpy as np
from numpy.typing import NDArray

from draftd.tools import record

BINS = 10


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
    flags = parser.parse_args()
    prompts = record.read_prompts(flags)
    random.Random(0).shuffle(prompts)
    tokens = steps = 0
    probabilities: list[float] = []
    accepted: list[bool] = []
    for answer in record.answers(flags, prompts, sends_forecasts=not flags.no_forecasts):
        if answer.number < len(prompts) // 2:
            continue
        tokens += len(answer.response) - 1
        for step in answer.passes[1:]:
            steps += 1
            probabilities += step.probabilities
            accepted += [node in step.accepted for node in range(len(step.tokens))]
    report = {"tokens": tokens, "tokens_per_step": round(tokens / steps, 3)}
    print(json.dumps(report | calibration(np.array(probabilities), np.array(accepted))))


if __name__ == "__main__":
    main()
