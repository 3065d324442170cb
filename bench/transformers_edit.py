"""Times transformers on a repeated editing task: plainly, with prompt lookup, and with draftd."""

import argparse
import time
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from draftd.engines.transformers import Speculator

TASK = """Rename the variable `total` to `result`, and change nothing else:

```python
def {name}(values):
    total = 0
    for value in values:
        if value {test}:
            total = total + value
    return total
```"""
FUNCTIONS = {
    "add_up": "> 0",
    "sum_small": "< 10",
    "sum_odd": "% 2",
    "tally": "!= 7",
    "sum_known": "is not None",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--server", default="")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    flags = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(flags.model)
    model = AutoModelForCausalLM.from_pretrained(flags.model, dtype=torch.float32)
    model.generate(max_new_tokens=2)
    passes: list[None] = []
    model.register_forward_pre_hook(lambda *_: passes.append(None))
    speculator = Speculator(tokenizer, server=flags.server, corpus=f"edits-{time.time_ns()}")
    methods: dict[str, dict[str, Any]] = {
        "plain": {},
        "prompt lookup": {"prompt_lookup_num_tokens": 8},
        "draftd": {"custom_generate": speculator},
    }
    print("method         tokens  passes  seconds")
    for method, options in methods.items():
        passes.clear()
        tokens, start = 0, time.perf_counter()
        for name, test in FUNCTIONS.items():
            chat = [{"role": "user", "content": TASK.format(name=name, test=test)}]
            inputs = tokenizer.apply_chat_template(
                chat, add_generation_prompt=True, return_tensors="pt"
            )
            output = model.generate(**inputs, max_new_tokens=100, do_sample=False, **options)
            tokens += output.shape[1] - inputs.input_ids.shape[1]
        print(f"{method:14}{tokens:7}{len(passes):8}{time.perf_counter() - start:9.1f}")


if __name__ == "__main__":
    main()
