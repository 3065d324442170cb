"""vLLM's worker, made to send forecasts, and to verify trees and only the tokens that pay.

vLLM takes a worker's class by name. This module has a subclass of any worker, under that worker's
qualified name with colons for its dots, so an operator's own `worker_cls` keeps working.
"""

import contextlib
import functools
import pkgutil
from typing import Any

from vllm.v1.worker import gpu_worker

from draftd._log import logger
from draftd.engines.common.boundary import Feature
from draftd.engines.vllm.lengths.trimmer import Trimmer, trimmer_for
from draftd.engines.vllm.plan import own_plan

_OF_THE_RUNNER = Feature.UNEVEN, Feature.TREES
_PLANNED = "num_speculative_tokens", "num_speculative_tokens_per_batch_size", "speculator_options"


@functools.cache
def __getattr__(name: str) -> type:
    if ":" not in name:
        raise AttributeError(name)
    base = pkgutil.resolve_name(name.replace(":", "."))

    class Worker(base):  # type: ignore[misc, valid-type]
        """A method whose feature is off only passes its arguments on."""

        _trimmer: Trimmer | None = None  # vLLM's warm-up needs its steps whole.
        _own_runner: Any = None
        _masks: Any = None
        _walker: Any = None
        _forecasts: Any = None

        def _make_model_runner(self, *args: Any, **kwargs: Any) -> Any:
            if self._plans(Feature.NODES):
                _follow_first_node(self.vllm_config)
            if self._plans(*_OF_THE_RUNNER) and (
                base._make_model_runner is gpu_worker.Worker._make_model_runner
            ):
                from draftd.engines.vllm.runner import Runner

                self._own_runner = Runner(self.vllm_config, self.device)
            return self._own_runner or super()._make_model_runner(*args, **kwargs)

        def compile_or_warm_up_model(self, *args: Any, **kwargs: Any) -> Any:
            self._trimmer = None
            if self._plans(Feature.FEWER_MASKS) and self.model_runner.structured_outputs_worker:
                from draftd.engines.vllm.lengths.masks import MaskApplier

                self._masks = MaskApplier(self.model_runner)
                self.model_runner.structured_outputs_worker = self._masks
            if self._plans(Feature.SEEDS) and self._walker is None:
                self._add_walker()
            if self._plans(*_OF_THE_RUNNER) and not self._own_runner:
                features = self._drafts.features
                features.turn_off(_OF_THE_RUNNER, "this worker has a model runner of its own")
            with self._own_runner.warming_up() if self._own_runner else contextlib.nullcontext():
                if self._plans(Feature.FORECASTS) and self._forecasts is None:
                    self._watch_logits()
                times = super().compile_or_warm_up_model(*args, **kwargs)
            if not self.cache_config.enable_extensible_kv_cache:
                self._start_serving()
            return times

        def extend_kv_cache(self, *args: Any, **kwargs: Any) -> None:
            """Only now does such a cache have its final size."""
            super().extend_kv_cache(*args, **kwargs)
            self._start_serving()

        def execute_model(self, *args: Any, **kwargs: Any) -> Any:
            if self._trimmer is not None and args:
                args = self._trimmer.trim(args[0]), *args[1:]
            return super().execute_model(*args, **kwargs)

        def take_draft_token_ids(self, *args: Any, **kwargs: Any) -> Any:
            drafts = super().take_draft_token_ids(*args, **kwargs)
            # With that launcher each rank has a scheduler of its own, and all must agree.
            alone = self.parallel_config.distributed_executor_backend != "external_launcher"
            if alone and self._trimmer and self._masks and self._masks.gets_packed_masks:
                self._trimmer.shorten(drafts.req_ids, drafts.draft_token_ids)
            return drafts

        @property
        def _drafts(self) -> Any:
            """None without draftd's speculator, which only a pipeline's last stage has."""
            return getattr(getattr(self.model_runner, "speculator", None), "drafts", None)

        def _plans(self, *features: Feature) -> bool:
            return any(map(own_plan(self.vllm_config.speculative_config).has, features))

        def _add_walker(self) -> None:
            runner = self.model_runner
            if self._drafts:
                with self._drafts.features.guard(Feature.SEEDS, Feature.TREES):
                    from draftd.engines.vllm.walker import Walker

                    trees = self._own_runner and self._own_runner.trees
                    runner.rejection_sampler = self._walker = Walker(runner, trees)

        def _watch_logits(self) -> None:
            if (drafts := self._drafts) and drafts.requests:
                with drafts.features.guard(Feature.FORECASTS):
                    from draftd.engines.vllm.forecasts import Forecasts

                    self._forecasts = Forecasts(self.model_runner, drafts, drafts.requests.relay)

        def _start_serving(self) -> None:
            if self._drafts and self._drafts.requests:
                self._drafts.requests.place_daemon()
            if self._own_runner:
                self._own_runner.start_serving()
            if self._plans(Feature.LENGTHS):
                with self._drafts.features.guard(Feature.LENGTHS):
                    self._trimmer = trimmer_for(self.model_runner)
                    logger.info("draftd: drafts are cut to what pays; %s", self._trimmer.manner)

    return Worker


def _follow_first_node(config: Any) -> None:
    """Each node makes its plan from its own environment. Ranks with different plans would wait for
    each other for ever, so all take that of the node which has the scheduler."""
    from vllm.distributed.parallel_state import get_world_group

    spec, graphs = config.speculative_config, config.compilation_config
    own = (
        {name: getattr(spec, name) for name in _PLANNED},
        {name: value for name, value in vars(graphs).items() if "cudagraph_capture" in name},
    )
    first = get_world_group().broadcast_object(own, src=0)
    if first != own:
        logger.warning("draftd: this node's settings differ from the first node's, which are used")
        vars(spec).update(first[0])
        vars(graphs).update(first[1])
