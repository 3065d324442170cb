"""The speculator that vLLM's V2 model runner calls once per step, on every rank."""

from typing import Any

import torch
from vllm.v1.worker.gpu.spec_decode.speculator import BaseSpeculator

from draftd.engines.vllm.drafts import Drafts


class FollowsRequests(BaseSpeculator):  # type: ignore[misc]
    """What a speculator with `drafts` does, whether it has a head or not."""

    drafts: Drafts

    @property
    def matching_graphs(self) -> list[Any]:
        """Its managers of CUDA graphs that must have the same ones as the model's."""
        return []

    def add_request(self, req_index: int, new_req_data: Any) -> None:
        super().add_request(req_index, new_req_data)
        self.drafts.open(req_index, new_req_data)

    def on_requests_finished(self, finished_req_ids: set[str]) -> None:
        super().on_requests_finished(finished_req_ids)
        self.drafts.close(finished_req_ids)

    def shutdown(self) -> None:
        self.drafts.shutdown()
        super().shutdown()


class DraftdSpeculator(FollowsRequests):
    def __init__(self, vllm_config: Any, device: torch.device, req_states: Any) -> None:
        self.drafts = Drafts(vllm_config, device, req_states)
        spec = vllm_config.speculative_config
        self.enable_adaptive_verification = spec.enable_adaptive_verification
        self.draft_token_confidence_probs = self.drafts.chances

    def init_cudagraph_manager(self, cudagraph_mode: Any) -> None:
        """There is nothing to capture."""

    def capture(self) -> None:
        """There is nothing to capture."""

    @torch.inference_mode()
    def propose(self, input_batch: Any, *args: Any, **kwargs: Any) -> torch.Tensor:
        tokens = self.drafts.tokens[: input_batch.num_reqs]
        if kwargs.get("dummy_run"):
            return torch.zeros_like(tokens)
        wanted = kwargs.get("num_speculative_tokens")
        self.drafts.fetch(input_batch, wanted, share_chances=self.enable_adaptive_verification)
        return tokens
