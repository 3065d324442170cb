"""Configurations that people serve, and what draftd should give each on an H100."""

from typing import NamedTuple

GPUS = {"A100": (8, 0), "H100": (9, 0), "B200": (10, 0)}

# transformers' defaults are the shapes of real models. Each is cut to one period of its layers.
_SHORT = {"num_hidden_layers": 2}
_LLAMA = _SHORT | {"num_key_value_heads": 8, "max_position_embeddings": 8192}
_HEAD = {"num_nextn_predict_layers": 1}
MODELS = {
    "dense": ("LlamaConfig", "LlamaForCausalLM", _LLAMA),
    "experts": ("Qwen3MoeConfig", "Qwen3MoeForCausalLM", _SHORT),
    "windows": ("Gemma3TextConfig", "Gemma3ForCausalLM", {"num_hidden_layers": 6}),
    "caps": ("Gemma2Config", "Gemma2ForCausalLM", _SHORT),
    "sinks": ("GptOssConfig", "GptOssForCausalLM", _SHORT),
    "glm": ("Glm4MoeConfig", "Glm4MoeForCausalLM", _SHORT | {"head_dim": 128}),
    "chunks": ("Llama4TextConfig", "Llama4ForCausalLM", {"num_hidden_layers": 4}),
    "mla": ("DeepseekV3Config", "DeepseekV3ForCausalLM", _SHORT),
    "hybrid": ("Qwen3NextConfig", "Qwen3NextForCausalLM", {"num_hidden_layers": 4} | _HEAD),
    "multimodal": ("LlavaConfig", "LlavaForConditionalGeneration", {"text_config": _LLAMA}),
    "mtp": ("Qwen2Config", "MiMoForCausalLM", _SHORT | _HEAD),
    "several_heads": ("Qwen2Config", "MiMoForCausalLM", _SHORT | {"num_nextn_predict_layers": 2}),
}

FIXED = {"DRAFTS"}
EVEN = FIXED | {"LENGTHS"}
UNEVEN = EVEN | {"UNEVEN"}
TREES = UNEVEN | {"TREES"}


class Case(NamedTuple):
    features: set[str]
    cause: str = ""  # Which the log must name.
    model: str = "dense"
    options: dict = {}  # noqa: RUF012
    environment: dict = {}  # noqa: RUF012
    with_layers: bool = False
    elsewhere: dict = {}  # With layers: the features on the other GPUs.  # noqa: RUF012


def _spec(**fields):
    return {"speculative_config": {"method": "draftd"} | fields}


def _model(features, cause, model, a100=EVEN, b200=EVEN, **options):
    elsewhere = {"A100": a100, "B200": b200}
    return Case(features, cause, model, options, with_layers=True, elsewhere=elsewhere)


def _engine(features, cause, model="dense", **options):
    return Case(features, cause, model, options)


