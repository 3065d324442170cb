"""draftctl with grammars, and the files that hold them and their vocabularies."""

import base64
import gzip
import json

import pytest

TEXTS = [*map(chr, range(32, 127)), "ze", "ro", "zero", "ap", "app", "le", "apple"]
END = len(TEXTS)
# Its keys are not in alphabetical order, which a JSON library might put them in.
SCHEMA = {
    "type": "object",
    "properties": {"zero": {"const": "apple"}, "apple": {"type": "integer"}},
    "required": ["zero", "apple"],
}
RESPONSE = [*'{"', "zero", *'": "', "apple", *'", "', "apple", *'": 1}']


def ids(texts):
    return [TEXTS.index(text) for text in texts]


def tiktoken():
    lines = [f"{base64.b64encode(text.encode()).decode()} {id}" for id, text in enumerate(TEXTS)]
    return ("\ufeff" + "\r\n\r\n".join(lines)).encode()


def tokenizer_json(space, decoder, unigram=False):
    texts = [text.replace(" ", space) for text in TEXTS]
    vocab = (
        [[text, -1.0] for text in texts] if unigram else {text: id for id, text in enumerate(texts)}
    )
    added = [{"id": END, "content": "</s>"}]
    return json.dumps(
        {"added_tokens": added, "decoder": decoder, "model": {"vocab": vocab}}, indent=1
    ).encode()


VOCABULARIES = {
    "tiktoken": tiktoken(),
    "compressed": gzip.compress(tiktoken()),
    "byte_level": tokenizer_json("\u0120", {"type": "ByteLevel"}),
    "byte_fallback": tokenizer_json(
        "\u2581", {"type": "Sequence", "decoders": [{"type": "ByteFallback"}]}
    ),
    "unigram": tokenizer_json("\u2581", {"type": "Metaspace"}, unigram=True),
    "raw": tokenizer_json(" ", None),
}


@pytest.fixture
def flags(tmp_path, request):
    (tmp_path / "vocabulary").write_bytes(VOCABULARIES[getattr(request, "param", "tiktoken")])
    return "--vocabulary", tmp_path / "vocabulary", "--end-token", END


@pytest.mark.parametrize("flags", VOCABULARIES, indirect=True)
def test_a_draft_takes_the_text_that_its_schema_forces(daemon, tmp_path, flags):
    (tmp_path / "schema").write_text("\ufeff" + json.dumps(SCHEMA, indent=2), newline="\r\n")
    schema = "--schema", tmp_path / "schema", "--whitespace=spaces"
    draft = daemon.json("draft", "--tokens=1", "--max-draft=9", "--explain", *flags, *schema)
    assert draft["tokens"] == ids(RESPONSE[:9])
    assert {origin["source"] for origin in draft["origins"]} == {"grammar"}
    assert draft["text"] == "".join(RESPONSE[:9])
    assert [(each["source"], each["drafted"]) for each in draft["passages"]] == [
        ("grammar", draft["text"])
    ]


def test_a_draft_names_what_is_wrong_with_its_grammar(daemon, tmp_path, flags):
    assert "not valid" in daemon.error("draft", "--tokens=1", *flags, "--regex=(")
    assert "--end-token" in daemon.error("draft", "--tokens=1", *flags[:2], "--regex=a")
    assert "--vocabulary" in daemon.error("draft", "--tokens=1", "--regex=a")
    illegal = "--tokens=1,2", "--output-length=1", "--regex=a"
    assert "token 0 of the output" in daemon.error("draft", *illegal, *flags)
    for content, cause in [
        (b"YQ== 0\nYg==\n", "line 2"),
        (b"YQ== 99999999", "99999999"),
        (b'{"model": 1}', "tokenizer.json"),
        (b"", "no tokens"),
    ]:
        (tmp_path / "vocabulary").write_bytes(content)
        assert cause in daemon.error("draft", "--tokens=1", *flags, "--regex=a")


@pytest.mark.parametrize("special", [False, True])
def test_a_special_token_of_a_tokenizer_is_not_text(daemon, tmp_path, flags, special):
    tokenizer = json.loads(VOCABULARIES["raw"])
    tokenizer["added_tokens"].append({"id": END + 1, "content": "<pad>", "special": special})
    (tmp_path / "vocabulary").write_text(json.dumps(tokenizer))
    (tmp_path / "schema").write_text('{"type": "string"}')
    text = ",".join(map(str, [*ids('"a'), END + 1, *ids('"a')]))
    output = f"--tokens={text}", "--output-length=2", "--schema", tmp_path / "schema"
    assert (END + 1 in daemon.json("draft", *output, *flags)["tokens"]) != special


def test_a_replay_gains_from_each_lines_schema_and_a_bad_one_fails_alone(daemon, tmp_path, flags):
    line = {"prompt": [1], "response": [*ids(RESPONSE), END]}
    schemas = [SCHEMA, json.dumps(SCHEMA), {"type": "nothing"}, None]
    lines = [json.dumps(line | {"schema": schema}) for schema in schemas]
    (tmp_path / "trace").write_text("\n".join(lines))
    result = daemon.ctl("replay", tmp_path / "trace", *flags, "--json")
    assert result.stderr.count("\n") == 1
    assert """line 3: the schema's "type" at # is not valid""" in result.stderr
    guided, plain = json.loads(result.stdout), daemon.json("replay", tmp_path / "trace")
    assert guided["grammar_errors"] == 1
    assert guided["tokens"] == plain["tokens"]
    assert guided["steps"] < plain["steps"]
    (tmp_path / "trace").write_text(lines[3].replace("null", "[" * 100_000 + "]" * 100_000))
    assert "line 1: it is nested more than" in daemon.error("replay", tmp_path / "trace", *flags)
