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
    result, expected = results(gpu)[case], CASES[case].features
    assert "error" not in result
    on_hopper_alone = set() if gpu == "H100" else {"TREES", "UNEVEN"}
    assert SHAPING.intersection(result["features"]) == expected - on_hopper_alone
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


@pytest.mark.parametrize("gpu", ["A100", "B200"])
def test_off_hopper_the_log_says_why_there_are_no_trees(gpu):
    assert results(gpu)["dense"]["lines"] == [
        "draftd: uneven lengths and trees are off, because of a device other than a Hopper GPU"
    ]


def test_what_the_operator_has_set_stands():
    own, flags = results("H100")["own_options"], results("H100")["flags"]
    assert (own["width"], own["graph_tokens"], flags["width"]) == (5, 96, 6)


def test_an_engine_that_refuses_draftd_keeps_its_head():
    assert results("H100")["beside_a_sampling_head"]["method"] == "mtp"
    assert results("H100")["watermark"]["method"] is None
