import json
import sys

import pytest
from conftest import MODEL
from transformers import AutoTokenizer

from draftd import fingerprint
from draftd.tools import plot, trace


def user(content):
    return {"role": "user", "content": content}


def answer(content):
    return {"role": "assistant", "content": content}


LOG = [
    {
        "messages": [
            user("Hi"),
            answer("Hello."),
            user([{"type": "text", "text": "Bye"}]),
            answer("So long."),
        ]
    },
    {
        "request": {"messages": [user("a"), answer("old"), user("b")]},
        "response": {"choices": [{"message": answer("New é.")}]},
        "id": 3,
    },
]


def run(monkeypatch, tool, *arguments):
    monkeypatch.setattr(sys, "argv", ["tool", *map(str, arguments)])
    try:
        tool.main()
    except SystemExit as end:
        return end.code
    return 0


@pytest.fixture
def convert(monkeypatch, tmp_path):
    def call(text, *flags):
        (tmp_path / "log").write_bytes(text.encode())
        return run(
            monkeypatch,
            trace,
            tmp_path / "log",
            "--tokenizer",
            MODEL,
            "--out",
            tmp_path / "out",
            *flags,
        )

    return call


def test_a_log_as_people_save_it_becomes_a_trace_that_replays(convert, daemon, tmp_path, capsys):
    assert (
        convert("\ufeff" + "\r\n\r\n".join(json.dumps(line, ensure_ascii=False) for line in LOG))
        == 0
    )
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    assert fingerprint(tokenizer) in capsys.readouterr().out
    first, second, third = lines = [
        json.loads(line) for line in (tmp_path / "out").read_text().splitlines()
    ]
    assert [tokenizer.decode(line["response"]) for line in lines] == [
        text + "<|im_end|>" for text in ("Hello.", "So long.", "New é.")
    ]
    assert first["group"] == second["group"] != third["group"]
    assert (
        second["prompt"][: len(first["prompt"] + first["response"])]
        == first["prompt"] + first["response"]
    )
    assert daemon.json("replay", tmp_path / "out")["requests"] == 3


def test_a_bad_line_is_named_and_the_rest_become_a_corpus(convert, daemon, tmp_path, capsys):
    assert convert(f"{json.dumps(LOG[0])}\n{{oops\n[]\n{json.dumps(LOG[1])}", "--corpus") == 1
    errors = capsys.readouterr().err
    assert "log:2: skipped" in errors
    assert "log:3: skipped" in errors
    assert len((tmp_path / "out").read_text().splitlines()) == 3
    assert daemon.json("corpus", "add", "c", tmp_path / "out")["tokens"] > 0


def test_a_log_with_no_answers_leaves_the_old_output(convert, tmp_path):
    (tmp_path / "out").write_text("old")
    assert "no answers" in convert(json.dumps({"messages": [user("Hi")]}))
    assert (tmp_path / "out").read_text() == "old"


def test_replays_are_drawn_side_by_side(daemon, sample, tmp_path, monkeypatch):
    files = [tmp_path / f"{policy}.json" for policy in ("ngram", "blend")]
    for file in files:
        replay = daemon.json("replay", sample, "--policy", file.stem)
        file.write_text(json.dumps(replay))
    totals, positions = plot.draw([plot.read(file) for file in files]).axes
    assert totals.patches[1].get_width() == replay["tokens_per_step"]
    shares = positions.lines[1].get_ydata().tolist()
    assert len(shares) == 8
    assert 1 + sum(shares) == pytest.approx(replay["tokens_per_step"], rel=0.05)
    assert run(monkeypatch, plot, *files, "--out", tmp_path / "plot.png") == 0
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
    assert "not the output" in run(monkeypatch, plot, sample, "--out", tmp_path / "plot.png")
