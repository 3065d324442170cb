"""draftctl shows drafts as text, quotes their passages, and finds live requests."""

import json
import random
import re

import pytest
from conftest import LOOP, started

import draftd

WORDS = ["the", "cat", "sat", "on", "mat", "ate", "a", "fish", "and", "dog"]
ODD = ["\x1b[2J\n", '"', "\u202e"]


def ids(text):
    return [WORDS.index(word) for word in text.split()]


@pytest.fixture
def vocabulary(tmp_path):
    texts = [*(f"\u2581{word}" for word in WORDS), *ODD, "<0xC3>", "<0xA9>"]
    file = {"decoder": {"type": "ByteFallback"}, "model": {"vocab": [[text, 0] for text in texts]}}
    (tmp_path / "tokenizer.json").write_text(json.dumps(file))
    return f"--vocabulary={tmp_path}/tokenizer.json"


def load(daemon, tmp_path, documents):
    path = tmp_path / "corpus.jsonl"
    path.write_text("".join(json.dumps({"tokens": each}) + "\n" for each in documents))
    daemon.json("corpus", "add", "c", path)


def holds(text, part):
    return any(text[at : at + len(part)] == part for at in range(len(text)))


@pytest.mark.parametrize("policy", ["ngram", "automaton", "blend"])
def test_a_draft_is_shown_as_text_with_its_passage(daemon, vocabulary, policy):
    history = ids("the cat sat on a mat and the cat")
    command = "draft", f"--tokens={history}", "--max-draft=3", f"--policy={policy}", vocabulary
    assert daemon.json(*command)["texts"] == [" sat", " on", " a"]
    shown = daemon.ctl(*command, "--explain").stdout
    assert re.search(r'^text +" sat on a"$', shown, re.MULTILINE)
    assert '" the cat" [" sat on a"] " mat and the cat"' in shown
    assert daemon.json("inspect")["clients"] == []


def test_any_token_is_safe_to_show_and_characters_may_span_tokens(daemon, vocabulary):
    tokens = [0, *range(len(WORDS), len(WORDS) + 5), 99, 0]
    command = "draft", f"--tokens={tokens}", "--max-draft=6", "--policy=ngram", vocabulary
    assert daemon.json(*command)["text"] == "".join(ODD) + "é<|99|>"
    shown = daemon.ctl(*command, "--explain").stdout
    assert r'"\x1b[2J\n\"\u202eé<|99|>"' in shown
    assert shown.replace("\n", "").isprintable()


def test_a_vocabulary_that_cannot_be_decoded_is_named(daemon, tmp_path):
    file = {"decoder": {"type": "ByteFallback"}, "model": {"vocab": {"<0xZZ>": 0}}}
    (tmp_path / "bad").write_text(json.dumps(file))
    assert "bad has a token" in daemon.error("draft", "--tokens=0", f"--vocabulary={tmp_path}/bad")


@pytest.mark.parametrize("seed", range(4))
def test_the_drawing_of_a_tree_has_each_node_below_its_parent(daemon, seed):
    history = random.Random(seed).choices(range(5), k=60)
    command = "draft", f"--tokens={history}", "--tree", "--max-draft=24"
    draft = daemon.json(*command)
    paths = []
    for token, parent in zip(draft["tokens"], draft["parents"], strict=True):
        paths.append((*(paths[parent] if parent >= 0 else ()), token))

    drawn, last_in_column = {}, {0: ()}
    rows = re.findall(r"^  (\d\.\d+) {8}(\D*)(\d+)$", daemon.ctl(*command).stdout, re.MULTILINE)
    for probability, margin, token in rows:
        column = len(margin) // 3
        path = (*last_in_column[column - margin.endswith("─ ")], int(token))
        last_in_column[column], drawn[path] = path, float(probability)
    assert drawn == pytest.approx(dict(zip(paths, draft["probabilities"], strict=True)), abs=1e-3)


