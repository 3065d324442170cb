"""Turns the structured output that an engine's user asks for into a grammar for the daemon.

The engine's own grammar still decides what is generated. This one only guides the drafts, so where
the two differ a request loses some speed, and nothing else.
"""

import json
from collections.abc import Iterable, Sequence
from typing import Any

from draftd._log import warn
from draftd.grammar import Grammar, Vocabulary, Whitespace

# The daemon would refuse more, and sending it would hold up every request's step.
_MOST_CHARACTERS = 1 << 20


class EngineGrammars:
    """Neither making one nor calling it raises. Without a vocabulary it gives no grammars."""

    def __init__(
        self, tokenizer: Any, end_tokens: Iterable[int | None], size: int, whitespace: Whitespace
    ) -> None:
        self._whitespace = whitespace
        self._vocabulary: Vocabulary | None = None
        if tokenizer is None:
            return
        try:
            ends = [end for end in (tokenizer.eos_token_id, *end_tokens) if end is not None]
            self._vocabulary = Vocabulary.from_tokenizer(tokenizer, ends, size=size)
        except Exception as error:
            warn("the tokenizer has no vocabulary, so drafts ignore grammars", repr(error))

    def of(self, start_after: Sequence[int] = (), **sources: Any) -> Grammar | None:
        """`sources` are those of a Grammar, of which the first that is not None counts."""
        name = next((name for name, source in sources.items() if source is not None), None)
        if self._vocabulary is None or name is None:
            return None
        source = sources[name]
        if isinstance(source, str) and len(source) > _MOST_CHARACTERS:
            return None
        if name == "ebnf" and "::=" not in source:  # Both engines take Lark's notation there too.
            return None
        if name == "structural_tag":
            source = _in_current_form(source)
        return Grammar(
            self._vocabulary,
            start_after=start_after,
            whitespace=self._whitespace,
            engine_decides=True,
            **{name: source},
        )


def choice_as_ebnf(choices: Sequence[str]) -> str:
    return "root ::= " + " | ".join(json.dumps(text, ensure_ascii=False) for text in choices)


def _in_current_form(structural_tag: str) -> Any:
    """Both engines take an older form, which xgrammar's compiler does not."""
    try:
        old = json.loads(structural_tag)
        tags = [
            {
                "type": "tag",
                "begin": structure["begin"],
                "content": {"type": "json_schema", "json_schema": structure["schema"] or {}},
                "end": structure["end"],
            }
            for structure in old["structures"]
        ]
        form = {"type": "triggered_tags", "triggers": old["triggers"], "tags": tags}
        form["at_least_one"] = old.get("at_least_one", False)
    except (KeyError, RecursionError, TypeError, ValueError):
        return structural_tag
    return {"type": "structural_tag", "format": form}
