"""A schema's masks allow only what is valid under it, and all that ordinary schemas mean."""

import datetime
import decimal
import enum
import ipaddress
import itertools
import json
import os
import random
import re
import uuid
from typing import Annotated, Any, Literal

import jsonschema
import numpy as np
import pydantic
import pytest
import random_schemas
from conftest import LOOP, ROOT, started
from pydantic import BaseModel, Field
from walks import END, VOCABULARY, Walker

from draftd import DraftdError, Grammar, Masker, Options

# More seeds, for a longer search.
SEEDS = range(int(os.environ.get("DRAFTD_SCHEMA_SEEDS", "4")))
STRING, INTEGER = {"type": "string"}, {"type": "integer"}
UNIQUE = {"type": "array", "items": INTEGER, "uniqueItems": True}


def record(*optional, **properties):
    required = [name for name in properties if name not in optional]
    return {"type": "object", "properties": properties, "required": required}


def as_tag(schema, **more):
    return {
        "type": "structural_tag",
        "format": {"type": "json_schema", "json_schema": schema} | more,
    }


@pytest.fixture(scope="module")
def daemon():
    with started() as running:
        yield running


@pytest.fixture
def walker(daemon):
    return Walker(daemon)


def loads(text):
    """jsonschema raises if `multipleOf` meets infinity."""
    return json.loads(text, parse_float=lambda number: min(max(float(number), -1e300), 1e300))


def valid_walks(walker, schema, rng):
    kind = jsonschema.validators.validator_for(schema)
    validator = kind(schema, format_checker=kind.FORMAT_CHECKER)
    texts = walker.walk(rng)
    for text in texts:
        assert validator.is_valid(loads(text)), (schema, text)
    return texts


@pytest.mark.parametrize("seed", SEEDS)
def test_every_walk_through_a_random_schemas_masks_ends_in_a_valid_value(walker, seed):
    rng, steps, walked = random.Random(seed), np.random.default_rng(seed), 0
    for _ in range(200):
        schema = random_schemas.schema(rng)
        if error := walker.use(schema, rows=12, whitespace=rng.choice(["any", "spaces", "none"])):
            assert re.search(
                r'" at #\S* cannot be enforced|allows no value|more than', str(error)
            ), schema
            continue
        # Under `not` a format is an annotation, and a validator may take it either way.
        validators = [
            jsonschema.Draft202012Validator(schema, format_checker=checker)
            for checker in (None, jsonschema.Draft202012Validator.FORMAT_CHECKER)
        ]
        texts = walker.walk(steps)
        for value in filter(walker.allows, [random_schemas.value(rng) for _ in range(8)]):
            texts.append(json.dumps(value))
        for text in texts:
            assert all(each.is_valid(loads(text)) for each in validators), (schema, text)
        walked += len(texts)
    assert walked > 1000


@pytest.mark.parametrize("seed", SEEDS)
def test_so_does_every_walk_through_a_structural_tag(walker, seed):
    rng, steps, walked = random.Random(seed), np.random.default_rng(seed), 0
    for _ in range(25):
        schema = random_schemas.schema(rng, 2)
        if not walker.use(structural_tag=as_tag(schema), rows=8):
            walked += len(valid_walks(walker, schema, steps))
    assert walked > 50


@pytest.mark.parametrize("seed", SEEDS)
def test_a_pattern_means_what_it_does_to_python(walker, seed):
    rng = random.Random(seed)
    for _ in range(40):
        pattern, least, most = random_schemas.pattern(rng), rng.randrange(3), rng.randrange(2, 9)
        error = walker.use(STRING | {"pattern": pattern, "minLength": least, "maxLength": most})
        if error and "allows no value" not in str(error):
            assert re.search(r"more than \d+ states|too large", str(error))
            continue
        for _ in range(30):
            # On these characters all validators agree, as long as a newline is not the last.
            text = "".join(rng.choices('aabc0"\\\n. -', k=rng.randrange(6))).rstrip("\n")
            valid = bool(re.search(pattern, text)) and least <= len(text) <= most
            assert (not error and walker.allows(text)) == valid, (pattern, text, least, most)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_range_has_just_the_numbers_in_it(walker, seed):
    rng = random.Random(seed)

    def number():
        digits = rng.choice([0, 1, 9, 10, 11, 99, 100, 105, 150, 1000]) * rng.choice([-1, 1])
        return digits / rng.choice([1, 10, 100]) if rng.random() < 0.6 else digits

    for _ in range(30):
        names = ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"]
        schema = {name: number() for name in rng.sample(names, rng.randint(1, 2))}
        schema |= rng.choice([{}, {}, {"multipleOf": rng.choice([3, 0.5, 2.5])}])
        error = walker.use(schema := schema | {"type": "number"})
        for value in (number() for _ in range(30)):
            valid = jsonschema.Draft202012Validator(schema).is_valid(value)
            assert (not error and walker.allows(value)) == valid, (schema, value)


