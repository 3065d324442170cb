"""Replays through ArcticInference's SuffixDecoding, from the package `arctic-inference`."""

import json
from pathlib import Path
from typing import Any

from counts import Counts, Shape

DEPTH = 24

# Each is a max_spec_factor and a min_token_prob. A trace is scored by its best.
Setting = tuple[float, float]
FREE_SETTINGS: list[Setting] = [(4, 0), (32, 0)]
COSTLY_SETTINGS: list[Setting] = [
    (0.5, 0.3),
    (1, 0.1),
    (1, 0.3),
    (1, 0.5),
    (2, 0.1),
    (2, 0.3),
    (4, 0.2),
]


def accepted_length(draft: Any, recorded: list[int]) -> int:
    tip, length = -1, 0
    for index, (token, parent) in enumerate(zip(draft.token_ids, draft.parents, strict=True)):
        if length < len(recorded) and parent == tip and token == recorded[length]:
            tip, length = index, length + 1
    return length


def replay(trace: Path, shape: Shape, setting: Setting) -> Counts:
    from arctic_inference.suffix_decoding import SuffixDecodingCache

    cache = SuffixDecodingCache(max_tree_depth=DEPTH)
    counts = Counts()
    lines = filter(str.strip, trace.read_text(encoding="utf-8-sig").split("\n"))
    for number, request in enumerate(map(json.loads, lines)):
        response = request["response"]
        context = request["prompt"][-DEPTH:]
        cache.start_request(number, request["prompt"])
        done, new = 0, response[:1]
        while True:
            cache.add_active_response(number, new)
            context = (context + new)[-DEPTH:]
            done += len(new)
            if done == len(response):
                break
            draft = cache.speculate(
                number,
                context,
                max_spec_tokens=shape.max_draft,
                max_spec_factor=setting[0],
                min_token_prob=setting[1],
                use_tree_spec=shape.tree,
            )
            ahead = response[done : done + shape.max_draft + 1]
            new = ahead[: accepted_length(draft, ahead) + 1]
            counts.tokens += len(new)
            counts.steps += 1
            counts.drafted += len(draft.token_ids)
        cache.stop_request(number)
    return counts
