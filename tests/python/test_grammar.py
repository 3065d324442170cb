"""Grammars through the Python client and a real daemon, held to xgrammar and to llguidance."""

import json
import os
import random
import signal
from pathlib import Path

import llguidance
import numpy as np
import pytest
import tasks
import xgrammar
from conftest import LOOP, MODEL, eventually, started
from transformers import AutoTokenizer

from draftd import DraftdError, Drafter, Grammar, Masker, Options, Recovery, Source, Vocabulary
from draftd.engines.common.grammars import EngineGrammars, choice_as_ebnf

TREE = {
    "type": "object",
    "properties": {
        "value": {"type": "integer"},
        "children": {"type": "array", "items": {"$ref": "#"}},
    },
    "required": ["value"],
    "additionalProperties": False,
}
CALL = {"begin": "<call>", "schema": tasks.SCHEMAS[0], "end": "</call>"}
OLD_TAG = json.dumps({"structures": [CALL], "triggers": ["<call"]})
TAG = {
    "type": "structural_tag",
    "format": {
        "type": "sequence",
        "elements": [
            {"type": "const_string", "value": "The call is "},
            {"type": "json_schema", "json_schema": tasks.SCHEMAS[1]},
        ],
    },
}
SOURCES = [
    *({"json_schema": schema} for schema in tasks.SCHEMAS[::4]),
    {"json_schema": tasks.SCHEMAS[1], "whitespace": "spaces"},
    {"json_schema": tasks.SCHEMAS[2], "whitespace": "none"},
    {"json_schema": TREE},
    {"json_schema": {"type": "object"}},
    {"json_schema": {"type": "string", "minLength": 3, "maxLength": 200}},
    {"regex": r"(\d{1,3}\.){3}\d{1,3} (GET|POST) /[a-zé€]*"},
    {"ebnf": 'root ::= term (" plus " term)*\nterm ::= [0-9]+ | "(" root ")"'},
    {"ebnf": choice_as_ebnf(["yes", 'no, "never"', "peut-être\n"])},
    {"structural_tag": TAG},
]
# Compiling the first takes much time and little memory, and the second soon takes gigabytes.
SLOW_GRAMMAR = 'root ::= [^x] | "" | ' + "root " * 400
LARGE_REGEX = "(.{1,120}x){1,120}" * 40


@pytest.fixture(scope="module")
def tokenizer():
    return AutoTokenizer.from_pretrained(MODEL)


@pytest.fixture(scope="module")
def vocabulary(tokenizer):
    return Vocabulary.from_tokenizer(tokenizer, size=len(tokenizer) + 7)


@pytest.fixture(scope="module")
def compiler(tokenizer, vocabulary):
    info = xgrammar.TokenizerInfo.from_huggingface(tokenizer, vocab_size=vocabulary.size)
    return xgrammar.GrammarCompiler(info, max_threads=1)


def connect(daemon):
    drafter = Drafter(daemon.address, deadline=60, recovery=Recovery(jitter=0))
    assert drafter.wait_ready(60)
    return drafter


def draft(drafter, ids, **options):
    return drafter.submit(ids, wait_for_index=True, want_masks=True, **options).result()


def allowed(mask):
    return np.flatnonzero(np.unpackbits(mask.view(np.uint8), bitorder="little"))


def compile_in_python(compiler, source):
    if "json_schema" in source:
        whitespace = source.get("whitespace", "any")
        return compiler.compile_json_schema(
            json.dumps(source["json_schema"]),
            any_whitespace=whitespace == "any",
            separators=(",", ":") if whitespace == "none" else None,
        )
    if "structural_tag" in source:
        return compiler.compile_structural_tag(json.dumps(source["structural_tag"]))
    return (
        compiler.compile_regex(source["regex"])
        if "regex" in source
        else compiler.compile_grammar(source["ebnf"])
    )


def xgrammar_masks(compiled, output, paths):
    matcher = xgrammar.GrammarMatcher(compiled)
    assert all(map(matcher.accept_token, output))
    masks = xgrammar.allocate_token_bitmask(len(paths), compiled.tokenizer_info.vocab_size)
    for row, path in enumerate(paths):
        assert all(map(matcher.accept_token, path))
        matcher.fill_next_token_bitmask(masks, row)
        matcher.rollback(len(path))
    return masks.numpy()


