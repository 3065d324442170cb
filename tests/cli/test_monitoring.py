"""Metrics and logs, from real daemons."""

import json
import re
import signal

import pytest
from conftest import LOOP, ROOT, eventually, run, started

from draftd import Drafter, Recovery

FLAGS = "--metrics-listen", "127.0.0.1:0", "--max-corpus-bytes", "32KiB"


@pytest.fixture
def daemon():
    with started(*FLAGS) as running:
        yield running


@pytest.mark.parametrize("flags", [["--policy", "ngram"], ["--policy", "blend", "--tree"]])
def test_tokens_by_position_are_those_that_a_replay_counts(daemon, sample, flags):
    replay = daemon.json("replay", sample, "--concurrency", 4, *flags)
    # A step is counted after its reply.
    eventually(lambda: daemon.metric("step_seconds_count") == daemon.json("inspect")["steps"])
    assert daemon.metric("drafts_total") == replay["steps"]
    assert daemon.metric("drafted_tokens_total", policy=flags[1]) == replay["drafted"]
    for depth, counts in enumerate(replay["positions"]):
        assert daemon.metric("accepted_tokens_total", position=str(depth + 1)) == counts["accepted"]
    assert daemon.metric("batch_rows_sum") >= replay["steps"]
    assert 0 < daemon.metric("queue_seconds_sum") < daemon.metric("step_seconds_sum")


def test_memory_evictions_and_refusals_are_counted_under_no_name_of_a_caller(daemon, sample):
    daemon.json("replay", sample, "--corpus", "secret", "--tenant", "secret")
    daemon.error("corpus", "drop", "secret")
    daemon.error("draft", "--tokens", "9", "--vocab-size", 5)
    assert daemon.metric("evicted_tokens_total", cause="bound") > 0
    assert daemon.metric("refusals_total", what="call", code="NOT_FOUND") == 1
    eventually(lambda: daemon.metric("refusals_total", what="opens", code="INVALID_ARGUMENT") == 1)
    used = daemon.json("inspect")["used_bytes"]
    eventually(lambda: daemon.metric("memory_bytes", use="corpora") == used)
    assert (daemon.metric("corpora"), daemon.metric("serving")) == (1, 1)
    assert "secret" not in str(daemon.scrape())


def test_every_token_that_a_corpus_loses_is_logged(daemon, sample):
    for _ in range(2):
        daemon.json("replay", sample, "--corpus", "c")
    counted = daemon.metric("evicted_tokens_total")
    daemon.process.terminate()
    lines = re.findall(r'corpus "c" lost (\d+) tokens: .*-corpus-bytes', daemon.later_log())
    assert sum(map(int, lines)) == counted > 0


def test_requests_that_wait_for_their_turn_to_open_are_no_refusals(daemon):
    with Drafter(daemon.address, deadline=60, recovery=Recovery(open_tokens_per_step=1)) as drafter:
        assert drafter.wait_ready(60)
        for id in 1, 2:
            drafter.open(id, LOOP)
        for drafted in [True, False], [True, True]:
            assert (drafter.submit([1, 2]).result().counts > 0).tolist() == drafted
    assert daemon.metric("refusals_total") == 0


def test_the_dashboard_the_alerts_and_the_docs_name_only_real_metrics(daemon):
    daemon.error("corpus", "drop", "c")
    real = {sample.name for sample in daemon.scrape() if sample.name.startswith("draftd_")}
    for path in (ROOT / "deploy/monitoring").iterdir():
        assert set(re.findall(r"draftd_\w+", path.read_text())) <= real
    docs = (ROOT / "docs/monitoring.md").read_text()
    for name in real:
        assert f"`{re.sub('^draftd_|_(bucket|count|sum)$', '', name)}`" in docs


def test_a_metrics_address_that_is_taken_or_has_no_host_stops_start_up(daemon):
    taken = re.search("http://(.*)/metrics", daemon.log)[1]
    assert "cannot serve metrics" in run("draftd", "--metrics-listen", taken).stderr
    assert "HOST:PORT" in run("draftd", "--metrics-listen", "9433").stderr


def test_json_logs_keep_a_callers_text_as_text_and_errors_are_limited():
    name = 'a"\n{"level":"é'
    with started("--log-format", "json") as daemon:
        for _ in range(30):
            daemon.error("corpus", "drop", name)
        daemon.process.send_signal(signal.SIGTERM)
        lines = [json.loads(line) for line in (daemon.log + daemon.later_log()).splitlines()]
    assert {tuple(line) for line in lines} == {("time", "level", "message")}
    warnings = [line["message"] for line in lines if line["level"] == "warning"]
    assert warnings[0] == r'a call failed: there is no corpus "a\"\n{\"level\":\"é"'
    assert len(warnings) < 30
