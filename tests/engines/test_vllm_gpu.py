"""Whole vLLM on a GPU gives the output that it gives with no speculation."""

import pytest
from gpu_engine import (
    EXTENDED_CACHE,
    Watcher,
    check_logits,
    check_output,
    engine,
    generate,
    random_prompts,
    whole_text,
)
from heads import RANDOM_HEAD, with_random_weights
from small_model import PATTERN, Model, allowed_by_pattern

HYBRID_TOLERANCE = 0.25
HYBRID = {
    "additional_config": {"gdn_prefill_backend": "triton"},
    "kv_cache_memory_bytes": 1 << 29,
    "num_gpu_blocks_override": None,
}


@pytest.mark.parametrize("case", ["trees", "extended_cache", "chains", "one_length"])
def test_whole_engine_gives_the_greedy_output_of_no_speculation(gpu, daemon, tmp_path, case):
    model, prompts = Model(tmp_path / "model", gpu), random_prompts(seed=3)
    with engine(model) as (llm, _):
        expected = generate(llm, prompts)
    settings, options = {}, {}
    if case == "extended_cache":
        options = EXTENDED_CACHE
    elif case == "chains":
        settings = {"shape": "chain"}
    elif case == "one_length":
        options = {"speculative_config": {"enable_adaptive_verification": False}}
    with engine(model, daemon, settings, **options) as (llm, runner):
        assert bool(runner.cache_config.enable_extensible_kv_cache) == (case == "extended_cache")
        watcher = Watcher(runner)
        results = generate(llm, prompts)
        seen = check_logits(model, watcher, results)
    assert seen["accepted"] > 200
    assert (seen["side branches"] > 10) == (case in ("trees", "extended_cache"))
    check_output(model, expected, results)


@pytest.mark.parametrize("shape", ["tree", "chain"])
def test_whole_engine_gives_a_seed_the_text_of_no_speculation(gpu, daemon, tmp_path, shape):
    model, prompts = Model(tmp_path, gpu), random_prompts(seed=6)
    sampled = {"temperature": 0.5, "top_k": 4, "max_tokens": 24}
    seeds = [sampled | {"seed": seed} for seed in range(len(prompts))]
    with engine(model) as (llm, _):
        expected = generate(llm, prompts, seeds)
    with engine(model, daemon, {"shape": shape}) as (llm, runner):
        watcher = Watcher(runner)
        results = generate(llm, prompts, seeds)
        assert check_logits(model, watcher, results)["accepted"] > 100
    same = sum(whole_text(a) == whole_text(b) for a, b in zip(results, expected, strict=True))
    print("the same texts:", same)
    assert same > len(prompts) / 4  # Rounding changes some. Other noise would change them all.


@pytest.mark.parametrize("case", ["uneven", "one_length", "beside_its_head"])
def test_whole_engine_gives_a_hybrid_model_its_own_greedy_output(gpu, daemon, tmp_path, case):
    model, prompts = Model(tmp_path, gpu, "Qwen3Next"), random_prompts(seed=4)
    with engine(model, **HYBRID) as (llm, _):
        expected = generate(llm, prompts)
    speculation = {"enable_adaptive_verification": False} if case == "one_length" else {}
    if case == "beside_its_head":
        speculation = RANDOM_HEAD | {"method": "draftd_mtp"}
    with (
        with_random_weights(),
        engine(model, daemon, speculative_config=speculation, **HYBRID) as (llm, runner),
    ):
        assert (runner.adaptive_verification is None) == (case == "one_length")
        watcher = Watcher(runner)
        results = generate(llm, prompts)
        seen = check_logits(model, watcher, results, HYBRID_TOLERANCE)
    assert seen["accepted"] > 100
    assert seen["rows"] - seen["steps"] - seen["accepted"] > 100  # These were rejected.
    check_output(model, expected, results, HYBRID_TOLERANCE)


def test_whole_engine_holds_as_many_hybrid_requests_as_with_a_short_head(gpu, daemon, tmp_path):
    model, held = Model(tmp_path, gpu, "Qwen3Next"), {}
    head = {"method": "mtp", "num_speculative_tokens": 2}
    for name, caller, speculation in (
        ("head", None, head),
        ("draftd", daemon, {}),
        ("both", daemon, head | {"method": "draftd_mtp"}),
    ):
        options = HYBRID | {"speculative_config": speculation, "load_format": "dummy"}
        with engine(model, caller, **options) as (_, runner):
            held[name] = runner.cache_config.kv_cache_max_concurrency
    print(held)
    assert min(held.values()) == held["head"] > 1


def test_whole_engine_has_as_large_a_cache_with_trees_as_with_chains(gpu, daemon, tmp_path):
    model, blocks = Model(tmp_path, "cpu", vocab_size=1 << 17), {}
    options = EXTENDED_CACHE | {"max_num_seqs": 128, "max_num_batched_tokens": 8192}
    for shape in "chain", "auto":
        with engine(model, daemon, {"shape": shape}, **options) as (_, runner):
            blocks[shape] = runner.cache_config.num_gpu_blocks
            assert bool(runner.trees) == (shape == "auto")
    print("the blocks:", blocks)
    assert blocks["auto"] >= blocks["chain"]


@pytest.mark.parametrize(("shape", "is_busy"), [("tree", False), ("tree", True), ("chain", False)])
def test_whole_engine_keeps_to_a_grammar_that_the_daemon_does_not_know(
    gpu, daemon, tmp_path, monkeypatch, shape, is_busy
):
    from vllm.sampling_params import StructuredOutputsParams

    if is_busy:
        monkeypatch.setattr("draftd.engines.vllm.drafts.MOST_REQUESTS_FOR_GRAMMAR_TREES", 0)
    (model := Model(tmp_path, gpu)).add_tokenizer()
    settings, prompts = {"shape": shape, "grammar": "off"}, random_prompts(seed=5)
    grammar = {"structured_outputs": StructuredOutputsParams(regex=PATTERN)}
    with engine(model, daemon, settings, skip_tokenizer_init=False) as (llm, runner):
        watcher = Watcher(runner)
        results = generate(llm, prompts, (grammar, {}, grammar | {"temperature": 1}))
        assert check_logits(model, watcher, results)["accepted"] > 200
        seen = check_logits(model, watcher, results[::3] + results[2::3])
        assert (seen["side branches"] > 10) == (shape == "tree" and not is_busy)
    for number, result in enumerate(results):
        output = result.outputs[0].token_ids
        fits = all(token in allowed_by_pattern(index) for index, token in enumerate(output))
        assert (len(output), fits) == (40, number % 3 != 1)
