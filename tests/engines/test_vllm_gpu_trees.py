"""In whole vLLM on a GPU, each node of a random tree gets the logits of its own path."""

import importlib.util
import itertools
from unittest import mock

import pytest
import torch
from gpu_engine import (
    ALL_GRAPHS,
    DECODE_GRAPHS,
    TOLERANCE,
    WHOLE_GRAPHS,
    Watcher,
    check_logits,
    draft_at_random,
    engine,
    generate,
    random_prompts,
    whole_text,
)
from image_models import Gemma3WithImages, Qwen3WithImages
from planted import CAUSES, convolution
from small_model import SPOKEN, Model

from draftd.engines.common.boundary import wrapped

SAMPLED = {"temperature": 1, "allowed_token_ids": list(range(SPOKEN))}
KINDS = (
    SAMPLED,
    {},
    SAMPLED | {"top_p": 0.9},
    {"routed_experts_prompt_start": 1},  # Such a request has chains.
)
FP8_CACHE_TOLERANCE, FP8_WEIGHTS_TOLERANCE = 0.6, 0.9  # FP8 has 4 bits.
FLASH_2, FLASH_3, FLASH_4 = ({"attention_config": {"flash_attn_version": n}} for n in (2, 3, 4))
TRITON, FP8_CACHE = {"attention_backend": "TRITON_ATTN"}, {"kv_cache_dtype": "fp8"}


@pytest.fixture
def options(request, monkeypatch):
    """vLLM settles what FlashAttention claims as it is imported, by the GPU's usual version."""
    if request.param is FLASH_2:
        from vllm.v1.attention.backends import flash_attn

        as_on_an_a100 = flash_attn.AttentionCGSupport.UNIFORM_BATCH
        builder = flash_attn.FlashAttentionMetadataBuilder
        monkeypatch.setattr(builder, "_cudagraph_support", as_on_an_a100)
    return request.param


def check_random_trees(model, llm, runner, tolerance=TOLERANCE):
    assert runner.trees
    watcher = Watcher(runner)
    draft_at_random(runner, seed=1)
    results = generate(llm, random_prompts(seed=2), KINDS, model.prompt)
    seen = check_logits(model, watcher, results, tolerance)
    assert seen["side branches"] > 30
    assert seen["share unlike a chain's"] > 0.1  # So wrong attention would show.


@pytest.mark.parametrize(
    ("family", "lengths", "graphs"),
    [
        ("Llama", "auto", DECODE_GRAPHS),
        ("Qwen3", "auto", ALL_GRAPHS),
        ("Mistral", "fixed", DECODE_GRAPHS),
        ("Qwen2", "fixed", ALL_GRAPHS),
        ("Llama", "fixed", WHOLE_GRAPHS),
    ],
)
def test_whole_engine_verifies_trees_through_preemption_and_reused_blocks(
    gpu, daemon, tmp_path, family, lengths, graphs
):
    model, settings = Model(tmp_path, gpu, family), {"shape": "tree", "lengths": lengths}
    with engine(model, daemon, settings, graphs) as (llm, runner):
        watcher = Watcher(runner)
        draft_at_random(runner, seed=1)
        results = generate(llm, random_prompts(seed=2), KINDS)
        later = generate(llm, [whole_text(result) for result in results[-4:]], KINDS)
        seen = check_logits(model, watcher, results + later)
    assert watcher.opens.call_count > len(results + later)  # Some were preempted.
    assert any(result.num_cached_tokens > len(result.prompt_token_ids) - 32 for result in later)
    assert seen["side branches"] > 30
    assert seen["share unlike a chain's"] > 0.25  # So wrong attention would show.


@pytest.mark.parametrize(
    ("family", "options"),
    [
        *(pytest.param(name, {}, id=name) for name in ("Qwen3Moe", "Glm4Moe", "Mixtral")),
        *(pytest.param(name, {}, id=name) for name in ("Gemma2", "Gemma3", "GptOss")),
        pytest.param("Llama", FLASH_2, id="flash_2"),
        pytest.param("Gemma2", TRITON, id="triton_with_caps"),
        pytest.param("GptOss", TRITON, id="triton_with_sinks"),
        pytest.param("Gemma3", {"graphs": None}, id="compiled"),
    ],
    indirect=["options"],
)
def test_whole_engine_verifies_trees_by_default(gpu, daemon, tmp_path, family, options):
    model = Model(tmp_path, gpu, family)
    with engine(model, daemon, **{"graphs": ALL_GRAPHS} | options) as (llm, runner):
        assert runner.adaptive_verification
        check_random_trees(model, llm, runner)


@pytest.mark.parametrize(
    ("kind", "options"),
    [(Qwen3WithImages, {}), (Gemma3WithImages, {}), (Gemma3WithImages, TRITON)],
    ids=["m_rope", "gemma", "gemma_in_triton"],
)
def test_whole_engine_verifies_trees_beside_images(gpu, daemon, tmp_path, kind, options):
    model = kind(tmp_path, gpu)
    options = options | {"skip_tokenizer_init": False, "limit_mm_per_prompt": {"video": 0}}
    with engine(model, daemon, graphs=None, **options) as (llm, runner):
        check_random_trees(model, llm, runner, 2 * TOLERANCE)  # The image is rounded too.


