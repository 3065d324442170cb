"""Each record gives the tokens that an engine saw, or is refused for a cause that is named."""

import contextlib
import copy
import json
import random

import pytest
from conftest import MODEL
from transformers import AutoTokenizer

from draftd.tools.log_formats import exchanges
from draftd.tools.rendering import Renderer
from draftd.tools.trace import recording_of

END = "<|im_end|>"
TURN = "<|im_start|>{{ m.role }}\n%s<|im_end|>\n"
OPENING = "{%% if add_generation_prompt %%}<|im_start|>assistant\n%s{%% endif %%}"
CALLS = (
    "{%% for c in m.tool_calls or [] %%}<call>{{ c.function.name }} {{ %s }}</call>{%% endfor %%}"
)


def recordings(record, tokenizer):
    return (recording_of(exchange, Renderer(tokenizer)) for exchange in exchanges(record))


def template(turn, opening=""):
    return "{% for m in messages %}" + TURN % turn + "{% endfor %}" + OPENING % opening


PLAIN = template("{{ m.content }}")
FULL = "{% if tools %}{{ tools | tojson }}{% endif %}" + template(
    "{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}"
    "{{ m.content }}" + CALLS % "c.function.arguments | tojson",
    "{% if enable_thinking is false %}<think></think>{% endif %}",
)
HIDES_THOUGHTS = template("{{ m.content.split('</think>')[-1] }}", "<think>\n")


def user(content):
    return {"role": "user", "content": content}


def answer(content, **fields):
    return {"role": "assistant", "content": content, **fields}


def call(response, **request):
    return {"request": {"messages": [user("Q")], **request}, "response": response}


def choice(message, **fields):
    return {"choices": [{"message": message, **fields}]}


def asked(*turns):
    shown = (f"<|im_start|>{role}\n{text}{END}\n" for role, text in turns or [("user", "Q")])
    return "".join(shown) + "<|im_start|>assistant\n"


def chunk(delta, **fields):
    return {"choices": [{"index": 0, "delta": delta, **fields}]}


def delta(**fields):
    return {"type": "content_block_delta", "delta": fields}


WEATHER = {"id": "1", "function": {"name": "weather", "arguments": '{"city": "Zürich"}'}}
TOOL_USE = {"type": "tool_use", "id": "1", "name": "weather", "input": {"city": "Zürich"}}
CALLED = '<call>weather {"city": "Zürich"}</call>'
CHUNKS = [
    chunk({"role": "assistant", "reasoning": "R"}),
    chunk({"content": "A"}),
    chunk({"tool_calls": [{"index": 0, "function": {"name": "weather", "arguments": '{"city'}}]}),
    chunk({"tool_calls": [{"index": 0, "function": {"arguments": '": "Zürich"}'}}]}),
    chunk({}, finish_reason="tool_calls"),
    {"choices": [], "usage": {}},
]
EVENTS = [
    {"type": "message_start"},
    {"type": "content_block_start", "content_block": {"type": "thinking", "thinking": ""}},
    delta(thinking="R"),
    {"type": "content_block_start", "content_block": {"type": "text", "text": ""}},
    delta(text="A"),
    {"type": "content_block_start", "content_block": TOOL_USE | {"input": {}}},
    delta(partial_json='{"city": '),
    delta(partial_json='"Zürich"}'),
    {"type": "message_delta", "delta": {"stop_reason": "tool_use"}},
]
THINKING = {"type": "thinking", "thinking": "R"}
ITEMS = [
    {"type": "reasoning", "content": [{"type": "reasoning_text", "text": "R"}]},
    {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "A"}]},
    {"type": "function_call", "call_id": "1", **WEATHER["function"]},
]


@pytest.fixture(scope="module")
def tokenizer():
    return AutoTokenizer.from_pretrained(MODEL)


@pytest.fixture
def read(tokenizer):
    def prompts_and_answers(record, source=FULL):
        tokenizer.chat_template = source
        before = copy.deepcopy(record)
        lines = list(recordings(record, tokenizer))
        assert record == before
        return [
            tuple(tokenizer.decode(line[key]) for key in ("prompt", "response")) for line in lines
        ]

    return prompts_and_answers


@pytest.mark.parametrize(
    "record",
    [
        {"messages": [user("Q"), answer("A")]},
        [user("Q"), answer([{"type": "text", "text": "A"}])],
        {"messages": json.dumps([user("Q"), answer("A", tool_calls=None)])},
        {"conversations": [{"from": "human", "value": "Q"}, {"from": "gpt", "value": "A"}]},
        {
            "conversations": [{"from": "human", "value": "Q"}],
            "chosen": {"from": "gpt", "value": "A"},
        },
        {"messages": [user("Q"), answer("A")], "result": "good", "request": 7, "custom_id": "a"},
        {"prompt": "Q", "messages": [user("Q"), answer("A")], "chosen": [user("Q"), answer("A")]},
        {"instruction": "Q", "input": "", "output": "A"},
        {"prompt": [user("Q")], "completion": [answer("A")]},
        {"prompt": [user("Q")], "chosen": [user("Q"), answer("A")], "rejected": [answer("B")]},
        {"input": {"messages": [user("Q")]}, "preferred_output": [answer("A")]},
        {"messages": [user("Q")], "response": "A"},
        {"messages": [user("Q")], **choice(answer("A"))},
        call(choice(answer(None, refusal="A"))),
        call({"status_code": 200, "body": choice(answer("A"))}) | {"error": None},
        {key: json.dumps(value) for key, value in call(choice(answer("A"))).items()},
        {"request": {"input": "Q"}, "response": {"output": [{"type": "reasoning"}, ITEMS[1]]}},
    ],
)
def test_each_format_gives_the_same_exchange(read, record):
    assert read(record) == [(asked(), "A" + END)]


