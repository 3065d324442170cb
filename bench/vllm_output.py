"""Asks running vLLM servers the same questions, and holds their greedy tokens to 32 bits.

It prints a line of JSON for each server. The questions are lines of {"turns": [QUESTION]}.
"""

import argparse
import json
import random
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM


def ask(url: str, question: str) -> tuple[list[int], list[int]]:
    body = {"messages": [{"role": "user", "content": question}], "return_token_ids": True}
    data = json.dumps(body | {"temperature": 0, "max_tokens": 128}).encode()
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(f"{url}/v1/chat/completions", data, headers)
    with urllib.request.urlopen(request) as response:
        reply = json.load(response)
    return reply["prompt_token_ids"], reply["choices"][0]["token_ids"]


@torch.inference_mode()
def gaps(model: Any, prompt: list[int], answer: list[int]) -> torch.Tensor:
    """How far each token's logit is below the largest."""
    logits = model(torch.tensor([prompt + answer]).cuda()).logits[0, len(prompt) - 1 : -1]
    result: torch.Tensor = logits.amax(1) - logits[range(len(answer)), answer]
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("questions", type=Path)
    parser.add_argument("servers", nargs="+", help="such as http://localhost:8000")
    parser.add_argument("--requests", type=int, default=240)
    flags = parser.parse_args()
    lines = filter(str.strip, flags.questions.read_text("utf-8-sig").split("\n"))
    questions = [json.loads(line)["turns"][0] for line in lines]
    random.Random(0).shuffle(questions)
    questions = questions[: flags.requests]
    model = AutoModelForCausalLM.from_pretrained(flags.model, dtype=torch.float32).cuda()
    for url in flags.servers:
        with ThreadPoolExecutor(8) as pool:
            texts = pool.map(ask, [url] * len(questions), questions)
        each = torch.cat([gaps(model, *text) for text in texts])
        counts = {"tokens": len(each), "not_the_best": int(each.count_nonzero())}
        print(json.dumps({"server": url, **counts, "largest_gap": round(float(each.max()), 3)}))


if __name__ == "__main__":
    main()
