"""Measures what speculation would have given, for an engine that is handed no drafts."""

import itertools
from dataclasses import dataclass

import numpy as np

from draftd._wire import Int32s, Int64s
from draftd.drafter import Drafter, PendingDrafts
from draftd.engines.draft_tree import ROOT, DraftTree


@dataclass
class _Walk:
    """A request's draft, and the node that its real tokens have reached."""

    draft: DraftTree
    node: int = ROOT


class Shadow:
    """Follows each draft as the real tokens come, and asks for the next only when the engine would
    have: after the first token that the draft lacks. A reply is collected a step later.
    """

    def __init__(self, drafter: Drafter) -> None:
        self.tokens = 0
        self.steps = 0  # That the tokens would have taken.
        self._drafter = drafter
        self._walks: dict[int, _Walk] = {}
        self._asked: list[int] = []
        self._pending: PendingDrafts | None = None

    def forget(self, id: int) -> None:
        self.collect()
        self._walks.pop(id, None)

    def step(self, ids: Int64s, counts: Int32s, tokens: Int32s) -> None:
        self.collect()
        ends, new = counts.cumsum().tolist(), tokens.tolist()
        for id, count, end in zip(ids.tolist(), counts.tolist(), ends, strict=True):
            for token in new[end - count : end]:
                self._follow(id, token)
        self._drafter.append(ids, counts, tokens)
        self._asked = [id for id in ids[counts > 0].tolist() if id not in self._walks]
        self._pending = self._drafter.submit(np.array(self._asked, np.int64))

    def _follow(self, id: int, token: int) -> None:
        if (walk := self._walks.get(id)) is None:
            return
        self.tokens += 1
        if (child := walk.draft.child(walk.node, token)) is not None:
            walk.node = child
            self._drafter.stats.accepted_tokens += 1
        else:
            del self._walks[id]

    def collect(self) -> None:
        if self._pending is None:
            return
        drafts, self._pending = self._pending.result(), None
        self.steps += len(self._asked)
        tokens, parents = drafts.tokens.tolist(), drafts.parents.tolist()
        starts = itertools.pairwise([0, *drafts.counts.cumsum().tolist()])
        for id, (start, end) in zip(self._asked, starts, strict=True):
            self._walks[id] = _Walk(DraftTree(tokens[start:end], parents[start:end]))
