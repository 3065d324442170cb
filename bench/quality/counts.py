"""What a replay counts, and how it is scored."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Shape:
    """One table of the report: the drafts allowed, and what a drafted token costs."""

    title: str
    max_draft: int
    tree: bool = False
    cost: float = 0


@dataclass
class Counts:
    tokens: int = 0
    steps: int = 0
    drafted: int = 0
    # For each tenth of the range of probabilities: the tokens drafted, and those of them that were
    # accepted less the sum of their probabilities.
    tenths: NDArray[np.float64] = field(default_factory=lambda: np.zeros((10, 2)))

    def add(self, other: "Counts") -> "Counts":
        self.tokens += other.tokens
        self.steps += other.steps
        self.drafted += other.drafted
        self.tenths += other.tenths
        return self

    def speed_up(self, cost: float) -> float:
        """At cost 0, tokens per step."""
        return self.tokens / (self.steps + cost * self.drafted)

    def worst_gap(self, least_samples: int) -> float | None:
        """Accepted share less mean probability, in the tenth where they differ most."""
        gaps = [gap / drafted for drafted, gap in self.tenths.tolist() if drafted >= least_samples]
        return max(gaps, key=abs, default=None)