def test_a_number_stays_in_its_range_when_it_is_rounded(walker):
    assert not walker.use({"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1})
    assert walker.takes("0." + "9" * 15)
    assert not walker.takes("0." + "9" * 17)
    assert not walker.takes("0." + "0" * 400 + "1")
    assert not walker.use({"type": "integer", "minimum": -(2**63), "maximum": 2**64 - 1})
    edges = [-(2**63) - 1, -(2**63), 2**64 - 1, 2**64]
    assert [*map(walker.allows, edges)] == [False, True, True, False]


CAT = record("kind", kind={"const": "cat", "default": "cat"}, name=STRING)
DOG = record("kind", kind={"const": "dog", "default": "dog"}, name=STRING)


@pytest.mark.parametrize("in_tag", [False, True])
@pytest.mark.parametrize(
    ("schema", "valid", "invalid"),
    [
        (STRING | {"pattern": "^[A-Z]+$", "maxLength": 3}, ["HAR"], ["HARBOUR", ""]),
        (STRING | {"maxLength": 3}, ['\n"\\', "日本😀", "\x01"], ["\n\n\n\n", "日本語😀"]),
        (STRING | {"enum": ["a", "abc", 1], "minLength": 2}, ["abc"], ["a", 1]),
        ({"type": "object", "required": ["id"]}, [{"id": 1}, {"id": [], "a": 1}], [{}, {"a": 1}]),
        ({"allOf": [record(a=INTEGER), record(b=STRING)]}, [{"a": 1, "b": ""}], ["cat", {"a": 1}]),
        ({"oneOf": [CAT, DOG]}, [{"kind": "dog", "name": ""}], [{"name": ""}]),
        ({"oneOf": [record(a=STRING), record(b=STRING)]}, [{"b": ""}], [{"a": "", "b": ""}]),
        ({"oneOf": [INTEGER, {"type": "number"}]}, [1.5], [1, 1.0]),
        (
            record("a", "b", a=STRING, b=STRING) | {"oneOf": [{"required": [n]} for n in "ab"]},
            [{"a": ""}, {"b": ""}],
            [{}, {"a": "", "b": ""}],
        ),
        (
            record(a=INTEGER) | {"additionalProperties": STRING},
            [{"a": 1, "b": "", "aa": ""}],
            [{"a": 1, "b": 1}],
        ),
        (
            {"$ref": "#/definitions/a%20b", "maximum": 5, "definitions": {"a b": INTEGER}},
            [5],
            [6, 4.5],
        ),
        ({"type": "array", "items": [INTEGER], "additionalItems": STRING}, [[1, ""]], [[1, 1]]),
        ({"type": "number", "minimum": 0, "exclusiveMinimum": True}, [0.5], [0]),
        (STRING | {"pattern": r"^\p{Lu}\P{L}$"}, ["É1"], ["é1", "ÉÉ"]),
        (STRING | {"format": "date"}, ["2024-02-29", "2000-02-29"], ["1900-02-29", "2023-04-31"]),
        # The standard allows more for these three, but their writers do not mean it.
        ({"properties": {"a": INTEGER}}, [{"a": 1}, {}], ["cat", {"b": 1}]),
        ({"items": INTEGER}, [[1]], [1]),
        ({"type": "array", "prefixItems": [INTEGER, STRING]}, [[1, ""]], [[1, "", 2]]),
    ],
)
def test_keywords_hold_in_company(walker, schema, valid, invalid, in_tag):
    assert not (walker.use(structural_tag=as_tag(schema)) if in_tag else walker.use(schema))
    assert [value for value in valid if not walker.allows(value)] == []
    assert [value for value in invalid if walker.allows(value)] == []


def test_a_string_with_a_length_is_json(walker):
    assert not walker.use(STRING | {"minLength": 1, "maxLength": 2})
    for text in r'"\u00e9\t"', r'"\ud83d\ude00\/"':
        assert walker.takes(text)
    for text in b"\t", b"\n", b"\\x", b"\\ud83d", b"\\ude00", b"\xc0\x80", b"\xed\xa0\x80":
        assert not walker.passes([*b'"', *text, *b'"', END])


def test_a_named_property_cannot_come_again_under_another_spelling(walker):
    assert not walker.use(record(a=INTEGER) | {"additionalProperties": STRING})
    assert not walker.takes('{"a": 1, "a": ""}')
    assert not walker.takes(r'{"a": 1, "\u0061": ""}')


class Colour(enum.Enum):
    RED = "red"
    GREEN = "grün"


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int = Field(ge=0, le=9)


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"
    friends: list[Annotated["Cat | Dog", Field(discriminator="kind")]] = Field(max_length=2)


class Order(BaseModel):
    """What Pydantic writes for its usual types."""

    id: uuid.UUID
    code: str = Field(pattern=r"^[A-Z]{2}-\d+$", max_length=254, examples=["AB-1"])
    note: str | None = Field(None, min_length=1, max_length=100_000, description="Free text")
    share: float = Field(gt=0, le=1)
    count: int = Field(ge=1, lt=1000, multiple_of=5)
    price: decimal.Decimal = Field(max_digits=6, decimal_places=2)
    colour: Colour
    at: datetime.datetime
    lasts: datetime.timedelta
    link: pydantic.AnyUrl
    host: ipaddress.IPv6Address
    point: tuple[float, str]
    scores: dict[Colour, int]
    anything: dict[str, Any] = {}
    pet: Cat | Dog = Field(discriminator="kind")


ORDER = {
    "id": "123e4567-e89b-12d3-a456-426614174000",
    "code": "AB-12",
    "note": 'Two\n"lines"',
    "share": 0.25,
    "count": 15,
    "price": "12.50",
    "colour": "grün",
    "at": "2024-02-29T12:00:00.5+01:00",
    "lasts": "P1DT2H",
    "link": "https://example.com:8080/a/b?c=d#e",
    "host": "2001:db8::1",
    "point": [1e-07, ""],
    "scores": {"red": 1},
    "anything": {"a": [None, {"b": True}]},
    "pet": {"kind": "dog", "friends": [{"kind": "cat", "lives": 9}]},
}
# In the manner of Zod, which writes draft 7, safe integers, and lookaheads for its formats.
CONTACT = {"$schema": "http://json-schema.org/draft-07/schema#"} | record(
    "tags",
    email=STRING
    | {"format": "email", "pattern": r"^(?!\.)(?!.*\.\.)[\w.+-]+@[a-z.-]+\.[a-z]{2,}$"},
    age=INTEGER | {"minimum": -(2**53) + 1, "maximum": 2**53 - 1},
    tags={"anyOf": [{"not": {}}, {"type": "array", "items": {"$ref": "#/properties/email"}}]},
    level={"type": ["string", "null"], "enum": ["low", None], "x-order": 1},
    table={"type": "object", "propertyNames": STRING, "additionalProperties": INTEGER},
)
PERSON = {"email": "a.b@example.org", "age": 7, "tags": [], "level": None, "table": {"a": 1}}


@pytest.mark.parametrize(
    ("schema", "value"),
    [(Order.model_json_schema(), ORDER), (CONTACT, PERSON)],
    ids=["Pydantic", "Zod"],
)
def test_ordinary_schemas_are_not_refused(walker, schema, value):
    assert not walker.use(schema, rows=24)
    assert walker.allows(value)
    assert walker.takes(json.dumps(value, indent=2, ensure_ascii=False))
    assert len(valid_walks(walker, schema, np.random.default_rng(0))) > 12


def test_a_union_of_many_tools_that_a_key_tells_apart(walker):
    tools = [record(arguments=record(n=INTEGER), name={"const": f"tool{n}"}) for n in range(200)]
    assert not walker.use({"oneOf": tools})
    assert walker.allows({"arguments": {"n": 1}, "name": "tool199"})
    assert not walker.allows({"arguments": {"n": 1}, "name": "tool200"})


def test_branches_that_begin_alike_do_not_multiply_with_depth(walker):
    sums = [record(left={"$ref": "#"}, op={"const": op}) for op in "+-*/"]
    assert not walker.use({"oneOf": [INTEGER, *sums]})
    value = 1
    for op in itertools.islice(itertools.cycle("+-*/"), 60):
        value = {"left": value, "op": op}
    assert walker.allows(value)


@pytest.mark.parametrize(
    ("name", "parse"),
    [
        ("date", datetime.date.fromisoformat),
        ("date-time", datetime.datetime.fromisoformat),
        ("time", datetime.time.fromisoformat),
        ("ipv4", ipaddress.IPv4Address),
        ("ipv6", ipaddress.IPv6Address),
        ("uuid", uuid.UUID),
        ("uuid4", pydantic.TypeAdapter(pydantic.UUID4).validate_python),
    ],
)
def test_a_format_gives_what_its_parser_reads(walker, name, parse):
    assert not walker.use(STRING | {"format": name}, rows=200)
    assert len({parse(json.loads(text)) for text in walker.walk(np.random.default_rng(0))}) > 100


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        (record(**{"a/b": UNIQUE}), '"uniqueItems" at #/properties/a~1b cannot be enforced'),
        (STRING | {"max_length": 3}, '"max_length" at # cannot be enforced'),
        ({"items": {"$dynamicRef": "#a"}}, r'"\$dynamicRef" at #/items cannot be enforced'),
        ({"$ref": "https://example.com/a.json"}, r'"\$ref" at # .*a.json is not in this schema'),
        ({"anyOf": [STRING, {"pattern": r"(a)\1"}]}, r'"pattern" at #/anyOf/1 cannot be enforced'),
        (STRING | {"pattern": "a.{40}$"}, '"pattern" at # .*too large'),
        ({"type": "number", "multipleOf": 0.01}, '"multipleOf" at # cannot be enforced'),
        ({"type": "object", "minProperties": 2}, '"minProperties" at # cannot be enforced'),
        (STRING | {"minLength": 10**9}, '"minLength" at # cannot be enforced'),
        (STRING | {"maxLength": "3"}, '"maxLength" at # is not valid: it must be a count'),
        (record(a=3), "at #/properties/a is not valid"),
        ({"allOf": [{"$ref": "#"}]}, r"its \$ref leads back to it"),
        (record(a=INTEGER | {"minimum": 1, "maximum": 0}), "at # allows no value"),
        (record(next={"$ref": "#"}), "at # allows no value"),
    ],
)
def test_what_cannot_be_enforced_is_refused_by_name_and_place(walker, schema, message):
    error = walker.use(schema)
    assert error.code == "INVALID_ARGUMENT"
    assert re.search(message, str(error))


