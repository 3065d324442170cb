"""Sets vLLM's own options to suit draftd's settings, so that an operator needs only the method.

Those options depend on the whole configuration, which no hook of a speculative method sees. So this
wraps the method in which vLLM completes it. For any other speculative method it changes nothing.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from vllm.config import VllmConfig
from vllm.platforms import current_platform

from draftd.engines.settings import Settings

# The longest draft up to each batch size. vLLM sets aside tokens and cache for that much.
_CEILINGS = ((8, 32), (16, 16), (128, 8), (1 << 20, 4))
# With fixed lengths every place is verified, so a head's draft is widened only in small batches.
_FIXED_CEILINGS_BESIDE_HEAD = ((32, 8), (1 << 20, 0))
_EVEN_LENGTHS = (0, 1, 2, 4, 8, 16, 32)
_TOKENS_IN_A_GRAPH = 1024
_WORKERS = "draftd.engines.vllm_worker"


@dataclass
class Choices:
    """What the operator gave, and what was made of it. It travels with the speculative config,
    which vLLM completes several times, and in several processes."""

    most_tokens: int | None
    has_own_ceilings: bool
    head_tokens: int = 0
    by_cost: bool = False  # Whether a worker sets each step's lengths.
    trees: bool = False  # Whether a worker is to verify trees, if it can.


def choices_of(spec: Any) -> Choices:
    own_ceilings = spec.num_speculative_tokens_per_batch_size is not None
    choices: Choices = vars(spec).setdefault(
        "draftd_choices", Choices(spec.num_speculative_tokens, own_ceilings)
    )
    return choices


def settings_of(spec: Any) -> Settings:
    return Settings.load(spec.speculator_options)


def uses_draftd(config: Any) -> bool:
    return hasattr(config.speculative_config, "draftd_choices")


def even_lengths(config: Any) -> dict[int, int]:
    """For when all of a step's drafts must be of one length: each that it may have, and the largest
    batch that may have it. Each costs a set of CUDA graphs."""
    spec, most_requests = config.speculative_config, config.scheduler_config.max_num_seqs
    ceilings = spec.num_speculative_tokens_per_batch_size
    ranges = [
        (min(last, most_requests), k) for first, last, k in ceilings if first <= most_requests
    ]
    lengths = {*_EVEN_LENGTHS, choices_of(spec).head_tokens, *(k for _, k in ranges)}
    return {
        length: max(last for last, k in ranges if k >= length)
        for length in sorted(lengths)
        if choices_of(spec).head_tokens <= length <= max(k for _, k in ranges)
    }


@functools.cache
def install() -> None:
    complete = VllmConfig.__post_init__
    query_lengths = VllmConfig.get_decode_cudagraph_query_lens

    @functools.wraps(complete)
    def complete_for_draftd(config: Any) -> None:
        if uses_draftd(config):
            _complete(config, complete)
        else:
            complete(config)

    @functools.wraps(query_lengths)
    def query_lengths_for_draftd(config: Any, decode_query_len: int) -> dict[int, int]:
        lengths: dict[int, int] = query_lengths(config, decode_query_len)
        if uses_draftd(config) and choices_of(config.speculative_config).by_cost:
            lengths |= {length + 1: batch for length, batch in even_lengths(config).items()}
        return lengths

    VllmConfig.__post_init__ = complete_for_draftd
    VllmConfig.get_decode_cudagraph_query_lens = query_lengths_for_draftd


def _complete(config: Any, complete: Callable[[Any], None]) -> None:
    from draftd.engines import vllm_requests

    spec, parallel = config.speculative_config, config.parallel_config
    settings, choices = settings_of(spec), choices_of(spec)
    drafts_alone = settings.mode == "on" and _steps_alone(config)
    choices.by_cost = drafts_alone and settings.lengths != "fixed"
    trims_on_device = choices.by_cost and can_trim_on_device(config)
    # Side branches pay only where tokens cost little, and each request gets its own share of them.
    trees_pay = trims_on_device and settings.may_blend
    choices.trees = drafts_alone and (
        settings.shape == "tree" or (settings.shape == "auto" and trees_pay)
    )
    ceilings = _ceilings(settings, choices) if _steps_alone(config) else []
    if ceilings:
        spec.num_speculative_tokens = max(spec.num_speculative_tokens, ceilings[0][2])
        if settings.mode != "on" or not choices.has_own_ceilings:
            spec.num_speculative_tokens_per_batch_size = ceilings
    if trims_on_device:
        spec.enable_adaptive_verification = True
        graphs = config.compilation_config
        if graphs.max_decode_cudagraph_capture_tokens is None:
            # Otherwise vLLM spends memory on graphs for a full batch of the longest drafts.
            most_requests = config.scheduler_config.max_num_seqs
            graphs.max_decode_cudagraph_capture_tokens = max(_TOKENS_IN_A_GRAPH, most_requests)
    complete(config)
    if (choices.by_cost or choices.trees) and not parallel.worker_cls.startswith(_WORKERS):
        parallel.worker_cls = f"{_WORKERS}.{parallel.worker_cls.replace('.', ':')}"
    vllm_requests.install()


def _ceilings(settings: Settings, choices: Choices) -> list[tuple[int, int, int]]:
    """For num_speculative_tokens_per_batch_size: batch sizes from and to, and their ceiling."""
    head = choices.head_tokens
    most = 32 if settings.may_blend else 8
    table: tuple[tuple[int, int], ...] = ()
    if settings.mode != "on":
        table = ((1 << 20, 0),)
    elif choices.by_cost:
        table, most = _CEILINGS, most if head else choices.most_tokens or most
    elif head:
        table = _FIXED_CEILINGS_BESIDE_HEAD
    firsts = [1, *(last + 1 for last, _ in table)]
    return [
        (first, last, max(min(ceiling, most), head))
        for first, (last, ceiling) in zip(firsts, table, strict=False)
    ]


def _steps_alone(config: Any) -> bool:
    """Whether one tensor-parallel group runs each step, and alone decides its size."""
    parallel = config.parallel_config
    return bool(
        parallel.pipeline_parallel_size == 1
        and parallel.prefill_context_parallel_size == 1
        and (parallel.data_parallel_size == 1 or not config.model_config.is_moe)
    )


def can_trim_on_device(config: Any) -> bool:
    """Whether vLLM's adaptive verification is known to start, and to leave the choice of attention
    kernels as it is. On Hopper they are FlashAttention 3's, whose graphs take uneven drafts."""
    model, graphs = config.model_config, config.compilation_config.cudagraph_mode
    backend = config.attention_config.backend
    return bool(
        current_platform.is_cuda()
        and current_platform.is_device_capability(90)
        and (backend is None or backend.name in ("FLASH_ATTN", "TRITON_ATTN"))
        and config.attention_config.flash_attn_version in (None, 3)
        and not model.enforce_eager
        and (config.optimization_level >= 2 if graphs is None else graphs.has_full_cudagraphs())
        and not (model.is_hybrid or model.is_attention_free or model.use_mla)
        and not (model.is_encoder_decoder or model.return_sampling_mask)
        and config.lora_config is None
        and config.kv_transfer_config is None
        and not config.aux_output_config.enabled
        and config.parallel_config.decode_context_parallel_size == 1
    )
