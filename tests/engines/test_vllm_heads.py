"""draftd beside a head, in whole vLLM on the CPU."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from conftest import MODEL
from heads import METHODS
from small_model import PATTERN, allowed_by_pattern
from vllm_server import ACCEPTED, ENVIRONMENT, SmallEngine, vllm
from whole_engine import remembering


@pytest.mark.parametrize("method", METHODS)
def test_after_a_side_branch_a_head_drafts_what_it_would_alone(daemon, tmp_path, method):
    command = sys.executable, Path(__file__).with_name("heads.py"), method, tmp_path, daemon.address
    result = subprocess.run(command, env=os.environ | ENVIRONMENT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.fixture(scope="module")
def plain():
    with vllm(None) as server:
        yield remembering(server)


@pytest.fixture(scope="module")
def random_head(tmp_path_factory):
    # These import Triton, which test_vllm_tree_batch.py must first have told to interpret.
    from draftd.tools.eagle import Eagle
    from draftd.tools.tree_model import load

    torch.manual_seed(0)
    Eagle(load(MODEL)).save(folder := tmp_path_factory.mktemp("head"))
    return {"model": str(folder), "num_speculative_tokens": 2}


def tokens_per_step(server, plain):
    assert server.chats(range(2)) == [plain(0), plain(1)]
    return 1 + server.metric(ACCEPTED) / server.metric("vllm:spec_decode_num_drafts_total")


@pytest.fixture(scope="module")
def head_alone(plain, random_head):
    with vllm({"method": "eagle", **random_head}) as server:
        return tokens_per_step(server, plain)


@pytest.mark.parametrize(("worker", "lengths"), [("Worker", "auto"), ("AsyncWorker", "fixed")])
def test_whole_engine_beside_a_head_gains_on_the_head_alone(
    plain, daemon, random_head, head_alone, worker, lengths
):
    speculation = {"method": "draftd_eagle", **random_head}
    with vllm(speculation, daemon, worker, DRAFTD_LENGTHS=lengths) as server:
        assert tokens_per_step(server, plain) > head_alone + 1
        daemon.kill()
        assert server.chat(max_tokens=20) == plain(max_tokens=20)


def test_whole_engine_beside_a_head_has_trees_on_three_ranks(plain, daemon, random_head):
    speculation = {"method": "draftd_eagle", "use_local_argmax_reduction": True, **random_head}
    with vllm(speculation, daemon, "TreeWorker", ranks=3, DRAFTD_SHAPE="tree") as server:
        assert "verified as trees" in server.log
        assert tokens_per_step(server, plain) > 2


def beside_itself(small):
    """As a draft model, it is always right."""
    return {
        "method": "draftd_draft_model",
        "model": small.model.folder,
        "num_speculative_tokens": 3,
    }


@pytest.mark.parametrize("mode", ["on", "shadow"])
def test_whole_engine_keeps_a_heads_drafts_when_it_has_none_of_the_daemons(daemon, tmp_path, mode):
    small = SmallEngine(tmp_path)
    with small.serve(beside_itself(small), daemon, "AsyncWorker", DRAFTD_MODE=mode) as server:
        if mode == "on":
            daemon.kill()
        assert small.answer(server) == small.expected
        assert server.metric(ACCEPTED) > small.COUNT / 2


def test_whole_engine_beside_a_head_keeps_to_a_grammar(daemon, tmp_path):
    small = SmallEngine(tmp_path)
    with small.serve(
        beside_itself(small), daemon, "AsyncTreeWorker", DRAFTD_SHAPE="tree"
    ) as server:
        output = server.complete(small.PROMPT, 24, structured_outputs={"regex": PATTERN})
        assert output == small.model.greedy(small.PROMPT, 24, allowed_by_pattern)
        assert server.metric(ACCEPTED) > 5
