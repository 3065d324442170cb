"""Has structured output move a mask only for each draft token that is verified.

vLLM moves one for every place that a request could ever have. Here the scheduler sends a request's
name once for each of its masks, and the worker applies them by that.
"""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from vllm.v1.worker.gpu.buffer_utils import UvaBufferPool

from draftd.engines.gpu.places import apply_masks, owners_of


class _Narrowed:
    """The config that the maker of masks sees. With no places, it works on several threads."""

    def __init__(self, config: Any) -> None:
        self._config = config
        self.num_spec_tokens_for_verification: int = config.num_spec_tokens_for_verification

    def __getattr__(self, name: str) -> Any:
        return getattr(self._config, name)


class MaskPacker:
    """In the scheduler."""

    def __init__(self, scheduler: Any) -> None:
        maker = scheduler.structured_output_manager
        maker.vllm_config = self._config = _Narrowed(maker.vllm_config)
        self._has_buffer = False  # vLLM sizes that on its first call.

    def __call__(self, make: Callable[[Any], Any], step: Any) -> Any:
        """Takes the place of Scheduler.get_grammar_bitmask."""
        if not step.has_structured_output_requests:
            return make(step)
        step = copy.copy(step)
        step.scheduled_spec_decode_tokens = drafts = {
            name: draft[: draft.index(-1)] if -1 in draft else draft
            for name, draft in step.scheduled_spec_decode_tokens.items()
        }
        if self._has_buffer:
            longest = max(map(len, drafts.values()), default=0)
            self._config.num_spec_tokens_for_verification = longest
        if (made := make(step)) is None:
            return None
        self._has_buffer = True
        names, masks = made.structured_output_request_ids, made.grammar_bitmask
        if len(masks) > len(names):
            counts = np.array([1 + len(drafts.get(name, ())) for name in names])
            used = np.arange(len(masks) // len(names)) < counts[:, None]
            made.grammar_bitmask = masks[used.ravel()]
            made.structured_output_request_ids = np.repeat(names, counts).tolist()
        return made


class MaskApplier:
    """In the worker, in place of vLLM's StructuredOutputsWorker."""

    def __init__(self, runner: Any) -> None:
        self._drafts = runner.req_states.draft_tokens
        self._masks = UvaBufferPool((1, -(-runner.vocab_size // 32)), torch.int32)
        self._owners = UvaBufferPool((1, 3), torch.int32)
        # Only then may a draft that the scheduler sees be shorter than the one that is verified.
        self.gets_packed_masks = False

    def apply_grammar_bitmask(
        self, logits: torch.Tensor, step: Any, names: list[str], masks: Any
    ) -> None:
        if not names:
            return
        self.gets_packed_masks = len(masks) == len(names)
        index = dict(zip(step.req_ids, range(step.num_reqs), strict=True))
        requests = np.repeat([index[name] for name in names], len(masks) // len(names))
        if step.num_draft_tokens:
            step.input_ids = step.input_ids.clone()  # A later step's padding would embed a -1.
        apply_masks(
            logits,
            self._masks.copy_to_uva(masks),
            self._owners.copy_to_uva(owners_of(requests)),
            step.idx_mapping,
            step.cu_num_logits,
            step.logits_indices,
            step.input_ids,
            self._drafts,
        )
