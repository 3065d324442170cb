"""Finds the bytes that a tokenizer's tokens stand for, and holds them to its own decoder."""

import re
from collections.abc import Callable, Sequence
from typing import Any

_SAMPLE, _CHUNK = 512, 256
_UNPRINTABLE = [*range(33), *range(127, 161), 173]
# Byte-level BPE moves those bytes to the characters from U+0100 on.
_MOVED_BACK = {256 + place: byte for place, byte in enumerate(_UNPRINTABLE)}


def _as_bytes(name: str) -> bytes:
    """As in ByT5, each character is one byte."""
    return name.encode("latin-1" if max(name, default="") < "\u0100" else "utf-8")


def _as_byte_level(name: str) -> bytes:
    moved = name.translate(_MOVED_BACK)
    return _as_bytes(moved) if max(moved, default="") < "\u0100" else name.encode()


def _as_sentencepiece(name: str) -> bytes:
    if re.fullmatch("<0x[0-9A-F]{2}>", name):
        return bytes.fromhex(name[3:5])
    return name.replace("\u2581", " ").encode()


_READINGS: list[Callable[[str], bytes]] = [str.encode, _as_byte_level, _as_sentencepiece, _as_bytes]


def read_tokens(tokenizer: Any) -> tuple[list[bytes], set[int]]:
    """The text of each token, and the control tokens. Any token that its decoder writes otherwise
    counts as one of those. ValueError if many are."""
    names = {id: name for name, id in tokenizer.get_vocab().items()}
    control = _special_tokens(tokenizer)
    ordinary = sorted(
        id for id, name in names.items() if id not in control and isinstance(name, str)
    )
    # Between two of it, a token is not at the start of the text, where a decoder may drop a space.
    anchor = next((id for id in ordinary if re.fullmatch("[A-Za-z0-9]+", names[id])), None)
    frame, ends = ([], b"") if anchor is None else ([anchor], names[anchor].encode())
    has_cleanup = hasattr(tokenizer, "clean_up_tokenization_spaces")
    options = {"clean_up_tokenization_spaces": False} if has_cleanup else {}

    def misread(ids: Sequence[int], read: Callable[[str], bytes]) -> list[int]:
        # A decoder cannot show a part of a character.
        texts = {id: text for id in ids if _is_utf8(text := read(names[id]))}
        decoded = tokenizer.decode([*frame, *texts, *frame], skip_special_tokens=False, **options)
        if decoded.encode() == b"".join([ends, *texts.values(), ends]):
            return []
        return [*ids] if len(ids) == 1 else [id for id in texts if misread([id], read)]

    sample = ordinary[:: 1 + len(ordinary) // _SAMPLE]
    mistakes = {read: len(misread(sample, read)) for read in _READINGS}
    reading = min(mistakes, key=mistakes.__getitem__)
    if mistakes[reading] > len(sample) / 10:
        raise ValueError(
            f"{type(tokenizer).__name__} cannot be used with a grammar: its output is not the "
            "texts of its tokens end to end"
        )
    tokens = [b""] * (max(names) + 1)
    for id, name in names.items():
        tokens[id] = (
            name if isinstance(name, bytes) else name.encode() if id in control else reading(name)
        )
    for start in range(0, len(ordinary), _CHUNK):
        control.update(misread(ordinary[start : start + _CHUNK], reading))
    return tokens, control


def _special_tokens(tokenizer: Any) -> set[int]:
    if hasattr(tokenizer, "get_added_tokens_decoder"):
        added = tokenizer.get_added_tokens_decoder()
    else:
        added = getattr(tokenizer, "added_tokens_decoder", {})
    return {id for id, token in added.items() if token.special} | {
        *getattr(tokenizer, "all_special_ids", ())
    }


def _is_utf8(text: bytes) -> bool:
    return text.decode(errors="ignore").encode() == text
