"""Settings for requests, and for what a Drafter does when its daemon fails."""

import contextlib
import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from draftd import _wire
from draftd.grammar import Grammar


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
    grammar: Grammar | None = None

    def to_wire(self) -> Any:
        """An Open with no id, tokens or vocabulary. Raises ValueError or TypeError if need be."""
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
            grammar=self.grammar and self.grammar.to_wire(),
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
    # Between attempts to connect: this for each failure in a row, up to ten, and a random part of
    # it again.
    reconnect: float = 0.1
    # A stream that has owed a reply for this long is given up.
    patience: float = 10.0


class Tokenizer(Protocol):
    def get_vocab(self) -> Mapping[Any, int]:
        """Each token, as text or as bytes, and its id."""


class Encoding(Protocol):
    """As tiktoken has it."""

    @property
    def n_vocab(self) -> int: ...

    def decode_single_token_bytes(self, token: int) -> bytes: ...


def fingerprint(tokenizer: Tokenizer | Encoding) -> str:
    """A tokenizer_id that is the same wherever the same ids stand for the same tokens."""
    if hasattr(tokenizer, "get_vocab"):
        ids = tokenizer.get_vocab()
    else:
        ids = {}
        for id in range(tokenizer.n_vocab):
            with contextlib.suppress(KeyError):  # Some ids are not in use.
                ids[tokenizer.decode_single_token_bytes(id)] = id
    texts = {key if isinstance(key, str) else f"bytes {key.hex()}": int(ids[key]) for key in ids}
    return hashlib.sha256(json.dumps(texts, sort_keys=True).encode()).hexdigest()[:32]
