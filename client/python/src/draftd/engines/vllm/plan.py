"""What draftd has decided for one vLLM engine, which all its processes must agree on."""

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
    least, cut = min(plan.head_tokens, *lengths), {}
    for length in sorted({*_EVEN_LENGTHS, *lengths, least}):
        if least < length <= max(lengths):
            most = max(batch for ceiling, batch in lengths.items() if ceiling >= length)
            cut[length] = min(most, max(_EVEN_TOKENS // (length + 1), 1))
    return {least: len(by_batch) - 1} | cut


def with_even_lengths(
    query_lengths: Callable[..., dict[int, int]], config: Any, decode_query_len: int
) -> dict[int, int]:
    """Takes the place of VllmConfig.get_decode_cudagraph_query_lens. A head asks for narrower."""
    plan = plan_of(config.speculative_config)
    if not (plan and plan.ceilings and decode_query_len - 1 == plan.width):
        return query_lengths(config, decode_query_len)
    return {decode_query_len: 1} | {length + 1: n for length, n in even_lengths(config).items()}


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
