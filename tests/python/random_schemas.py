"""Seeded schemas and patterns. They use few names and numbers, so that their keywords meet."""

NAMES = ["a", "b", "c", "ab", "é\n"]
NUMBERS = [-10, -1.5, -1, 0, 0.1, 0.5, 1, 2, 2.0, 10, 99.25, 1000]
TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]
FORMATS = ["date", "email", "ipv4", "ipv6", "uuid", "unheard-of"]
_ATOMS = r'a b c 0 é " \\ \n \. . \d \D \w \W \s \S [a-c] [^a] [^\w-] [\s\S] ^ $'
_REPEATS = ["", "", "", "*", "+", "?", "{2}", "{0,2}", "{2,}", "+?"]


def pattern(rng, depth=2):
    def part():
        if depth and rng.random() < 0.3:
            opening = rng.choice(["(", "(?:", "(?=", "(?!"])
            group = f"{opening}{pattern(rng, depth - 1)})"
            return group + (rng.choice(_REPEATS) if opening[-1] in "(:" else "")
        atom = rng.choice(_ATOMS.split())
        return atom + ("" if atom in "^$" else rng.choice(_REPEATS))

    choices = ["".join(part() for _ in range(rng.randint(1, 3))) for _ in range(rng.randint(1, 2))]
    text = "|".join(choices)
    return f"^({text})$" if depth == 2 and rng.random() < 0.5 else text


def value(rng, depth=2):
    kind = rng.randrange(5 if depth else 3)
    if kind == 3:
        return [value(rng, depth - 1) for _ in range(rng.randrange(3))]
    if kind == 4:
        return {name: value(rng, depth - 1) for name in rng.sample(NAMES, rng.randrange(3))}
    return rng.choice([[None, True, False], NUMBERS, [*NAMES, ""]][kind])


def schema(rng, depth=3):
    """A whole one, with definitions."""
    root = {"$defs": {"d": _schema(rng, 1, ["#"], in_place=False)}}
    return root | _schema(rng, depth, ["#/$defs/d"]) | {"title": "An annotation"}


def _schema(rng, depth, references, in_place=True):
    """With `in_place` off, a reference stands only below a property or an item, so it ends."""

    def part():
        if rng.random() < 0.1:
            return rng.choice([True, True, False, {"$ref": rng.choice([*references, "#"])}])
        return _schema(rng, depth - 1, references)

    def same():
        return _schema(rng, depth - 1, references, in_place)

    def names():
        return rng.sample(NAMES, rng.randint(1, 3))

    def some(make):
        return lambda: [make() for _ in range(rng.randint(1, 3))]

    def count():
        return rng.randrange(4)

    bounds = ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"]
    families = {
        "number": dict.fromkeys(bounds, lambda: rng.choice(NUMBERS))
        | {"multipleOf": lambda: rng.choice([2, 3, 0.5, 1.5, 0.25])},
        "string": dict.fromkeys(["minLength", "maxLength"], lambda: rng.choice([0, 1, 2, 3, 20]))
        | {"pattern": lambda: pattern(rng), "format": lambda: rng.choice(FORMATS)},
        "array": dict.fromkeys(["minItems", "maxItems", "minContains", "maxContains"], count),
        "object": dict.fromkeys(["minProperties", "maxProperties"], count)
        | {"required": names, "dependentRequired": lambda: {rng.choice(NAMES): names()}},
    }
    general = {
        "type": lambda: rng.sample(TYPES, rng.randint(1, 4)),
        "enum": some(lambda: value(rng)),
        "const": lambda: value(rng),
    }
    if depth > 0:
        families["array"] |= dict.fromkeys(["items", "contains", "unevaluatedItems"], part)
        families["array"]["prefixItems"] = some(part)
        families["object"] |= dict.fromkeys(["additionalProperties", "unevaluatedProperties"], part)
        families["object"] |= {
            "properties": lambda: {name: part() for name in names()},
            "patternProperties": lambda: {pattern(rng, 1): part()},
            "propertyNames": part,
            "dependentSchemas": lambda: {rng.choice(NAMES): same()},
        }
        general |= dict.fromkeys(["allOf", "anyOf", "oneOf"], some(same))
        general |= dict.fromkeys(["not", "if"], same)
        if in_place:
            general["$ref"] = lambda: references[0]
    kind = rng.choice([*families, "object"])
    makers = families[kind]
    chosen = {name: makers[name]() for name in rng.sample([*makers], rng.randrange(4))}
    if "properties" in makers and kind == "object" and rng.random() < 0.5:
        chosen["properties"] = makers["properties"]()
    if rng.random() < 0.6:
        chosen["type"] = rng.choice(["integer", kind]) if kind == "number" else kind
    for name in rng.sample([*general], rng.choice([0, 0, 1, 1, 2] if depth else [0, 0, 0, 1])):
        chosen[name] = general[name]()
    if "if" in chosen:
        chosen |= {name: same() for name in rng.sample(["then", "else"], rng.randint(1, 2))}
    return chosen
