import json
import os
import pty
import subprocess
import sys

import pytest
from conftest import BUILD, ROOT, run

LOOP = "11,12,13,14,15,16,11,12"


def longest_leftmost(history, max_ngram, max_draft):
    text = "".join(map(chr, history))
    draft = []
    for n in range(1, min(max_ngram, len(text)) + 1):
        found = text.find(text[-n:], 0, len(text) - 1)
        if found < 0:
            break
        draft = history[found + n : found + n + max_draft]
    return draft


def count_by_brute_force(path, max_ngram):
    counts = {"requests": 0, "tokens": 0, "steps": 0, "drafted": 0}
    for line in path.read_text().splitlines():
        request = json.loads(line)
        prompt, response = request["prompt"], request["response"]
        counts["requests"] += 1
        counts["tokens"] += len(response) - 1
        done = 1
        while done < len(response):
            draft = longest_leftmost(prompt + response[:done], max_ngram, 8)
            done += 1 + max(
                n for n in range(len(draft) + 1) if draft[:n] == response[done : done + n]
            )
            counts["steps"] += 1
            counts["drafted"] += len(draft)
    return counts


@pytest.mark.parametrize(
    ("flags", "tokens"),
    [
        ([], [13, 14, 15]),
        (["--stop", "14"], [13]),
        (["--ban", "15,99"], [13, 14]),
        (["--tokens-left", 2], [13]),
        (["--provisional", "13"], [14, 15]),
        (["--hint", "11,12,77"], [77]),
        (["--min-ngram", 3], []),
    ],
)
@pytest.mark.parametrize("policy", ["ngram", "automaton"])
def test_draft_options(daemon, policy, flags, tokens):
    draft = daemon.json("draft", "--tokens", LOOP, "--policy", policy, "--max-draft", 3, *flags)
    assert draft["tokens"] == tokens


def test_draft_with_prompt_and_output_apart(daemon):
    flags = ["--policy", "ngram", "--split-prompt", "--output-length", 2]
    draft = daemon.json("draft", "--tokens", "3,8,2,3,9,2,3", *flags)
    assert (draft["tokens"], draft["match_length"], draft["source"]) == ([9], 2, "prompt")


def test_draft_waits_for_a_long_prompt_and_leaves_nothing_behind(daemon, tmp_path):
    path = tmp_path / "tokens"
    path.write_text("\r\n".join(map(str, [*range(200_000), 7, 8])), encoding="utf-8-sig")
    assert daemon.json("draft", "--tokens-file", path, "--max-draft", 2)["tokens"] == [9, 10]
    totals = daemon.json("inspect")
    assert (totals["used_bytes"], totals["clients"], totals["drafted_tokens"]) == (0, [], 2)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["draft"], "--tokens"),
        (["draft", "--tokens", "1,two"], '--tokens: item 2, "two"'),
        (["draft", "--tokens", "1,100", "--vocab-size", 100], "tokens[1] is outside"),
        (["draft", "--tokens", "1", "--max-draft", 1000], "max_draft is 1000"),
        (["draft", "--tokens", "1", "--min-ngram", 5, "--max-ngram", 3], "5 is above max_ngram 3"),
        (["draft", "--tokens", "1", "--policy", "best"], "--policy"),
        (["draft", "--tokens-file", "/no/such/file"], "No such file"),
        (["replay", "x", "--concurrency", 0], "--concurrency"),
        (["inspect", "nobody\x1b[2J"], r'client "nobody\x1b[2J" holds no lease'),
    ],
)
def test_errors_name_their_cause(daemon, arguments, cause):
    assert cause in daemon.error(*arguments)


def test_missing_daemon_is_named(tmp_path):
    result = run("draftctl", "--server", f"unix:{tmp_path}/none", "health")
    assert result.returncode == 1
    assert f"no answer from a daemon at unix:{tmp_path}/none" in result.stderr


@pytest.mark.parametrize("concurrency", [1, 64])
@pytest.mark.parametrize(("policy", "max_ngram"), [("ngram", 3), ("automaton", 0)])
def test_replay_counts_as_brute_force_does(daemon, sample, policy, max_ngram, concurrency):
    flags = ["--policy", policy, "--max-ngram", max_ngram, "--concurrency", concurrency]
    result = daemon.json("replay", sample, *flags)
    expected = count_by_brute_force(sample, max_ngram or sys.maxsize)
    assert {key: result[key] for key in expected} == expected
    assert result["tokens_per_step"] == expected["tokens"] / expected["steps"]


def test_replay_names_the_line_that_the_daemon_refused(daemon, tmp_path):
    path = tmp_path / "trace.jsonl"
    path.write_text('{"prompt": [1], "response": [2]}\n\n{"prompt": [1], "response": [2, 50]}\n')
    assert "line 3: tokens[0] is outside" in daemon.error("replay", path, "--vocab-size", 10)
    assert daemon.json("inspect")["requests"] == 0


def test_replay_shows_progress_on_a_terminal_only(daemon, sample):
    assert daemon.ctl("replay", sample).stderr == ""
    controller, terminal = pty.openpty()
    command = [BUILD / "bin/draftctl", "--server", daemon.address, "replay", sample]
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=terminal, check=True)
    assert b"of 60 requests" in os.read(controller, 4096)
    os.close(controller)
    os.close(terminal)


def test_sample_is_what_its_generator_makes(sample):
    made = subprocess.check_output([sys.executable, ROOT / "tools/sample/make_sample.py"])
    assert made == sample.read_bytes()
