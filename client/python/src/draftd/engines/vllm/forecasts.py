"""Gives the relay the logits of each step, before a grammar or the temperature changes them."""

from collections.abc import Callable
from typing import Any

import torch

from draftd.engines.common.boundary import Feature, wrap
from draftd.engines.gpu.forecasts import Verified
from draftd.engines.gpu.relay import Relay
from draftd.engines.vllm.drafts import Drafts


class Forecasts:
    """For the rank with the relay. Make it before the warm-up, which compiles its kernel.

    Penalties will still hold when a forecast is used, so it is taken after them. That cannot be in
    a step with a grammar, whose masks come first.
    """

    def __init__(self, runner: Any, drafts: Drafts, relay: Relay) -> None:
        self._drafts, self._relay, self._penalties = drafts, relay, runner.sampler.penalties_state
        self._vocabulary: int = runner.vocab_size
        self._step: Any = None  # Until its forecasts have been taken, or are not wanted.
        wrap(runner, "sample", self._note_step)
        wrap(runner.model_state, "compute_sample_logits", self._take_raw)
        wrap(self._penalties, "apply", self._take_penalized)

    def _note_step(self, sample: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        self._step = args[1] if len(args) > 1 else kwargs["input_batch"]
        try:
            return sample(*args, **kwargs)
        finally:
            self._step = None

    def _take_raw(self, compute: Callable[..., torch.Tensor], *args: Any, **kwargs: Any) -> Any:
        logits, step = compute(*args, **kwargs), self._step
        is_on = step is not None and Feature.FORECASTS in self._drafts.features
        if not (is_on and self._relay.wants_forecasts(step.num_reqs, logits.shape[0])):
            self._step = None
        elif step.has_structured_output_reqs or not self._has_penalties(step):
            self._post(logits)
        return logits

    def _take_penalized(self, apply: Callable[..., torch.Tensor], *args: Any, **kwargs: Any) -> Any:
        logits = apply(*args, **kwargs)
        # vLLM samples a very large step in parts, which then goes without.
        if self._step is not None and logits.shape[0] == len(self._step.logits_indices):
            self._post(logits)
        return logits

    def _has_penalties(self, step: Any) -> bool:
        return bool(self._penalties.use_penalty[step.idx_mapping_np].any())

    def _post(self, logits: torch.Tensor) -> None:
        drafts, step, self._step = self._drafts, self._step, None
        with drafts.features.guard(Feature.FORECASTS):
            rows = step.logits_indices, step.expanded_idx_mapping, step.expanded_local_pos
            parents = drafts.trees.parents if Feature.TREES in drafts.features else None
            padded = logits.shape[1] > self._vocabulary
            self._relay.post_forecasts(
                logits[:, : self._vocabulary] if padded else logits,
                Verified(step.input_ids, *rows, parents),
            )
