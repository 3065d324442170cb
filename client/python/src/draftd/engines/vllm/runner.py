"""vLLM's model runner, with uneven lengths and trees where the model's layers can take them."""

import contextlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from vllm.v1.worker.gpu import model_runner
from vllm.v1.worker.gpu.model_runner import GPUModelRunner

from draftd._log import logger
from draftd.engines.common.boundary import Feature, wrapped
from draftd.engines.vllm import layers
from draftd.engines.vllm.lengths.graphs import add_graphs_for_short_drafts, warm_up_within_ceilings
from draftd.engines.vllm.plan import own_plan, set_uneven
from draftd.engines.vllm.trees.safety import why_chains_for_engine, why_chains_for_sampler

if TYPE_CHECKING:
    from draftd.engines.vllm.trees.steps import Trees


class Runner(GPUModelRunner):  # type: ignore[misc]
    """A method whose feature is off only passes its arguments on."""

    def __init__(self, vllm_config: Any, device: Any) -> None:
        spec = vllm_config.speculative_config
        # Some models are built for one way of verifying. Those that are built for uneven lengths
        # take even ones too, so it starts on, and is turned off if a layer refuses it.
        self._on_trial = (
            own_plan(spec).has(Feature.UNEVEN) and not spec.enable_adaptive_verification
        )
        if self._on_trial:
            set_uneven(vllm_config, True)
        super().__init__(vllm_config, device)
        self._drafts = self.speculator.drafts
        self._features = self._drafts.features
        self._are_for_trees = False  # The layers' kinds are. Trees may yet fail their proof.
        self.trees: Trees | None = None

    def load_model(self, *args: Any, **kwargs: Any) -> None:
        with layers.usual_attention() if self._on_trial else contextlib.nullcontext():
            super().load_model(*args, **kwargs)
        if Feature.TREES in self._features:
            with self._features.guard(Feature.TREES):
                self._add_trees()

    def _init_runtime_state(self, *args: Any, **kwargs: Any) -> None:
        """vLLM calls it when the model has its layers, and nothing else has been built."""
        config, features = self.vllm_config, self._features
        if Feature.TREES in features:
            with features.guard(Feature.TREES):
                if cause := why_chains_for_engine(config, layers.without_heads(config)):
                    features.turn_off([Feature.TREES], cause)
        self._are_for_trees = Feature.TREES in features
        if self._on_trial:
            with features.guard(Feature.UNEVEN):
                if cause := layers.why_layers_need_even_lengths(config, self._are_for_trees):
                    features.turn_off([Feature.UNEVEN], cause)
            if Feature.UNEVEN not in features:
                self._fall_back_to_even_lengths()
        super()._init_runtime_state(*args, **kwargs)

    def initialize_kv_cache(self, *args: Any, **kwargs: Any) -> None:
        with contextlib.ExitStack() as stack:
            if Feature.UNEVEN in self._features:
                maker = "maybe_create_adaptive_verification_manager"
                stack.enter_context(wrapped(model_runner, maker, self._make_shares))
            super().initialize_kv_cache(*args, **kwargs)
        if kwargs.get("is_profiling"):  # vLLM measures the graphs' memory.
            self._add_graphs()

    def profile_adaptive_verification(self, *args: Any, **kwargs: Any) -> None:
        """draftd learns the costs from real steps."""
        if Feature.UNEVEN not in self._features:
            super().profile_adaptive_verification(*args, **kwargs)

    def prepare_attn(self, *args: Any, **kwargs: Any) -> Any:
        tables = super().prepare_attn(*args, **kwargs)
        if self.trees:
            self.trees.lay_out(args[0] if args else kwargs["input_batch"], tables[1])
        return tables

    def prepare_dummy_attn(self, *args: Any, **kwargs: Any) -> Any:
        if self.trees:
            self.trees.clear()
        return super().prepare_dummy_attn(*args, **kwargs)

    @contextlib.contextmanager
    def warming_up(self) -> Iterator[None]:
        """For vLLM's warm-up, which captures the graphs. Trees are settled before it."""
        if self.trees and not self.trees.attention.is_on:
            self._prove_trees(self.trees)
        self._add_graphs()
        is_wide = own_plan(self.speculative_config).is_wide
        with warm_up_within_ceilings(self.vllm_config) if is_wide else contextlib.nullcontext():
            yield

    def start_serving(self) -> None:
        """Only now does the cache have its final size."""
        if self.trees:
            self.trees.use_caches(self.kv_cache_config.kv_cache_groups)

    def _make_shares(self, make: Callable[..., Any], **arguments: Any) -> Any:
        """vLLM's own function has the last word on the back ends, but for those known to trees."""
        with self._features.guard(Feature.UNEVEN):
            from draftd.engines.vllm.lengths.shares import Shares

            known = self._are_for_trees and self._on_trial
            make(**arguments | ({"target_layer_names": set()} if known else {}))
            return Shares(**arguments)
        self._fall_back_to_even_lengths()
        return None

    def _fall_back_to_even_lengths(self) -> None:
        self.speculator.enable_adaptive_verification = False
        set_uneven(self.vllm_config, False)

    def _add_trees(self) -> None:
        from draftd.engines.vllm.trees.steps import Trees

        if cause := why_chains_for_sampler(self.sampler):
            self._features.turn_off([Feature.TREES], cause)
        else:
            self.trees = Trees(self, layers.without_heads(self.vllm_config))

    def _prove_trees(self, trees: "Trees") -> None:
        if Feature.TREES in self._features:
            with self._features.guard(Feature.TREES):
                from draftd.engines.vllm.trees.proof import why_trees_are_wrong

                trees.use_caches(self.kv_cache_config.kv_cache_groups)
                trees.attention.is_on = True
                if cause := why_trees_are_wrong(self, trees):
                    self._features.turn_off([Feature.TREES], cause)
        trees.clear()
        trees.attention.is_on = Feature.TREES in self._features
        if trees.attention.is_on:
            self._drafts.start_trees()
            logger.info("draftd: drafts are verified as trees, which have passed their test")
        else:
            self.trees = None

    def _add_graphs(self) -> None:
        if Feature.UNEVEN not in self._features:
            return
        if self._are_for_trees or layers.take_any_uneven_drafts(self.vllm_config):
            # The kernels for trees take the same time in any graph.
            for manager in self.cudagraph_manager, *self.speculator.matching_graphs:
                add_graphs_for_short_drafts(manager, (0,) if self.trees else (8, 0))
