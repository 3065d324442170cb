"""vLLM's worker, made to verify trees, and only the draft tokens that are likely to pay.

vLLM takes a worker's class by name. This module has a subclass of any worker, under that worker's
qualified name with colons for its dots, so an operator's own `worker_cls` keeps working.
"""

import functools
import pkgutil
from typing import Any

from draftd.engines.versions import require_hooks
from draftd.engines.vllm_costs import measure_costs
from draftd.engines.vllm_graphs import add_graphs_for_short_drafts
from draftd.engines.vllm_setup import choices_of
from draftd.engines.vllm_trimming import Trimmer, choose_trimmer

_HOOKS = {
    "vllm.v1.worker.gpu.model_runner:GPUModelRunner._dummy_run": "uniform_decode context_len",
    "vllm.v1.worker.gpu_worker:Worker.compile_or_warm_up_model": "",
    "vllm.v1.worker.gpu_worker:Worker.extend_kv_cache": "num_blocks",
    "vllm.v1.worker.gpu_worker:Worker.load_model": "",
    "vllm.v1.worker.gpu_worker:Worker.execute_model": "scheduler_output",
}


@functools.cache
def __getattr__(name: str) -> type:
    if ":" not in name:
        raise AttributeError(name)

    class Worker(pkgutil.resolve_name(name.replace(":", "."))):  # type: ignore[misc]
        _trimmer: Trimmer | None = None  # vLLM's warm-up needs its steps whole.

        def load_model(self, **options: Any) -> None:
            require_hooks("vllm", _HOOKS)
            super().load_model(**options)
            runner = self.model_runner
            if choices_of(runner.speculative_config).trees:
                from draftd.engines.vllm_trees import VllmTrees

                runner.speculator.drafts.trees = VllmTrees.install(runner)

        def compile_or_warm_up_model(self) -> Any:
            self._trimmer = None
            if trees := self.model_runner.speculator.drafts.trees:
                trees.start_warm_up()
            # A head's own graphs are made to match vLLM's.
            if not choices_of(self.model_runner.speculative_config).head_tokens:
                add_graphs_for_short_drafts(self.model_runner, trees=bool(trees))
            times = super().compile_or_warm_up_model()
            if not self.cache_config.enable_extensible_kv_cache:
                self._start_serving()
            return times

        def extend_kv_cache(self, num_blocks: int) -> None:
            """Until now such a cache had only a few blocks, which are too quick to read."""
            super().extend_kv_cache(num_blocks)
            self._start_serving()

        def execute_model(self, scheduler_output: Any) -> Any:
            if self._trimmer is not None:
                scheduler_output = self._trimmer.trim(scheduler_output)
            return super().execute_model(scheduler_output)

        def _start_serving(self) -> None:
            runner = self.model_runner
            drafts = runner.speculator.drafts
            if drafts.trees:
                drafts.trees.start_serving()
            if choices_of(runner.speculative_config).by_cost:
                drafts.listener = self._trimmer = choose_trimmer(runner, measure_costs(runner))

    return Worker
