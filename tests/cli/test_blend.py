import json
import shutil
import subprocess
import sys

import pytest
from conftest import BUILD, ROOT, run, started


def write_lines(path, *objects):
    path.write_text("".join(json.dumps(value) + "\n" for value in objects))
    return path


def test_blend_is_the_default_and_gives_probabilities(daemon):
    draft = daemon.json("draft", "--tokens", "1,2,3,1,2", "--max-draft", 4)
    assert (draft["tokens"], draft["parents"]) == ([3, 1, 2, 3], [-1, 0, 1, 2])
    assert 1 > draft["probabilities"][0] > draft["probabilities"][3] > 0
    assert daemon.json("draft", "--tokens", "1,2,3,1,2", "--draft-cost", 1)["tokens"] == []


def test_corpus_is_added_listed_drafted_from_and_dropped(daemon, sample, tmp_path):
    name = "../a b\x1b"
    documents = [{"tokens": [91, 92, 93]}, {"prompt": [1, 2], "response": [3, 4]}]
    added = daemon.json("corpus", "add", name, write_lines(tmp_path / "c.jsonl", *documents))
    assert daemon.json("draft", "--tokens", "91,92", "--corpus", name)["tokens"] == [93]
    assert daemon.json("draft", "--tokens", "3", "--corpus", name)["tokens"] == [4]
    assert daemon.json("draft", "--tokens", "1,2", "--corpus", name)["tokens"] == []
    for command in ["draft", "--tokens=3"], ["bench"], ["replay", sample, "--publish=never"]:
        assert 'there is no corpus "other"' in daemon.error(*command, "--corpus", "other")
    assert daemon.json("corpus", "list")["corpora"] == [added]
    assert r"../a b\x1b" in daemon.ctl("corpus", "list").stdout
    mismatch = daemon.error("draft", "--tokens", 1, "--corpus", name, "--tokenizer-id", "x")
    assert 'tokenizer "", not "x"' in mismatch

    daemon.json("corpus", "drop", name)
    assert "there is no corpus" in daemon.error("corpus", "drop", name)
    assert daemon.json("inspect")["used_bytes"] == 0


@pytest.mark.parametrize("character", ["\x1b", "\x85", "\x9b", "\u202e", "\u2028", "\u2066"])
def test_a_name_cannot_steer_a_terminal_or_a_log(daemon, tmp_path, character):
    name = f"é{character}"
    daemon.json("corpus", "add", name, write_lines(tmp_path / "c.jsonl", {"tokens": [1]}))
    shown = daemon.ctl("corpus", "list").stdout + daemon.ctl("corpus", "list", "--json").stdout
    shown += daemon.error("corpus", "drop", name + "x")
    shown += daemon.error("corpus", "add", "c", tmp_path / name)
    daemon.process.terminate()
    shown += daemon.later_log()
    assert character not in shown
    assert shown.count("é") == 4


@pytest.mark.parametrize(
    ("last", "cause"),
    [
        ({"text": "x"}, 'line 41: "tokens" is missing'),
        ({"tokens": [7, 9]}, "document 41: tokens[1]"),
    ],
)
def test_load_with_a_bad_line_adds_nothing(daemon, tmp_path, last, cause):
    path = write_lines(tmp_path / "c.jsonl", *[{"tokens": [1] * 5000}] * 40, last)
    assert cause in daemon.error("corpus", "add", "c", path, "--vocab-size", 8)
    assert daemon.json("corpus", "list")["corpora"] == []


def test_each_feature_adds_to_a_replay(daemon, sample):
    def replay(*flags):
        return daemon.json("replay", sample, *flags)

    exact, alone, shared = replay("--policy", "automaton"), replay(), replay("--corpus", "a")
    tree = replay("--corpus", "b", "--tree", "--max-draft", 16)
    assert exact["steps"] > alone["steps"] > shared["steps"] > tree["steps"]
    assert sum(tenth["drafted"] for tenth in tree["calibration"]) == tree["drafted"]
    assert replay("--corpus", "c")["digest"] == shared["digest"] != alone["digest"]
    assert replay("--corpus", "d", "--max-draft", 0)["drafted"] == 0
    sizes = daemon.json("corpus", "list")
    assert replay("--corpus", "d", "--publish", "never")["steps"] < shared["steps"]
    assert daemon.json("corpus", "list")["corpora"][-1]["tokens"] == sizes["corpora"][-1]["tokens"]

    thrifty = replay("--corpus", "e", "--draft-cost", 0.2)
    assert thrifty["speed_up"] > shared["tokens"] / (shared["steps"] + 0.2 * shared["drafted"])
    budgeted = replay("--token-budget", 2)
    assert 0 < budgeted["drafted"] <= 2 * budgeted["steps"]


def test_trainer_is_repeatable_and_the_daemon_uses_its_weights(daemon, sample, tmp_path):
    def train(name, seed):
        result = run("draftd-train", sample, "--out", tmp_path / name, "--seed", seed)
        assert result.returncode == 0, result.stderr
        return (tmp_path / name).read_bytes()

    assert train("a", 1) == train("b", 1) != train("c", 2)
    with started("--weights", tmp_path / "a") as trained:
        own = trained.json("replay", sample, "--corpus", "c")
    built_in = daemon.json("replay", sample, "--corpus", "c")
    assert own["digest"] != built_in["digest"]
    assert own["steps"] < 1.02 * built_in["steps"]
    assert "not a draftd weights file" in run("draftd", "--weights", sample).stderr


def test_quality_benchmark_prints_its_tables(sample, tmp_path):
    shutil.copy(sample, tmp_path)
    command = [sys.executable, ROOT / "bench/quality", tmp_path, "--bin", BUILD / "bin"]
    lines = subprocess.check_output([*command, "--no-arctic"], text=True).splitlines()
    rows = [line.strip("| ").split(" | ") for line in lines]
    exact, blend = (
        next(r for r in rows if r[0] == name) for name in ("Longest, leftmost", "blend")
    )
    assert float(blend[-1]) > float(exact[-1]) > 1
