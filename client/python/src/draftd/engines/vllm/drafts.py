"""draftd's drafts for vLLM's requests, which both kinds of speculator get from here."""

from collections.abc import Collection
from typing import Any

import torch
from vllm.distributed.parallel_state import get_tp_group

from draftd._log import logger
from draftd._native import Lengths
from draftd.engines.common.boundary import Feature, Features
from draftd.engines.gpu.forecasts import HeadForecasts
from draftd.engines.gpu.relay import Relay
from draftd.engines.gpu.tree_batch import TreeBatch
from draftd.engines.vllm.lengths.ceilings import MOST_REQUESTS_FOR_GRAMMAR_TREES, ceiling_from_text
from draftd.engines.vllm.plan import head_choices, own_plan
from draftd.engines.vllm.requests.on_daemon import Requests
from draftd.engines.vllm.trees.safety import why_chain_for_request


class Drafts:
    """Every rank has one. Rank 0 asks the daemon and broadcasts, since ranks with different drafts
    would hang. `tokens` and `chances` have a row for each request of the last batch."""

    def __init__(self, vllm_config: Any, device: torch.device, req_states: Any) -> None:
        spec, asks = vllm_config.speculative_config, get_tp_group().rank_in_group == 0
        plan, self._states = own_plan(spec), req_states
        self.features = plan.to_features(quiet=not asks)
        self.is_on = plan.mode == "on"
        self._is_wide = plan.is_wide
        self.width: int = spec.num_speculative_tokens
        # What a head may be asked for, and what it is to draft in this step.
        self.head_choices = head_choices(vllm_config)
        self.head_passes = plan.head_tokens
        self.head = HeadForecasts(req_states.max_num_reqs, plan.head_tokens, device)
        graphs = self._graph_sizes(vllm_config)
        self.lengths = Lengths(self.width, *graphs, self.head_choices)
        self.vocabulary: int = vllm_config.model_config.get_vocab_size()
        shape = (req_states.max_num_reqs, self.width)
        self.tokens = torch.zeros(shape, dtype=torch.int64, device=device)
        self.chances = torch.zeros(shape, dtype=torch.float32, device=device)
        # By row of the batch. A row that no daemon fills is a chain.
        chain = torch.arange(-1, self.width - 1, dtype=torch.int32, device=device)
        self._parents = chain.repeat(req_states.max_num_reqs, 1)
        self.trees = TreeBatch(*shape, device)
        self._branching = False
        self.with_grammar_trees: set[str] = set()  # The requests with structured output and trees.
        self._causes_told: set[str] = set()
        self.requests: Requests | None = None
        if plan.mode == "off":
            logger.info("draftd: its mode is off, so the daemon is not called")
        elif asks and Feature.DRAFTS in self.features:
            # All ranks must keep the same features, so they go on as with a daemon that is dead.
            with Features([Feature.DRAFTS]).guard(Feature.DRAFTS):
                self.requests = Requests(
                    vllm_config, req_states, self.features, self.lengths, self.head
                )
        is_cut_off = asks and self.requests is None
        self._has_head_alone = plan.head_tokens > 0 and (not self.is_on or is_cut_off)
        if self._has_head_alone:  # No relay will say what its drafts gain.
            self.lengths = Lengths(self.width, *graphs, [plan.head_tokens])
            self.lengths.note([0], [float(place < plan.head_tokens) for place in range(self.width)])

    def start_trees(self) -> None:
        """Requests that are opened from now on may have them."""
        self._branching = True

    def open(self, slot: int, request: Any) -> None:
        """As Requests.open."""
        tree = self._branching and self._may_branch(request)
        if self._branching:
            self.trees.allow(slot, tree)
            if tree and request.sampling_params.structured_outputs:
                self.with_grammar_trees.add(request.req_id)
        if self.requests:
            self.requests.open(slot, request, tree)

    def close(self, names: set[str]) -> None:
        self.with_grammar_trees -= names
        if self.requests:
            self.requests.close(names)

    def await_drafts(self, names: Collection[str]) -> list[int]:
        """Waits until `lengths` has seen the last step's drafts, and returns its ids for those
        requests."""
        if self.requests is None:
            return [0] * len(names)
        self.requests.relay.await_idle()
        return self.requests.ids_of(names)

    def fetch(
        self, batch: Any, max_draft: int | None, share_chances: bool, head_passes: int = 0
    ) -> None:
        """Sends the batch's new tokens and what the head has made of them, and fills `tokens` and
        `chances`. Only rank 0 has the chances, unless they are shared."""
        tokens, chances = self.tokens[: batch.num_reqs], self.chances[: batch.num_reqs]
        parents, slots = self._parents[: batch.num_reqs], batch.idx_mapping
        if self._has_head_alone:
            self._take_heads_chains(tokens, chances, min(head_passes, self.width))
        if requests := self.requests:
            max_draft = self.width if max_draft is None else max_draft
            if self._is_wide and not self._gains_from_width(requests.relay, batch):
                max_draft = min(max_draft, max(ceiling_from_text(batch.num_reqs), head_passes))
            requests.relay.exchange(
                requests.id_of_slot[batch.idx_mapping_np],
                slots,
                self._states.max_seq_len[batch.idx_mapping_np],
                max_draft,
                tokens,
                chances,
                parents,
                head_passes,
            )
        if not self.is_on:
            return
        get_tp_group().broadcast(tokens, 0)
        if share_chances:
            get_tp_group().broadcast(chances, 0)
        if Feature.TREES in self.features:
            get_tp_group().broadcast(parents, 0)
            self.trees.parents[slots] = parents

    def shutdown(self) -> None:
        if self.requests:
            self.requests.relay.shutdown()
            self.requests = None

    def _take_heads_chains(self, tokens: torch.Tensor, chances: torch.Tensor, passes: int) -> None:
        tokens.zero_()[:, :passes] = self.head.tokens[: len(tokens), :passes, 0]
        chances[:, :passes] = 1

    def _gains_from_width(self, relay: Relay, batch: Any) -> bool:
        has_trees = self.trees.allowed_on_host[batch.idx_mapping_np].any()
        return bool(has_trees) and Feature.FORECASTS in self.features and relay.forecasts_agree

    def _graph_sizes(self, config: Any) -> tuple[list[int], list[int]]:
        """In tokens, for steps that only decode and for the rest. An even step fits its graph."""
        graphs = config.compilation_config
        if Feature.LENGTHS not in self.features or not graphs.cudagraph_mode:
            return [], []
        mixed = (
            graphs.prefill_cudagraph_capture_token_sizes
            if graphs.cudagraph_mode.mixed_mode()
            else []
        )
        if Feature.UNEVEN not in self.features:
            return [] if graphs.cudagraph_mode.has_full_cudagraphs() else mixed, mixed
        return config.get_varlen_decode_cudagraph_token_sizes(self.width + 1), mixed

    def _may_branch(self, request: Any) -> bool:
        cause = why_chain_for_request(request)
        if cause and cause not in self._causes_told:
            self._causes_told.add(cause)
            logger.warning("draftd: chains in place of trees for %s", cause)
        if cause or not request.sampling_params.structured_outputs:
            return cause is None
        # The daemon goes on sending trees to a request that resumes.
        is_busy = len(self._states.req_id_to_index) > MOST_REQUESTS_FOR_GRAMMAR_TREES
        return not is_busy or request.req_id in self.with_grammar_trees