def random_token(rng, mask, tokenizer, liked=()):
    """Often one of `liked`, so that text repeats, or one with a quotation mark, so strings end."""
    tokens = [token for token in allowed(mask).tolist() if 20 < token < len(tokenizer)]
    some = rng.sample(tokens, min(len(tokens), 300))
    marked = [token for token in some if '"' in tokenizer.convert_ids_to_tokens(token)]
    return rng.choice(rng.choice([some, marked, sorted({*liked} & {*tokens})]) or some or [None])


@pytest.mark.parametrize("number", range(len(SOURCES)))
def test_where_an_engine_decides_masks_equal_xgrammars_under_appends_and_truncations(
    daemon, tokenizer, vocabulary, compiler, number
):
    rng, source = random.Random(number), SOURCES[number]
    compiled = compile_in_python(compiler, source)
    prompt = tokenizer.encode(json.dumps(source))
    drafter, output, drafted = connect(daemon), [], 0
    grammar = Grammar(vocabulary, engine_decides=True, **source)
    drafter.open(0, prompt, Options(tree=number % 2 == 1, grammar=grammar))
    for _ in range(60):
        drafts = draft(drafter, [0])
        paths = drafter.positions([0], drafts).paths
        expected = xgrammar_masks(compiled, output, paths)
        assert [allowed(mask).tolist() for mask in drafts.masks(0)] == [
            allowed(mask)[allowed(mask) < vocabulary.size].tolist() for mask in expected
        ]
        drafted += len(paths) - 1
        row = rng.randrange(len(paths))
        token = random_token(rng, expected[row], tokenizer, prompt)
        if token is None or rng.random() < 0.1:
            del output[rng.randint(0, len(output)) :]
            drafter.truncate(0, len(prompt) + len(output))
        else:
            output += [*paths[row], token]
            drafter.append([0], [len(paths[row]) + 1], [*paths[row], token])
    assert drafted > 20
    assert drafter.stats.row_errors == 0


def test_a_forks_masks_equal_xgrammars(daemon, tokenizer, vocabulary, compiler):
    """The Drafter has no forks, so this writes the steps itself."""
    from draftd import Connection, Drafts, _wire

    call = Connection(daemon.address).channel().unary_unary("/draftd.v1.Drafter/Step")
    for schema, text in (TREE, '{"value": 1, "children": [{'), (tasks.SCHEMAS[0], '{"'):
        compiled, rng = compile_in_python(compiler, {"json_schema": schema}), random.Random(0)
        outputs = [tokenizer.encode(text)]
        grammar = Grammar(vocabulary, json_schema=schema, engine_decides=True)
        opening = Options(max_draft=0, grammar=grammar).to_wire()
        opening.MergeFromString(vocabulary._in_open)
        opening.tokens, opening.output_length = _wire.column(outputs[0]), len(outputs[0])
        changes = {"opens": [opening]}
        for _ in range(30):
            ids = {"ids": _wire.ids(range(len(outputs))).tobytes(), "want_masks": True}
            step = _wire.message("StepRequest")(client_id=text, wait=True, drafts=ids, **changes)
            reply = _wire.message("StepReply").FromString(call(step.SerializeToString()))
            drafts = Drafts(reply.drafts, len(outputs))
            for row, output in enumerate(outputs):
                expected = allowed(xgrammar_masks(compiled, output, [[]])[0])
                assert (
                    allowed(drafts.masks(row)[0]).tolist()
                    == expected[expected < vocabulary.size].tolist()
                )
            parent = rng.randrange(len(outputs))
            token = random_token(rng, drafts.masks(parent)[0], tokenizer)
            child, added = _wire.ids([len(outputs)]).tobytes(), [] if token is None else [token]
            changes = {
                "forks": {"ids": child, "parent_ids": _wire.ids([parent]).tobytes()},
                "appends": {
                    "ids": child,
                    "offsets": _wire.column([len(outputs[parent])]),
                    "counts": _wire.column([len(added)]),
                    "tokens": _wire.column(added),
                },
            }
            outputs.append(outputs[parent] + added)


