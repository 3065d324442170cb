"""That `draftctl bench` does the work it reports. No time is held to any figure."""

SMALL = "bench", "--batch", 3, "--context", 500, "--steps", 10


def test_reports_steps_echoes_and_the_split_and_leaves_nothing(daemon, sample):
    report = daemon.json(*SMALL, sample, "--clients", 2, "--max-draft", 2, "--disturb")
    assert 1 < report["tokens_per_draft"] <= 2
    for kind in report["step_us"], report["echo_us"], report["disturbed"]["step_us"]:
        assert 0 < kind["p50"] <= kind["p99"]
    assert list(report["split_us"]) == ["queue", "host", "copies", "kernels"]
    assert min(report["split_us"]["host"], report["split_us"]["kernels"]) > 0
    assert min(report["disturbed"]["prompts"], report["disturbed"]["loads"]) > 0
    assert daemon.json("inspect")["used_bytes"] == 0


def test_needs_no_trace_and_names_what_the_daemon_refuses(daemon):
    assert daemon.json(*SMALL, "--policy", "ngram", "--pause-us", 100)["tokens_per_draft"] > 0
    assert "tree needs the blend" in daemon.error(*SMALL, "--policy", "ngram", "--tree")
