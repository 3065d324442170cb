"""The speculator that vLLM's V2 model runner calls once per step, on every rank."""

from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from vllm.distributed.parallel_state import get_tp_group
from vllm.logger import init_logger
from vllm.tokenizers import cached_tokenizer_from_config
from vllm.v1.worker.gpu.spec_decode.speculator import BaseSpeculator

from draftd.engines.bridge import Bridge
from draftd.engines.metrics import Reporter
from draftd.engines.relay import BlockingRelay, SideThreadRelay
from draftd.engines.settings import Settings
from draftd.options import Options, fingerprint


class DraftdSpeculator(BaseSpeculator):  # type: ignore[misc]
    """Rank 0 asks the daemon and broadcasts, since ranks with different drafts would hang."""

    def __init__(self, vllm_config: Any, device: torch.device, req_states: Any) -> None:
        spec = vllm_config.speculative_config
        settings = Settings.load(spec.speculator_options)
        self._states = req_states
        self._device = device
        self._width: int = spec.num_speculative_tokens
        # A step adds at most a whole draft and one more token.
        self._tail = torch.arange(-self._width - 1, 0, device=device)
        self._ids: dict[str, int] = {}
        self._id_of_slot = np.zeros(req_states.max_num_reqs, np.int64)
        self.enable_adaptive_verification = spec.enable_adaptive_verification
        self.draft_token_confidence_probs = torch.zeros(
            req_states.max_num_reqs, self._width, device=device
        )
        self.bridge: Bridge | None = None
        self._relay = BlockingRelay()
        if settings.mode == "off" or get_tp_group().rank_in_group != 0:
            return
        tokenizer = cached_tokenizer_from_config(vllm_config.model_config)
        options = Options(
            max_draft=self._width,
            vocab_size=vllm_config.model_config.get_vocab_size(),
            tokenizer_id="" if tokenizer is None else fingerprint(tokenizer),
        )
        self.bridge = Bridge("vllm", settings, options, Reporter(init_logger("vllm.draftd")))
        if device.type == "cuda" and settings.round_trip == "side_thread":
            self._relay = SideThreadRelay(device, settings.deadline_ms / 1000)

    def init_cudagraph_manager(self, cudagraph_mode: Any) -> None:
        """There is nothing to capture."""

    def capture(self) -> None:
        """There is nothing to capture."""

    def add_request(self, req_index: int, new_req_data: Any) -> None:
        """Also called when a preempted request resumes, perhaps with its last tokens taken back."""
        if (bridge := self.bridge) is None:
            return
        name, tokens = new_req_data.req_id, new_req_data.prefill_token_ids
        sampling = new_req_data.sampling_params
        if name in self._ids:
            self._relay.call(partial(bridge.close, self._ids[name]))
        id = self._id_of_slot[req_index] = self._ids[name] = bridge.new_id()
        request = (
            {"draftd_publish": "never"} if "_warmup_" in name else sampling and sampling.extra_args
        )
        output_length = len(tokens) - new_req_data.prompt_len
        self._relay.call(
            partial(bridge.open, id, list(tokens), request, output_length=output_length)
        )

    def on_requests_finished(self, finished_req_ids: set[str]) -> None:
        if (bridge := self.bridge) is None:
            return
        for name in finished_req_ids & self._ids.keys():
            self._relay.call(partial(bridge.close, self._ids.pop(name)))
        if not self._ids:  # No step is coming to take them along.
            self._relay.call(bridge.flush)

    @torch.inference_mode()
    def propose(self, input_batch: Any, *args: Any, **kwargs: Any) -> torch.Tensor:
        rows, width = input_batch.num_reqs, self._width
        if kwargs.get("dummy_run"):
            return torch.zeros(rows, width, dtype=torch.int64, device=self._device)
        slots = input_batch.idx_mapping.long()
        if self.bridge is None:
            answer = torch.full((rows, 2 * width), -1, dtype=torch.int32, device=self._device)
        else:
            lengths = self._states.total_len.gpu[slots][:, None]
            tails = self._states.all_token_ids.gpu[
                slots[:, None], (lengths + self._tail).clamp_(min=0)
            ]
            wanted = kwargs.get("num_speculative_tokens")
            ask = partial(
                self._ask,
                self.bridge,
                self._id_of_slot[input_batch.idx_mapping_np],
                self._states.max_seq_len[input_batch.idx_mapping_np],
                width if wanted is None else wanted,
            )
            answer = self._relay.exchange(torch.cat([lengths, tails], 1), (rows, 2 * width), ask)
        answer = get_tp_group().broadcast(answer, 0)
        missing = answer[:, :width] < 0
        if self.enable_adaptive_verification:
            self.draft_token_confidence_probs[:rows] = (
                answer[:, width:].view(torch.float32).masked_fill(missing, 0)
            )
        # vLLM verifies every place. As its own speculators do, fill them with the last token.
        drafts: torch.Tensor = torch.where(
            missing, self._states.last_sampled_tokens[slots], answer[:, :width]
        )
        return drafts

    def shutdown(self) -> None:
        if self.bridge is not None:
            self._relay.call(self.bridge.drafter.shutdown)
        self._relay.close()
        super().shutdown()

    def _ask(
        self,
        bridge: Bridge,
        ids: NDArray[np.int64],
        max_lengths: NDArray[np.int32],
        wanted: int,
        down: NDArray[np.int32],
    ) -> NDArray[np.int32]:
        """From each row's length and last tokens, to its draft and the bits of their chances."""
        lengths, tails = down[:, 0], down[:, 1:]
        size = tails.shape[1]
        counts = (lengths - bridge.drafter.lengths(ids)).clip(0, size)
        tokens = tails[np.arange(size) >= size - counts[:, None]]
        # A request with no new token is still in its prefill, which gives the daemon time to index.
        room = np.where(counts > 0, (max_lengths - lengths - 1).clip(0, wanted), 0)
        drafts = bridge.step(ids, counts, tokens, max_draft=room)
        chances = drafts.padded(drafts.probabilities, self._width, 0)
        if drafts.probabilities.any():  # vLLM wants each given the one before it.
            chances[:, 1:] /= np.maximum(chances[:, :-1], np.float32(1e-9))
        else:
            chances[:] = 1
        return np.hstack([drafts.padded(drafts.tokens, self._width, -1), chances.view(np.int32)])