@pytest.mark.parametrize("tree", [False, True])
def test_llguidance_allows_every_drafted_token_and_a_grammar_saves_steps(
    daemon, tokenizer, vocabulary, tree
):
    judge = llguidance.LLTokenizer(
        tokenizer.backend_tokenizer.to_str(), eos_token=tokenizer.eos_token_id
    )
    drafter, steps = connect(daemon), {True: 0, False: 0}
    for guided in steps:
        for schema, answer in zip(tasks.SCHEMAS, tasks.ANSWERS, strict=True):
            response, done = tokenizer.encode(json.dumps(answer)), 0
            grammar = Grammar(vocabulary, json_schema=schema) if guided else None
            options = Options(tree=tree, corpus=str(guided), publish="close", grammar=grammar)
            drafter.open(0, tokenizer.encode("Answer in JSON."), options)
            while done < len(response):
                paths = drafter.positions([0], draft(drafter, [0])).paths
                for path in paths if guided else ():
                    matcher = llguidance.LLMatcher(
                        judge, llguidance.LLMatcher.grammar_from_json_schema(schema)
                    )
                    assert matcher.try_consume_tokens(response[:done] + path) == done + len(path)
                right = max(len(path) for path in paths if response[done:][: len(path)] == path)
                added = response[done : done + right + 1]
                drafter.append([0], [len(added)], added)
                done, steps[guided] = done + len(added), steps[guided] + 1
    assert steps[True] < 0.85 * steps[False]


def test_logits_are_masked_by_request_and_all_of_it_survives_a_restart(
    daemon, transport, tokenizer, vocabulary
):
    drafter, masker = connect(daemon), Masker(daemon.address, timeout=60)
    think = tokenizer.encode("</think>")
    grammar = Grammar(vocabulary, regex="The answer is [0-9]+", start_after=think)
    drafter.open(4, [50], Options(grammar=grammar))
    drafter.open(5, [50, 60, *think], Options(grammar=grammar), output_length=1 + len(think))
    provisional = [[70], tokenizer.encode("The")]
    for _ in range(2):
        drafts = eventually(
            lambda: (
                (got := draft(drafter, [4, 5], provisional=provisional)).masks(1) is not None
                and got
            )
        )
        assert len(allowed(drafts.masks(0)[0])) == vocabulary.size
        assert (tokenizer.decode(drafts[1][:2]), drafts.sources[1]) == (
            " answer is",
            Source.GRAMMAR,
        )
        positions = drafter.positions([4, 5], drafts, provisional)
        logits = np.zeros((len(positions), vocabulary.size), np.float32)
        masker.mask(logits, positions)
        for row, mask in zip(logits, [*drafts.masks(0), *drafts.masks(1)], strict=True):
            assert np.array_equal(np.flatnonzero(row == 0), allowed(mask))
        daemon.start()
        with pytest.raises(DraftdError):
            masker.mask(logits, positions)


def test_a_vocabulary_is_sent_again_for_a_daemon_that_lacks_it(daemon, vocabulary):
    drafter, grammar = connect(daemon), Grammar(vocabulary, regex="a+")
    for id, tenant in enumerate(["first", "second"]):
        drafter.open(id, [50], Options(grammar=grammar, tenant=tenant))
        eventually(lambda id=id: draft(drafter, [id]).masks(0) is not None)
        assert drafter.error(id) is None


def children_of(process):
    tasks = Path(f"/proc/{process.pid}/task")
    return [int(id) for file in tasks.glob("*/children") for id in file.read_text().split()]


@pytest.mark.parametrize(
    ("source", "code", "cause"),
    [
        ({"json_schema": '{"type": "nothing"}'}, "INVALID_ARGUMENT", "not valid.*nothing"),
        (
            {"json_schema": "[" * 100_000 + "]" * 100_000},
            "INVALID_ARGUMENT",
            "not valid|too deeply",
        ),
        ({"json_schema": " " * (1 << 20) + "{}"}, "RESOURCE_EXHAUSTED", "limit is 1048576"),
        (
            {"regex": "(" * 200_000 + "a" + ")" * 200_000},
            "INVALID_ARGUMENT",
            "not valid|too deeply",
        ),
        ({"ebnf": SLOW_GRAMMAR}, "DEADLINE_EXCEEDED", "more than 3000 ms to compile"),
        ({"regex": LARGE_REGEX}, "RESOURCE_EXHAUSTED", "more than 268435456 bytes to compile"),
        ({"ebnf": "root ::= missing\ud800"}, "INVALID_ARGUMENT", "not valid"),
        ({"structural_tag": "{}"}, "INVALID_ARGUMENT", "not valid"),
    ],
    ids=["invalid", "deep", "long", "deep_regex", "slow", "large", "ebnf", "tag"],
)
def test_a_hostile_grammar_fails_alone(vocabulary, source, code, cause):
    with started("--grammar-seconds=3", "--grammar-memory=256MiB") as daemon:
        drafter = connect(daemon)
        drafter.open(1, LOOP, Options(grammar=Grammar(vocabulary, **source)))
        drafter.open(2, LOOP, Options(grammar=Grammar(vocabulary, regex="a+")))
        eventually(lambda: draft(drafter, [1, 2]) and drafter.error(1))
        drafts = draft(drafter, [1, 2])
        with pytest.raises(DraftdError, match=f"({code}): request 1: .*({cause})"):
            raise drafter.error(1)
        assert drafts[0][0] == 13
        assert drafts.masks(0) is None
        assert drafts.masks(1) is not None
        assert drafter.error(2) is None


