"""Replays a trace through vLLM's own `suffix` kernels, and prints the counts of draftctl replay.

    TRITON_INTERPRET=1 CUDA_VISIBLE_DEVICES= python vllm_suffix.py TRACE MAX_DRAFT

It is a process of its own, since Triton reads those variables when it is imported.
"""

import json
import sys
from pathlib import Path
from types import SimpleNamespace

import torch
from vllm.config import SpeculativeConfig
from vllm.v1.worker.gpu.spec_decode.suffix import speculator


def replay(trace, max_draft):
    longest = max(len(line["prompt"] + line["response"]) for line in trace)
    history, length = torch.zeros(1, longest, dtype=torch.int32), torch.zeros(1, dtype=torch.int32)
    states = SimpleNamespace(
        all_token_ids=SimpleNamespace(gpu=history),
        total_len=SimpleNamespace(gpu=length),
        prompt_len=SimpleNamespace(np=[0]),
        req_id_to_index={"request": 0},
    )
    defaults = {name: value for name, value in vars(SpeculativeConfig).items() if "suffix_" in name}
    config = SimpleNamespace(
        speculative_config=SimpleNamespace(
            num_speculative_tokens=max_draft, enable_adaptive_verification=False, **defaults
        ),
        scheduler_config=SimpleNamespace(max_num_seqs=1),
        model_config=SimpleNamespace(max_model_len=longest),
    )
    drafter = speculator.SuffixSpeculator(config, torch.device("cpu"), states)
    batch = SimpleNamespace(num_reqs=1, idx_mapping=torch.zeros(1, dtype=torch.int32))
    sampled, steps, accepted = torch.ones(1, dtype=torch.int32), 0, [0] * max_draft
    for line in trace:
        tokens = line["prompt"] + line["response"]
        history[0, : len(tokens)] = torch.tensor(tokens)
        states.prompt_len.np[0] = len(line["prompt"])
        length[0] = len(line["prompt"]) + 1
        while (known := int(length)) < len(tokens):
            last = torch.tensor([tokens[known - 1]])
            draft = drafter.propose(batch, *[None] * 4, sampled, None, last, *[None] * 3)[
                0
            ].tolist()
            depth = 0
            while depth < max_draft and draft[: depth + 1] == tokens[known : known + depth + 1]:
                accepted[depth] += 1
                depth += 1
            length[0] = min(known + depth + 1, len(tokens))
            steps += 1
        drafter.on_requests_finished(["request"])
    return {"steps": steps, "accepted": accepted}


if __name__ == "__main__":
    # vLLM's own pins the memory, which takes a GPU.
    speculator.async_tensor_h2d = lambda values, device, dtype: torch.tensor(values, dtype=dtype)
    lines = Path(sys.argv[1]).read_text().splitlines()
    print(json.dumps(replay(list(map(json.loads, lines)), int(sys.argv[2]))))
