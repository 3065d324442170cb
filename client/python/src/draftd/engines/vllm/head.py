"""vLLM's EAGLE and MTP speculators, with draftd's draft wherever it promises more than theirs."""

import copy
from typing import Any

import torch
from vllm.v1.worker.gpu.spec_decode.autoregressive.cudagraph_utils import SpeculatorCudaGraphManager
from vllm.v1.worker.gpu.spec_decode.eagle.speculator import EagleSpeculator
from vllm.v1.worker.gpu.spec_decode.mtp.speculator import MTPSpeculator

from draftd.engines.gpu.head_choice import HeadChoice
from draftd.engines.vllm.drafts import Drafts
from draftd.engines.vllm.plan import own_plan
from draftd.engines.vllm.speculator import FollowsRequests


def _for_the_head_alone(vllm_config: Any) -> Any:
    config = copy.copy(vllm_config)
    config.speculative_config = spec = copy.copy(vllm_config.speculative_config)
    spec.num_speculative_tokens = own_plan(spec).head_tokens
    spec.num_speculative_tokens_per_batch_size = None
    spec.enable_adaptive_verification = False
    return config


class _BesideHead(FollowsRequests):
    """The head runs for every request at every step, since it must keep its own cache whole."""

    def __init__(self, vllm_config: Any, device: torch.device, req_states: Any) -> None:
        super().__init__(_for_the_head_alone(vllm_config), device)
        self._whole_config, self._states = vllm_config, req_states
        self.drafts = Drafts(vllm_config, device, req_states)
        self._choice = HeadChoice(req_states.max_num_reqs, self.num_speculative_steps, device)
        spec = vllm_config.speculative_config
        self.enable_adaptive_verification = spec.enable_adaptive_verification
        self.draft_token_confidence_probs = self.drafts.chances

    def init_cudagraph_manager(self, cudagraph_mode: Any) -> None:
        super().init_cudagraph_manager(cudagraph_mode)
        # The head's first pass reads all that the model has verified, which may be wider.
        config = self._whole_config
        self.prefill_cudagraph_manager = SpeculatorCudaGraphManager(
            config,
            self.device,
            cudagraph_mode,
            config.get_decode_cudagraph_query_lens(self.drafts.width + 1),
            varlen_decode=self.enable_adaptive_verification,
        )

    def add_request(self, req_index: int, new_req_data: Any) -> None:
        super().add_request(req_index, new_req_data)
        self._choice.forget(req_index)

    @torch.inference_mode()
    def propose(
        self,
        input_batch: Any,
        attn_metadata: Any,
        slot_mappings: Any,
        last_hidden_states: torch.Tensor,
        aux_hidden_states: Any,
        num_sampled: torch.Tensor,
        *args: Any,
        num_speculative_tokens: int | None = None,
        **kwargs: Any,
    ) -> torch.Tensor:
        head = super().propose(
            input_batch,
            attn_metadata,
            slot_mappings,
            last_hidden_states,
            aux_hidden_states,
            num_sampled,
            *args,
            **kwargs,
        )
        rows = input_batch.num_reqs
        tokens, chances = self.drafts.tokens[:rows], self.drafts.chances[:rows]
        if kwargs.get("dummy_run"):
            return torch.zeros_like(tokens)
        if self.drafts.relay is None or not self.drafts.is_on:
            chances.zero_()  # Nothing would overwrite those of the last merge.
        self.drafts.fetch(input_batch, num_speculative_tokens, share_chances=True)
        slots, states = input_batch.idx_mapping.long(), self._states
        ends = states.total_len.gpu[slots]
        self._choice.score(slots, states.all_token_ids.gpu, ends, num_sampled)
        self._choice.merge(slots, head[:rows], num_sampled > 0, tokens, chances)
        return tokens


class DraftdEagleSpeculator(_BesideHead, EagleSpeculator):  # type: ignore[misc]
    pass


class DraftdMTPSpeculator(_BesideHead, MTPSpeculator):  # type: ignore[misc]
    pass
