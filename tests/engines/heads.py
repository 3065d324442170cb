"""Each of vLLM's methods with a head of random weights, and what that head forecasts.

heads.py METHOD FOLDER SERVER compares them on the CPU, which vLLM must be told of as it starts.
"""

import json
import os
import sys
import zlib
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import torch
from gpu_engine import (
    TOLERANCE,
    Watcher,
    check_logits,
    check_output,
    draft_at_random,
    engine,
    generate,
    random_prompts,
    whole_text,
)
from small_model import Model

METHODS = "mtp", "eagle", "eagle3", "dflash", "draft_model"
RANDOM_HEAD = {"num_speculative_tokens": 3, "draft_load_config": {"load_format": "dummy"}}
_CONFIGS = {
    "eagle": {},
    "eagle3": {
        "architectures": ["LlamaForCausalLMEagle3"],
        "eagle_aux_hidden_state_layer_ids": [0, 1, 2],
    },
    "dflash": {
        "architectures": ["DFlashDraftModel"],
        "model_type": "qwen3",
        "dflash_config": {"mask_token_id": 255, "target_layer_ids": [0, 1]},
    },
    "draft_model": {},
}


def model_with_head(method, folder, device):
    """Also returns the head's part of a speculative config. Run it `with_random_weights`."""
    model = Model(folder / "model", device, "Qwen2" if method == "mtp" else "Llama")
    path = Path(model.folder, "config.json")
    config = json.loads(path.read_text())
    if method == "mtp":
        path.write_text(
            json.dumps(
                config | {"architectures": ["MiMoForCausalLM"], "num_nextn_predict_layers": 1}
            )
        )
        return model, RANDOM_HEAD
    (folder / "head").mkdir()
    (folder / "head/config.json").write_text(
        json.dumps(config | {"num_hidden_layers": 1} | _CONFIGS[method])
    )
    return model, RANDOM_HEAD | {"model": str(folder / "head")}


def with_random_weights():
    """vLLM's dummy weights are so small that a head would give the same logits for any text."""

    def fill(tensor, name):
        if tensor.is_floating_point() and tensor.ndim > 0:
            seed = torch.Generator().manual_seed(zlib.crc32(repr((name, tensor.shape)).encode()))
            values = torch.randn(tensor.shape, generator=seed) / tensor.shape[-1] ** 0.5
            tensor.data.copy_(values + (tensor.ndim == 1 and name == "weight"))

    return mock.patch(
        "vllm.model_executor.model_loader.dummy_loader.initialize_single_dummy_weight", fill
    )


class HeadWatcher:
    """Keeps what `take(rows)` gives after each of the speculator's drafts."""

    def __init__(self, runner, take):
        self._steps, propose = [], runner.speculator.propose

        def watch(step, *args, **kwargs):
            drafts = propose(step, *args, **kwargs)
            if kwargs["num_speculative_tokens"] == 0:
                return drafts
            lengths = runner.req_states.total_len.gpu[step.idx_mapping]
            self._steps.append((list(step.req_ids), lengths, args[4].clone(), take(step.num_reqs)))
            return drafts

        runner.speculator.propose = watch

    def by_text(self, results):
        texts, found = {each.request_id: whole_text(each) for each in results}, {}
        for requests, lengths, counts, taken in self._steps:
            for row, request in enumerate(requests):
                text = texts[request.split("-")[0]]
                if counts[row] > 0 and lengths[row] <= len(text):
                    found[tuple(text[: lengths[row]])] = [each[row].cpu() for each in taken]
        return found


def logits_of_head_alone(model, speculation, prompts, sampling, **options):
    """From vLLM's own method, with no graphs. Its head is seldom right, so most texts have some."""
    with engine(model, speculative_config=speculation, **options) as (llm, runner):
        passes, compute = [], runner.speculator.compute_draft_logits

        def keep(*args):
            passes.append(compute(*args))
            return passes[-1]

        def take(rows):
            logits = [each.view(rows, -1, each.shape[-1]).float() for each in passes]
            passes.clear()
            return [torch.cat(logits, 1)]

        runner.speculator.compute_draft_logits = keep
        watcher = HeadWatcher(runner, take)
        results = generate(llm, prompts, sampling)
        return results, watcher.by_text(results)


def errors_of_forecasts(actual, expected):
    """For each that follows the same tokens: its largest error."""
    for text in actual.keys() & expected.keys():
        (tokens, logits, passes), (all_logits,) = actual[text], expected[text]
        for own, own_logits, whole in zip(tokens[:passes].long(), logits, all_logits, strict=False):
            yield float((own_logits - whole[own]).abs().max())
            if own[0] != whole.argmax():
                break


def check_beside_head(
    method, folder, device, daemon, prompts, tokens, settings=None, spec=None, plain=None, **options
):
    """With random trees, the output is the model's and each forecast is that of the head alone."""
    (model, speculation), sampling = (
        model_with_head(method, folder, device),
        [{"max_tokens": tokens}],
    )
    plain = options | {"graphs": "NONE"} | (plain or {})
    with with_random_weights():
        alone = speculation | {"method": method}
        expected, expected_logits = logits_of_head_alone(model, alone, prompts, sampling, **plain)
        both = speculation | {"method": f"draftd_{method}"} | (spec or {})
        with engine(model, daemon, settings, speculative_config=both, **options) as (llm, runner):
            drafts = runner.speculator.drafts
            with_daemon = generate(llm, prompts[:8], sampling)
            totals = drafts.requests.bridge.totals()
            assert totals["accepted_tokens"] > totals["row_errors"] == 0
            draft_at_random(runner, seed=1)

            def take(rows):
                kept = drafts.head.tokens[:rows].clone(), drafts.head.logits[:rows].clone()
                return [*kept, torch.full([rows], drafts.head_passes)]

            watcher, head_watcher = Watcher(runner), HeadWatcher(runner, take)
            results = generate(llm, prompts, sampling)
            seen = check_logits(model, watcher, results)
            errors = sorted(errors_of_forecasts(head_watcher.by_text(results), expected_logits))
    print(
        "the head's forecasts:",
        len(errors),
        "median and worst errors:",
        [round(each, 3) for each in (errors[len(errors) // 2], errors[-1])],
    )
    check_output(model, expected, results)
    check_output(model, expected[:8], with_daemon)
    assert seen["side branches"] > len(prompts)
    assert len(errors) > 5 * len(prompts)
    rounding = 0.001 if device == "cpu" else TOLERANCE
    assert errors[len(errors) // 2] < rounding / 4
    assert errors[-1] < 2 * rounding


if __name__ == "__main__":
    on_cpu = {
        "dtype": "float32",
        "graphs": "NONE",
        "enforce_eager": True,
        "compilation_config": {"custom_ops": ["none"]},
        "kernel_config": {"enable_jit_warmup": False},
        "worker_cls": "vllm_cpu_worker.AsyncTreeWorker",
        "distributed_executor_backend": "uni",
        "max_num_seqs": 4,
        "block_size": 32,
    }
    method, folder, server = sys.argv[1:]
    daemon, prompts = SimpleNamespace(address=server), random_prompts(seed=7)[1:5]
    check_beside_head(
        method,
        Path(folder),
        "cpu",
        daemon,
        prompts,
        16,
        {"shape": "tree"},
        plain={"worker_cls": "vllm_cpu_worker.AsyncWorker"},
        **on_cpu,
    )
    sys.stdout.flush()
    os._exit(0)  # vLLM's threads would keep it.
