"""A vLLM whose source has really changed starts, says what is off, and gives the same text.

test_vllm_names.py changes every name. Here is one for each set of features that can turn off."""

import re

import pytest
from conftest import eventually
from engine_server import edited, free_port, renamed
from vllm_server import ACCEPTED, SmallEngine

VERIFY_REORDERED = edited(
    [r"(Cache \| None,\s+)(draft_sampled: \S+)(\s+)(pos: \S+)(\s+cu_num)", r"\1\4\3\2\5"],
    [r"(draft_sampled\[lo:hi\],)(\s+)(pos\[lo:hi\],)", r"\3\2\1"],
)
# Every name is still there, but the object takes no new method, so the adapter meets an exception.
TIMING_SEALED = edited(
    [
        r"(    def __init__\(self\):\s+self._collecting = False)",
        r'    __slots__ = "_collecting", "_step", "_batch", "_timed"\n\1',
    ]
)
OF_THE_WORKER = (
    "lengths by cost, uneven lengths, seeds that give their usual text, trees, forecasts and masks"
    " only for verified tokens are"
)
CHANGES = {
    "registry": (renamed("register_speculative_method"), "drafts are"),
    "speculator": (renamed("on_requests_finished"), "drafts are"),
    "arguments": (renamed("create_engine_config"), OF_THE_WORKER),
    "worker": (renamed("_make_model_runner"), OF_THE_WORKER),
    "timing": (renamed("forward_start"), "lengths by cost and uneven lengths are"),
    "exception": (TIMING_SEALED, "lengths by cost are"),
    "masks": (renamed("get_grammar_bitmask"), "masks only for verified tokens are"),
    "attention": (renamed("prepare_dummy_attn"), "trees are"),
    "verify": (VERIFY_REORDERED, "seeds that give their usual text and trees are"),
    "node_masks": (renamed("_fill_bitmasks"), "trees for structured output are"),
    "predictions": (renamed("process_inputs"), "hints from predictions are"),
    "salts": (renamed("cache_salt"), "additions to corpora are"),
}


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return SmallEngine(tmp_path_factory.mktemp("model"))


@pytest.mark.parametrize("change", CHANGES)
def test_whole_engine_goes_on_without_what_has_changed(daemon, small, change):
    edits, features = CHANGES[change]
    environment = edits | {"DRAFTD_CORPUS": "c", "DRAFTD_SHAPE": "tree"}
    if "lengths" not in features:  # Otherwise the log would say that a CPU has no uneven ones.
        environment["DRAFTD_LENGTHS"] = "fixed"
    with small.serve({"method": "draftd"}, daemon, "TreeWorker", **environment) as server:
        assert re.findall(r"draftd: (.*) off, because (?:vllm|of this) ", server.log) == [features]
        assert ("verified as trees" in server.log) == (
            not re.search("trees( are|,)|^drafts are", features)
        )
        assert small.answer(server) == small.expected
        assert (server.metric(ACCEPTED) > 0) == (features != "drafts are")
        eventually(lambda: daemon.requests() == 0)
    published = any(corpus["tokens"] for corpus in daemon.json("corpus", "list")["corpora"])
    assert published == (features != "drafts are" and change != "salts")


def test_whole_engine_on_one_node_needs_no_name_that_is_for_several(daemon, small):
    with small.serve(
        {"method": "draftd"}, daemon, "Worker", **renamed("get_world_group")
    ) as server:
        assert "because vllm" not in server.log
        assert "drafts are cut to what pays" in server.log
        assert small.answer(server) == small.expected


def test_whole_engine_goes_on_with_a_daemon_that_it_cannot_even_call(small):
    environment = {"DRAFTD_SERVER": "localhost:1", "DRAFTD_TLS_CA": "/no/such/file"}
    with small.serve({"method": "draftd"}, None, "Worker", **environment) as server:
        assert server.log.count("draftd: drafts are off, because of this") == 1
        assert small.answer(server) == small.expected


@pytest.mark.parametrize(("first", "second"), [("on", "off"), ("shadow", "on")])
def test_whole_engine_on_two_nodes_takes_the_first_ones_mode(daemon, small, first, second):
    both = "--nnodes=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}"

    def node(mode, *flags):
        settings = {"ranks": 2, "DRAFTD_MODE": mode, "VLLM_HOST_IP": "127.0.0.1"}
        return small.serve({"method": "draftd"}, daemon, "Worker", *both, *flags, **settings)

    with node(second, "--node-rank=1", "--headless") as other, node(first) as server:
        assert small.answer(server) == small.expected
        assert (server.metric(ACCEPTED) > 0) == (first == "on")
        assert other.log.count("this node's settings differ") == 1
