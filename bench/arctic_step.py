"""Times ArcticInference's SuffixDecoding, in this process, on the step of `draftctl bench`."""

import argparse
import json
import time
from pathlib import Path

import numpy as np
from arctic_inference.suffix_decoding import SuffixDecodingCache
from numpy.typing import NDArray

DEPTH = 24


def read_text(paths: list[Path]) -> NDArray[np.int32]:
    """The traces' conversations end to end. A turn replaces the turn that it continues."""
    text: list[int] = []
    for path in paths:
        conversations: list[list[int]] = []
        lines = filter(str.strip, path.read_text(encoding="utf-8-sig").split("\n"))
        for turn in map(json.loads, lines):
            prompt = turn["prompt"]
            earlier = next((c for c in conversations if prompt[: len(c)] == c), None)
            if earlier is None:
                conversations.append(earlier := [])
            earlier[:] = prompt + turn["response"]
        text.extend(token for conversation in conversations for token in conversation)
    return np.array(text, np.int32)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", nargs="+", type=Path)
    parser.add_argument("--batch", type=int, default=256)
    parser.add_argument("--context", type=int, default=32768)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--corpus", action="store_true", help="share responses among requests")
    flags = parser.parse_args()
    text = read_text(flags.traces)
    ends = [len(text) * row // flags.batch + flags.context for row in range(flags.batch)]
    ring = np.resize(text, ends[-1] + 5 * flags.steps)
    cache = SuffixDecodingCache(max_tree_depth=DEPTH, max_cached_requests=-1 if flags.corpus else 0)
    for row, end in enumerate(ends):
        cache.start_request(row, ring[end - flags.context : end])
    random = np.random.default_rng(0)
    micros = []
    for _ in range(flags.steps):
        rows = []
        for row, count in enumerate(random.integers(3, 6, flags.batch).tolist()):
            end = ends[row] = ends[row] + count
            rows.append((row, ring[end - count : end], ring[max(0, end - DEPTH) : end]))
        start = time.perf_counter()
        for row, added, context in rows:
            cache.add_active_response(row, added)
            cache.speculate(row, context, max_spec_tokens=8, max_spec_factor=4, min_token_prob=0)
        micros.append((time.perf_counter() - start) * 1e6)
    print(f"step us: p50 {np.median(micros):.0f}, p99 {np.percentile(micros, 99):.0f}")


if __name__ == "__main__":
    main()
