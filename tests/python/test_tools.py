import gzip
import json
import lzma
import sys

import pytest
from conftest import BUILD, MODEL
from transformers import AutoTokenizer

from draftd import fingerprint
from draftd.tools import plot, trace, trial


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


LINES = "".join(json.dumps(record) + "\n" for record in LOG).encode()


@pytest.fixture
def convert_files(monkeypatch, tmp_path):
    """Returns the exit code and the trace."""

    def call(files):
        for name, content in files.items():
            (tmp_path / name).write_bytes(content)
        out = tmp_path / "out"
        paths = [tmp_path / name for name in files]
        code = run(monkeypatch, trace, *paths, "--tokenizer", MODEL, "--out", out)
        return code, out.read_text() if out.exists() else ""

    return call


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("log.gz", gzip.compress(LINES)),
        ("log.xz", lzma.compress(LINES)),
        ("log.json", json.dumps(LOG).encode()),
        ("log.json", json.dumps(LOG, indent=2).replace("\n", "\r\n").encode("utf-8-sig")),
        ("log.json", "\n".join(json.dumps(record, indent=2) for record in LOG).encode()),
        ("log", LINES.replace(b'"id": 3', b'"logprob": NaN')),
        ("log", b'[2026-01-01 10:00:00] {"event": "request.received"}\n' + LINES),
    ],
    ids=["gzip", "xz", "array", "indented array", "indented records", "NaN elsewhere", "SGLang"],
)
def test_however_a_log_was_saved_it_gives_the_same_trace(convert_files, name, content):
    expected = convert_files({"plain": LINES})
    assert expected[0] == 0
    assert convert_files({name: content}) == expected


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("log", LINES.decode().encode("utf-16"), "log: skipped: it is UTF-16"),
        ("log", '{"é": 1}'.encode("latin-1"), "log:1: skipped: it is not UTF-8"),
        ("log.gz", gzip.compress(LINES)[:20], "log.gz: skipped: the rest cannot be read"),
        ("log", b"\n[\n{},\n]", "log:4: skipped: it is not JSON"),
    ],
    ids=["UTF-16", "Latin-1", "cut", "comma"],
)
def test_a_file_that_cannot_be_read_fails_alone(convert_files, capsys, name, content, cause):
    code, written = convert_files({name: content, "plain": LINES})
    assert (code, len(written.splitlines())) == (1, 3)
    assert cause in capsys.readouterr().err


def test_one_answer_that_is_refused_leaves_the_others(convert, tmp_path, capsys):
    calling = answer(None) | {"tool_calls": [{"function": {"name": "secret", "arguments": "{}"}}]}
    assert convert(json.dumps({"messages": [user("a"), calling, user("b"), answer("c")]})) == 1
    errors = capsys.readouterr().err
    assert "log:1: answer 1: skipped" in errors
    assert "secret" not in errors
    assert len((tmp_path / "out").read_text().splitlines()) == 1


def test_a_batchs_requests_and_results_are_joined(convert_files, capsys):
    def lines(records):
        return "\n".join(map(json.dumps, records)).encode()

    requests = [{"custom_id": id, "body": {"messages": [user(id)]}} for id in "abcd"]
    requests.append({"custom_id": "e", "params": {"messages": [user("e")]}})
    results = [
        {"custom_id": id, "response": {"body": {"choices": [{"message": answer(id.upper())}]}}}
        for id in "ba"
    ]
    results.append({"custom_id": "c", "response": None, "error": {"code": "expired"}})
    results.append({"custom_id": "e", "result": {"type": "succeeded", "message": answer("E")}})
    code, written = convert_files({"results": lines(results), "requests": lines(requests)})
    errors = capsys.readouterr().err
    assert code == 1
    assert "results:3: skipped: the response is an error" in errors
    assert "requests:4: skipped: no log has the result" in errors
    plain = lines({"messages": [user(id), answer(id.upper())]} for id in "abe")
    assert written == convert_files({"plain": plain})[1]


def test_a_long_conversion_shows_its_progress(convert_files, monkeypatch, capsys):
    monkeypatch.setattr(trace, "_SECONDS_BETWEEN_PROGRESS", 0)
    convert_files({"log": LINES})
    assert "log:1: answer 2: 2 answers" in capsys.readouterr().err


def test_a_trial_starts_clean_and_ends_in_advice(daemon, sample, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("DRAFTD_SERVER", daemon.address)
    flags = ("--bin", BUILD / "bin", "--out", tmp_path / "plot.png")
    outputs = []
    for _ in range(2):
        assert run(monkeypatch, trial, sample, *flags) == 0
        outputs.append(capsys.readouterr().out)
    assert outputs[0] == outputs[1]
    assert daemon.json("inspect")["steps"] == 0
    ngram = daemon.json("replay", sample, "--policy=ngram", "--min-ngram=1", "--max-ngram=8")
    blend = daemon.json("replay", sample, "--corpus=c")
    assert all(f"{replay['tokens_per_step']:.2f}\n" in outputs[0] for replay in (ngram, blend))
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
    assert "missing" in run(monkeypatch, trial, tmp_path / "missing", *flags)


@pytest.mark.parametrize(
    ("figures", "advice"),
    [
        ((1.05, 1.1, 1.15), "too little for either"),
        ((3.0, 3.05, 3.1), "use the engine's rule"),
        ((2.0, 2.5, 2.5), "DRAFTD_MODE=shadow."),
        ((2.0, 2.0, 2.5), "DRAFTD_CORPUS"),
    ],
)
def test_the_advice_follows_the_figures(figures, advice):
    replays = [{"tokens_per_step": figure, "requests": 9, "tokens": 10**5} for figure in figures]
    assert advice in trial.verdict(dict(zip(trial._REPLAYS, replays, strict=True)))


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
