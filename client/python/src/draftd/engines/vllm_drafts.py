"""draftd's drafts for vLLM's requests, which both kinds of speculator get from here."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
import torch
from vllm.distributed.parallel_state import get_tp_group
from vllm.tokenizers import cached_tokenizer_from_config

from draftd._log import logger
from draftd.engines.bridge import Bridge, tokenizer_id
from draftd.engines.metrics import Reporter
from draftd.engines.token_relay import ShadowRelay, TokenRelay, TokenTable
from draftd.engines.versions import require_hooks, warn_if_untested
from draftd.engines.vllm_grammars import VllmGrammars
from draftd.engines.vllm_setup import choices_of, settings_of
from draftd.options import Options

if TYPE_CHECKING:
    from draftd.engines.vllm_trees import VllmTrees

_SPECULATOR = "vllm.v1.worker.gpu.spec_decode.speculator:BaseSpeculator"
_HOOKS = {
    f"{_SPECULATOR}.add_request": "req_index new_req_data",
    f"{_SPECULATOR}.on_requests_finished": "finished_req_ids",
    f"{_SPECULATOR}.propose": "input_batch num_sampled dummy_run num_speculative_tokens",
    "vllm.v1.core.sched.output:NewRequestData": "req_id prefill_token_ids sampling_params",
}


class Listener(Protocol):
    draft_cost: float | None

    def note_drafts(self, batch: Any, chances: torch.Tensor) -> None: ...


class VllmDrafts:
    """Every rank has one. Rank 0 asks the daemon and broadcasts, since ranks with different drafts
    would hang. `tokens` and `chances` have a row for each request of the last batch."""

    def __init__(self, vllm_config: Any, device: torch.device, req_states: Any) -> None:
        require_hooks("vllm", _HOOKS)
        spec = vllm_config.speculative_config
        self._settings = settings_of(spec)
        self._states = req_states
        self.width: int = spec.num_speculative_tokens
        self.ids: dict[str, int] = {}
        self._id_of_slot = np.zeros(req_states.max_num_reqs, np.int64)
        shape = (req_states.max_num_reqs, self.width)
        self.tokens = torch.zeros(shape, dtype=torch.int64, device=device)
        self.chances = torch.zeros(shape, dtype=torch.float32, device=device)
        self._parents = torch.zeros(shape, dtype=torch.int32, device=device)
        # draftd's worker sets these two.
        self.listener: Listener | None = None
        self.trees: VllmTrees | None = None
        self.bridge: Bridge | None = None
        self.relay: TokenRelay | ShadowRelay | None = None
        self._grammars: VllmGrammars | None = None
        self._warm_up_totals: dict[str, int] | None = None  # From the first real request on.
        if self._settings.mode == "off":
            logger.info("draftd: its mode is off, so the daemon is not called")
        elif get_tp_group().rank_in_group == 0:
            warn_if_untested("vllm")
            if self._settings.shape == "tree" and self.is_on and not choices_of(spec).trees:
                logger.warning("draftd: chains in place of trees, with this kind of parallelism")
            tokenizer = cached_tokenizer_from_config(vllm_config.model_config)
            if self._settings.grammar == "on":
                self._grammars = VllmGrammars(vllm_config, tokenizer)
            options = Options(
                max_draft=self.width,
                vocab_size=vllm_config.model_config.get_vocab_size(),
                tokenizer_id=tokenizer_id(tokenizer),
            )
            self.bridge = Bridge("vllm", self._settings, options, self._report)
            self._reporter = Reporter(logger)
            table = TokenTable(req_states.all_token_ids.gpu, req_states.total_len.gpu)
            self.relay = (TokenRelay if self.is_on else ShadowRelay)(self.bridge, table, self.width)

    @property
    def is_on(self) -> bool:
        return self._settings.mode == "on"

    def open(self, slot: int, request: Any) -> None:
        """Also for a preempted request that resumes, perhaps with its last tokens taken back."""
        name, tokens, sampling = request.req_id, request.prefill_token_ids, request.sampling_params
        tree = self.trees is not None and self.trees.open(slot, sampling)
        if self.bridge is None or self.relay is None:
            return
        if name in self.ids:
            self.relay.close(self.ids[name])
        id = self._id_of_slot[slot] = self.ids[name] = self.bridge.new_id()
        warming_up = "_warmup_" in name
        if not warming_up and self._warm_up_totals is None:
            self._warm_up_totals = self.bridge.totals()
        chosen = {"draftd_publish": "never"} if warming_up else sampling and sampling.extra_args
        grammar = self._grammars and self._grammars.of(sampling, tokens, request.prompt_len)
        output_length = len(tokens) - request.prompt_len
        self.relay.open(id, tokens, chosen, output_length, grammar=grammar, tree=tree)

    def close(self, names: set[str]) -> None:
        if self.relay is None:
            return
        for name in names & self.ids.keys():
            self.relay.close(self.ids.pop(name))
        if not self.ids:
            self.relay.flush()

    def fetch(self, batch: Any, max_draft: int | None, share_chances: bool) -> None:
        """Sends the batch's new tokens, and fills `tokens` and `chances`. Only rank 0 has the
        chances, unless they are shared."""
        tokens, chances = self.tokens[: batch.num_reqs], self.chances[: batch.num_reqs]
        parents = self._parents[: batch.num_reqs]
        slots, ids = batch.idx_mapping, self._id_of_slot[batch.idx_mapping_np]
        if isinstance(self.relay, TokenRelay):
            learned = self.listener.draft_cost if self.listener else None
            self.relay.exchange(
                ids,
                slots,
                self._states.max_seq_len[batch.idx_mapping_np],
                self.width if max_draft is None else max_draft,
                tokens,
                chances,
                self._settings.draft_cost or learned,
                parents if self.trees else None,
            )
        elif self.relay is not None:
            self.relay.observe(ids, slots)
        if not self.is_on:
            # A place that is verified must hold a real token. vLLM's own drafters use the last.
            tokens[:] = self._states.last_sampled_tokens[slots.long()]
            return
        get_tp_group().broadcast(tokens, 0)
        if share_chances:
            get_tp_group().broadcast(chances, 0)
        if self.trees:
            get_tp_group().broadcast(parents, 0)
            self.trees.batch.parents[slots] = parents

    def announce(self, batch: Any) -> None:
        """Tells the listener of the drafts, once they are final."""
        if self.listener is not None and self.relay is not None:
            self.listener.note_drafts(batch, self.chances[: batch.num_reqs])

    def shutdown(self) -> None:
        if self.relay is not None:
            self.relay.shutdown()
            self.relay = None

    def _report(self, totals: Mapping[str, int]) -> None:
        """Leaves out vLLM's warm-up, whose requests are made up and whose steps compile kernels."""
        if (before := self._warm_up_totals) is not None:
            self._reporter({name: total - before[name] for name, total in totals.items()})
