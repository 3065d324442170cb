"""What the adapter adds to vLLM's scheduler, or to an operator's own."""

import functools
from collections.abc import Callable
from typing import Any

from draftd.engines.common.boundary import Feature, wrap
from draftd.engines.vllm.plan import plan_of
from draftd.engines.vllm.requests.sharing import add_to_step
from draftd.engines.vllm.trees.masks import make_masks_follow_trees


def followed_scheduler(choose: Callable[..., type], *args: Any, **kwargs: Any) -> type:
    """Takes the place of SchedulerConfig.get_scheduler_cls."""
    kind = choose(*args, **kwargs)
    wrap(kind, "__init__", _follow)
    return kind


def _follow(init: Callable[..., None], scheduler: Any, *args: Any, **kwargs: Any) -> None:
    init(scheduler, *args, **kwargs)
    spec = getattr(config := kwargs.get("vllm_config"), "speculative_config", None)
    if not (config and spec and (plan := plan_of(spec)) and hasattr(scheduler, "requests")):
        return
    if plan.has(Feature.PUBLISHING):
        wrap(scheduler, "schedule", functools.partial(add_to_step, scheduler.requests, {}))
    if plan.has(Feature.FEWER_MASKS) and hasattr(scheduler, "structured_output_manager"):
        from draftd.engines.vllm.lengths.masks import MaskPacker

        wrap(scheduler, "get_grammar_bitmask", MaskPacker(scheduler))
        trees = plan.has(Feature.TREES) and plan.has(Feature.GRAMMAR_TREES)
        if trees and config.scheduler_config.async_scheduling:
            make_masks_follow_trees(scheduler)
    # vLLM refuses ceilings for data-parallel experts, since the ranks of a draft model must make as
    # many passes as each other. Ours make none, and a head's do not follow the ceilings.
    if plan.ceilings and not spec.num_speculative_tokens_per_batch_size:
        scheduler.dynamic_sd_lookup = plan.ceiling_by_batch(config.scheduler_config.max_num_seqs)
