"""vLLM's own server generates with a real model on the CPU, through a real daemon."""

import json
import random
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from conftest import eventually
from engine_server import approximately, edited, model_folder
from planted import CAUSES, convolution
from small_model import PATTERN, allowed_by_pattern
from vllm_server import ACCEPTED, SIDE_BRANCHES, SmallEngine, vllm
from whole_engine import GATEWAY, WholeEngine, remembering, steps_for_schemas


@pytest.fixture(scope="module")
def plain():
    with vllm(None) as server:
        yield remembering(server)


class TestInVllm(WholeEngine):
    preemptions = "vllm:num_preemptions_total"
    cached_tokens = "vllm:prefix_cache_hits_total"

    def settings(self, **settings):
        return {"vllm_xargs": settings}

    @pytest.fixture(
        scope="class",
        params=[
            ("Worker", "auto", "a length of its own"),
            ("AsyncWorker", "auto", "get one length"),
            ("AdaptiveWorker", "auto", "share a step's tokens"),
            ("AsyncWorker", "fixed", ""),
        ],
        ids=["whole_engine", "whole_engine_async", "whole_engine_adaptive", "whole_engine_fixed"],
    )
    @staticmethod
    def server(request, shared_daemon):
        worker, lengths, manner = request.param
        shared_daemon.start()
        with vllm(
            {"method": "draftd"}, shared_daemon, worker, DRAFTD_LENGTHS=lengths, **GATEWAY
        ) as server:
            assert manner in server.log
            yield server

    def test_a_prediction_becomes_a_hint(self, server, plain):
        question = {"messages": [{"role": "user", "content": "Why is the sea salty?"}]}
        expected, gains = plain(max_tokens=24, **question), []
        for text in "", expected[0][0]:
            before = server.metric(ACCEPTED)
            prediction = {"type": "content", "content": [{"type": "text", "text": text}]}
            assert server.chat(max_tokens=24, prediction=prediction, **question) == expected
            gains.append(server.metric(ACCEPTED) - before)
        assert gains[1] > gains[0] + 10

    def test_a_seed_gives_the_text_that_it_does_without_drafts(self, server, plain):
        sampled, before = {"temperature": 0.9, "seed": 3, "max_tokens": 30}, server.metric(ACCEPTED)
        assert server.chat(2, **sampled) == plain(2, **sampled)
        assert server.metric(ACCEPTED) > before

    def test_the_log_says_what_draftd_gives(self, server):
        eventually(lambda: server.chat(max_tokens=8) and " ms per step, over " in server.log)


STORY = {"messages": [{"role": "user", "content": "Tell me about the sea."}], "max_tokens": 64}


class TestTreesInVllm(WholeEngine):
    preemptions, cached_tokens = TestInVllm.preemptions, TestInVllm.cached_tokens
    settings = TestInVllm.settings

    @pytest.fixture(
        scope="class",
        params=[("TreeWorker", "fixed"), ("AsyncTreeWorker", "auto")],
        ids=["whole_engine_trees", "whole_engine_async_trees"],
    )
    @staticmethod
    def server(request, shared_daemon):
        worker, lengths = request.param
        shared_daemon.start()
        speculation = {"method": "draftd", "num_speculative_tokens": 16}
        settings = {"DRAFTD_SHAPE": "tree", "DRAFTD_LENGTHS": lengths, "DRAFTD_DRAFT_COST": "1e-6"}
        with vllm(speculation, shared_daemon, worker, **settings | GATEWAY) as server:
            assert "verified as trees" in server.log
            yield server

    def test_tokens_that_only_forecasts_proposed_are_accepted(self, server, plain, shared_daemon):
        before = shared_daemon.metric("forecast_tokens_total", fate="accepted")
        assert server.chat(**STORY) == plain(**STORY)
        eventually(lambda: shared_daemon.metric("forecast_tokens_total", fate="accepted") > before)

    def test_blocks_that_side_branches_wrote_serve_a_later_request(self, server, plain):
        before = server.metric(SIDE_BRANCHES)
        assert server.chat(**STORY) == plain(**STORY)
        ((answer, _),) = plain(**STORY)
        assert server.metric(SIDE_BRANCHES) > before
        turns = [{"role": "assistant", "content": answer}, {"role": "user", "content": "Why?"}]
        later = {"messages": STORY["messages"] + turns, "max_tokens": 8}
        hits = server.metric(self.cached_tokens)
        scored = server.scored(**later)
        # The first prompt is under 40 tokens.
        assert server.metric(self.cached_tokens) - hits >= 96
        assert scored == approximately(plain.server.scored(**later))

    def test_a_request_that_needs_chains_gets_them_beside_one_with_trees(self, server, plain):
        fields = {"repetition_penalty": 1.05, "max_tokens": 30}
        with ThreadPoolExecutor() as pool:
            chained = pool.submit(server.chat, 0, routed_experts_prompt_start=1, **fields)
            assert server.chat(3, **fields) == plain(3, **fields)
        assert chained.result() == plain(0, **fields)
        assert server.log.count("trees for requests with routed_experts_prompt_start") == 1


