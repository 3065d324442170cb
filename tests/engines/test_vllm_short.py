"""One short generation with trees in vLLM's own server. test_vllm.py has the long ones."""

from vllm_server import SIDE_BRANCHES, SmallEngine


def test_whole_engine_verifies_trees_and_gives_the_models_own_text(daemon, tmp_path):
    small = SmallEngine(tmp_path)
    speculation = {"method": "draftd", "num_speculative_tokens": 16}
    settings = {"DRAFTD_SHAPE": "tree", "DRAFTD_DRAFT_COST": "1e-6"}
    with small.serve(speculation, daemon, "AsyncTreeWorker", **settings) as server:
        assert "verified as trees" in server.log
        assert "share a step's tokens" in server.log
        assert small.answer(server) == small.expected
        assert server.metric(SIDE_BRANCHES) > 0
