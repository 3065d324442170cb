"""draftd's drafts for vLLM's requests, which both kinds of speculator get from here."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from vllm.distributed.parallel_state import get_tp_group
from vllm.platforms import current_platform
from vllm.tokenizers import cached_tokenizer_from_config

from draftd._log import logger, warn
from draftd._native import Lengths
from draftd.engines.common.boundary import Feature, Features
from draftd.engines.common.bridge import Bridge, tokenizer_id
from draftd.engines.common.metrics import Reporter
from draftd.engines.common.settings import Bounds
from draftd.engines.gpu.forecasts import HeadForecasts
from draftd.engines.gpu.placement import Host, is_nvidia
from draftd.engines.gpu.relay import Relay, TokenTable
from draftd.engines.gpu.tree_batch import TreeBatch
from draftd.engines.vllm.front_end import SEEN
from draftd.engines.vllm.grammars import VllmGrammars
from draftd.engines.vllm.lengths.ceilings import MOST_REQUESTS_FOR_GRAMMAR_TREES, ceiling_from_text
from draftd.engines.vllm.plan import head_choices, own_plan, settings_from
from draftd.engines.vllm.sharing import Sharing, is_salted
from draftd.engines.vllm.trees.safety import why_chain_for_request
from draftd.options import Options

_OTHER_FRONT_END = (
    "this front end drops them. Send draftd_hint, or use vLLM's Python front end. Meanwhile output"
    " is published only when a request ends"
)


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
        self.ids: dict[str, int] = {}
        self._sharing: dict[str, Sharing] = {}
        self._model_config = vllm_config.model_config
        self._tokenizer: Any = None
        self._id_of_slot = np.zeros(req_states.max_num_reqs, np.int64)
        shape = (req_states.max_num_reqs, self.width)
        self.tokens = torch.zeros(shape, dtype=torch.int64, device=device)
        self.chances = torch.zeros(shape, dtype=torch.float32, device=device)
        chain = torch.arange(-1, self.width - 1, dtype=torch.int32, device=device)
        self._parents = chain.repeat(req_states.max_num_reqs, 1)
        self.trees = TreeBatch(*shape, device)
        self.bridge: Bridge | None = None
        self.relay: Relay | None = None
        self._grammars: VllmGrammars | None = None
        self._branching = False
        self.with_grammar_trees: set[str] = set()  # The requests with structured output and trees.
        self._causes_told: set[str] = set()
        self._reporter = Reporter(logger)
        self._warm_up_totals: dict[str, int] | None = None  # From the first real request on.
        if plan.mode == "off":
            logger.info("draftd: its mode is off, so the daemon is not called")
        elif asks and Feature.DRAFTS in self.features:
            # All ranks must keep the same features, so they go on as with a daemon that is dead.
            with Features([Feature.DRAFTS]).guard(Feature.DRAFTS):
                self._connect(vllm_config, plan.mode)
        self._has_head_alone = plan.head_tokens > 0 and (
            not self.is_on or (asks and not self.relay)
        )
        if self._has_head_alone:  # No relay will say what its drafts gain.
            self.lengths = Lengths(self.width, *graphs, [plan.head_tokens])
            self.lengths.note([0], [float(place < plan.head_tokens) for place in range(self.width)])

    def start_trees(self) -> None:
        """Requests that are opened from now on may have them."""
        self._branching = True

    def place_daemon(self) -> None:
        """For when vLLM has taken all its memory. In shadow mode nothing waits for the daemon,
        whose kernels would interrupt the engine's."""
        device = self.tokens.device
        if not (self.bridge and self.relay and self.is_on and is_nvidia(device)):
            return
        try:
            if why_gpu := Host.around(device).why_gpu(self._states.max_num_reqs):
                self.relay.await_idle()
            self.bridge.place_daemon(device.index, why_gpu)
        except Exception as error:
            warn("its private daemon stays on the CPU", error)

    def open(self, slot: int, request: Any) -> None:
        """Also for a preempted request that resumes, perhaps with its last tokens taken back, and
        for a session's next turn, whose prompt holds all the earlier ones."""
        name = request.req_id
        tree = self._branching and self._may_branch(request)
        if self._branching:
            self.trees.allow(slot, tree)
            if tree and request.sampling_params.structured_outputs:
                self.with_grammar_trees.add(name)
        if self.bridge is None or self.relay is None:
            return
        if name in self.ids and self._sharing[name].prompt_length == request.prompt_len:
            self.relay.truncate(self.ids[name], len(request.prefill_token_ids))
        else:
            if name in self.ids:
                self._close(self.relay, name, set())
            self.ids[name] = self.bridge.new_id()
            self._start(self.bridge, self.relay, request, tree)
        self._id_of_slot[slot] = self.ids[name]

    def close(self, names: set[str]) -> None:
        self.with_grammar_trees -= names
        if self.relay is None:
            return
        for name in names & self.ids.keys():
            self._close(self.relay, name, names)
        if not self.ids:
            self.relay.flush()

    def ids_of(self, names: Iterable[str]) -> list[int]:
        return [self.ids.get(name, 0) for name in names]

    def fetch(
        self, batch: Any, max_draft: int | None, share_chances: bool, head_passes: int = 0
    ) -> None:
        """Sends the batch's new tokens and what the head has made of them, and fills `tokens` and
        `chances`. Only rank 0 has the chances, unless they are shared."""
        tokens, chances = self.tokens[: batch.num_reqs], self.chances[: batch.num_reqs]
        parents, slots = self._parents[: batch.num_reqs], batch.idx_mapping
        if self._has_head_alone:
            self._take_heads_chains(tokens, chances, min(head_passes, self.width))
        if self.relay is not None:
            max_draft = self.width if max_draft is None else max_draft
            if self._is_wide and not self._gains_from_width(self.relay, batch):
                max_draft = min(max_draft, max(ceiling_from_text(batch.num_reqs), head_passes))
            self.relay.exchange(
                self._id_of_slot[batch.idx_mapping_np],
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
        if self.relay is not None:
            self.relay.shutdown()
            self.relay = None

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

    def _connect(self, config: Any, mode: str) -> None:
        settings = settings_from(config.speculative_config.speculator_options)
        settings = dataclasses.replace(settings, mode=mode)
        tokenizer = self._tokenizer = cached_tokenizer_from_config(config.model_config)
        if Feature.GRAMMARS in self.features:
            with self.features.guard(Feature.GRAMMARS):
                self._grammars = VllmGrammars(config, tokenizer)
        options = Options(
            max_draft=self.width,
            vocab_size=self.vocabulary,
            tokenizer_id=tokenizer_id(tokenizer),
        )
        self.bridge = Bridge("vllm", settings, options, self._report)
        table = TokenTable(self._states.all_token_ids.gpu, self._states.total_len.gpu)
        lengths = self.lengths if Feature.LENGTHS in self.features else None
        coherent = not current_platform.is_confidential_compute()
        self.relay = Relay(self.bridge, table, self.width, lengths, coherent, self.head)

    def _start(self, bridge: Bridge, relay: Relay, request: Any, tree: bool) -> None:
        name, tokens, sampling = request.req_id, request.prefill_token_ids, request.sampling_params
        sharing = self._sharing[name] = Sharing.of(request)
        if is_salted(request) is not None or "_warmup_" not in name:
            self._warm_up_totals = self._warm_up_totals or bridge.totals()
            if is_salted(request) is None:
                self.features.turn_off([Feature.PUBLISHING], "this scheduler hides cache_salt")
            if sharing.stops is None:
                self.features.turn_off([Feature.PREDICTIONS], _OTHER_FRONT_END)
        media = " ".join(each.identifier for each in request.mm_features).encode(errors="replace")
        ends = sampling.eos_token_id, *(sampling.stop_token_ids or ())
        relay.open(
            self.ids[name],
            tokens,
            {key: value for key, value in (sampling.extra_args or {}).items() if key != SEEN},
            len(tokens) - request.prompt_len,
            ends=[end for end in ends if end is not None and 0 <= end < 1 << 31],
            unknown_stops=sharing.stops is None,
            bounds=Bounds(
                self._model_config.max_model_len,
                sharing.publish,
                media if request.prompt_embeds is None else None,
            ),
            grammar=self._grammars and self._grammars.of(sampling, tokens, request.prompt_len),
            tree=tree,
        )

    def _close(self, relay: Relay, name: str, finished: set[str]) -> None:
        id = self.ids.pop(name)
        length = self._sharing.pop(name).final_length(name, finished, self._tokenizer)
        if length is not None:
            relay.truncate(id, length)
        relay.close(id)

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

    def _report(self, totals: Mapping[str, int]) -> None:
        """Leaves out vLLM's warm-up, whose requests are made up and whose steps compile kernels."""
        if (before := self._warm_up_totals) is not None:
            self._reporter({name: total - before[name] for name, total in totals.items()})
