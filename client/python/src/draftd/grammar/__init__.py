"""What a request's output must obey. draftd.proto has the rules and the limits."""

import contextlib
import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

from draftd import _wire
from draftd.grammar._tokenizers import read_tokens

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
        control_tokens: Iterable[int] = (),
    ) -> None:
        """`size` is the width of the model's logits, if they have columns past the last token.
        `control_tokens`, such as <|im_start|>, are legal only in a grammar that spells them out."""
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
            control_tokens=_wire.column(sorted({id for id in control_tokens if id < self.size})),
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
        default the end token is the tokenizer's own. It raises ValueError for a tokenizer, such as
        WordPiece, whose output is not the texts of its tokens end to end."""
        own = getattr(tokenizer, "eos_token_id", None)
        ends = list(end_tokens) or ([] if own is None else [own])
        if hasattr(tokenizer, "get_vocab"):
            tokens, control = read_tokens(tokenizer)
            return cls(tokens, ends, size=size, control_tokens=control)
        tokens = [b""] * tokenizer.n_vocab
        for id in range(tokenizer.n_vocab):
            with contextlib.suppress(KeyError):  # Some ids are not in use.
                tokens[id] = tokenizer.decode_single_token_bytes(id)
        control = set(map(tokenizer.encode_single_token, tokenizer.special_tokens_set))
        return cls(tokens, ends or [tokenizer.eot_token], size=size, control_tokens=control)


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
    # Your own xgrammar decides what is generated, so the grammar means what it does to xgrammar.
    engine_decides: bool = False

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
            engine_decides=self.engine_decides,
            **{name: text.encode(errors="replace")},
        )
