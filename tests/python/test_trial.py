"""The trial's figures are those of replays, and its advice follows from them."""

import json
import os
import random
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import BUILD
from conftest import run as run_program
from test_tools import run

from draftd.tools import trial


def test_a_trial_starts_clean_and_ends_in_advice(daemon, sample, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("DRAFTD_SERVER", daemon.address)
    flags = ("--bin", BUILD / "bin", "--out", tmp_path / "plot.png")
    outputs = []
    for _ in range(2):
        assert run(monkeypatch, trial, sample, *flags) == 0
        outputs.append(capsys.readouterr().out)
    assert outputs[0] == outputs[1]
    assert "tokens per step are a floor" in outputs[0]
    assert daemon.json("inspect")["steps"] == 0
    ngram = daemon.json("replay", sample, "--policy=ngram", "--min-ngram=1", "--max-ngram=8")
    suffix = daemon.json("replay", sample, "--vllm-suffix")
    blend = daemon.json("replay", sample, "--corpus=c")
    for name, replay in ("n-gram rule", ngram), ("suffix rule", suffix), ("a corpus", blend):
        assert f"{name} {replay['tokens_per_step']:.2f} " in " ".join(outputs[0].split())
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
    assert "missing" in run(monkeypatch, trial, tmp_path / "missing", *flags)


def verdict(figures, prefill=0, batch=16):
    counts = {"requests": 9, "tokens": 10**5, "prefill_tokens": prefill}
    replays = [counts | {"tokens_per_step": figure} for figure in figures]
    return trial.verdict(dict(zip(trial._REPLAYS, replays, strict=True)), batch)


@pytest.mark.parametrize(
    ("figures", "advice"),
    [
        ((1.05, 1.1, 1.1, 1.15), "repeat too little"),
        ((3.0, 2.9, 3.05, 3.1), "use the n-gram rule"),
        ((2.0, 3.0, 2.5, 3.1), "use the suffix rule"),
        ((1.0, 1.5, 1.1, 1.1), "use the suffix rule"),
        ((2.0, 2.1, 2.5, 2.5), "DRAFTD_MODE=shadow."),
        ((2.0, 2.1, 2.0, 2.5), "DRAFTD_CORPUS"),
        ((2.0, 2.0, 2.08, 2.14), "DRAFTD_CORPUS"),
    ],
)
def test_the_advice_follows_the_figures(figures, advice):
    assert advice in verdict(figures)


def test_the_advice_takes_in_the_time_that_goes_to_prompts():
    figures = 2.0, 2.0, 4.0, 4.0
    # Decoding takes 10,000 steps, and the prompts as long again.
    even = verdict(figures, prefill=2_500_000, batch=10)
    assert "about 50% of the time" in even
    assert "1.60 times as fast as no drafts, and 1.20 times" in even
    assert "Try it" in even
    assert "use the n-gram rule" in verdict(figures, prefill=15_000_000, batch=10)
    assert "Prompts take too much" in verdict(figures, prefill=25_000_000, batch=10)
    assert "Try it" in verdict(figures, prefill=25_000_000, batch=1)


def saved(trace, path):
    path.write_text("".join(json.dumps(line) + "\n" for line in trace))
    return path


def suffix_replay(path, *flags):
    """No daemon listens at that address."""
    server = f"--server=unix:{path}.socket"
    return run_program("draftctl", server, "--json", "replay", path, "--vllm-suffix", *flags)


def test_the_suffix_rule_drafts_as_vllms_own_kernels_do(tmp_path):
    """Responses share phrases that start alike, so that the pool's votes decide many drafts."""
    chance = random.Random(0)
    phrases = [[chance.randrange(9) for _ in range(chance.randint(2, 7))] for _ in range(8)]

    def text(count):
        return [token for phrase in chance.choices(phrases, k=count) for token in phrase]

    trace = [{"prompt": text(chance.randint(1, 3)), "response": text(5)} for _ in range(20)]
    long = text(7)
    trace.append({"prompt": [50, *long, 60, 61, *long, 70, 71], "response": [50, *long, 70, 71]})
    path = saved(trace, tmp_path / "trace")
    environment = os.environ | {"TRITON_INTERPRET": "1", "CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, Path(__file__).with_name("vllm_suffix.py"), path, "4"]
    theirs = json.loads(subprocess.check_output(command, env=environment).splitlines()[-1])
    ours = json.loads(suffix_replay(path, "--max-draft=4").stdout)
    assert ours["steps"] == theirs["steps"]
    assert [position["accepted"] for position in ours["positions"]] == theirs["accepted"]


@pytest.mark.parametrize("flag", ["--tree", "--corpus=c", "--policy=blend", "--max-draft=0"])
def test_the_suffix_rule_refuses_what_it_cannot_follow(tmp_path, flag):
    result = suffix_replay(saved([{"prompt": [1], "response": [2]}], tmp_path / "trace"), flag)
    assert result.returncode > 0
    assert flag.partition("=")[0] in result.stderr


def test_prefill_leaves_out_the_blocks_that_an_earlier_request_began_with(tmp_path):
    chance, trace, computed = random.Random(0), [], 0
    for _ in range(200):
        earlier = chance.choice(trace) if trace else {"prompt": [], "response": []}
        kept = (earlier["prompt"] + earlier["response"])[: chance.randrange(150)]
        prompt = kept + [chance.randrange(2) for _ in range(chance.choice([0, 40]))] or [0]
        fed = [line["prompt"] + line["response"][:-1] for line in trace]
        shared = max((len(os.path.commonprefix([prompt[:-1], text])) for text in fed), default=0)  # noqa: RUF071
        computed += len(prompt) - shared // 16 * 16
        trace.append({"prompt": prompt, "response": [chance.randrange(9)] * chance.randint(1, 40)})
    replay = json.loads(suffix_replay(saved(trace, tmp_path / "trace")).stdout)
    assert replay["prefill_tokens"] == computed < sum(len(line["prompt"]) for line in trace) / 2