def test_a_structural_tags_schemas_are_refused_alike(walker):
    error = walker.use(structural_tag=as_tag(UNIQUE))
    assert '"uniqueItems" at #/format/json_schema cannot' in str(error)
    error = walker.use(structural_tag=as_tag(record(a=STRING), style="qwen_xml"))
    assert '"style" at #/format cannot' in str(error)


def test_a_keyword_that_decides_nothing_is_not_refused(walker):
    assert not walker.use(STRING | {"uniqueItems": True, "$defs": {"unused": UNIQUE}})
    assert not walker.use(UNIQUE | {"uniqueItems": False})
    assert not walker.use(UNIQUE | {"maxItems": 1})


def test_a_refused_schema_still_guides_drafts_but_masks_no_logits(daemon, walker):
    drafter, grammar = walker.drafter, Grammar(VOCABULARY, json_schema=record(numbers=UNIQUE))
    drafter.open(0, [*LOOP, *b'{"'], Options(grammar=grammar), output_length=2)
    drafts = drafter.submit([0], wait_for_index=True).result()
    assert bytes(drafts[0].tolist()).startswith(b"number")
    assert drafter.error(0) is None
    positions = drafter.positions([0], drafts)
    with pytest.raises(DraftdError, match="uniqueItems"):
        Masker(daemon.address).mask(np.zeros((len(positions), END + 1), np.float32), positions)


def test_where_an_engine_decides_nothing_is_refused(walker):
    assert not walker.use(UNIQUE, engine_decides=True)
    assert walker.allows([4, 4, 4])


def test_the_manual_lists_the_keywords_and_formats_that_the_code_does():
    manual = (ROOT / "docs/grammars.md").read_text()
    keywords = (ROOT / "server/schema/keywords.cc").read_text().partition("FindKeyword")[0]
    formats = (ROOT / "server/schema/formats.cc").read_text()
    names = re.findall(r'[ {]"([$\w]+)"[,}]', keywords) + re.findall(r'\{"([\w-]+)",', formats)
    assert len(names) > 80
    assert [name for name in names if f"`{name}`" not in manual] == []
