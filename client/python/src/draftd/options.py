"""Settings for requests, and for what a Drafter does when its daemon fails."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from draftd import _wire


@dataclass(frozen=True)
class Options:
    """How a request is drafted for. None is the daemon's default; draftd.proto has the rules."""

    policy: Literal["ngram", "automaton", "blend"] | None = None
    max_draft: int | None = None
    min_ngram: int | None = None
    max_ngram: int | None = None
    split_prompt: bool = False
    tree: bool = False
    draft_cost: float | None = None
    vocab_size: int = 0
    stop_tokens: Sequence[int] = ()
    banned_tokens: Sequence[int] = ()
    corpus: str = ""
    tokenizer_id: str = ""
    publish: Literal["never", "running", "close"] = "never"
    tenant: str = ""

    def to_wire(self) -> Any:
        """An Open with no id or tokens. A wrong value raises ValueError or TypeError."""
        names = ("max_draft", "min_ngram", "max_ngram", "split_prompt", "tree", "draft_cost")
        options = {name: getattr(self, name) for name in names}
        return _wire.message("Open")(
            options={"policy": f"POLICY_{self.policy or 'unspecified'}".upper(), **options},
            vocab_size=self.vocab_size,
            stop_tokens=_wire.column(self.stop_tokens),
            banned_tokens=_wire.column(self.banned_tokens),
            corpus=self.corpus,
            tenant=self.tenant,
            tokenizer_id=self.tokenizer_id,
            publish=f"PUBLISH_{self.publish}".upper(),
        )


@dataclass(frozen=True)
class Recovery:
    """Times are in seconds."""

    # After this many late steps in a row the Drafter stops waiting. It goes on sending steps, and
    # waits again once as many have been answered in time.
    misses: int = 3
    # Each lost request waits a random part of `jitter`, so that a fleet does not return at once.
    reopens_per_step: int = 4
    jitter: float = 0.25
    # A step stops taking opens once it has this many of their tokens.
    open_tokens_per_step: int = 1 << 18
    # Between attempts to connect: this, and a random part of it again.
    reconnect: float = 0.1
    # A stream that has owed a reply for this long is given up.
    patience: float = 10.0


class Tokenizer(Protocol):
    def get_vocab(self) -> dict[str, int]: ...


def fingerprint(tokenizer: Tokenizer) -> str:
    """A tokenizer_id that is the same wherever the same ids stand for the same tokens."""
    vocabulary = json.dumps(tokenizer.get_vocab(), sort_keys=True)
    return hashlib.sha256(vocabulary.encode()).hexdigest()[:32]