@pytest.mark.parametrize("seed", range(6))
def test_each_token_is_in_one_passage_and_each_passage_is_in_its_source(tmp_path, seed):
    choose = random.Random(seed)

    def text(length):
        return choose.choices(range(12), k=length)

    # The corpus is full, so its oldest text has left.
    with started("--max-corpus-bytes=32KiB") as daemon:
        documents = [text(choose.randint(5, 70)) for _ in range(80)]
        for first in range(0, len(documents), 10):
            load(daemon, tmp_path, documents[first : first + 10])
        hint, history = text(30), text(60) + documents[-1][:4]
        flags = f"--hint={hint}", "--output-length=25", "--corpus=c", "--tree", "--max-draft=40"
        draft = daemon.json("draft", f"--tokens={history}", *flags, "--explain")

    passages = draft["passages"]
    assert sorted(node for each in passages for node in each["nodes"]) == list(range(40))
    assert "corpus" in {each["source"] for each in passages}
    for each in passages:
        nodes, quoted = each["nodes"], each["before"] + each["drafted"] + each["after"]
        assert [draft["parents"][node] for node in nodes[1:]] == nodes[:-1]
        assert each["drafted"] == [draft["tokens"][node] for node in nodes]
        assert each["source"] == draft["origins"][nodes[0]]["source"]
        assert len(quoted) > len(nodes)
        if each["source"] == "corpus":
            assert any(holds(document, quoted) for document in documents)
        else:
            start = each["position"] - len(each["before"])
            assert (hint if each["source"] == "hint" else history)[start:][: len(quoted)] == quoted


def test_a_live_request_is_found_by_the_engines_id(daemon, vocabulary):
    with draftd.Drafter(daemon.address, draftd.Options(max_draft=3), deadline=30) as drafter:
        drafter.open(70, ids("the cat sat on a mat"))
        drafter.open(7, LOOP)
        drafter.open(8, LOOP, name="chatcmpl-5e1f-9c")
        drafter.open(9, LOOP, name="\ud800" + "é" * 500)
        assert drafter.wait_ready(30)
        drafts = drafter.step([70, 7, 8, 9], [3, 0, 0, 0], ids("and the cat"))
        assert drafts[3].tolist() == [13, 14, 15]

        (found,) = daemon.json("request", 70, vocabulary)["requests"]
        assert (found["prompt"], found["output"]) == (" the cat sat on a mat", " and the cat")
        assert (found["tokens"], found["text"]) == (drafts[0].tolist(), " sat on a")
        assert found["probabilities"] == pytest.approx(drafts.probabilities[:3].tolist())
        assert (found["client"], found["drafted_at_length"]) == (drafter.client_id, 9)
        shown = daemon.ctl("request", 70, vocabulary, "--last=4").stdout
        assert re.search(r'^tokens left out +5\nprompt +" mat"$', shown, re.MULTILINE)
        assert '" the cat" [" sat on a"] " mat and the cat"' in shown

        assert daemon.json("request", 7)["requests"][0]["history"] == LOOP
        assert daemon.json("request", "chatcmpl-5e1f")["requests"][0]["name"] == "chatcmpl-5e1f-9c"
        listed = daemon.json("inspect", drafter.client_id)["requests"]
        assert {"7", "70", "chatcmpl-5e1f-9c"} < {each["name"] for each in listed}
        for missing in ["chatcmpl-5e"], ["1"], ["7", "--client=other"]:
            assert "no open request is called" in daemon.error("request", *missing)

        drafter.truncate(70, 2)
        drafter.submit().result()
        (found,) = daemon.json("request", 70)["requests"]
        assert (found["history"], found["tokens"]) == (ids("the cat"), [])


def test_a_name_that_many_hold_shows_the_first_and_an_exact_one_wins(daemon):
    with draftd.Drafter(daemon.address, deadline=30) as drafter:
        for id in range(10):
            drafter.open(id, LOOP, name=f"{id}_batch")
        assert drafter.wait_ready(30)
        drafter.submit(range(10)).result()
        assert "showing 8 of 10" in daemon.ctl("request", "batch").stderr
        drafter.open(10, LOOP, name="batch")
        drafter.submit([10]).result()
        assert [each["name"] for each in daemon.json("request", "batch")["requests"]] == ["batch"]


def test_a_passage_is_not_quoted_from_text_that_has_taken_its_place(daemon, tmp_path):
    load(daemon, tmp_path, [list(range(100, 120))])
    with draftd.Drafter(daemon.address, draftd.Options(corpus="c"), deadline=30) as drafter:
        drafter.open(1, [100, 101, 102])
        assert drafter.wait_ready(30)
        drafter.submit([1], max_draft=2, wait_for_index=True).result()

        def quoted():
            (passage,) = daemon.json("request", 1)["requests"][0]["passages"]
            return passage["before"], passage["drafted"]

        assert quoted() == ([100, 101, 102], [103, 104])
        daemon.json("corpus", "drop", "c")
        assert quoted() == ([], [103, 104])
        load(daemon, tmp_path, [list(range(200, 220))])
        assert quoted() == ([], [103, 104])