def calibrated():
    """As a checkpoint may be. Each layer's scales differ from each other, and from the last's."""
    from vllm.model_executor.layers.attention import attention

    values = itertools.cycle([0.25, 0.5, 0.125, 0.0625])

    def set_scales(usual, layer, register_buffer=False):
        usual(layer, register_buffer)
        for name in "_q_scale", "_k_scale", "_v_scale":
            getattr(layer, name).fill_(value := next(values))
            setattr(layer, f"{name}_float", value)

    return wrapped(attention, "set_default_quant_scales", set_scales)


@pytest.mark.parametrize(
    "back_end", [FLASH_3, FLASH_4, TRITON], ids=["flash_3", "flash_4", "triton"]
)
def test_whole_engine_verifies_trees_with_an_fp8_cache(gpu, daemon, tmp_path, back_end):
    if back_end is FLASH_4 and not importlib.util.find_spec("cutlass"):
        pytest.skip("no CuTe DSL, which FlashAttention 4 needs")
    model = Model(tmp_path, gpu)
    with calibrated(), engine(model, daemon, **FP8_CACHE | back_end) as (llm, runner):
        check_random_trees(model, llm, runner, FP8_CACHE_TOLERANCE)


def test_whole_engine_verifies_trees_with_quantized_weights(gpu, daemon, tmp_path):
    model = Model(tmp_path, gpu, "Qwen3")
    with engine(model, daemon, quantization="fp8_per_tensor") as (llm, runner):
        check_random_trees(model, llm, runner, FP8_WEIGHTS_TOLERANCE)


@pytest.mark.parametrize("mode", ["raw_logprobs", "processed_logprobs"])
def test_whole_engine_applies_options_and_scores_tokens_by_each_path(gpu, daemon, tmp_path, mode):
    model, words = Model(tmp_path, gpu), [[1, 2], [3, 3, 4]]
    sizes = {"repetition_penalty": 1.5, "frequency_penalty": 0.4, "presence_penalty": 0.3}
    options = SAMPLED | sizes | {"logprobs": 1, "_bad_words_token_ids": words}
    with engine(model, daemon, logprobs_mode=mode) as (llm, runner):
        watcher = Watcher(runner)
        draft_at_random(runner, seed=1)
        results = generate(llm, random_prompts(seed=7), [options])
        assert check_logits(model, watcher, results)["side branches"] > 30
    for result in results:
        prompt, (answer,) = result.prompt_token_ids, result.outputs
        befores = [list(answer.token_ids[:count]) for count in range(len(answer.token_ids))]
        rows = model.logits_after([prompt + before for before in befores])
        for before, row, scores in zip(befores, rows, answer.logprobs, strict=True):
            changed = torch.full_like(row, -torch.inf)
            for token in range(SPOKEN):
                if not any([*before, token][-len(word) :] == word for word in words):
                    factor = 1.5 ** ((token in prompt + before) * (1 if row[token] < 0 else -1))
                    changed[token] = row[token] * factor - 0.4 * before.count(token)
                    changed[token] -= 0.3 * (token in before)
            assert changed[answer.token_ids[len(before)]].isfinite()
            expected = (changed if mode == "processed_logprobs" else row).log_softmax(0)
            for token, score in scores.items():
                assert score.logprob == pytest.approx(float(expected[token]), abs=TOLERANCE)


@pytest.mark.parametrize(
    ("fault", "options"),
    [(fault, FLASH_2 if number == 1 else {}) for number, fault in enumerate(CAUSES)],
    ids=[fault.__name__ for fault in CAUSES],
    indirect=["options"],
)
def test_whole_engine_gets_chains_when_the_proof_fails(gpu, daemon, tmp_path, fault, options):
    model = Model(tmp_path, gpu)
    log = mock.patch("draftd.engines.common.boundary.logger")
    with log as logger, fault(), engine(model, daemon, **options) as (llm, runner):
        ((_, features, cause),) = (call.args for call in logger.warning.call_args_list)
        print(cause)
        assert (runner.trees, features) == (None, "trees")
        assert cause.startswith(CAUSES[fault])
        if fault is not convolution:  # The reference has none.
            watcher = Watcher(runner)
            seen = check_logits(model, watcher, generate(llm, random_prompts(seed=3)))
            assert seen["accepted"] > 200
            assert seen["side branches"] == 0


def test_the_proof_passes_where_rounding_changes_the_experts(gpu, daemon, tmp_path):
    model = Model(tmp_path, gpu, "Qwen3Moe", layers=12, num_experts=32, num_experts_per_tok=2)
    with engine(model, daemon, quantization="fp8_per_tensor") as (_, runner):
        assert runner.trees