def test_whole_engine_with_three_ranks_verifies_trees(plain, daemon):
    settings = {"DRAFTD_SHAPE": "tree", "DRAFTD_LENGTHS": "fixed"}
    with vllm({"method": "draftd"}, daemon, "TreeWorker", ranks=3, **settings) as server:
        assert server.chats(range(2)) == [plain(0), plain(1)]
        assert server.chat(**STORY) == plain(**STORY)
        assert server.metric(SIDE_BRANCHES) > 0


def test_whole_engine_forces_a_recorded_response_through_trees(daemon, tmp_path):
    """It is how the benchmark works, so the model has random weights here too."""
    shutil.copytree(
        model_folder(), tmp_path / "model", ignore=shutil.ignore_patterns("*.safetensors")
    )
    config = json.loads((tmp_path / "model/config.json").read_text())
    config |= {"num_hidden_layers": 2, "architectures": ["Qwen3ForCausalLM"], "head_dim": 64}
    (tmp_path / "model/config.json").write_text(json.dumps(config | {"model_type": "qwen3"}))
    chance = random.Random(1)
    prompt, response = (chance.choices(range(100, 103), k=count) for count in (40, 60))
    flags = "--load-format=dummy", "--enable-trace-replay", "--enable-scale-out"
    settings = {"DRAFTD_SHAPE": "tree", "DRAFTD_LENGTHS": "fixed", "model": tmp_path / "model"}
    with vllm({"method": "draftd"}, daemon, "TreeWorker", *flags, **settings) as server:
        sampling = {"trace_decode_token_ids": response, "max_tokens": 60, "temperature": 0}
        body = {"token_ids": prompt, "sampling_params": sampling}
        reply = server.http.post("/inference/v1/generate", json=body)
        assert reply.is_success, reply.text
        assert reply.json()["choices"][0]["token_ids"] == response
        assert server.metric(SIDE_BRANCHES) > 5


@pytest.mark.parametrize(
    ("worker", "environment", "cause"),
    [
        ("Worker", {}, "the attention back end CPUAttentionBackend"),
        ("TreeWorker", {"VLLM_BATCH_INVARIANT": "1"}, "batch invariance"),
    ],
)
def test_whole_engine_says_why_it_keeps_to_chains(plain, daemon, worker, environment, cause):
    with vllm({"method": "draftd"}, daemon, worker, DRAFTD_SHAPE="tree", **environment) as server:
        assert server.log.count(f"trees are off, because of {cause}") == 1
        assert server.chat(max_tokens=20) == plain(max_tokens=20)


@pytest.mark.parametrize("fault", CAUSES, ids=lambda fault: fault.__name__)
def test_whole_engine_keeps_to_chains_when_its_proof_of_trees_fails(daemon, tmp_path, fault):
    small, settings = SmallEngine(tmp_path), {"DRAFTD_SHAPE": "tree", "DRAFTD_LENGTHS": "fixed"}
    with small.serve(
        {"method": "draftd"}, daemon, "TreeWorker", TEST_PLANTED=fault.__name__, **settings
    ) as server:
        assert server.log.count(f"trees are off, because {CAUSES[fault]}") == 1
        assert (small.answer(server) == small.expected) or fault is convolution
        assert server.metric(ACCEPTED) > server.metric(SIDE_BRANCHES) == 0


