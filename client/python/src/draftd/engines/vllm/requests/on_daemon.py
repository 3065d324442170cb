"""vLLM's requests, as the daemon knows them."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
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
from draftd.engines.vllm.front_end import SEEN
from draftd.engines.vllm.plan import own_plan, settings_from
from draftd.engines.vllm.requests.grammars import VllmGrammars
from draftd.engines.vllm.requests.sharing import Sharing, is_salted
from draftd.options import Options

_OTHER_FRONT_END = (
    "this front end drops them. Send draftd_hint, or use vLLM's Python front end. Meanwhile output"
    " is published only when a request ends"
)


class Requests:
    """Only the rank that calls the daemon has one. A request's *name* is vLLM's id for it."""

    def __init__(
        self, config: Any, states: Any, features: Features, lengths: Lengths, head: HeadForecasts
    ) -> None:
        spec, self._model_config = config.speculative_config, config.model_config
        self._states, self._features = states, features
        self._ids: dict[str, int] = {}
        self._sharing: dict[str, Sharing] = {}
        self.id_of_slot = np.zeros(states.max_num_reqs, np.int64)
        self._reporter = Reporter(logger)
        self._warm_up_totals: dict[str, int] | None = None  # From the first real request on.
        self._tokenizer = cached_tokenizer_from_config(self._model_config)
        self._grammars: VllmGrammars | None = None
        if Feature.GRAMMARS in features:
            with features.guard(Feature.GRAMMARS):
                self._grammars = VllmGrammars(config, self._tokenizer)
        settings = settings_from(spec.speculator_options)
        settings = dataclasses.replace(settings, mode=own_plan(spec).mode)
        options = Options(
            max_draft=spec.num_speculative_tokens,
            vocab_size=self._model_config.get_vocab_size(),
            tokenizer_id=tokenizer_id(self._tokenizer),
        )
        self.bridge = Bridge("vllm", settings, options, self._report)
        self.relay = Relay(
            self.bridge,
            TokenTable(states.all_token_ids.gpu, states.total_len.gpu),
            spec.num_speculative_tokens,
            lengths if Feature.LENGTHS in features else None,
            not current_platform.is_confidential_compute(),
            head,
        )

    def place_daemon(self) -> None:
        """For when vLLM has taken all its memory."""
        device = self._states.total_len.gpu.device
        # In shadow mode nothing waits for the daemon, whose kernels would interrupt the engine's.
        if self.bridge.shadow is not None or not is_nvidia(device):
            return
        try:
            if why_gpu := Host.around(device).why_gpu(self._states.max_num_reqs):
                self.relay.await_idle()
            self.bridge.place_daemon(device.index, why_gpu)
        except Exception as error:
            warn("its private daemon stays on the CPU", error)

    def open(self, slot: int, request: Any, tree: bool) -> None:
        """Also for a preempted request that resumes, perhaps with its last tokens taken back, and
        for a session's next turn, whose prompt holds all the earlier ones."""
        name = request.req_id
        if name in self._ids and self._sharing[name].prompt_length == request.prompt_len:
            self.relay.truncate(self._ids[name], len(request.prefill_token_ids))
        else:
            if name in self._ids:
                self._close(name, set())
            self._start(request, tree)
        self.id_of_slot[slot] = self._ids[name]

    def close(self, names: set[str]) -> None:
        for name in names & self._ids.keys():
            self._close(name, names)
        if not self._ids:
            self.relay.flush()

    def ids_of(self, names: Iterable[str]) -> list[int]:
        return [self._ids.get(name, 0) for name in names]

    def _start(self, request: Any, tree: bool) -> None:
        name, tokens, sampling = request.req_id, request.prefill_token_ids, request.sampling_params
        self._ids[name] = self.bridge.new_id()
        sharing = self._sharing[name] = Sharing.of(request)
        if is_salted(request) is not None or "_warmup_" not in name:
            self._warm_up_totals = self._warm_up_totals or self.bridge.totals()
            if is_salted(request) is None:
                self._features.turn_off([Feature.PUBLISHING], "this scheduler hides cache_salt")
            if sharing.stops is None:
                self._features.turn_off([Feature.PREDICTIONS], _OTHER_FRONT_END)
        media = " ".join(each.identifier for each in request.mm_features).encode(errors="replace")
        ends = sampling.eos_token_id, *(sampling.stop_token_ids or ())
        self.relay.open(
            self._ids[name],
            tokens,
            {key: value for key, value in (sampling.extra_args or {}).items() if key != SEEN},
            len(tokens) - request.prompt_len,
            name=name,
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

    def _close(self, name: str, finished: set[str]) -> None:
        id = self._ids.pop(name)
        length = self._sharing.pop(name).final_length(name, finished, self._tokenizer)
        if length is not None:
            self.relay.truncate(id, length)
        self.relay.close(id)

    def _report(self, totals: Mapping[str, int]) -> None:
        """Leaves out vLLM's warm-up, whose requests are made up and whose steps compile kernels."""
        if (before := self._warm_up_totals) is not None:
            self._reporter({name: total - before[name] for name, total in totals.items()})
