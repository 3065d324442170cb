"""draftctl reads traces as people keep them, or names the cause."""

import gzip
import json
import lzma

import pytest


def as_array(data, **style):
    return json.dumps([json.loads(line) for line in data.splitlines()], **style).encode()


FORMS = {
    "gzip": gzip.compress,
    "xz": lzma.compress,
    "gzip in two parts": lambda data: gzip.compress(data[:999]) + gzip.compress(data[999:]),
    "xz in two parts": lambda data: lzma.compress(data[:999]) + lzma.compress(data[999:]),
    "array": as_array,
    "array from Windows": lambda data: (
        b"\xef\xbb\xbf" + as_array(data, indent=1).replace(b"\n", b"\r\n")
    ),
    "compressed array": lambda data: lzma.compress(as_array(data)),
}
LINE = b'{"prompt": [1], "response": [2, 3]}'


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_replay_and_corpus(daemon, sample, tmp_path, form):
    (tmp_path / "trace").write_bytes(FORMS[form](sample.read_bytes()))
    files = {"plain": sample, "other": tmp_path / "trace"}
    assert len({daemon.json("replay", file)["digest"] for file in files.values()}) == 1
    assert len({daemon.json("corpus", "add", *entry)["tokens"] for entry in files.items()}) == 1


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (LINE.decode().encode("utf-16"), "UTF-16"),
        (LINE.decode().encode("utf-16-le"), "UTF-16"),
        (LINE.decode().encode("utf-16-be"), "UTF-16"),
        (LINE.replace(b"3", b"NaN"), "line 1: not valid JSON: it holds NaN"),
        (LINE.replace(b"3", b"-Infinity"), "it holds Infinity"),
        (LINE.replace(b"3", b"1e999"), "too large"),
        (LINE.replace(b"3", b"3.0"), "found: 3.0"),
        (LINE.replace(b"3", b'"3"'), "found: string"),
        (gzip.compress(LINE, mtime=0)[:-3], "cut short"),
        (lzma.compress(LINE)[:-3], "cut short"),
        (b"[%s, 7]" % LINE, "item 2: not a JSON object"),
        (b"[%s, %s" % (LINE, LINE[:9]), "item 2: not valid JSON"),
    ],
)
def test_a_wrong_file_is_refused_with_its_cause(daemon, tmp_path, data, cause):
    (tmp_path / "trace").write_bytes(data)
    assert cause in daemon.error("replay", tmp_path / "trace")
    assert cause in daemon.error("corpus", "add", "c", tmp_path / "trace")
    assert daemon.json("corpus", "list") == {"corpora": []}


def test_a_replay_says_what_its_corpus_held_at_the_start(daemon, sample):
    first = daemon.json("replay", sample, "--corpus", "trial")
    (corpus,) = daemon.json("corpus", "list")["corpora"]
    second = daemon.json("replay", sample, "--corpus", "trial")
    assert (first["corpus_tokens_at_start"], second["corpus_tokens_at_start"]) == (
        0,
        corpus["tokens"],
    )
