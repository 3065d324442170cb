"""What a replay counts, and how it is scored."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Shape:
    """One table of the report: the drafts allowed, and what a drafted token costs."""

    title: str
    max_draft: int
    tree: bool = False
    cost: float = 0


@dataclass
class Tenth:
    """The draft tokens whose probability fell in one tenth of the range."""

    drafted: int = 0
    probability: float = 0
    accepted: float = 0


@dataclass
class Counts:
    tokens: int = 0
    steps: int = 0
    drafted: int = 0
    tenths: list[Tenth] = field(default_factory=lambda: [Tenth() for _ in range(10)])

    def add(self, other: "Counts") -> "Counts":
        self.tokens += other.tokens
        self.steps += other.steps
        self.drafted += other.drafted
        for mine, theirs in zip(self.tenths, other.tenths, strict=True):
            mine.drafted += theirs.drafted
            mine.probability += theirs.probability
            mine.accepted += theirs.accepted
        return self

    def speed_up(self, cost: float) -> float:
        """At cost 0, tokens per step."""
        return self.tokens / (self.steps + cost * self.drafted)

    def worst_gap(self, least_samples: int) -> float | None:
        """Accepted share less mean probability, in the tenth where they differ most."""
        gaps = [
            (tenth.accepted - tenth.probability) / tenth.drafted
            for tenth in self.tenths
            if tenth.drafted >= least_samples
        ]
        return max(gaps, key=abs) if gaps else None
