"""vLLM's model runner, with uneven lengths and trees where the model's layers can take them."""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from vllm.config import CUDAGraphMode
from vllm.v1.worker.gpu import model_runner
from vllm.v1.worker.gpu.model_runner import GPUModelRunner

from draftd.engines.common.boundary import Feature, wrapped
from draftd.engines.vllm.plan import own_plan, set_uneven
from draftd.engines.vllm.tree_safety import why_chains_for_engine

if TYPE_CHECKING:
    from draftd.engines.vllm.trees import Trees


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
        self.trees: Trees | None = None

    def load_model(self, *args: Any, **kwargs: Any) -> None:
        with usual_attention() if self._on_trial else contextlib.nullcontext():
            super().load_model(*args, **kwargs)
        if Feature.TREES in self._features:
            with self._features.guard(Feature.TREES):
                self._add_trees()

    def _init_runtime_state(self, *args: Any, **kwargs: Any) -> None:
        """vLLM calls it when the model has its layers, and nothing else has been built."""
        if self._on_trial:
            with self._features.guard(Feature.UNEVEN):
                if cause := why_layers_need_even_lengths(self.vllm_config):
                    self._features.turn_off([Feature.UNEVEN], cause)
            if Feature.UNEVEN not in self._features:
                self._fall_back_to_even_lengths()
        super()._init_runtime_state(*args, **kwargs)

    def initialize_kv_cache(self, *args: Any, **kwargs: Any) -> None:
        with contextlib.ExitStack() as stack:
            if Feature.UNEVEN in self._features:
                maker = "maybe_create_adaptive_verification_manager"
                stack.enter_context(wrapped(model_runner, maker, self._make_shares))
            super().initialize_kv_cache(*args, **kwargs)
        if self.trees:
            with self._features.guard(Feature.TREES):
                self.trees.check_caches()
            self.trees = self.trees if self.trees.works else None
        # A head's own graphs are made to match vLLM's.
        if Feature.UNEVEN in self._features and not self._drafts.has_head:
            self._add_graphs_for_short_drafts()

    def profile_adaptive_verification(self, *args: Any, **kwargs: Any) -> None:
        """draftd learns the costs from real steps."""
        if Feature.UNEVEN not in self._features:
            super().profile_adaptive_verification(*args, **kwargs)

    def prepare_attn(self, *args: Any, **kwargs: Any) -> Any:
        tables = super().prepare_attn(*args, **kwargs)
        if self.trees:
            step, places = args[0] if args else kwargs["input_batch"], tables[1]
            self.trees.lay_out(step, places[0])
        return tables

    def prepare_dummy_attn(self, *args: Any, **kwargs: Any) -> Any:
        if self.trees:
            self.trees.clear()
        return super().prepare_dummy_attn(*args, **kwargs)

    def start_warm_up(self) -> None:
        if self.trees:
            self.trees.start(serving=False)

    def start_serving(self) -> None:
        if self.trees:
            self.trees.start(serving=True)
            self._drafts.start_trees()

    def _make_shares(self, make: Callable[..., Any], **arguments: Any) -> Any:
        """vLLM's own function has the last word on the attention back ends."""
        with self._features.guard(Feature.UNEVEN):
            from draftd.engines.vllm.lengths.shares import Shares

            make(**arguments)
            return Shares(**arguments)
        self._fall_back_to_even_lengths()
        return None

    def _fall_back_to_even_lengths(self) -> None:
        self.speculator.enable_adaptive_verification = False
        set_uneven(self.vllm_config, False)

    def _add_trees(self) -> None:
        from draftd.engines.vllm.trees import Trees, TreeSampler

        layers, processors = layers_of(self.vllm_config), len(self.sampler.logits_processors)
        if cause := why_chains_for_engine(self.vllm_config, layers, processors):
            self._features.turn_off([Feature.TREES], cause)
            return
        trees = Trees(self._drafts.trees, layers, self.req_states.prefill_len)
        self.rejection_sampler = TreeSampler(
            self.sampler, self.speculative_config, self.device, trees
        )
        self.trees = trees

    def _add_graphs_for_short_drafts(self) -> None:
        """vLLM captures each graph of adaptive verification for the longest draft. So even a step
        with no drafts would run attention on wide tiles, or in the kernels for trees."""
        from vllm.v1.worker.gpu.cudagraph_utils import CudaGraphManager

        manager = self.cudagraph_manager
        to_capture = manager._capture_descs.get(CUDAGraphMode.FULL)
        # A back end with a limit may lay its buffers out by the longest draft.
        unlimited = all(
            longest == math.inf for _, longest in _longest_uneven_drafts(self.vllm_config)
        )
        if not (to_capture and manager.varlen_decode and unlimited):
            return
        # The longest draft of each set. vLLM takes the first that fits, which is the last here. The
        # kernels for trees take the same time in any graph.
        for length in (0,) if self.trees else (8, 0):
            if length + 1 >= min(graph.max_query_len or 0 for graph in to_capture):
                continue
            shorter = CudaGraphManager(
                self.vllm_config,
                self.device,
                CUDAGraphMode.FULL_DECODE_ONLY,
                decode_query_lens={length + 1: self.max_num_reqs},
                varlen_decode=True,
            )
            to_capture += shorter._capture_descs[CUDAGraphMode.FULL]
            for key, graphs in shorter._candidates.items():
                manager._candidates[key] = [*graphs, *manager._candidates.get(key, ())]
        # The smaller ones then fit into the memory of the larger.
        to_capture.sort(key=lambda graph: graph.num_tokens, reverse=True)


def layers_of(config: Any) -> list[Any]:
    """Those that attend, or keep a state in any other way."""
    layers = config.compilation_config.static_forward_context.values()
    return [layer for layer in layers if hasattr(layer, "get_attn_backend")]


def usual_attention() -> contextlib.AbstractContextManager[None]:
    """Layers that are built meanwhile get the attention back end that they would have without
    adaptive verification. vLLM would pass over one that refuses it, for a slower one."""
    from vllm.v1.attention import selector

    def choose(
        usual: Callable[..., Any],
        backend: Any,
        attn_selector_config: Any,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        wishes = attn_selector_config._replace(use_adaptive_verification=False)
        return usual(backend, wishes, *args, **kwargs)

    return wrapped(selector, "_cached_get_attn_backend", choose)


def why_layers_need_even_lengths(config: Any) -> str | None:
    for backend, longest in _longest_uneven_drafts(config):
        if longest < config.num_speculative_tokens:
            return f"of the attention back end {backend.__name__}"
    return None


def _longest_uneven_drafts(config: Any) -> Iterator[tuple[type, float]]:
    """Each layer's back end, and what it takes in a CUDA graph whose requests' lengths differ."""
    for layer in layers_of(config):
        backend, cache = layer.get_attn_backend(), layer.get_kv_cache_config(config)
        if cache is None:  # Such a layer shares another's cache, or has none.
            continue
        builder = backend.get_builder_cls()
        support = builder.get_cudagraph_support(config, cache.spec).name
        if support == "NEVER" or not backend.supports_device_cpu_query_lens_mismatch():
            yield backend, 0
        elif support == "ALWAYS":
            yield backend, math.inf
        else:
            yield backend, (builder.get_varlen_cudagraph_max_query_len(config, cache.spec) or 1) - 1
