"""Judges a running daemon's masks by the JSON Schema Test Suite, whose instances are labelled.

Each line of the file is one of the suite's cases: {"schema", "tests": [{"data", "valid"}]}.
"""

import argparse
import json
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from draftd import Drafter, Grammar, Options, Vocabulary

END = 256
BYTES = Vocabulary([bytes([byte]) for byte in range(END)], [END])


def next_mask(drafter: Drafter) -> np.ndarray | None:
    masks = drafter.submit([0], wait_for_index=True, want_masks=True).result().masks(0)
    return None if masks is None else np.unpackbits(masks[0].view(np.uint8), bitorder="little")


def allows(drafter: Drafter, value: Any) -> bool:
    drafter.truncate(0, 0)
    for token in [*json.dumps(value, ensure_ascii=False).encode(), END]:
        if (mask := next_mask(drafter)) is None or not mask[token]:
            return False
        drafter.append([0], [1], [token])
    return True


def verdict(drafter: Drafter, case: dict[str, Any], engine_decides: bool) -> str:
    grammar = Grammar(BYTES, json_schema=json.dumps(case["schema"]), engine_decides=engine_decides)
    drafter.open(0, [], Options(max_draft=0, grammar=grammar))
    if next_mask(drafter) is None:
        return "refused"
    wrong = [test for test in case["tests"] if allows(drafter, test["data"]) != test["valid"]]
    if not all(test["valid"] for test in wrong):
        return "let an invalid instance through"
    return "blocked a valid instance" if wrong else "right on every instance"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path)
    parser.add_argument("--server")
    flags = parser.parse_args()
    cases = [json.loads(line) for line in flags.cases.read_bytes().splitlines()]
    with Drafter(flags.server, deadline=60) as drafter:
        drafter.wait_ready(10)
        for reading, engine_decides in ("draftd", False), ("xgrammar", True):
            print(reading, dict(Counter(verdict(drafter, case, engine_decides) for case in cases)))


if __name__ == "__main__":
    main()
