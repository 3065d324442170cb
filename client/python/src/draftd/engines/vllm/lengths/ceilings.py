"""The most draft tokens that vLLM makes room for. That has a price even when it is not used: tokens
of a step's budget, blocks of the cache, and a recurrent state for each place."""

from typing import Any

from draftd.engines.common.settings import Settings

BY_BATCH = "num_speculative_tokens_per_batch_size"
USUAL_WIDTH = 8
_WIDEST_FROM_TEXT, _WITH_RECURRENT_STATE = 32, 2
_WIDEST = 63  # The most nodes in a tree.

# Each gives the longest draft up to a batch size.
_ANY = 1 << 20
_BY_COST = ((8, _WIDEST_FROM_TEXT), (16, 16), (128, 8), (_ANY, 4))
_WIDE = ((8, _WIDEST), (16, 32), (32, 16), (128, 8), (_ANY, 4))
# Where steps cannot be cut, every place is verified. Ranks that run in step should seldom differ in
# their lengths, since they then lose their CUDA graphs, so experts have few ranges.
_UNCUT = ((8, 8), (32, 4), (128, 2), (_ANY, 0))
_UNCUT_EXPERTS = ((32, 2), (128, 1), (_ANY, 0))
_FIXED_BESIDE_HEAD = ((32, 8), (_ANY, 0))
# In a larger batch, a tree's masks cost the host more than its few side branches gain.
MOST_REQUESTS_FOR_GRAMMAR_TREES = 32


def plan_width(
    config: Any, given: dict[str, Any], settings: Settings, head: int, by_cost: bool, wide: bool
) -> tuple[int, list[tuple[int, int, int]]]:
    """Returns vLLM's num_speculative_tokens, and ceilings for it: batch sizes from and to, and
    their longest draft. `given` is the operator's speculative config; `head` is a head's tokens.
    `wide` is for trees with forecasts."""
    model, asked = config.model_config, None if head else given.get("num_speculative_tokens")
    by_text = _WIDEST_FROM_TEXT if by_cost and settings.may_blend else USUAL_WIDTH
    usual = min(_WIDEST if wide else by_text, _room(config))
    if settings.mode != "on" or not config.num_scheduled_spec_tokens:
        return head or asked or usual, []
    if own := given.get(BY_BATCH):
        if min(first for first, _, _ in own) != 1:
            raise ValueError(f"{BY_BATCH} must start at a batch of 1")
        width = asked or max(head, 1, *(ceiling for _, _, ceiling in own))
        return width, [(first, last, min(ceiling, width)) for first, last, ceiling in own]
    if model.is_hybrid or model.is_attention_free:
        usual = head or min(usual, _WITH_RECURRENT_STATE)
    table: tuple[tuple[int, int], ...] = _FIXED_BESIDE_HEAD if head else ()
    if settings.lengths != "fixed":
        uncut = _UNCUT_EXPERTS if model.is_moe else _UNCUT
        table = _WIDE if wide else _BY_COST if by_cost else uncut
    firsts = [1, *(last + 1 for last, _ in table)]
    ceilings = [
        (first, last, max(min(ceiling, asked or usual), head))
        for first, (last, ceiling) in zip(firsts, table, strict=False)
    ]
    return (ceilings[0][2] if ceilings else asked or usual), ceilings


def is_ours(given: dict[str, Any], head: int) -> bool:
    """Whether the operator has left the lengths to draftd, apart from a head's own."""
    return not ((given.get("num_speculative_tokens") and not head) or given.get(BY_BATCH))


def ceiling_from_text(batch: int) -> int:
    """In a wide plan, for chains or while there are no forecasts. A longer draft would then take
    the daemon more time than it gains."""
    return next(ceiling for last, ceiling in _BY_COST if batch <= last)


def _room(config: Any) -> int:
    """The widest draft that fits in a step. With LoRA a full batch of them must."""
    steps = config.scheduler_config
    requests = steps.max_num_seqs if config.lora_config else 1
    return int(max(steps.max_num_batched_tokens // requests - 1, 1))
