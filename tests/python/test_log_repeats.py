"""However often a log holds an answer, its trace has it as often as the model gave it."""

import json
import random
from collections import Counter

import pytest
from conftest import MODEL
from test_tools import answer, run, user
from transformers import AutoTokenizer

from draftd.tools import trace


@pytest.fixture(scope="module")
def tokenizer():
    return AutoTokenizer.from_pretrained(MODEL)


@pytest.fixture
def convert(monkeypatch, tmp_path, tokenizer):
    """Returns each answer's text and its prompt's."""
    monkeypatch.setattr(AutoTokenizer, "from_pretrained", lambda name: tokenizer)

    def call(*logs):
        paths = [tmp_path / f"{number}.jsonl" for number in range(len(logs))]
        for path, records in zip(paths, logs, strict=True):
            path.write_text("\n".join(map(json.dumps, records)))
        out = tmp_path / "out"
        assert run(monkeypatch, trace, *paths, paths[0], "--tokenizer", MODEL, "--out", out) == 0
        lines = map(json.loads, out.read_text().splitlines())
        return [
            (tokenizer.decode(line["response"][:-1]), tokenizer.decode(line["prompt"]))
            for line in lines
        ]

    return call


def conversation(name, turns, padding=""):
    return [
        message
        for turn in range(turns)
        for message in (user(f"Ask {name}.{turn}"), answer(f"Answer {name}.{turn}{padding}"))
    ]


def answers(converted):
    return Counter(text for text, _ in converted)


def test_a_line_for_each_call_gives_the_trace_of_a_line_for_each_conversation(convert, capsys):
    whole = [conversation(name, 5) for name in range(30)]
    expected = convert({"messages": messages} for messages in whole)
    assert len(expected) == 150
    calls = [{"messages": messages[:end]} for messages in whole for end in range(2, 11, 2)]
    assert convert(calls) == expected
    assert "300 copies of answers were left out" in capsys.readouterr().err


# How a caller sends the conversation so far, which ends with the new answer.
SENT = {
    "whole": lambda messages: messages,
    "the last turns": lambda messages: messages[-6:],
    "the last messages": lambda messages: messages[-5:],
    "the first and the last turns": lambda messages: messages[:2] + messages[2:][-6:],
    "a new system message": lambda messages: [
        {"role": "system", "content": f"The time is {len(messages)}."},
        *messages,
    ],
    "passages for the last question": lambda messages: [
        *messages[:-2],
        user("Passages. " + messages[-2]["content"]),
        messages[-1],
    ],
}


@pytest.mark.parametrize("way", SENT)
def test_each_answer_counts_once_with_the_prompt_of_its_own_call(convert, way):
    chance, calls = random.Random(way), []
    for name in range(12):
        is_long = "passages" in way or chance.random() < 0.5
        messages = conversation(name, chance.randint(1, 8), " and so on" * 4 * is_long)
        calls += [SENT[way](messages[:end]) for end in range(2, len(messages) + 1, 2)]
    expected = convert({"request": {"messages": m[:-1]}, "response": m[-1]} for m in calls)
    assert len(expected) == len(calls)
    records = [{"id": number, "messages": messages} for number, messages in enumerate(calls)]
    records += chance.sample(records, 5)
    chance.shuffle(records)
    assert sorted(convert(records[:20], records[20:])) == sorted(expected)


def test_answers_whose_lines_are_missing_still_count_once(convert):
    chance, records, expected = random.Random(0), [], Counter()
    for name in range(20):
        messages = conversation(name, 6)
        ends = chance.sample(range(2, 13), 3)  # A line may end with a question.
        records += [{"messages": messages[:end]} for end in ends]
        expected.update(message["content"] for message in messages[1 : max(ends) : 2])
    chance.shuffle(records)
    assert answers(convert(records)) == expected


def test_a_copy_without_its_reasoning_is_the_same_answer(convert):
    first = {"messages": [user("a"), answer("<think>R</think>A")]}
    second = {"messages": [user("a"), answer("A"), user("b"), answer("B")]}
    assert answers(convert([second, first])) == {"<think>R</think>A": 1, "B": 1}


def test_examples_that_start_every_prompt_count_once(convert):
    examples = conversation("example", 2)
    records = [{"messages": examples + conversation(name, 1)} for name in range(5)]
    assert list(answers(convert(records)).values()) == [1] * 7


@pytest.mark.parametrize("text", ["Yes.", "I am sorry, but I cannot help you with that request."])
def test_an_answer_that_was_really_given_again_counts_again(convert, text):
    records = [
        {"messages": [user(f"a{name}"), answer(text), user(f"b{name}"), answer(text)]}
        for name in range(3)
    ]
    assert answers(convert(records)) == {text: 6}


def test_equal_calls_are_one_only_if_their_ids_say_so(convert):
    def calls(*ids):
        return [
            {"request": {"messages": [user("Q")]}, "response": answer("A") | {"id": id}}
            for id in ids
        ]

    assert len(convert(calls("a", "b"), calls("b", "c"))) == 3
    assert len(convert(calls(None, None))) == 2
    timed = [call | {"timestamp": n // 2} for n, call in enumerate(calls(None, None, None))]
    assert len(convert(timed)) == 2
    assert len(convert({"id": id, "messages": conversation("a", 1)} for id in "aab")) == 2
