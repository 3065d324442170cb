"""What draftd has decided for one vLLM engine, which all its processes must agree on."""

import dataclasses
from collections.abc import Callable
from typing import Any

from draftd.engines.common.boundary import Feature, Features
from draftd.engines.common.settings import Settings

_KEY = "draftd_plan"
_EVEN_LENGTHS = (0, 1, 2, 4, 8, 16, 32)


@dataclasses.dataclass(frozen=True)
class Plan:
    """It travels among the speculative config's `speculator_options`, as plain data."""

    mode: str
    features: list[str]  # By their names. A worker may yet turn some off.
    width: int | None = None  # vLLM's num_speculative_tokens. None leaves that as it was given.
    head_tokens: int = 0

    def has(self, feature: Feature) -> bool:
        return feature.name in self.features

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
    spec, most_requests = config.speculative_config, config.scheduler_config.max_num_seqs
    ceilings, least = spec.num_speculative_tokens_per_batch_size, own_plan(spec).head_tokens
    ranges = [
        (min(last, most_requests), k) for first, last, k in ceilings if first <= most_requests
    ]
    return {
        length: max(last for last, k in ranges if k >= length)
        for length in sorted({*_EVEN_LENGTHS, least, *(k for _, k in ranges)})
        if least <= length <= max(k for _, k in ranges)
    }


def with_even_lengths(
    query_lengths: Callable[..., dict[int, int]], config: Any, *args: Any, **kwargs: Any
) -> dict[int, int]:
    """Takes the place of VllmConfig.get_decode_cudagraph_query_lens."""
    lengths, spec = query_lengths(config, *args, **kwargs), config.speculative_config
    plan = plan_of(spec)
    if plan and plan.has(Feature.LENGTHS) and spec.num_speculative_tokens_per_batch_size:
        lengths |= {length + 1: batch for length, batch in even_lengths(config).items()}
    return lengths


def set_uneven(config: Any, on: bool) -> None:
    """Turns vLLM's adaptive verification on or off in a config that has been resolved.

    The config records the sizes of all its CUDA graphs, which depend on that. vLLM resolves it
    again once the workers are up, and stops if the record has become wrong.
    """
    config.speculative_config.enable_adaptive_verification = on
    graphs = config.compilation_config
    graphs.cudagraph_capture_sizes = graphs.max_cudagraph_capture_size = None
    config._set_cudagraph_sizes()