@pytest.mark.parametrize(
    "response",
    [
        choice(answer("A", reasoning="R", tool_calls=[WEATHER])),
        choice(answer("A", reasoning_content="R", function_call=WEATHER["function"])),
        answer([THINKING, {"type": "text", "text": "A"}, TOOL_USE], type="message"),
        {"object": "response", "output": ITEMS},
        CHUNKS,
        "".join(f"data: {json.dumps(item)}\r\n\r\n" for item in CHUNKS) + "data: [DONE]\n",
        EVENTS,
    ],
)
def test_reasoning_text_and_tool_calls_are_all_kept(read, response):
    assert read(call(response)) == [(asked(), f"<think>R</think>A{CALLED}{END}")]


def test_tools_and_their_results_read_the_same_from_each_api(read):
    tool = {"name": "weather", "description": "D", "parameters": {"type": "object"}}
    openai = {
        "tools": [{"type": "function", "function": tool}],
        "messages": [
            {"role": "developer", "content": "S"},
            user("Q"),
            answer(None, tool_calls=[WEATHER]),
            {"role": "tool", "tool_call_id": "1", "content": "Rain"},
            answer("A"),
        ],
    }
    anthropic = {
        "system": [{"type": "text", "text": "S"}],
        "tools": [{"name": "weather", "description": "D", "input_schema": {"type": "object"}}],
        "messages": [
            user("Q"),
            answer([TOOL_USE]),
            user([{"type": "tool_result", "tool_use_id": "1", "content": "Rain"}]),
            answer("A"),
        ],
    }
    turns = {
        "human": "Q",
        "function_call": json.dumps({"name": "weather", "arguments": {"city": "Zürich"}}),
        "observation": "Rain",
        "gpt": "A",
    }
    share_gpt = {
        "system": "S",
        "tools": json.dumps([tool]),
        "conversations": [{"from": role, "value": text} for role, text in turns.items()],
    }
    tools, start = json.dumps(openai["tools"]), [("system", "S"), ("user", "Q")]
    expected = [
        (tools + asked(*start), CALLED + END),
        (tools + asked(*start, ("assistant", CALLED), ("tool", "Rain")), "A" + END),
    ]
    assert read(openai) == read(anthropic) == read(share_gpt) == expected


def test_each_choice_counts_and_the_requests_own_answers_do_not(read):
    history = [user("a"), answer("old"), user("b")]
    choices = [{"message": answer("A")}, {"message": answer("B"), "finish_reason": "length"}]
    prompt = asked(("user", "a"), ("assistant", "old"), ("user", "b"))
    assert read(call({"choices": choices}, messages=history)) == [
        (prompt, "A" + END),
        (prompt, "B"),
    ]


OFF = {"chat_template_kwargs": {"enable_thinking": False}}
STARTED = {"messages": [user("Q"), answer("So")]}


@pytest.mark.parametrize(
    ("record", "prompt", "response"),
    [
        (call(choice(answer("A")), **OFF), asked() + "<think></think>", "A" + END),
        (call(choice(answer("A")), extra_body=OFF), asked() + "<think></think>", "A" + END),
        (call(choice(answer(None, reasoning="R"), finish_reason="length")), asked(), "<think>R"),
        (call(choice(answer("A"), finish_reason="stop", stop_reason="###")), asked(), "A"),
        (call(choice(answer(f"It is {END} here."))), asked(), f"It is {END} here.{END}"),
        (call(answer(" on", type="message"), **STARTED), asked() + "So", " on" + END),
        (
            call(choice(answer(" on")), continue_final_message=True, **STARTED),
            asked() + "So",
            " on" + END,
        ),
        (
            {"messages": [user([{"text": "a"}, {"text": "b"}]), answer("A")]},
            asked(("user", "a\nb")),
            "A" + END,
        ),
        ({"request": {"prompt": "Q"}, "response": {"choices": [{"text": " A"}]}}, "Q", " A" + END),
        ({"prompt": "Q", "completion": '{"a": 1}'}, "Q", '{"a": 1}' + END),
    ],
)
def test_the_request_and_the_ending_shape_the_tokens(read, record, prompt, response):
    assert read(record) == [(prompt, response)]


