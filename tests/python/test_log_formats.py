"""Each record gives the tokens that an engine saw, or is refused for a cause that is named."""

import base64
import contextlib
import copy
import itertools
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


def events(chunks, field="data: ", end="\n\n"):
    return "".join(field + json.dumps(item, ensure_ascii=False) + end for item in chunks)


WHOLE = choice(answer("A", reasoning="R", tool_calls=[WEATHER]))
COMPLETED = {"type": "response.completed", "response": {"output": ITEMS}}
SAVED = {
    "a comment first": ": keep-alive\n\n" + events(CHUNKS) + "data: [DONE]\n\n",
    "no space": events(CHUNKS, "data:") + "data:[DONE]\n\n",
    "comments between": events(CHUNKS, end="\n\n:\n\n: PROCESSING\n\n"),
    "ids": events(CHUNKS, "id: 7\ndata: "),
    "a retry first": "retry: 3000\n\n" + events(CHUNKS),
    "event names": events([{"type": "ping"}, *EVENTS], "event:name\ndata:"),
    "a BOM and blank lines": "\ufeff\n\n" + events(CHUNKS),
    "CR": events(CHUNKS, end="\r\r"),
    "no blank lines": events(CHUNKS, end="\n") + "data: [DONE]",
    "an empty event": "data:\n\n" + events(CHUNKS),
    "several lines to an event": "".join(
        "data: " + json.dumps(item, indent=1).replace("\n", "\ndata: ") + "\n\n" for item in CHUNKS
    ),
    "the Responses API": events([{"type": "response.created"}, COMPLETED]) + "data: [DONE]\n\n",
    "items before an empty end": [
        *({"type": "response.output_item.done", "item": item} for item in ITEMS),
        {"type": "response.completed", "response": {"output": []}},
    ],
    "usage first": [{"usage": {"prompt_tokens": 3}}, *CHUNKS],
    "a null finish reason last": [*CHUNKS, chunk({}, finish_reason=None)],
    "JSON Lines": events(CHUNKS, "", "\n"),
    "a list as text": json.dumps(CHUNKS),
    "a list of texts": list(map(json.dumps, CHUNKS)),
    "a stream as JSON": json.dumps(events(CHUNKS)),
    "twice JSON": json.dumps(json.dumps(WHOLE)),
    "in a body": {"status_code": 200, "body": ": hi\n\n" + events(CHUNKS)},
    "items as text": json.dumps(ITEMS),
    "blocks": [THINKING, {"type": "text", "text": "A"}, TOOL_USE],
}


def in_each_place(response):
    return call(response), {"messages": [user("Q")], "response": response}


@pytest.mark.parametrize("name", SAVED)
def test_however_a_response_was_saved_it_gives_the_same_answer(read, name):
    for record in in_each_place(SAVED[name]):
        assert read(record) == [(asked(), f"<think>R</think>A{CALLED}{END}")]


