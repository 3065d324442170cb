"""Sets vLLM's own options to suit draftd, so that an operator needs only the method.

vLLM first resolves the engine's arguments with the least speculation. The plan is made from that,
and vLLM then resolves them again with the plan's options. Whatever it refuses is turned off.
"""

import copy
from collections.abc import Callable
from typing import Any

from draftd._log import logger
from draftd.engines.common.boundary import Feature, Features, cause_of, first_cause
from draftd.engines.common.settings import Settings
from draftd.engines.vllm import front_end
from draftd.engines.vllm.lengths.ceilings import BY_BATCH, is_ours, plan_width
from draftd.engines.vllm.names import TABLE
from draftd.engines.vllm.plan import Plan, set_uneven, settings_from

_HEADS = "mtp", "eagle", "eagle3", "dflash", "draft_model"
METHODS = {"draftd": "method.DraftdConfig"} | {
    f"draftd_{own}": f"head_methods.{own}" for own in _HEADS
}
_TOKENS_IN_A_GRAPH = 1024
_FLAGS = {"method": "spec_method", "model": "spec_model", "num_speculative_tokens": "spec_tokens"}
_SIZES = (
    *("cudagraph_capture_sizes", "max_cudagraph_capture_size"),
    *("decode_cudagraph_capture_request_sizes", "max_decode_cudagraph_capture_requests"),
)
_OF_THE_WORKER = {
    Feature.LENGTHS,
    Feature.UNEVEN,
    Feature.SEEDS,
    Feature.TREES,
    Feature.FORECASTS,
    Feature.FEWER_MASKS,
    Feature.NODES,
}


def create_config(create: Callable[..., Any], arguments: Any, *args: Any, **kwargs: Any) -> Any:
    """Takes the place of EngineArgs.create_engine_config. It raises only for a wrong setting of
    draftd's, or if vLLM would not start without draftd either."""
    given = {
        key.replace("-", "_"): value for key, value in (arguments.speculative_config or {}).items()
    }
    for key, flag in _FLAGS.items():
        if getattr(arguments, flag) is not None:
            given[key] = getattr(arguments, flag)
    if given.get("method") not in METHODS:
        return create(arguments, *args, **kwargs)

    def resolve(changed: Any, spec: dict[str, Any] | None) -> Any:
        vars(changed).update(dict.fromkeys(_FLAGS.values()), speculative_config=spec)
        return create(changed, *args, **kwargs)

    settings, head = settings_from(given.get("speculator_options")), given["method"] != "draftd"
    features, failure = features_for(settings, head, arguments.nnodes), None
    if settings.mode == "off" and arguments.nnodes == 1:  # Or else another node may decide.
        logger.info("draftd: its mode is off, so the daemon is not called")
    elif (Feature.HEAD if head else Feature.DRAFTS) in features:
        try:
            return _Planner(resolve, arguments, given, settings, features).config()
        except Exception as error:
            failure = error
    alone = {key: value for key, value in given.items() if key != "speculator_options"}
    alone["method"] = given["method"].removeprefix("draftd_")
    config = resolve(copy.copy(arguments), alone if head else None)
    if failure:  # Only now is it known not to be the engine's own.
        features.turn_off([Feature.DRAFTS], cause_of(failure))
    return config


def features_for(settings: Settings, head: bool, nodes: int = 1) -> Features:
    """Those that the settings ask for and the installed vLLM has the names for. It also starts
    to watch the requests that this process takes."""
    by_cost = settings.mode == "on" and settings.lengths != "fixed"
    # Side branches pay only where tokens cost little, and each request gets its own share of them.
    trees_pay = settings.shape == "auto" and by_cost and settings.may_blend
    trees = settings.mode == "on" and (settings.shape == "tree" or trees_pay)
    asked = {
        Feature.LENGTHS: by_cost,
        Feature.UNEVEN: by_cost,
        Feature.SEEDS: settings.mode == "on",
        Feature.TREES: trees,
        Feature.GRAMMAR_TREES: trees,
        Feature.FORECASTS: settings.wants_forecasts,
        Feature.FEWER_MASKS: settings.mode == "on",
        Feature.HEAD: head,
        Feature.NODES: nodes > 1,
        Feature.SCHEMAS: False,
        Feature.GRAMMARS: settings.grammar == "on",
    }
    needs = {Feature.UNEVEN: Feature.LENGTHS}
    if trees_pay:
        needs[Feature.TREES] = Feature.UNEVEN
    features = Features((each for each in Feature if asked.get(each, True)), needs)
    features.check(TABLE)
    front_end.watch(features)
    return features


