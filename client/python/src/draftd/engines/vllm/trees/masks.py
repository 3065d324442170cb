"""Has vLLM's scheduler make a grammar's mask for each node of a tree.

It makes masks along chains. So it is given each path from the root to a leaf as a request of its
own, and a node's mask is made for only the first path that has it. vLLM's own code thus still
decides at every node, with its grammar and its parser of reasoning.
"""

from collections.abc import Callable, Iterable
from typing import Any

from draftd.engines.common.boundary import wrap
from draftd.engines.common.draft_tree import ROOT, TAG_SHIFT, DraftTree


def masks_follow_trees(request: Any) -> bool:
    """Of a NewRequestData. Only the scheduler knows, and it may be an operator's own."""
    return getattr(request, "draftd_masks_follow_trees", False)


def make_masks_follow_trees(scheduler: Any) -> None:
    """The worker then sends it drafts with tags. It needs async scheduling, without which vLLM
    would first cut each draft where it breaks the grammar as a chain."""
    masks = _NodeMasks(maker := scheduler.structured_output_manager)
    wrap(maker, "grammar_bitmask", masks.make)
    wrap(maker, "_fill_bitmasks", masks.fill)
    wrap(scheduler, "schedule", _mark_requests)


class _NodeMasks:
    def __init__(self, maker: Any) -> None:
        self._maker = maker
        self._rows: dict[int, int] | None = None  # From a path's row to its node's.

    def make(
        self,
        make: Callable[..., Any],
        requests: dict[str, Any],
        names: list[str],
        drafts: dict[str, list[int]],
    ) -> Any:
        if not any(max(drafts.get(name) or [0]) >> TAG_SHIFT > 0 for name in names):
            return make(requests, names, drafts)
        stride = self._maker.vllm_config.num_spec_tokens_for_verification + 1
        owners: dict[str, Any] = {}
        chains: dict[str, list[int]] = {}
        sources: dict[int, int] = {}
        for index, name in enumerate(names):
            tree = DraftTree.from_tagged(drafts.get(name, ()))
            for path in tree.paths_to_leaves():
                for depth, node in enumerate([ROOT, *path]):
                    sources.setdefault(index * stride + 1 + node, len(chains) * stride + depth)
                key = f"{name} {len(chains)}"
                owners[key], chains[key] = requests[name], [tree.tokens[node] for node in path]
        self._rows = {source: row for row, source in sources.items()}
        try:
            return make(owners, list(chains), chains)[: len(names) * stride]
        finally:
            self._rows = None

    def fill(self, fill: Callable[..., None], masks: Iterable[tuple[Any, ...]]) -> None:
        if (rows := self._rows) is not None:
            masks = [(grammar, rows[row], *rest) for grammar, row, *rest in masks if row in rows]
        fill(masks)


def _mark_requests(schedule: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    step = schedule(*args, **kwargs)
    for new in step.scheduled_new_reqs:
        new.draftd_masks_follow_trees = True
    return step
