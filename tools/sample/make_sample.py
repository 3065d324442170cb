#!/usr/bin/env python3
"""Writes the demo's trace, sample.jsonl, to standard output.

The sample is synthetic: no model wrote it. Templates filled at random imitate three kinds of work,
and each word or symbol is one token. It shows that draftd runs, and says nothing of how well it
drafts on a real workload.
"""

import json
import random
import re
from collections.abc import Callable

NOUNS = ["order", "user", "price", "item", "cart", "stock", "route", "seat", "ticket", "batch"]
VERBS = ["load", "check", "merge", "count", "update", "sort", "filter", "store"]
CITIES = ["Oslo", "Lima", "Cairo", "Osaka", "Perth", "Quito", "Accra", "Hanoi"]
REQUESTS = 60


def function(rng: random.Random) -> str:
    first, second, third = rng.sample(NOUNS, 3)
    statements = [
        f"    {third} = {rng.choice(VERBS)}({first}, limit={rng.randrange(100)})\n",
        f"    if not {second}:\n        return None\n",
        f"    for entry in {first}:\n        {second}.append(entry.{third})\n",
        f"    assert len({first}) < {rng.randrange(1000)}\n",
    ]
    body = "".join(rng.sample(statements, 3))
    return f"def {rng.choice(VERBS)}_{first}({first}, {second}):\n{body}    return {second}\n\n"


def edit(rng: random.Random) -> tuple[str, str]:
    """The response repeats the prompt with small changes."""
    code = "".join(function(rng) for _ in range(3))
    old, new = rng.sample(NOUNS, 2)
    return f"Rename {old} to {new}.\n{code}", f"Here is the new code.\n{code.replace(old, new)}"


def tool_call(rng: random.Random) -> tuple[str, str]:
    """The response repeats earlier responses, and little of its prompt."""
    origin, destination = rng.sample(CITIES, 2)
    seats = rng.randrange(1, 9)
    arguments = {"from": origin, "to": destination, "seats": seats, "refundable": seats > 4}
    return (
        f"Book {seats} seats from {origin} to {destination}.",
        "I will look for flights. " + json.dumps({"tool": "find_flights", "arguments": arguments}),
    )


def chatter(rng: random.Random) -> tuple[str, str]:
    """The response repeats next to nothing."""
    return "Say anything.", " ".join(rng.choices(NOUNS + VERBS + CITIES, k=20))


def main() -> None:
    rng = random.Random(1)
    vocabulary: dict[str, int] = {}

    def tokenize(text: str) -> list[int]:
        words = re.findall(r" ?[A-Za-z0-9]+|\s+|.", text)
        return [vocabulary.setdefault(word, len(vocabulary)) for word in words]

    kinds: list[Callable[[random.Random], tuple[str, str]]] = [edit, tool_call, chatter]
    for number in range(REQUESTS):
        kind = kinds[number % len(kinds)]
        prompt, response = kind(rng)
        name = f"{kind.__name__}-{number}"
        line = {
            "id": name,
            "group": name,
            "prompt": tokenize(prompt),
            "response": tokenize(response),
        }
        print(json.dumps(line, separators=(",", ":")))


if __name__ == "__main__":
    main()
