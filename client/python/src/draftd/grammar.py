"""What a request's output must obey. draftd.proto has the rules and the limits."""

import contextlib
import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

from draftd import _wire

_SOURCES = ("json_schema", "regex", "ebnf", "structural_tag")
Whitespace = Literal["any", "spaces", "none"]
TokenEncoding = Literal["raw", "byte_fallback", "byte_level"]


class Vocabulary:
    """The text of each token. Make one for each tokenizer: a Drafter sends it when it is needed."""

    def __init__(
        self,
        tokens: Sequence[bytes],
        end_tokens: Iterable[int],
        *,
        size: int = 0,
        encoding: TokenEncoding = "raw",
    ) -> None:
        """`size` is the width of the model's logits, if they have columns past the last token."""
        ends = sorted(set(end_tokens))
        if not ends:
            raise ValueError("a vocabulary needs an end token")
        self.size = size or max(len(tokens), ends[-1] + 1)
        kept = tokens[: self.size]
        wire = _wire.message("Vocabulary")(
            encoding=f"ENCODING_{encoding}".upper(),
            size=self.size,
            lengths=_wire.column([len(token) for token in kept]),
            text=b"".join(kept),
            end_tokens=_wire.column(ends),
        )
        self.id: str = hashlib.sha256(wire.SerializeToString()).hexdigest()
        wire.id = self.id
        self.end_tokens = tuple(ends)
        self._in_open: bytes = _wire.message("Open")(vocabulary=wire).SerializeToString()

    @classmethod
    def from_tokenizer(
        cls, tokenizer: Any, end_tokens: Iterable[int] = (), *, size: int = 0
    ) -> "Vocabulary":
        """From a tokenizer of transformers or of tokenizers, or from tiktoken's Encoding. By
        default the end token is the tokenizer's own."""
        own = getattr(tokenizer, "eos_token_id", None)
        ends = list(end_tokens) or ([] if own is None else [own])
        if not hasattr(tokenizer, "get_vocab"):
            tokens = [b""] * tokenizer.n_vocab
            for id in range(tokenizer.n_vocab):
                with contextlib.suppress(KeyError):  # Some ids are not in use.
                    tokens[id] = tokenizer.decode_single_token_bytes(id)
            return cls(tokens, ends or [tokenizer.eot_token], size=size)
        ids = tokenizer.get_vocab()
        tokens = [b""] * (max(ids.values()) + 1)
        for text, id in ids.items():
            tokens[id] = text.encode() if isinstance(text, str) else text
        return cls(tokens, ends, size=size, encoding=_encoding_of(ids))


def _encoding_of(ids: Mapping[Any, int]) -> TokenEncoding:
    """By how most of the tokens that begin with a space write it."""
    spaces: dict[str, TokenEncoding] = {
        " ": "raw",
        "\u0120": "byte_level",
        "\u2581": "byte_fallback",
    }
    firsts = [text[:1] for text in ids if isinstance(text, str)]
    return spaces[max(spaces, key=firsts.count)]


@dataclass(frozen=True)
class Grammar:
    """It has exactly one source. A schema or a structural tag is JSON text, or a mapping.

    Any output is legal until `start_after` has come, such as the tokens that end reasoning.
    """

    vocabulary: Vocabulary
    _: KW_ONLY
    json_schema: str | Mapping[str, Any] | None = None
    regex: str | None = None
    ebnf: str | None = None
    structural_tag: str | Mapping[str, Any] | None = None
    start_after: Sequence[int] = ()
    # Between the parts of JSON: any, one space after each comma and colon, or none.
    whitespace: Whitespace = "any"

    def __post_init__(self) -> None:
        if sum(getattr(self, name) is not None for name in _SOURCES) != 1:
            raise ValueError(f"a grammar has exactly one of {', '.join(_SOURCES)}")

    def to_wire(self) -> Any:
        name = next(name for name in _SOURCES if getattr(self, name) is not None)
        source = getattr(self, name)
        text = source if isinstance(source, str) else json.dumps(source, ensure_ascii=False)
        return _wire.message("Grammar")(
            vocabulary_id=self.vocabulary.id,
            start_after=_wire.column(self.start_after),
            whitespace=f"WHITESPACE_{self.whitespace}".upper(),
            **{name: text.encode(errors="replace")},
        )
