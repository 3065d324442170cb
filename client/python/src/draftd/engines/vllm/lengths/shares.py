"""vLLM's adaptive verification, with a total that draftd sets."""

import sys
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from vllm.utils.torch_utils import async_tensor_h2d
from vllm.v1.worker.gpu.spec_decode.adaptive_verification import AdaptiveVerificationManager

from draftd.engines.gpu.places import PlaceSharer


class Shares(AdaptiveVerificationManager):  # type: ignore[misc]
    """vLLM's own copies the chances to the host to choose a total, and then takes a dozen launches
    to share it out. This takes one. All ranks have the same chances, and so get the same shares."""

    def __init__(
        self, req_states: Any, query_start_loc: torch.Tensor, max_total_logits: int, **_: Any
    ) -> None:
        super().__init__(req_states, query_start_loc, 1, max_total_logits)
        self.total = sys.maxsize  # The most draft tokens in the next step.
        self._most_logits, self._row_starts = max_total_logits, query_start_loc
        requests, device = req_states.max_num_reqs, query_start_loc.device
        self._share = PlaceSharer(requests, req_states.draft_tokens.shape[1], device)
        self._counts = torch.zeros(2 * requests, dtype=torch.int32, device=device)

    def warmup_budget_kernel(self) -> None:
        slots = torch.zeros(1, dtype=torch.int64, device=self._counts.device)
        self._share(slots, self._counts.zero_(), 0, self._row_starts.clone())

    def add_request(self, req_idx: int) -> None:
        """It has no places until it has had a draft."""

    def record_confidences(self, confidence_probs: torch.Tensor, input_batch: Any) -> None:
        self._share.chances[input_batch.idx_mapping] = confidence_probs[: input_batch.num_reqs]

    def get_num_tokens(
        self, scheduled_tokens: NDArray[np.int32], scheduled_drafts: NDArray[np.int32], slots: Any
    ) -> int:
        others = scheduled_tokens - scheduled_drafts
        room = max(self._most_logits - len(others), 0)
        total = min(self.total, int(scheduled_drafts.sum()), room)
        self._batch_budget = scheduled_drafts, others, total
        return int(others.sum()) + total

    def reallocate_drafts(self, idx_mapping: torch.Tensor) -> tuple[Any, Any, int, None]:
        places, others, total = self._batch_budget
        async_tensor_h2d(np.concatenate([places, others]), out=self._counts[: 2 * len(places)])
        logit_starts = self._share(idx_mapping, self._counts, total, self._row_starts)
        return logit_starts, self._row_starts, total, None
