"""What draftd has decided for one vLLM engine, which all its processes must agree on."""

import copy
import dataclasses
from collections.abc import Callable
from typing import Any

from draftd.engines.common.boundary import Feature, Features
from draftd.engines.common.settings import Settings

_KEY = "draftd_plan"
_EVEN_LENGTHS = (0, 1, 2, 4, 8, 16, 32)
_EVEN_TOKENS = 384  # In a step. Beyond that, drafts seldom pay for a set of graphs.


@dataclasses.dataclass(frozen=True)
class Plan:
    """It travels among the speculative config's `speculator_options`, as plain data."""

    mode: str
    features: list[str]  # By their names. A worker may yet turn some off.
    width: int | None = None  # vLLM's num_speculative_tokens. None leaves that as it was given.
    head_tokens: int = 0
    # Batch sizes from and to, and their longest draft. A gap has that of the range before it.
    ceilings: list[tuple[int, int, int]] = dataclasses.field(default_factory=list)
    is_wide: bool = False  # Whether those are for trees with forecasts, and too high for others.

    def has(self, feature: Feature) -> bool:
        return feature.name in self.features

    def ceiling_by_batch(self, most_requests: int) -> list[int]:
        """It is indexed by the batch's size."""
        ranges = sorted(self.ceilings)
        return [0] + [
            next(ceiling for first, _, ceiling in reversed(ranges) if first <= batch)
            for batch in range(1, most_requests + 1)
        ]

    def to_features(self, quiet: bool) -> Features:
        return Features((Feature[name] for name in self.features), quiet=quiet)

    def among(self, options: dict[str, Any] | None) -> dict[str, Any]:
        return {**(options or {}), _KEY: dataclasses.asdict(self)}


def plan_of(spec: Any) -> Plan | None:
    """None for any other speculative config, or for none."""
    fields = (getattr(spec, "speculator_options", None) or {}).get(_KEY)
    return Plan(**fields) if fields else None


def own_plan(spec: Any) -> Plan:
    return Plan(**spec.speculator_options[_KEY])


def for_the_head_alone(spec: Any) -> Any:
    """The speculative config as vLLM's own method would have it."""
    alone = copy.copy(spec)
    alone.num_speculative_tokens = own_plan(spec).head_tokens
    alone.custom_method = alone.speculator_options = None
    alone.num_speculative_tokens_per_batch_size, alone.enable_adaptive_verification = None, False
    return alone


def settings_from(options: dict[str, Any] | None) -> Settings:
    return Settings.load({name: value for name, value in (options or {}).items() if name != _KEY})


def even_lengths(config: Any) -> dict[int, int]:
    """For when all of a step's drafts must be of one length: each that it may have, and the largest
    batch that may have it. Each costs a set of CUDA graphs."""
    plan = own_plan(config.speculative_config)
    by_batch = plan.ceiling_by_batch(config.scheduler_config.max_num_seqs)
    lengths = {ceiling: batch for batch, ceiling in enumerate(by_batch) if batch}
    if not plan.has(Feature.LENGTHS):
        return lengths
    cut = {}
    for length in sorted({*_EVEN_LENGTHS, *lengths, plan.head_tokens}):
        if 0 < length <= max(lengths):
            most = max(batch for ceiling, batch in lengths.items() if ceiling >= length)
            few = max(_EVEN_TOKENS // (length + 1), 1)
            # The head alone would have its length in any batch.
            cut[length] = most if length == plan.head_tokens else min(most, few)
    return {0: len(by_batch) - 1} | cut


def head_choices(config: Any) -> list[int]:
    """The numbers of tokens that the head may be asked for in a step. One that drafts them one
    after another must make its first pass anyway, to keep its cache whole."""
    spec = config.speculative_config
    most = own_plan(spec).head_tokens
    if most == 0 or not own_plan(spec).has(Feature.LENGTHS):
        return [most]
    if spec.speculator_config.parallel_drafting:
        return [0, most]
    # vLLM makes graphs only for lengths that a schedule by batch size can give.
    half = (most + 1) // 2 if config.scheduler_config.max_num_seqs > 1 else 1
    return sorted({1, half, most})


def with_even_lengths(
    query_lengths: Callable[..., dict[int, int]], config: Any, decode_query_len: int
) -> dict[int, int]:
    """Takes the place of VllmConfig.get_decode_cudagraph_query_lens."""
    plan = plan_of(config.speculative_config)
    if not (plan and plan.ceilings and plan.width and decode_query_len > plan.width):
        return query_lengths(config, decode_query_len)
    others = decode_query_len - plan.width  # A draft model reads one token more than the model.
    lengths = {length + others: most for length, most in even_lengths(config).items()}
    return {decode_query_len: 1} | lengths


def with_no_places(places: Callable[[Any], int], config: Any) -> int:
    """Takes the place of VllmConfig.num_spec_tokens_for_verification. With none, vLLM reserves and
    verifies nothing for drafts, as on a disaggregated prefill's instance."""
    plan = plan_of(spec := config.speculative_config)
    return 0 if plan and plan.mode != "on" and spec.custom_method == "draftd" else places(config)


def set_uneven(config: Any, on: bool) -> None:
    """Turns vLLM's adaptive verification on or off in a config that has been resolved.

    The config records the sizes of all its CUDA graphs, which depend on that. vLLM resolves it
    again once the workers are up, and stops if the record has become wrong.
    """
    config.speculative_config.enable_adaptive_verification = on
    graphs = config.compilation_config
    graphs.cudagraph_capture_sizes = graphs.max_cudagraph_capture_size = None
    config._set_cudagraph_sizes()
