"""llama.cpp generates with a real model, through a real daemon."""

import itertools

import pytest
from conftest import MODEL, eventually, started
from engine_changes import check_change, every_change, without
from gguf_model import write_gguf
from llama_cpp import GGML_TYPE_F32, Llama, LlamaGrammar
from published import take_published
from tasks import edit
from transformers import AutoTokenizer

from draftd import Connection, fingerprint
from draftd.engines.llama_cpp import DraftModel
from draftd.engines.llama_cpp.names import TABLE


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.gguf"
    write_gguf(path)
    # A batch is shorter than any text here. The cache is exact, so that ties fall the same way.
    options = {"n_ctx": 256, "n_batch": 64, "type_k": GGML_TYPE_F32, "type_v": GGML_TYPE_F32}
    yield lambda **more: Llama(str(path), verbose=False, n_threads=1, **options | more)
    path.unlink()


@pytest.fixture(scope="module")
def plain(load):
    return load()


@pytest.fixture
def start(load, daemon):
    def call(engine=None, **settings):
        model = DraftModel(**{"server": daemon.address, "deadline_ms": 60_000} | settings)
        if model._drafts:  # Lengths must not depend on this machine's speed.
            note = model._drafts.note_time
            model._drafts.note_time = lambda tokens, seconds: note(tokens, 1 + tokens / 20)
        return load(draft_model=model, **engine or {})

    return call


def answer(llama, task=0, **options):
    options = {"max_tokens": 60, "temperature": 0} | options
    return llama.create_chat_completion(edit(task), **options)["choices"]


def counts(llama):
    return llama.draft_model.bridge.totals()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"temperature": 0.7, "seed": 1, "repeat_penalty": 1.05},
        {"stop": ["value in"]},
        {"grammar": LlamaGrammar.from_string('root ::= "```python\\n" [^`]* "```"', verbose=False)},
    ],
    ids=["greedy", "seeded", "stop", "grammar"],
)
def test_whole_engine_gives_the_same_text_with_drafts(plain, start, daemon, options):
    llama = start(corpus="edits")
    for task in range(2):
        assert answer(llama, task, **options) == answer(plain, task, **options)
    assert counts(llama)["accepted_tokens"] > 10
    eventually(lambda: daemon.requests() == 0)
    (corpus,) = Connection(daemon.address).corpora()
    assert corpus.tokenizer_id == fingerprint(AutoTokenizer.from_pretrained(MODEL))


def test_whole_engine_keeps_its_text_when_the_daemon_is_killed(plain, start, daemon):
    llama, text = start(deadline_ms=200), ""
    chunks = llama.create_chat_completion(edit(0), max_tokens=60, temperature=0, stream=True)
    for number, chunk in enumerate(chunks):
        text += chunk["choices"][0]["delta"].get("content", "")
        if number == 20:
            daemon.kill()
    assert text == answer(plain)[0]["message"]["content"]
    assert counts(llama)["accepted_tokens"] > 0
    assert counts(llama)["faults"] > 0


@pytest.mark.parametrize("engine", [{"n_batch": 4}, {"n_ctx": 256}])
def test_whole_engine_goes_on_from_a_stop_inside_a_draft_to_its_contexts_end(plain, start, engine):
    def generate(llama):
        prompt = llama.tokenize(b"one two three four five six, " * 32)
        first = list(itertools.islice(llama.generate(prompt, temp=0), 3))
        rest = llama.generate(first[-1:], temp=0, reset=False)
        return first + list(itertools.islice(rest, 256 - len(prompt) - 3))

    llama = start(engine)
    assert generate(llama) == generate(plain)
    assert counts(llama)["accepted_tokens"] > 10


def test_whole_engine_publishes_no_token_that_its_caller_gave(start, daemon):
    llama = start(corpus="c")
    prompt, inserted = llama.tokenize(b"one two three, " * 4), llama.tokenize(b" My secret is")
    steps = llama.generate(prompt, temp=0)
    first = list(itertools.islice(steps, 1))
    second = [steps.send(inserted), *itertools.islice(steps, 4)]
    steps.close()
    steps = llama.generate([second[-1], *inserted], temp=0, reset=False)
    third = list(itertools.islice(steps, 3))
    steps.close()
    assert llama.draft_model.bridge.drafter.wait_ready(60)
    assert take_published(daemon, "c") == [first, second, third]


def test_whole_engine_lets_its_program_choose_a_corpus_and_cuts_a_hint_to_the_context(load):
    with started("--max-request-tokens=256") as daemon:
        llama = load(draft_model=DraftModel(server=daemon.address, deadline_ms=60_000))
        llama.draft_model.request = {"draftd_corpus": "mine", "draftd_hint": [5] * 100_000}
        answer(llama, max_tokens=4)
        assert llama.draft_model.bridge.drafter.wait_ready(60)
        assert list(map(len, take_published(daemon, "mine"))) == [4]


def test_whole_engine_gives_a_logits_processor_no_drafts_and_says_so_once(plain, start, caplog):
    llama, options = start(), {"logit_bias": {100: -5.0}, "max_tokens": 20}
    assert answer(llama, **options) == answer(llama, **options) == answer(plain, **options)
    assert counts(llama)["drafted_tokens"] == 0
    assert caplog.text.count("no drafts for a logits processor") == 1


@pytest.mark.parametrize("mode", ["shadow", "off"])
def test_whole_engine_gets_no_drafts_unless_the_mode_is_on(plain, start, daemon, mode):
    llama, passes = start(mode=mode), []
    evaluate = llama.eval
    llama.eval = lambda tokens: (passes.append(len(tokens)), evaluate(tokens))
    assert answer(llama, max_tokens=20) == answer(plain, max_tokens=20)
    assert passes[1:] == [1] * 19
    assert (daemon.json("inspect")["steps"] > 0) == (mode == "shadow")


def test_the_installed_llama_cpp_has_each_name():
    assert [use.fault() for use in TABLE.uses if use.fault()] == []


@every_change(TABLE)
def test_a_changed_name_turns_drafts_off(use, change, caplog):
    check_change(TABLE, use, change, caplog)


def test_whole_engine_generates_as_usual_without_a_name_that_drafts_need(plain, start, caplog):
    expected = answer(plain)
    with without("llama_cpp:Llama", "_is_recurrent"):
        llama = start()
        assert answer(llama) == expected
    assert llama.draft_model.bridge is None
    assert ["drafts are off" in line and "_is_recurrent" in line for line in caplog.messages] == [
        True
    ]