@pytest.mark.parametrize(
    ("response", "cause"),
    [
        (": keep-alive\n\n", "stops before"),
        ("data: [DONE]\n\n", "stops before"),
        (events(CHUNKS)[:-10], "not JSON"),
        (events(EVENTS[:-1]), "stops before"),
        (events([{"type": "response.output_text.delta", "delta": "A"}]), "stops before"),
        (events([CHUNKS[1], {"error": {"code": 500}}, CHUNKS[4]]), "is an error"),
        (events(CHUNKS + CHUNKS), "more than one response"),
        (events([CHUNKS[1] | {"id": "a"}, *(c | {"id": "b"} for c in CHUNKS)]), "more than one"),
        (events(EVENTS[:5] + EVENTS), "more than one response"),
        (events([{"candidates": [{"content": {"parts": [{"text": "A"}]}}]}]), "no known form"),
        ("data: Hello\n\ndata: there\n\n", "not JSON"),
        ([*(chunk({"content": "ABC"[:n]}) for n in (1, 2, 3)), CHUNKS[4]], "repeats the text"),
        ([chunk({"audio": {"transcript": "A"}}), *CHUNKS], "field 'audio'"),
        ([*EVENTS[:5], delta(type="new_delta"), EVENTS[-1]], "delta 'new_delta'"),
        ([*EVENTS[:5], {"type": "new_event"}, EVENTS[-1]], "event 'new_event'"),
        ("HTTP/1.1 200 OK\r\n\r\n" + events(CHUNKS), "not whole JSON"),
        (repr(events(CHUNKS).encode()), "not whole JSON"),
        (json.dumps(WHOLE)[:-9], "not whole JSON"),
        (repr(WHOLE), "not whole JSON"),
        ("ChatCompletion(id='a', choices=[Choice(finish_reason='stop')])", "not whole JSON"),
        ("<openai.Stream object at 0x7f00>", "not whole JSON"),
        (base64.b64encode(json.dumps(WHOLE).encode()).decode(), "base64"),
        (json.dumps({"candidates": [{"content": {"role": "model"}}]}), "no known form"),
        (choice(answer(events(CHUNKS))), "saved its stream as the answer"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_response_that_cannot_be_read_is_never_taken_for_its_answer(read, response, cause):
    for record in in_each_place(response):
        with pytest.raises(ValueError, match=cause):
            read(record)


@pytest.mark.parametrize("body", ["Bad Gateway", "<html>502</html>", '{"detail": "No such model"}'])
def test_what_a_proxy_sends_in_the_place_of_a_response_is_refused(read, body):
    with pytest.raises(ValueError, match=r"is an error|no known form"):
        read(call(body))


@pytest.mark.parametrize(
    "text",
    [
        ": Paris",
        "id: 7\nname: a",
        "data: the plural of datum",
        '{"subject": "Hi", "body": "Hello"}',
        '{"question": "Which?", "choices": ["a", "b"]}',
        '[{"name": "a"}, {"name": "b"}]',
        '"Quoted"',
        'Send {"role": "assistant"} to it.',
        "LiteLLM writes redacted-by-litellm there.",
        "Call me on [REDACTED] today.",
    ],
)
def test_text_that_only_looks_saved_is_an_answer(read, text):
    assert read({"messages": [user("Q")], "response": text}) == [(asked(), text + END)]
    assert read({"input": text, "output": "A"}) == [(asked(("user", text)), "A" + END)]


def test_a_streams_text_may_hold_any_line_separator(read):
    text = "a\u2028b\x85c\ndata: d"
    assert read(call(events([chunk({"content": text}, finish_reason="stop")])))[0][1] == text + END


def streamed_calls(calls, chance):
    """In one of the ways that servers have of marking a call's parts."""
    indexes = chance.choice([range(9), range(1, 9), [0] * 9, [None] * 9])
    ids = chance.choice([None, "abcdefghi"])
    repeats = chance.choice([(), ("id",), ("id", "name")]) if ids else ()
    queues = []
    for number, (name, arguments) in enumerate(calls):
        text = json.dumps(arguments)
        cuts = sorted(chance.sample(range(0 if ids else 1, len(text)), chance.randrange(3)))
        parts = []
        for start, end in itertools.pairwise([0, *cuts, len(text)]):
            part = {"index": indexes[number], "function": {"arguments": text[start:end]}}
            if ids and (not parts or "id" in repeats):
                part["id"] = ids[number]
            if not parts or "name" in repeats:
                part["function"]["name"] = name
            parts.append(part)
        queues.append(parts)
    parts = list(itertools.chain(*queues))
    if (repeats or indexes[0] != indexes[1]) and chance.random() < 0.5:
        parts = list(filter(None, itertools.chain(*itertools.zip_longest(*queues))))
    return [*(chunk({"tool_calls": [part]}) for part in parts), CHUNKS[4]]


def test_streamed_tool_calls_stay_apart_however_they_are_marked(read):
    chance = random.Random(0)
    for _ in range(500):
        calls = [
            (chance.choice(["find", "open"]), {"page": chance.randrange(3)})
            for _ in range(chance.randint(1, 4))
        ]
        expected = "".join(f"<call>{name} {json.dumps(given)}</call>" for name, given in calls)
        chunks = streamed_calls(calls, chance)
        assert read(call(chunks)) == [(asked(), expected + END)], chunks


@pytest.mark.parametrize(
    "response",
    [
        [chunk({"function_call": WEATHER["function"]}), *CHUNKS[:2], CHUNKS[4]],
        [*EVENTS[:5], {"type": "content_block_start", "content_block": TOOL_USE}, EVENTS[-1]],
        answer("A", thinking_blocks=[THINKING], reasoning_content="R", tool_calls=[WEATHER]),
        answer(
            "A", reasoning_details=[{"type": "reasoning.text", "text": "R"}], tool_calls=[WEATHER]
        ),
        answer("A", provider_specific_fields={"reasoning": "R"}, tool_calls=[WEATHER]),
        answer("A", reasoning="R", additional_kwargs={"tool_calls": [WEATHER]}),
        answer("A", reasoning="R", tool_calls=[{"name": "weather", "args": TOOL_USE["input"]}]),
    ],
)
def test_a_part_is_kept_under_each_name_that_gateways_have_for_it(read, response):
    assert read(call(response)) == [(asked(), f"<think>R</think>A{CALLED}{END}")]


TOOL = {"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}
ASKS = {"messages": [user("Q")]}
ANSWERED = {"response": choice(answer("A"))}


@pytest.mark.parametrize(
    "record",
    [
        ASKS | ANSWERED | {"model_parameters": {"tools": [TOOL]}},
        ASKS | ANSWERED | {"model_parameters": {"extra_body": {"tools": [TOOL]}}, "tools": None},
        ASKS | ANSWERED | {"optional_params": json.dumps({"functions": [TOOL["function"]]})},
        ANSWERED | {"request": ASKS, "tools": [TOOL]},
        ANSWERED | {"messages": {}, "proxy_server_request": ASKS | {"tools": [TOOL]}},
        {"input": [user("Q")], "output": "A", "modelParameters": {"tools": json.dumps([TOOL])}},
        {"input": json.dumps(ASKS | {"tools": [TOOL]}), "output": json.dumps(answer("A"))},
        {"input": "Q", "response": {"output": [ITEMS[1]], "tools": [TOOL]}},
    ],
)
def test_tools_are_found_where_gateways_keep_them(read, record):
    assert read(record) == [(json.dumps([TOOL]) + asked(), "A" + END)]


CUSTOM = {"type": "custom_tool_call", "call_id": "1", "name": "shell", "input": "ls"}


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        (call({"output": [ITEMS[1], CUSTOM]}), "item 'custom_tool_call'"),
        (call({"output": [{"type": "web_search_call"}, ITEMS[1]]}), "item 'web_search_call'"),
        ({"input": [user("Q"), CUSTOM], "output": "A"}, "item 'custom_tool_call'"),
        ({"input": [user("Q")], "output": [ITEMS[1], CUSTOM]}, "item 'custom_tool_call'"),
        (call(answer("A", tool_calls=[{"type": "custom", "custom": CUSTOM}])), "call 'custom'"),
        (call([chunk({"tool_calls": [{"type": "custom"}]}), *CHUNKS]), "call 'custom'"),
        (call(answer([{"text": "A"}, {"type": "server_tool_use"}])), "block 'server_tool_use'"),
        (call(answer([{"text": "A", "toolUse": {"name": "a"}}])), "field 'toolUse'"),
        (call(choice(answer("A", executed=[{"code": "ls"}]))), "field 'executed'"),
        (call(choice(answer("A", scratchpad="Let me see"))), "field 'scratchpad'"),
        (call(choice(answer("A", thought="Hm"))), "field 'thought'"),
        (call(choice(answer("A"), tool_calls=[WEATHER])), "field 'tool_calls'"),
        (call(choice(answer("A"), finish_reason="timeout")), "reason 'timeout'"),
        (call(answer([THINKING], reasoning="Other")), "two reasonings"),
        (call(answer("A", function_call={"name": "a", "arguments": "{}{}"})), "merged"),
        (call(answer("A"), messages=[user("Q") | {"images": ["aGk="]}]), "field 'images'"),
        (call(answer("A"), tools=[{"type": "web_search"}]), "tool 'web_search'"),
        (ASKS | ANSWERED | {"metadata": {"llm": {"tools": [TOOL]}}}, "tools 'metadata'"),
        (ASKS | ANSWERED | {"tool_definitions": {"a": json.dumps(TOOL)}}, "'tool_definitions'"),
        (ASKS | {"response": "A", "tool_calls": [WEATHER]}, "tool_calls beside"),
        (ASKS | {"response": "A", "reasoning": "R"}, "reasoning beside"),
        ({"prompt": "Q", "system": "S", "response": "A"}, "have no place"),
        ({"prompt": "Q", "suffix": "S", "choices": [{"text": "A"}]}, "has a suffix"),
        ({"input": "Q", "prompt": {"id": "p"}, "output": "A"}, "stored with the provider"),
        ({"input": [user("Q")], "output": [answer("A"), answer("B")]}, "several choices"),
        ({"input": [user("Q"), {"role": "tool", "content": TOOL}], "output": "A"}, "as if"),
        ({"messages": [user("Q"), answer("A")], "response": "B"}, "is another"),
        (OLD | {"model_reply": "A"}, "answer 'model_reply'"),
        (OLD | {"result": "good"}, "no response"),
        ({"prompt": "P", "input": "Q", "output": "A"}, "how its input joins"),
        (call({"output": ITEMS}, messages=None, input="Q", conversation="c"), "conversation's id"),
        ({"traceId": "t", "input": '{"question": "Q"}', "output": "A"}, "no messages"),
        (ASKS | ANSWERED | {"cache_hit": True}, "cache"),
        (ASKS | {"output": "Timed out", "level": "ERROR"}, "is an error"),
        (ASKS | {"response_body": "Slow down", "response_status": 429}, "status 429"),
        (call({"output": ITEMS, "status": "in_progress"}), "not finished"),
    ],
)
def test_a_record_with_a_part_that_is_not_known_is_refused(read, record, cause):
    with pytest.raises(ValueError, match=cause):
        read(record)


def test_a_cause_never_shows_a_users_text(read):
    secret = "My password is swordfish"
    for message in answer("A", **{secret: secret}), answer([{"type": secret}]), {"role": secret}:
        with pytest.raises(ValueError, match="unknown") as refusal:
            read({"messages": [user("Q"), message]})
        assert "swordfish" not in str(refusal.value)


def test_notes_on_a_record_and_its_messages_change_nothing(read):
    notes = {"id": "m 1", "created_at": "1 May", "weight": 1, "shard": "eu-1", "audio": None}
    notes |= {"metadata": {"by": "a b"}, "annotations": [{"url": "a b"}], "scores": {"toxic": 0.1}}
    record = {"messages": [user("Q") | notes, answer("A") | notes], "review": {"by": "a b"}}
    assert read(record | {"meta": {"tools": ["search"]}}) == [(asked(), "A" + END)]


def test_instructions_and_a_system_message_are_both_kept(read):
    record = {"instructions": "S", "input": [{"role": "system", "content": "T"}, user("Q")]}
    prompt = asked(("system", "S"), ("system", "T"), ("user", "Q"))
    assert read(record | {"output": "A"}) == [(prompt, "A" + END)]


@pytest.mark.parametrize(
    "placeholder",
    [
        "redacted-by-litellm",
        "Once... (litellm_truncated skipped 900 chars) ...the end.",
        "Once...truncated by litellm, this logger does not support large content",
        "<truncated due to size exceeding limit>",
        "<fully masked due to failed mask function>",
        "__REDACTED__",
        "[REDACTED]",
        "[object Object]",
    ],
)
def test_what_a_logger_put_in_the_place_of_text_is_refused(read, placeholder):
    calling = answer(None, function_call={"name": "a", "arguments": placeholder})
    for record in [
        *in_each_place(placeholder),
        call({"text": placeholder}),
        call(choice(answer(placeholder))),
        call(choice(calling)),
        call(choice(answer("A", reasoning=placeholder))),
        call(answer("A"), messages=[user(placeholder)]),
        call(answer("A"), messages=placeholder),
        call(answer("A"), system=placeholder),
        {"input": placeholder, "output": "A"},
        {"prompt": placeholder, "completion": "A"},
        {"prompt": "Q", "choices": [{"text": placeholder}]},
    ]:
        with pytest.raises(ValueError, match="a logger has"):
            read(record)


@pytest.mark.parametrize("text", ["[content omitted]", "Once upon... [truncated 90 chars]"])
def test_a_caller_may_shorten_a_prompt_but_a_shortened_answer_is_refused(read, text):
    assert read({"messages": [user(text), answer("A")]}) == [(asked(("user", text)), "A" + END)]
    with pytest.raises(ValueError, match="left out"):
        read({"messages": [user("Q"), answer(text)]})


@pytest.mark.parametrize(
    "record",
    [
        {"input": json.dumps([user("Q")]), "output": "A"},
        {"input": json.dumps(json.dumps([user("Q")])), "output": json.dumps("A")},
        {"input": json.dumps(ASKS), "output": json.dumps({"content": "A", "role": "assistant"})},
        {"input": json.dumps([user("Q")], indent=2), "output": json.dumps([ITEMS[1]])},
        {"prompt": json.dumps([user("Q")]), "completion": json.dumps([answer("A")])},
        {"request": {"input": json.dumps([user("Q")])}, "response": {"output": [ITEMS[1]]}},
        {"traceId": "t", "input": '"Q"', "output": '"A"'},
        ASKS | {"result": "success", "output": "A"},
        # The logger kept the caller's list, to which the caller then added the answer.
        call(choice(answer("A")), messages=[user("Q"), answer("A")]),
        {"messages": [user("Q"), answer("A")], "response": answer("A")},
        {"messages": [user("Q"), answer("A")], "response": "A"},
    ],
)
def test_a_gateways_record_gives_the_exchange_that_the_engine_saw(read, record):
    assert read(record) == [(asked(), "A" + END)]


@pytest.mark.parametrize(
    "saved",
    [
        repr([user("Q")]),
        json.dumps([user("Q")])[:-4],
        "[HumanMessage(content='Q')]",
        repr(ASKS),
        "[('human', 'Q')]",
    ],
)
def test_messages_saved_as_other_text_are_not_taken_for_a_question(read, saved):
    for name in "input", "prompt", "messages":
        with pytest.raises(ValueError, match="not whole JSON"):
            read({name: saved, "response": "A"})


def test_a_last_answer_beside_its_conversation_leaves_the_earlier_ones(read):
    whole = {"messages": [user("a"), answer("A"), user("b"), answer("B")]}
    assert len(read(whole)) == 2
    assert read(whole | {"output": "B"}) == read(whole)


def test_a_span_that_repeats_its_generation_holds_no_answer(read):
    observation = {"input": [user("Q")], "output": answer("A")}
    assert read(observation | {"type": "SPAN"}) == []
    assert read(observation | {"type": "GENERATION"}) == [(asked(), "A" + END)]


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
        {"input": json.dumps([user("Q")]), "output": ITEMS, "modelParameters": {"tools": [TOOL]}},
        call(answer("A", thinking_blocks=[THINKING], provider_specific_fields={"a": 1}, id="a")),
        call([{"type": "response.output_item.done", "item": ITEMS[1]}, COMPLETED]),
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
