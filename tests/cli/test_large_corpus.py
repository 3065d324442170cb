"""A corpus that is large enough to have counts, as an operator handles it."""

import json
import random

import pytest
from conftest import started

from draftd.tools import plot

READ_ONLY = ["--corpus=c", "--publish=never", "--tree", "--max-draft=16"]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Documents and a trace. Each token has a usual follower, which comes a third of the time."""
    folder, chance = tmp_path_factory.mktemp("large"), random.Random(5)

    def text(length):
        tokens = [chance.randrange(3000)]
        while len(tokens) < length:
            usual = (tokens[-1] * 7 + 1) % 3000
            tokens.append(usual if chance.random() < 1 / 3 else chance.randrange(3000))
        return tokens

    lines = {
        "documents": [{"tokens": text(1000)} for _ in range(300)],
        "trace": [{"prompt": text(20), "response": text(300)} for _ in range(10)],
    }
    for name, objects in lines.items():
        (folder / name).write_text("\n".join(map(json.dumps, objects)))
    return folder / "documents", folder / "trace"


def test_a_restart_and_an_import_give_the_same_drafts(files, daemon, tmp_path):
    documents, trace = files
    with started("--state-dir", tmp_path / "state") as first:
        first.json("corpus", "add", "c", documents)
        first.json("replay", trace, "--corpus=c")
        first.json("corpus", "add", "c", trace)
        digest = first.json("replay", trace, *READ_ONLY)["digest"]
        first.json("corpus", "export", "c", tmp_path / "exported")
        first.start()
        assert first.json("replay", trace, *READ_ONLY)["digest"] == digest
    daemon.json("corpus", "import", "c", tmp_path / "exported")
    assert daemon.json("replay", trace, *READ_ONLY)["digest"] == digest


def test_a_replay_shows_what_each_size_of_corpus_gives(files, daemon):
    documents, trace = files
    replay = daemon.json("replay", trace, "--corpus-from", documents)
    sizes = replay["by_corpus_size"]
    assert [size["corpus_tokens"] for size in sizes] == [1024 * n for n in (0, 4, 18, 75, 300)]
    assert sizes[-1]["tokens_per_step"] == replay["tokens_per_step"]
    assert sizes[-1]["tokens_per_step"] > sizes[0]["tokens_per_step"] + 0.2
    assert daemon.json("corpus", "list")["corpora"] == []

    daemon.json("corpus", "add", "c", documents)
    assert daemon.json("replay", trace, "--corpus=c")["digest"] == replay["digest"]

    (line,) = plot.draw([plot.result_of("sizes", replay)]).axes[2].lines
    assert list(line.get_xdata()) == [size["corpus_bytes"] / 2**20 for size in sizes]


def test_sizes_can_be_chosen_and_a_failed_replay_leaves_no_corpus(files, daemon):
    documents, trace = files
    arguments = ["replay", trace, "--corpus-from", documents, "--corpus-sizes=5000,1500,1999"]
    sizes = daemon.json(*arguments)["by_corpus_size"]
    assert [size["corpus_tokens"] for size in sizes] == [1024, 5120]
    assert "blend" in daemon.error(*arguments, "--policy=ngram")
    assert daemon.json("corpus", "list")["corpora"] == []
    assert "excludes" in daemon.error(*arguments, "--corpus=c")
