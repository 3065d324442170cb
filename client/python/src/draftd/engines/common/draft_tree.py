"""A draft as a tree, of which a chain is the kind with one branch."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

ROOT = -1  # The newest token of the history.
# A tree can travel as a list of tokens, each with a *tag* above these bits: the number of nodes
# between its parent and itself. A chain's tags are all zero.
TAG_SHIFT = 32


class DraftTree:
    """A node is an index into `tokens`, and comes after its parent."""

    def __init__(self, tokens: Sequence[int] = (), parents: Sequence[int] = ()) -> None:
        self.tokens, self.parents = list(tokens), list(parents)

    @classmethod
    def from_tagged(cls, tagged: Sequence[int]) -> "DraftTree":
        parents = [node - 1 - (each >> TAG_SHIFT) for node, each in enumerate(tagged)]
        return cls([each % (1 << TAG_SHIFT) for each in tagged], parents)

    def __len__(self) -> int:
        return len(self.tokens)

    @property
    def is_chain(self) -> bool:
        return self.parents == list(range(ROOT, len(self) - 1))

    def child(self, node: int, token: int) -> int | None:
        for child in range(node + 1, len(self.tokens)):
            if self.tokens[child] == token and self.parents[child] == node:
                return child
        return None

    def first_branch(self) -> "DraftTree":
        """The chain that takes each node's first child."""
        tokens, last = [], ROOT
        for node, parent in enumerate(self.parents):
            if parent == last:
                tokens.append(self.tokens[node])
                last = node
        return DraftTree(tokens, range(ROOT, len(tokens) - 1))

    def paths_to_leaves(self) -> Iterator[list[int]]:
        """The nodes of each. A tree with no nodes has one, which is empty."""
        paths: dict[int, list[int]] = {ROOT: []}
        for node, parent in enumerate(self.parents):
            paths[node] = [*paths[parent], node]
        inner = set(self.parents)
        return (path for node, path in paths.items() if node not in inner)

    def ancestry(self) -> NDArray[np.bool_]:
        """A row and a column for the root, and then for each node. (i, j) is true if j is i or an
        ancestor of it, so a row's sum is one more than that node's depth."""
        seen = np.eye(len(self) + 1, dtype=np.bool_)
        for node, parent in enumerate(self.parents):
            seen[node + 1] |= seen[parent + 1]
        return seen