def test_a_slow_grammar_holds_up_no_step_no_other_grammar_and_no_stop(vocabulary):
    with started("--grammar-seconds=3600") as daemon:
        drafter = connect(daemon)
        drafter.open(1, LOOP, Options(grammar=Grammar(vocabulary, ebnf=SLOW_GRAMMAR)))
        drafter.open(2, LOOP, Options(grammar=Grammar(vocabulary, regex="a+")))
        eventually(lambda: drafter.submit([1, 2], want_masks=True).result().masks(1) is not None)
        assert drafter.submit([1]).result()[0][0] == 13
        assert drafter.error(1) is None
        compilers = children_of(daemon.process)
        daemon.process.terminate()
        assert daemon.process.wait(60) == 0
        assert compilers
        assert not any(Path(f"/proc/{id}").exists() for id in compilers)


def cpu_seconds(process):
    """Zero once it has ended, whether or not anyone has waited for it."""
    try:
        fields = Path(f"/proc/{process}/stat").read_text().split()
    except OSError:
        return 0
    return 0 if fields[2] == "Z" else int(fields[13]) / os.sysconf("SC_CLK_TCK")


def test_a_busy_compiler_ends_when_its_daemon_is_killed(vocabulary):
    with started("--grammar-seconds=120") as daemon:
        drafter = connect(daemon)
        drafter.open(1, LOOP, Options(grammar=Grammar(vocabulary, ebnf=SLOW_GRAMMAR)))
        drafter.submit([1]).result()
        # The grammar's first compiler has only a second.
        (busy,) = eventually(
            lambda: [id for id in children_of(daemon.process) if cpu_seconds(id) > 2]
        )
        daemon.kill()
        eventually(lambda: not cpu_seconds(busy))


def test_a_compiler_that_is_killed_is_started_again(daemon, vocabulary):
    drafter = connect(daemon)
    assert not children_of(daemon.process)
    for id in range(2):
        drafter.open(id, LOOP, Options(grammar=Grammar(vocabulary, regex=f"a{id}")))
        assert draft(drafter, [id]).masks(0) is not None
        (compiler,) = children_of(daemon.process)
        os.kill(compiler, signal.SIGKILL)


def test_a_tenant_pays_for_its_vocabulary(vocabulary):
    with started("--tenant-memory=4MiB") as daemon:
        drafter = connect(daemon)
        drafter.open(1, LOOP, Options(grammar=Grammar(vocabulary, regex="a+")))
        assert draft(drafter, [1])[0][0] == 13
        assert drafter.error(1).code == "RESOURCE_EXHAUSTED"


def test_an_engines_older_structural_tag_means_what_it_does_to_xgrammar(
    daemon, tokenizer, vocabulary, compiler
):
    grammars = EngineGrammars(tokenizer, [None], vocabulary.size, "any")
    assert grammars.of(regex=None, ebnf='start: "lark"') is None
    item = xgrammar.StructuralTagItem(**CALL)
    compiled = compiler.compile_structural_tag([item], ["<call"])
    output, drafter = tokenizer.encode("Let me see. <call>{"), connect(daemon)
    options = Options(grammar=grammars.of(regex=None, structural_tag=OLD_TAG))
    drafter.open(0, output, options, output_length=len(output))
    assert np.array_equal(
        draft(drafter, [0]).masks(0)[0], xgrammar_masks(compiled, output, [[]])[0]
    )
