import bz2
import gzip
import io
import json
import lzma
import random
import sys
import tarfile
import zipfile

import pytest
from conftest import MODEL
from transformers import AutoTokenizer
from xopen import xopen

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


def zstd(content):
    class Buffer(io.BytesIO):
        def close(self):
            pass

    with xopen(buffer := Buffer(), "wb", format="zst", threads=0) as file:
        file.write(content)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("log.zst", zstd(LINES)),
        ("log.bz2", bz2.compress(LINES)),
        ("log", gzip.compress(LINES[:50]) + gzip.compress(LINES[50:])),
        ("log.jsonl", zstd(LINES)),
        ("log.json", json.dumps({"data": LOG, "meta": {"page": 1}}).encode()),
        ("log", "".join(json.dumps([record]) + "\n" for record in LOG).encode()),
        ("log.gz", gzip.compress(LINES)),
        ("log.xz", lzma.compress(LINES)),
        ("log.json", json.dumps(LOG).encode()),
        ("log.json", json.dumps(LOG, indent=2).replace("\n", "\r\n").encode("utf-8-sig")),
        ("log.json", "\n".join(json.dumps(record, indent=2) for record in LOG).encode()),
        ("log", LINES.replace(b'"id": 3', b'"logprob": NaN')),
        ("log", b'[2026-01-01 10:00:00] {"event": "request.received"}\n' + LINES),
    ],
    ids=[
        "zstd",
        "bzip2",
        "gzip with no suffix",
        "zstd with a wrong suffix",
        "a page",
        "an array on each line",
        "gzip",
        "xz",
        "array",
        "indented array",
        "indented records",
        "NaN elsewhere",
        "SGLang",
    ],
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
        ("log.zst", zstd(LINES)[:20], "log.zst: skipped: the rest cannot be read"),
        ("log", b"\n[\n{},\n]", "log:4: skipped: it is not JSON"),
    ],
    ids=["UTF-16", "Latin-1", "cut gzip", "cut zstd", "comma"],
)
def test_a_file_that_cannot_be_read_fails_alone(convert_files, capsys, name, content, cause):
    code, written = convert_files({name: content, "plain": LINES})
    assert (code, len(written.splitlines())) == (1, 3)
    assert cause in capsys.readouterr().err


def archived(kind):
    buffer = io.BytesIO()
    if kind == "zip":
        with zipfile.ZipFile(buffer, "w") as archive:
            archive.writestr("log.jsonl", LINES * 100)
    else:
        with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
            member = tarfile.TarInfo("log.jsonl")
            member.size = len(LINES * 100)
            archive.addfile(member, io.BytesIO(LINES * 100))
    return buffer.getvalue()


NOISE = random.Random(0).randbytes(100_000)
OTHER_FORMATS = {
    "Parquet": b"PAR1" + NOISE + b"PAR1",
    "Arrow": b"ARROW1\0\0" + NOISE,
    "zip archive": archived("zip"),
    "tar archive": archived("tar"),
    "binary": NOISE,
    "CSV": b"id,input,output\r\n" + b'1,"[{""role"": ""user""}]",A\r\n' * 300,
    "other text": b"INFO 01-01 10:00:00 Received request\n" * 300,
}


@pytest.mark.parametrize("name", OTHER_FORMATS)
def test_a_format_that_is_not_read_is_named_once(convert_files, capsys, name):
    code, written = convert_files({"log": OTHER_FORMATS[name], "plain": LINES})
    assert (code, len(written.splitlines())) == (1, 3)
    (error,) = (line for line in capsys.readouterr().err.splitlines() if "skipped" in line)
    assert name in error.partition("skipped")[2]


def test_a_damaged_line_fails_alone_among_lists_of_messages(convert_files, capsys):
    lines = [json.dumps([user(text), answer(text)]) for text in "ab"]
    code, written = convert_files({"log": "\n\0\0\0\n".join(lines).encode()})
    assert (code, len(written.splitlines())) == (1, 2)
    assert "log:2: skipped" in capsys.readouterr().err


def test_a_trace_is_its_owners_alone(convert, tmp_path):
    assert convert(LINES.decode()) == 0
    assert (tmp_path / "out").stat().st_mode & 0o777 == 0o600
    assert sorted(path.name for path in tmp_path.iterdir()) == ["log", "out"]


def test_a_missing_library_is_named_with_its_remedy(convert, monkeypatch):
    monkeypatch.setitem(sys.modules, "xopen", None)
    assert "pip install 'draftd[tools]'" in convert(LINES.decode())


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
