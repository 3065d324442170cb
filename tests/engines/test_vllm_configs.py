"""With the one setting, vLLM starts on each kind of GPU as it would have without it."""

import functools
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from vllm_cases import CASES, GPUS

SHAPING = {"DRAFTS", "HEAD", "LENGTHS", "NODES", "TREES", "UNEVEN"}
every_case = pytest.mark.parametrize("case", CASES)
every_gpu = pytest.mark.parametrize("gpu", GPUS)


@functools.cache
def results(gpu):
    with tempfile.NamedTemporaryFile() as file:
        script = Path(__file__).with_name("vllm_as_if.py")
        subprocess.run([sys.executable, script, gpu, file.name], check=True, timeout=1800)
        return json.load(file)


@every_gpu
@every_case
def test_it_starts_with_the_features_that_it_can_have(gpu, case):
    result, expected = results(gpu)[case], CASES[case].elsewhere.get(gpu, CASES[case].features)
    assert "error" not in result
    assert SHAPING.intersection(result["features"]) == expected
    # Only the runner may turn it on, or vLLM would choose other attention back ends.
    assert not result["adaptive"]


@every_gpu
@every_case
def test_a_spawned_engine_core_resolves_the_config_as_the_front_end_did(gpu, case):
    assert results(gpu)[case]["in_the_core"] is None


@every_gpu
@pytest.mark.parametrize("case", [name for name, case in CASES.items() if case.with_layers])
def test_each_layer_has_the_attention_back_end_that_it_would_have_had(gpu, case):
    result = results(gpu)[case]
    assert result["back_ends"] == result["usual_back_ends"] != []


@every_case
def test_the_log_names_what_turned_a_feature_off(case):
    lines = results("H100")[case]["lines"]
    assert all(line.startswith("draftd: ") and "\n" not in line for line in lines)
    assert CASES[case].cause in lines[0] if CASES[case].cause else lines == []


def test_with_another_back_end_the_log_says_why_there_are_no_trees():
    assert results("B200")["dense"]["lines"] == [
        f"draftd: {feature} are off, because of the attention back end FlashInferBackend"
        for feature in ("trees", "uneven lengths")
    ]


@every_gpu
def test_even_lengths_keep_the_usual_graphs_and_add_few(gpu):
    graphs, usual = (results(gpu)["mla"][key] for key in ("graphs", "usual_graphs"))
    assert [graph for graph in graphs if graph[1] == 1] == usual
    assert len(usual) < len(graphs) < 3.3 * len(usual)


@every_gpu
@pytest.mark.parametrize("case", [name for name, case in CASES.items() if case.with_layers])
def test_only_an_engine_that_gets_trees_has_the_widest_drafts(gpu, case):
    result = results(gpu)[case]
    falls_back_to_triton = (gpu, case) == ("B200", "sinks")  # The plan cannot foresee that.
    assert (result["places"] == 63) == ("TREES" in result["features"] and not falls_back_to_triton)


def test_a_hybrid_model_gets_few_places():
    alone, beside = results("H100")["hybrid"], results("H100")["hybrid_beside_a_head"]
    assert (alone["places"], beside["places"]) == (2, 1)


@pytest.mark.parametrize("case", [name for name in CASES if name.startswith(("off_", "shadow_"))])
def test_off_and_shadow_have_no_places(case):
    assert results("H100")[case]["places"] == 0


@pytest.mark.parametrize("case", ["pipeline_parallel", "data_parallel_experts"])
def test_steps_that_cannot_be_cut_get_fewer_places_as_the_batch_grows(case):
    ceilings = results("H100")[case]["ceilings"]
    assert ceilings[1] > ceilings[128] > ceilings[256] == 0


def test_an_operators_ceilings_hold_beside_a_head():
    result = results("H100")["capped_beside_a_head"]
    assert (result["places"], [result["ceilings"][n] for n in (1, 8, 9, 99)]) == (5, [5, 5, 2, 2])


def test_what_the_operator_has_set_stands():
    own, flags = results("H100")["own_options"], results("H100")["flags"]
    assert (own["width"], own["graph_tokens"], flags["width"]) == (5, 96, 6)


def test_an_engine_that_refuses_draftd_keeps_its_head():
    assert results("H100")["beside_a_sampling_head"]["method"] == "mtp"
    assert results("H100")["watermark"]["method"] is None