@pytest.mark.parametrize(
    "record",
    [
        call(choice(answer("other"), token_ids=[3, 4]) | {"prompt_token_ids": [1, 2]}),
        {
            "event": "request.finished",
            "obj": {"text": None, "input_ids": [1, 2]},
            "out": {"output_ids": [3, 4], "meta_info": {"completion_tokens": 2}},
        },
    ],
)
def test_an_engines_own_token_ids_are_taken_as_they_are(tokenizer, record):
    (line,) = recordings(record, tokenizer)
    assert (line["prompt"], line["response"]) == ([1, 2], [3, 4])


@pytest.mark.parametrize(
    ("source", "message", "response"),
    [
        (template(CALLS % "'' + c.function.arguments" + "{{ m.content }}"), {}, CALLED),
        (
            template(
                "{% if m.content is undefined %}"
                + CALLS % "c.function.arguments | tojson"
                + "{% else %}{{ m.content }}{% endif %}"
            ),
            {},
            CALLED,
        ),
        (template("{% for b in m.content %}{{ b.text }}{% endfor %}"), answer("A"), "A"),
        (HIDES_THOUGHTS, answer("A", reasoning="R\n"), "R\n</think>\n\nA"),
        (HIDES_THOUGHTS, answer("<think>\nR\n</think>\nA"), "R\n</think>\nA"),
        # It shows the user's message in another way once an answer follows it.
        (
            template("{% if loop.last and m.role == 'user' %}!{% endif %}{{ m.content }}"),
            answer("A"),
            "A",
        ),
        (PLAIN + "{% if not add_generation_prompt %}<|endoftext|>{% endif %}", answer("A"), "A"),
    ],
)
def test_a_template_gets_the_form_that_it_takes(read, source, message, response):
    record = call(choice(message or answer(None, tool_calls=[WEATHER])))
    assert read(record, source)[0][1] == response + END


OLD = {"messages": [user("a"), answer("old"), user("b")]}


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        (call(choice(answer(None, tool_calls=[WEATHER]))), "leaves out the answer's tool call"),
        (call(answer([TOOL_USE])), "leaves out the answer's tool call"),
        (call(choice(answer("A", reasoning="Why"))), "leaves out the answer's reasoning"),
        (call({"error": {"code": 500}}, **OLD), "is an error"),
        (call({"object": "error", "message": "no"}, **OLD), "is an error"),
        (call({"status_code": 429, "body": {}}, **OLD), "status 429"),
        (OLD | {"error": "timeout"}, "is an error"),
        (call(None, **OLD), "no response"),
        (OLD | {"response": None}, "no response"),
        ({"request": OLD}, "no response"),
        (call({"choices": []}, **OLD), "no answer"),
        (call({"detail": "Not found"}, **OLD), "no known form"),
        (call(CHUNKS[:2]), "stops before"),
        (call(CHUNKS[1]), "one chunk"),
        (call(choice(answer(""))), "answer is empty"),
        (call(choice(answer(float("nan")))), "content is NaN"),
        (call(choice(answer("\ud83d"))), "surrogate"),
        (call(choice(answer("A"), token_ids=[3.0])), "holds 3.0"),
        (call(choice(answer("A")), messages=[user([{"type": "image_url"}])]), "'image_url'"),
        (
            call(choice(answer("A")), chat_template="{{ raise_exception('no') }}"),
            "refuses it: 'no'",
        ),
        (call({"output": ITEMS}, previous_response_id="r"), "previous_response_id"),
        ({"messages": [user("Q"), {"role": "critic", "content": "A"}]}, "role 'critic'"),
        ({"event": "request.finished", "obj": {}, "out": {}}, "log-requests-level 3"),
        ({"contents": []}, "no messages"),
    ],
)
def test_what_cannot_be_known_is_refused(read, record, cause):
    with pytest.raises(ValueError, match=cause):
        read(record, PLAIN)


def places(value):
    keys = value.keys() if isinstance(value, dict) else range(len(value))
    for key in keys:
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


def test_a_damaged_record_is_read_or_refused_and_raises_nothing_else(tokenizer):
    tokenizer.chat_template = FULL
    turns = [user([{"type": "tool_result", "content": "a"}]), answer("b", tool_calls=[WEATHER])]
    records = [
        *(call(response) for response in (CHUNKS, EVENTS, {"output": ITEMS}, answer([TOOL_USE]))),
        call(choice(answer("A"), token_ids=[1]), tools=[{"name": "a"}], system="S", **OFF),
        {"messages": turns, "response": {"body": choice(answer("A"))}},
        {"instruction": "Q", "history": [["a", "b"]], "output": "A"},
        {"prompt": [[1, 2]], "choices": [{"text": "A"}]},
        {"conversations": [user("Q"), {"from": "function_call", "value": WEATHER["function"]}]},
        {"event": "request.finished", "obj": {"text": "Q"}, "out": {"output_ids": [1]}},
    ]
    damage = [None, True, 3, float("nan"), "", "x", "[1]", [], [None], [[]], {}, {"type": []}]
    chance, outcomes = random.Random(0), []
    for _ in range(3000):
        record = json.loads(json.dumps(chance.choice(records)))
        holder, key = chance.choice(list(places(record)))
        holder[key] = chance.choice(damage)
        with contextlib.suppress(ValueError):
            outcomes.append(len(list(recordings(record, tokenizer))))
    assert 300 < len(outcomes) < 2700
