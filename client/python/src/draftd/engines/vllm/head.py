"""vLLM's speculators that run a head, made to send its forecasts and to return draftd's draft.

vLLM takes a speculator's class by name. This module has a subclass of any speculator, under that
one's qualified name with colons for its dots.
"""

import contextlib
import copy
import functools
import pkgutil
from collections.abc import Iterator
from typing import Any

import torch

from draftd.engines.vllm.drafts import Drafts
from draftd.engines.vllm.lengths.draft_model import UnevenDraftModel
from draftd.engines.vllm.plan import for_the_head_alone
from draftd.engines.vllm.speculator import FollowsRequests


@functools.cache
def __getattr__(name: str) -> type:
    if ":" not in name:
        raise AttributeError(name)
    return type("BesideHead", (_BesideHead, pkgutil.resolve_name(name.replace(":", "."))), {})


class _BesideHead(FollowsRequests):
    """The head drafts by the config that it would have alone. But its first pass reads all that the
    model has verified, so its layers and that pass's graphs are made by the whole one."""

    vllm_config: Any
    speculative_config: Any

    def __init__(self, vllm_config: Any, device: torch.device, req_states: Any) -> None:
        self._whole_config, spec = vllm_config, vllm_config.speculative_config
        self.drafts = Drafts(vllm_config, device, req_states)
        alone = copy.copy(vllm_config)
        alone.speculative_config = own = for_the_head_alone(spec)
        if len(fused := [count for count in self.drafts.head_choices if count > 1]) > 1:
            # No scheduler sees this. It only has vLLM capture a graph for each number of passes.
            own.num_speculative_tokens_per_batch_size = [
                (batch, batch, count) for batch, count in enumerate(fused, 1)
            ]
        super().__init__(alone, device)
        self.enable_adaptive_verification = spec.enable_adaptive_verification
        self.draft_token_confidence_probs = self.drafts.chances
        self._uneven = (
            UnevenDraftModel(vllm_config) if spec.max_num_new_slots_for_drafting else None
        )

    @property
    def matching_graphs(self) -> list[Any]:
        """A head's first pass shares the model's attention metadata. A draft model's does not."""
        first_pass = getattr(self, "prefill_cudagraph_manager", None)
        return [first_pass] if first_pass and not self._uneven else []

    def load_model(self, *args: Any, **kwargs: Any) -> None:
        with self._whole():
            super().load_model(*args, **kwargs)

    def init_cudagraph_manager(self, cudagraph_mode: Any) -> None:
        with self._whole():
            super().init_cudagraph_manager(cudagraph_mode)
        first_pass = getattr(self, "prefill_cudagraph_manager", None)
        super().init_cudagraph_manager(cudagraph_mode)
        if first_pass:
            self.prefill_cudagraph_manager = first_pass

    def sample_draft(
        self,
        hidden_states: torch.Tensor,
        positions: torch.Tensor,
        slots: torch.Tensor,
        temperature: torch.Tensor,
        seeds: torch.Tensor,
        draft_step: torch.Tensor,
        draft_logits: None,
        spec_step_idx: int = 0,
        num_steps: int = 1,
    ) -> torch.Tensor:
        if self.use_local_argmax_reduction:
            tokens: torch.Tensor = self.get_draft_top_tokens(hidden_states, spec_step_idx)
            self.drafts.head.keep_tokens(tokens, draft_step, num_steps)
            return tokens
        logits = self.compute_draft_logits(hidden_states, spec_step_idx)
        return self.drafts.head.keep(logits[:, : self.drafts.vocabulary], draft_step, num_steps)

    @torch.inference_mode()
    def propose(
        self, input_batch: Any, *args: Any, num_speculative_tokens: int | None = None, **kwargs: Any
    ) -> torch.Tensor:
        is_dummy, drafts = kwargs.get("dummy_run"), self.drafts
        # vLLM wants no draft in the middle of a prefill. Data-parallel ranks must keep in step.
        passes = 0 if num_speculative_tokens == 0 and self.dp_size == 1 else drafts.head_passes
        with contextlib.ExitStack() as stack:
            if self._uneven and self.enable_adaptive_verification:
                stack.enter_context(
                    self._uneven.bounding(self.prefill_cudagraph_manager, input_batch)
                )
            asked = None if is_dummy else passes
            super().propose(input_batch, *args, num_speculative_tokens=asked, **kwargs)
        tokens = drafts.tokens[: input_batch.num_reqs]
        if is_dummy:
            return torch.zeros_like(tokens)
        drafts.fetch(input_batch, num_speculative_tokens, self.enable_adaptive_verification, passes)
        return tokens

    @contextlib.contextmanager
    def _whole(self) -> Iterator[None]:
        own = self.vllm_config, self.speculative_config
        self.vllm_config = self._whole_config
        self.speculative_config = self._whole_config.speculative_config
        try:
            yield
        finally:
            self.vllm_config, self.speculative_config = own
