"""Follows a daemon's masks as a decoder would."""

import json

import numpy as np
from conftest import eventually

from draftd import Drafter, Grammar, Options, Recovery, Vocabulary

# Tokens that cross the borders of JSON's parts, and of characters.
_LONGER = r"""": ", "} "] [" {" "" [] {} true false null \n \" \\ \u00 \ud83d \ude00
    ab abc aaaa 00 10 99 0. .5 é é٣ 日本 😀 xxxxxxxxxxxxxxxxxxxx"""
TEXTS = [bytes([byte]) for byte in range(256)] + _LONGER.encode().split()
TEXTS += [b"\xe6\x97", b'\xa5"', b", ", b'": "']
END = len(TEXTS)
VOCABULARY = Vocabulary(TEXTS, [END])
# A walk likes the tokens that schemas speak of, and has little use for blanks.
_LIKING = np.ones(END + 1)
_LIKING[128:256] = 0.1
_LIKING[[*b'abc012-.@[{"\\', *range(256, END)]] = 8
_LIKING[[*b" \t\n\r"]] = 0.5
_CLOSING = _LIKING.copy()
_CLOSING[[*b"}]", END]], _CLOSING[ord('"')], _CLOSING[ord(",")] = 300, 1000, 30


class Walker:
    def __init__(self, daemon):
        self.drafter = Drafter(daemon.address, deadline=60, recovery=Recovery(jitter=0))
        assert self.drafter.wait_ready(60)

    def use(self, schema=None, rows=1, vocabulary=VOCABULARY, **grammar):
        """Returns why there are no masks, or None."""
        if not {"regex", "ebnf", "structural_tag"} & {*grammar}:
            grammar["json_schema"] = json.dumps(schema)
        self.rows = rows
        for row in range(rows):
            self.drafter.open(row, [], Options(max_draft=0, grammar=Grammar(vocabulary, **grammar)))
        # On a busy host a grammar can outlast a step's wait.
        eventually(lambda: self.ask([0]).masks(0) is not None or self.drafter.error(0))
        return self.drafter.error(0)

    def ask(self, rows):
        return self.drafter.submit(rows, wait_for_index=True, want_masks=True).result()

    def masks(self, rows):
        drafts = self.ask(rows)
        masks = [drafts.masks(place) for place in range(len(rows))]
        assert all(mask is not None for mask in masks), [*map(self.drafter.error, rows)]
        return np.unpackbits(np.concatenate(masks).view(np.uint8), axis=1, bitorder="little")

    def passes(self, tokens):
        self.drafter.truncate(0, 0)
        for token in tokens:
            if not self.masks([0])[0, token]:
                return False
            self.drafter.append([0], [1], [token])
        return True

    def takes(self, text):
        return self.passes([*text.encode(), END])

    def allows(self, value):
        return self.takes(json.dumps(value, ensure_ascii=False))

    def walk(self, rng):
        """The texts of the rows that come to an end, which is likelier the longer they get. One
        may never hit on what a pattern asks for."""
        texts, rows = [b""] * self.rows, [*range(self.rows)]
        for row in rows:
            self.drafter.truncate(row, 0)
        for step in range(1000):
            closing = rng.random((len(rows), 1)) < min(step / 60, 0.7)
            weights = self.masks(rows)[:, : END + 1] * np.where(closing, _CLOSING, _LIKING)
            assert weights.any(axis=1).all(), f"a dead end, after one of {texts}"
            tokens = (weights / rng.exponential(size=weights.shape)).argmax(axis=1).tolist()
            going = {row: token for row, token in zip(rows, tokens, strict=True) if token != END}
            if not (rows := [*going]):
                break
            for row, token in going.items():
                texts[row] += TEXTS[token]
            self.drafter.append(rows, [1] * len(rows), [*going.values()])
        return [text.decode() for row, text in enumerate(texts) if row not in rows]
