"""SGLang's own server generates with a real model on the CPU, through a real daemon."""

import sys
from pathlib import Path

import pytest
from conftest import eventually, started
from engine_server import model_folder, renamed, serving
from published import take_published
from whole_engine import GATEWAY, WholeEngine, remembering, steps_for_schemas

from draftd import Connection

ENVIRONMENT = {
    "CUDA_VISIBLE_DEVICES": "",
    "DRAFTD_DEADLINE_MS": "5000",
    "SGLANG_USE_CPU_ENGINE": "1",
    "TRITON_INTERPRET": "1",
}


def sglang(daemon, *flags, **environment):
    command = [
        sys.executable,
        Path(__file__).with_name("sglang_cpu.py"),
        f"--model-path={model_folder()}",
        "--device=cpu",
        "--dtype=float32",
        "--attention-backend=torch_native",
        "--constrained-json-disable-any-whitespace",
        "--enable-metrics",
        "--skip-server-warmup",
        "--context-length=256",
        "--max-running-requests=4",
        "--chunked-prefill-size=64",
        "--max-total-tokens=300",
        "--schedule-conservativeness=0.01",
        *flags,
    ]
    if daemon:
        command.append("--speculative-algorithm=DRAFTD")
        environment["DRAFTD_SERVER"] = daemon.address
    return serving(command, ENVIRONMENT | environment)


@pytest.fixture(scope="module")
def plain():
    with sglang(None) as server:
        yield remembering(server)


class TestInSglang(WholeEngine):
    preemptions = "sglang:num_retracted_requests_total"
    cached_tokens = "sglang:cached_tokens_total"

    def settings(self, **settings):
        return {"custom_params": settings}

    @pytest.fixture(
        scope="class",
        params=[[], ["--speculative-ngram-max-bfs-breadth=1", "--disable-overlap-schedule"]],
        ids=["whole_engine_trees_and_overlap", "whole_engine_chains"],
    )
    @staticmethod
    def server(request, shared_daemon):
        shared_daemon.start()
        with sglang(shared_daemon, *request.param, **GATEWAY) as server:
            yield server

    def test_tokens_that_only_forecasts_proposed_are_accepted(self, server, plain, shared_daemon):
        story = {"messages": [{"role": "user", "content": "Tell me about the sea."}]}
        before = shared_daemon.metric("forecast_tokens_total", fate="accepted")
        assert server.chat(max_tokens=100, **story) == plain(max_tokens=100, **story)
        eventually(lambda: shared_daemon.metric("forecast_tokens_total", fate="accepted") > before)

    def test_a_request_with_an_extra_key_publishes_nothing(self, server, shared_daemon):
        server.chat(max_tokens=8, extra_key="mine", **self.settings(draftd_corpus="keyed"))
        assert take_published(shared_daemon, "keyed") == []


def test_whole_engine_keeps_its_users_to_one_corpus_and_their_hints_to_its_context():
    names = {"DRAFTD_TENANT": "globex", "DRAFTD_CORPUS": "main"}
    with started("--max-request-tokens=256") as daemon, sglang(daemon, **names) as server:
        for settings in {"draftd_tenant": "acme"}, {"draftd_corpus": "other"}:
            server.chat(max_tokens=4, custom_params=settings)
        assert take_published(daemon, "main", "globex") == []
        assert list(map(Connection(daemon.address).corpora, ["acme", "globex"])) == [[], []]
        assert server.log.count("DRAFTD_REQUEST_CORPUS=allow") == 1
        server.chat(max_tokens=4, custom_params={"draftd_hint": [5] * 10_000})
        assert list(map(len, take_published(daemon, "main", "globex"))) == [4]


@pytest.mark.parametrize("mode", ["off", "shadow"])
def test_whole_engine_gets_no_drafts_unless_the_mode_is_on(plain, daemon, mode):
    with sglang(daemon, DRAFTD_MODE=mode) as server:
        assert server.chat(max_tokens=20) == plain(max_tokens=20)
        assert server.metric("sglang:spec_verify_calls_total") == 19
        if mode == "shadow":
            eventually(lambda: server.metric("draftd_client_shadow_steps_total") > 0)
        else:
            assert daemon.json("inspect")["steps"] == 0


def test_whole_engine_takes_fewer_steps_when_the_daemon_has_the_schema(plain, daemon):
    steps = {}
    for grammar in "on", "off":
        with sglang(daemon, DRAFTD_GRAMMAR=grammar) as server:
            steps[grammar] = steps_for_schemas(server, plain, "sglang:spec_verify_calls_total")
    print("steps with and without the schema:", steps)
    assert 0 < steps["on"] < 0.8 * steps["off"]


def test_whole_engine_with_three_ranks_has_one_client(plain, daemon):
    with sglang(daemon, "--tp-size=3", SGLANG_CPU_OMP_THREADS_BIND="0|0|0") as server:
        assert server.chats(range(2)) == [plain(0), plain(1)]
        eventually(lambda: server.metric("draftd_client_accepted_tokens_total") > 20)
        assert len(daemon.json("inspect")["clients"]) == 1


def test_whole_engine_does_not_speculate_if_a_name_that_drafts_need_has_changed(plain, daemon):
    with sglang(daemon, **renamed("insert_prompt_tails")) as server:
        assert server.log.count("draftd: drafts are off, because sglang") == 1
        assert server.chat(max_tokens=8) == plain(max_tokens=8)
        assert server.metric("sglang:spec_verify_calls_total") == 0


def test_lora_and_a_watermark_are_allowed_as_they_are_with_ngram():
    """Only SGLang's checks of its flags, since both need a GPU."""
    import sglang_cpu  # noqa: F401  It must come before SGLang.
    from sglang.srt.arg_groups import lora_hook, validation_hook
    from sglang.srt.plugins import load_plugins
    from sglang.srt.server_args import ServerArgs

    load_plugins()
    flags = {
        "model_path": model_folder(),
        "speculative_algorithm": "DRAFTD",
        "enable_watermark": True,
    }
    validation_hook.check_watermark_server_args(ServerArgs(device="cuda", **flags))
    lora_hook.check_lora_speculative_compatibility(ServerArgs(device="cuda", **flags))
    with pytest.raises(ValueError, match="requires --device cuda"):
        validation_hook.check_watermark_server_args(ServerArgs(device="cpu", **flags))