def test_whole_engine_takes_fewer_steps_when_the_daemon_has_the_schema(plain, daemon):
    steps = {}
    for grammar in "on", "off":
        with vllm({"method": "draftd"}, daemon, DRAFTD_GRAMMAR=grammar) as server:
            steps[grammar] = steps_for_schemas(server, plain, "vllm:iteration_tokens_total_count")
    print("steps with and without the schema:", steps)
    assert 0 < steps["on"] < 0.8 * steps["off"]


def verified_tokens(server):
    """Of those that the model ran on, since vLLM's own counts take a cut place for a draft."""
    return server.metric("test_forward_tokens_total")


@pytest.mark.parametrize("mode", ["off", "shadow", "dead"])
def test_whole_engine_verifies_nothing_when_it_has_no_drafts(plain, daemon, mode):
    settings = {"DRAFTD_MODE": "on" if mode == "dead" else mode}
    with vllm({"method": "draftd"}, daemon, "AsyncWorker", **settings) as server:
        if mode == "dead":
            daemon.kill()
        server.chat(max_tokens=1)
        before = verified_tokens(server), server.metric("vllm:prompt_tokens_total")
        assert server.chat(max_tokens=20, cache_salt="anew") == plain(max_tokens=20)
        prompt = server.metric("vllm:prompt_tokens_total") - before[1]
        assert verified_tokens(server) - before[0] <= prompt + 20
        assert (server.metric("draftd_client_shadow_steps_total") > 0) == (mode == "shadow")


@pytest.mark.parametrize("worker", ["Worker", "AsyncWorker", "AdaptiveWorker"])
def test_whole_engine_learns_that_drafts_do_not_pay(daemon, tmp_path, worker):
    small = SmallEngine(tmp_path)
    with small.serve(
        {"method": "draftd"}, daemon, worker, TEST_SECONDS_FOR_A_TOKEN="0.3"
    ) as server:
        counts = []
        for _ in range(3):
            before = verified_tokens(server)
            assert server.complete(small.PROMPT[:8], 40) == small.model.greedy(small.PROMPT[:8], 40)
            counts.append(verified_tokens(server) - before)
        assert counts[-1] < min(counts[0], 8 + 2 * 40)


@pytest.mark.parametrize("mode", ["on", "shadow"])
def test_whole_engine_in_two_stages_verifies_drafts_only_when_it_is_on(daemon, tmp_path, mode):
    small = SmallEngine(tmp_path)
    flags = "Worker", "--pipeline-parallel-size=2", "--distributed-executor-backend=mp"
    as_on_a_gpu = edited([r"(on CPU\s+)scheduler_config.async_scheduling = False", r"\1pass"])
    environment = as_on_a_gpu | {"DRAFTD_MODE": mode}
    with small.serve({"method": "draftd"}, daemon, *flags, **environment) as server:
        assert small.answer(server) == small.expected
        assert (server.metric("vllm:spec_decode_num_draft_tokens_total") > 0) == (mode == "on")
        output = server.complete(small.PROMPT, 24, structured_outputs={"regex": PATTERN})
        assert output == small.model.greedy(small.PROMPT, 24, allowed_by_pattern)


def test_whole_engine_with_three_ranks_has_one_client(plain, daemon):
    with vllm({"method": "draftd"}, daemon, ranks=3) as server:
        assert server.chats(range(2)) == [plain(0), plain(1)]
        assert server.metric(ACCEPTED) > 20
        assert len(daemon.json("inspect")["clients"]) == 1


def test_a_wrong_setting_stops_the_start(capsys):
    speculation = {"method": "draftd", "speculator_options": {"sever": "x"}}
    with pytest.raises(pytest.fail.Exception, match="did not start"), vllm(speculation):
        pass
    assert "draftd has no setting 'sever'" in capsys.readouterr().out
