"""That the benchmarks do the work they report. No time is held to any figure."""

from conftest import run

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


def test_the_kernels_benchmark_times_each_policy(sample):
    flags = "--device=cpu", "--context=500", "--batch=2", "--steps=3", "--corpus-tokens=9000"
    rows = [line.split() for line in run("bench_kernels", sample, *flags).stdout.splitlines()[1:]]
    assert [row[0] for row in rows] == ["ngram", "automaton", "blend", "index"]
    assert all(float(row[3]) > 0 for row in rows)