_TWO = {"tensor_parallel_size": 2}
_MTP = {"method": "draftd_mtp", "num_speculative_tokens": 1}
CASES = {
    "dense": _model(TREES, "", "dense", a100=TREES),
    "experts": _model(TREES, "", "experts", a100=TREES),
    "glm": _model(TREES, "", "glm", a100=TREES),
    "windows": _model(TREES, "", "windows", a100=TREES),
    "caps": _model(TREES, "", "caps", a100=TREES),
    "sinks": _model(TREES, "", "sinks", TREES, TREES),
    "triton": _model(TREES, "", "dense", TREES, TREES, attention_backend="TRITON_ATTN"),
    "llama_4": _model(EVEN, "ChunkedLocalAttention", "chunks"),
    "mla": _model(EVEN, "MLA", "mla", b200=UNEVEN),
    "hybrid": _model(UNEVEN, "recurrent state", "hybrid"),
    "multimodal": _engine(TREES, "", "multimodal"),
    "fp8_cache": _model(TREES, "", "dense", kv_cache_dtype="fp8"),
    "fp8_e5m2_cache": _model(EVEN, "FlashInfer", "dense", kv_cache_dtype="fp8_e5m2"),
    "fp8_weights": _engine(TREES, "", quantization="fp8_per_tensor"),
    "small_batches": _engine(TREES, "", max_num_seqs=128),
    "own_graphs": _engine(TREES, "", cudagraph_capture_sizes=[1, 8, 64]),
    "lora": _engine(EVEN, "LoRA", enable_lora=True),
    "tensor_parallel": _engine(TREES, "", **_TWO),
    "pipeline_parallel": _engine(FIXED, "pipeline parallelism", pipeline_parallel_size=2),
    "pipeline_without_async_scheduling": _engine(
        set(), "only with async", pipeline_parallel_size=2, async_scheduling=False
    ),
    "data_parallel": _engine(TREES, "", data_parallel_size=2),
    "expert_parallel": _engine(TREES, "", "experts", enable_expert_parallel=True, **_TWO),
    "data_parallel_experts": _engine(FIXED, "data-parallel", "experts", data_parallel_size=2),
    "decode_context_parallel": _engine(
        EVEN, "decode context", "mla", decode_context_parallel_size=2, **_TWO
    ),
    "prefill_context_parallel": _engine(set(), "context", "mla", prefill_context_parallel_size=2),
    "two_nodes": _engine(TREES | {"NODES"}, "", nnodes=2, **_TWO),
    "eager": _engine(EVEN, "no full CUDA graphs", enforce_eager=True),
    "stock_compiler": _engine(EVEN, "no full CUDA graphs", compilation_config={"mode": 1}),
    "offloaded_cache": _engine(EVEN, "a connector", kv_offloading_size=4),
    "sampling_masks": _engine(
        EVEN, "fixed verification", return_sampling_mask=True, logprobs_mode="processed_logprobs"
    ),
    "watermark": _engine(set(), "watermark", watermark_config={"key": 7}),
    "pooling": _engine(set(), "does not generate", runner="pooling"),
    "adaptive_off": _engine(EVEN, "=false", **_spec(enable_adaptive_verification=False)),
    "block_sampling": _engine(
        UNEVEN, "rejection_sample_method", **_spec(rejection_sample_method="block")
    ),
    "own_options": _engine(
        TREES,
        "",
        compilation_config={"max_decode_cudagraph_capture_tokens": 96},
        **_spec(num_speculative_tokens=5),
    ),
    "flags": _engine(TREES, "", speculative_config=None, spec_method="draftd", spec_tokens=6),
    **{
        f"{mode}_{name}": Case(features, "", model, options, {"DRAFTD_MODE": mode})
        for mode, features in (("shadow", FIXED), ("off", set()))
        for name, model, options in (
            ("hybrid", "hybrid", {}),
            ("pipeline_parallel", "dense", {"pipeline_parallel_size": 2}),
            ("data_parallel_experts", "experts", {"data_parallel_size": 2}),
        )
    },
    "hybrid_beside_a_head": _engine(TREES | {"HEAD"}, "", "hybrid", **_spec(**_MTP)),
    "capped_beside_a_head": _engine(
        TREES | {"HEAD"},
        "",
        "mtp",
        **_spec(**_MTP, num_speculative_tokens_per_batch_size=[[1, 4, 5], [9, 64, 2]]),
    ),
    "ceilings_with_a_hole": _engine(
        set(), "must start at", **_spec(num_speculative_tokens_per_batch_size=[[2, 9, 3]])
    ),
    "beside_a_head": _engine(TREES | {"HEAD"}, "", "mtp", **_spec(**_MTP)),
    "beside_a_head_with_options": _engine(
        TREES | {"HEAD"}, "", "mtp", **_spec(**_MTP, attention_backend="TRITON_ATTN")
    ),
    "beside_a_special_head": _engine(
        set(), "kind of head", "several_heads", **_spec(**_MTP | {"num_speculative_tokens": 2})
    ),
    "beside_a_sampling_head": _engine(
        set(), "greedy", "mtp", **_spec(**_MTP, draft_sample_method="probabilistic")
    ),
}
