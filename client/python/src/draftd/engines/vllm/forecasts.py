"""Gives the relay the logits of each step, before a grammar or the sampler changes them."""

from collections.abc import Callable
from typing import Any

import torch

from draftd.engines.common.boundary import Feature, wrap
from draftd.engines.gpu.forecasts import Verified
from draftd.engines.vllm.drafts import Drafts


class Forecasts:
    """For the rank with the relay. Make it before the warm-up, which compiles its kernel."""

    def __init__(self, runner: Any, drafts: Drafts) -> None:
        self._drafts, self._step = drafts, None
        self._vocabulary: int = runner.vocab_size
        wrap(runner, "sample", self._note_step)
        wrap(runner.model_state, "compute_sample_logits", self._take)

    def _note_step(self, sample: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        self._step = args[1] if len(args) > 1 else kwargs["input_batch"]
        return sample(*args, **kwargs)

    def _take(self, compute: Callable[..., torch.Tensor], *args: Any, **kwargs: Any) -> Any:
        logits, drafts = compute(*args, **kwargs), self._drafts
        step, self._step = self._step, None
        if step is None or drafts.relay is None or Feature.FORECASTS not in drafts.features:
            return logits
        if drafts.relay.wants_forecasts(step.num_reqs, logits.shape[0]):
            with drafts.features.guard(Feature.FORECASTS):
                rows = step.logits_indices, step.expanded_idx_mapping, step.expanded_local_pos
                parents = drafts.trees.parents if Feature.TREES in drafts.features else None
                padded = logits.shape[1] > self._vocabulary
                drafts.relay.post_forecasts(
                    logits[:, : self._vocabulary] if padded else logits,
                    Verified(step.input_ids, *rows, parents),
                )
        return logits