class _Planner:
    """vLLM changes the arguments that it resolves, so each attempt has a copy of its own."""

    def __init__(
        self,
        resolve: Callable[[Any, dict[str, Any] | None], Any],
        arguments: Any,
        given: dict[str, Any],
        settings: Settings,
        features: Features,
    ) -> None:
        self._resolve, self._arguments, self._given = resolve, arguments, given
        self._settings, self._features = settings, features
        self._beside_head = Feature.HEAD in features
        width = None if self._beside_head else given.get("num_speculative_tokens") or 1
        least = given | {BY_BATCH: None} | self._options_with(Plan(settings.mode, [], width))
        self._least = resolve(copy.deepcopy(arguments), least)

    def config(self) -> Any:
        features, least = self._features, self._least
        _require_drafts_to_work(least)
        if "CUDACheckpoint" in str(least.parallel_config.distributed_executor_backend):
            features.turn_off(_OF_THE_WORKER, "that executor takes only vLLM's own worker")
        if cause := _why_others_decide(least):
            features.turn_off([Feature.LENGTHS, Feature.TREES], cause)
        if least.speculative_config.rejection_sample_method != "standard":
            features.turn_off([Feature.SEEDS, Feature.TREES], "of its rejection_sample_method")
        if least.parallel_config.enable_batch_sharded_sampling:
            unshared = Feature.UNEVEN, Feature.FORECASTS, Feature.FEWER_MASKS
            features.turn_off(unshared, "sampling is sharded by batch")
        asked = self._given.get("enable_adaptive_verification")
        if Feature.UNEVEN in features and not asked and (cause := _why_even(least, asked)):
            features.turn_off([Feature.UNEVEN], cause)
        if Feature.UNEVEN in features:
            with features.guard(Feature.UNEVEN):
                return self._planned()
        return self._planned()

    def _planned(self) -> Any:
        features, spec = self._features, dict(self._given)
        arguments = copy.deepcopy(self._arguments)
        head = self._least.speculative_config.num_speculative_tokens if self._beside_head else 0
        by_cost = Feature.LENGTHS in features
        wide = by_cost and is_ours(spec, head) and self._expects_trees_with_forecasts()
        width, ceilings = plan_width(self._least, spec, self._settings, head, by_cost, wide)
        spec[BY_BATCH] = ceilings if ceilings and not _has_ranks_in_step(self._least) else None
        if by_cost:
            self._choose_graphs(arguments)
        if Feature.UNEVEN in features:
            spec["enable_adaptive_verification"] = True
        names = sorted(each.name for each in features.on)
        plan = Plan(self._settings.mode, names, width, head, ceilings, wide)
        config = self._resolve(arguments, spec | self._options_with(plan))
        # vLLM has now accepted it. Only a worker can see whether the model's layers take it.
        if Feature.UNEVEN in features and not self._given.get("enable_adaptive_verification"):
            set_uneven(config, False)
        if features.on & _OF_THE_WORKER:
            base = config.parallel_config.worker_cls.replace(".", ":")
            config.parallel_config.worker_cls = f"{__package__}.worker.{base}"
        return config

    def _expects_trees_with_forecasts(self) -> bool:
        """Only a worker can be sure of trees. But places have a price even if they are not used."""
        if self._features.on >= {Feature.TREES, Feature.FORECASTS}:
            with self._features.guard(Feature.TREES):
                from draftd.engines.vllm.trees.safety import may_get_trees

                return may_get_trees(self._least)
        return False

    def _options_with(self, plan: Plan) -> dict[str, Any]:
        return {"speculator_options": plan.among(self._given.get("speculator_options"))}

    def _choose_graphs(self, arguments: Any) -> None:
        """Otherwise vLLM spends memory on graphs for a full batch of the longest drafts, and gives
        each length the batch sizes that suit any of them."""
        graphs = arguments.compilation_config
        if graphs.max_decode_cudagraph_capture_tokens is None:
            most_requests = self._least.scheduler_config.max_num_seqs
            graphs.max_decode_cudagraph_capture_tokens = max(_TOKENS_IN_A_GRAPH, most_requests)
        if all(
            getattr(each, name, None) is None for each in (arguments, graphs) for name in _SIZES
        ):
            usual = self._resolve(copy.deepcopy(self._arguments), None).compilation_config
            sizes = usual.decode_cudagraph_capture_request_sizes
            graphs.decode_cudagraph_capture_request_sizes = sizes or None


def _require_drafts_to_work(config: Any) -> None:
    """vLLM would accept these now, and fail in its workers."""
    model = config.model_config
    if model.runner_type != "generate" or model.is_diffusion or config.is_mm_encoder_only:
        raise ValueError("the model does not generate one token after another")
    if config.parallel_config.prefill_context_parallel_size > 1:
        raise ValueError("vLLM verifies none with prefill context parallelism")
    # Its scheduler would take a step's drafts before its output, and schedule them with no root.
    stages = config.parallel_config.pipeline_parallel_size
    if stages > 1 and not config.scheduler_config.async_scheduling:
        raise ValueError("vLLM verifies them in a pipeline only with async scheduling")


def _has_ranks_in_step(config: Any) -> bool:
    return bool(config.parallel_config.data_parallel_size > 1 and config.model_config.is_moe)


def _why_others_decide(config: Any) -> str | None:
    """A step's size can change only if one tensor-parallel group runs it, and decides it alone."""
    parallel = config.parallel_config
    return first_cause(
        {
            "pipeline parallelism": parallel.pipeline_parallel_size > 1,
            "data-parallel experts": _has_ranks_in_step(config),
            "an instance that verifies no drafts": not config.num_scheduled_spec_tokens,
        }
    )


def _why_even(config: Any, asked: bool | None) -> str | None:
    """Uneven lengths are vLLM's adaptive verification, which has run only without these. The rest
    is for the layers' attention back ends to say."""
    from vllm.platforms import current_platform

    model, graphs = config.model_config, config.compilation_config.cudagraph_mode
    return first_cause(
        {
            "enable_adaptive_verification=false": asked is not None,
            "a device other than an NVIDIA GPU": not current_platform.is_cuda(),
            "steps with no full CUDA graphs": not graphs.has_full_cudagraphs(),
            "a model with an encoder": model.is_encoder_decoder,
            "LoRA": config.lora_config,
            "a connector for the cache": config.kv_transfer_config,
            "decode context parallelism": config.parallel_config.decode_context_parallel_size > 1,
        }
    )
