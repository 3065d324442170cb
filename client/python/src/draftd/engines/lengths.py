"""How many draft tokens a step should verify, given their chances and what each one costs.

A draft's *chances* are a row with a value for each token: the probability that it is accepted if
those before it are. Their running products are its *probabilities*, which add up to the tokens that
the draft is expected to gain.
"""

from collections import deque
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]


class StepCosts:
    """The time that an engine's step takes, by the tokens in it."""

    def __init__(
        self,
        timings: Mapping[int, float],
        most_tokens: int,
        seconds_per_context_token: float = 0.0,
        graph_sizes: tuple[int, ...] = (),
    ) -> None:
        """`timings` has seconds by tokens, for two sizes or more. An engine pads a step to the next
        of its `graph_sizes`. A larger one runs without a CUDA graph, which is a leap in cost."""
        sizes = np.array(sorted(timings))
        # A size that was slower than a larger one was held up, or else is not worth choosing.
        seconds = np.minimum.accumulate([timings[size] for size in sizes[::-1]])[::-1]
        tokens = np.arange(most_tokens + 1)
        if graph_sizes:
            beyond = sizes[sizes > graph_sizes[-1]]
            steps = np.array([*graph_sizes, *beyond[:1]])
            padded = tokens <= steps[-1]
            tokens[padded] = steps[np.searchsorted(steps, tokens[padded])]
        # Neighbouring sizes differ by too little to give a slope through the noise.
        half = np.searchsorted(sizes, sizes[-1] / 2, "right") - 1
        slope = (seconds[-1] - seconds[half]) / (sizes[-1] - sizes[half]) if half >= 0 else 0
        self._seconds: Floats = np.interp(tokens, sizes, seconds) + slope * (
            tokens - sizes[-1]
        ).clip(0)
        self._seconds_per_context_token = seconds_per_context_token

    def choose(
        self, sizes: Integers, gains: Floats, requests: int, other_tokens: int, context: int
    ) -> tuple[int, float]:
        """The index of the best size, and the probability below which no token is worth drafting.

        `sizes` are numbers of draft tokens for the step, from the least, and `gains` the tokens
        that each is expected to gain. `requests` have drafts, and `context` tokens in their
        histories. `other_tokens` are all of the step's that are not drafts.
        """
        reading = context * self._seconds_per_context_token
        # A prefill makes a step long without making time any cheaper, so the worth of a second is
        # what the engine would make of it while only decoding.
        tokens_per_second = np.max((requests + gains) / (self._time(requests + sizes) + reading))
        seconds = self._time(other_tokens + sizes)
        best = int(np.argmax(gains - tokens_per_second * seconds))
        if len(sizes) == 1:
            return best, 0.0
        each = (seconds[1:] - seconds[0]) / (sizes[1:] - sizes[0])
        # A token that would pay is still cut if likelier ones fill the step. How likely those are
        # is steady in a large batch, and for one request it says nothing of the next step.
        first_cut = np.append(np.diff(gains) / np.diff(sizes), 0)[best]
        return best, float(max(tokens_per_second * each.min(), first_cut * (1 - requests**-0.5)))

    def _time(self, tokens: Integers) -> Floats:
        return np.take(self._seconds, tokens, mode="clip")


def gains_if_shared(probabilities: Floats) -> Floats:
    """What the likeliest 0, 1, 2... tokens of all the rows gain."""
    return np.concatenate([[0], np.sort(probabilities, axis=None)[::-1].cumsum()])


def gains_if_even(probabilities: Floats) -> Floats:
    """What the first 0, 1, 2... tokens of every row gain."""
    return np.concatenate([[0], probabilities.sum(0).cumsum()])


def share(probabilities: Floats, tokens: int) -> Integers:
    """How many of the likeliest `tokens` are in each row. They are a prefix of it."""
    likeliest = np.argsort(-probabilities, axis=None, kind="stable")[:tokens]
    return np.bincount(likeliest // probabilities.shape[1], minlength=len(probabilities))


class RecentGains:
    """What drafts have promised of late, for an engine that must size a step before its drafts
    exist. It is kept for one average request, so it holds as the batch grows and shrinks."""

    _WEIGHT_OF_NEWEST = 1 / 8
    _POINTS_PER_TOKEN = 4
    # An average only nears zero, and a step with any draft at all takes slower kernels.
    _LEAST_GAIN = 0.01

    def __init__(self, width: int, shared: bool) -> None:
        self._gains_of = gains_if_shared if shared else gains_if_even
        self._width = width
        self._lengths = np.linspace(0, width, width * self._POINTS_PER_TOKEN + 1)
        self._gains: Floats | None = None

    def add(self, probabilities: Floats) -> None:
        """One step's, with `width` columns and at least one row."""
        total = self._gains_of(probabilities)
        lengths = np.linspace(0, self._width, len(total))
        gains = np.interp(self._lengths, lengths, total / len(probabilities))
        if self._gains is not None:
            gains = self._gains + self._WEIGHT_OF_NEWEST * (gains - self._gains)
        self._gains = gains

    def expected(self, sizes: Integers, requests: int) -> Floats:
        if self._gains is None or self._gains[-1] < self._LEAST_GAIN:
            return np.zeros(len(sizes))
        return requests * np.interp(sizes / requests, self._lengths, self._gains)


class LearnedCost:
    """What one more draft token costs, as a fraction of a step, from the engine's own steps. It is
    for an engine that generates one sequence at a time, and takes a draft of any length."""

    _STEPS = 64
    # At the most, the likeliest drafts are still tried, so that a wrong estimate corrects itself.
    _LEAST, _MOST = 0.005, 0.25

    def __init__(self) -> None:
        self.value: float | None = None  # Until enough steps have been timed.
        self._steps: deque[tuple[int, float]] = deque(maxlen=self._STEPS)
        self._until_fit = self._STEPS

    def add(self, draft_tokens: int, seconds: float) -> None:
        self._steps.append((draft_tokens, seconds))
        self._until_fit -= 1
        if self._until_fit == 0:
            self._until_fit = self._STEPS // 4
            self._fit()

    def _fit(self) -> None:
        """Theil and Sen's line, which a step that was held up does not move."""
        tokens, seconds = np.array(self._steps).T
        more, longer = np.subtract.outer(tokens, tokens), np.subtract.outer(seconds, seconds)
        if not (more > 0).any():
            return
        slope = np.median(longer[more > 0] / more[more > 0])
        plain_step = max(np.median(seconds - slope * tokens), 1e-9)
        self.value = float(np.clip(slope / plain_step, self._LEAST, self._MOST))
