"""Drives vLLM's engine through some requests, and counts its steps."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from run import Run
from workload import Request


@dataclass
class _Tally:
    steps: int = 0
    rows: int = 0  # Requests in those steps, apart from prefills.
    tokens: int = 0  # That those rows gave.

    def tokens_per_step(self) -> float:
        return round(self.tokens / max(1, self.rows), 3)


def replay(
    engine: Any,
    requests: Sequence[Request],
    run: Run,
    events: Sequence[Callable[[], None]] = (),
    **extra_args: Any,
) -> dict[str, Any]:
    """Keeps the run's batch full. `events` are called at even shares of the tokens."""
    if not run.is_forced:
        requests = [request._replace(response=None) for request in requests]
    outputs: list[list[int]] = []
    whole, phases = _Tally(), [_Tally()]
    running = done = 0
    total = sum(request.most_tokens for request in requests)
    schema = run.schema.read_text("utf-8-sig") if run.schema else None
    start = time.perf_counter()
    while running or len(outputs) < len(requests):
        while running < run.batch and len(outputs) < len(requests):
            _add(engine, len(outputs), requests[len(outputs)], run.sampling, schema, extra_args)
            outputs.append([])
            running += 1
        results = engine.step()
        whole.steps += bool(results)
        for result in results:
            output, new = outputs[int(result.request_id)], result.outputs[0].token_ids
            for tally in (whole, phases[-1]) if output else ():  # The first is the prefill's.
                tally.rows += 1
                tally.tokens += len(new)
            output += new
            done += len(new)
            running -= result.finished
        if len(phases) <= len(events) and done > total * len(phases) / (len(events) + 1):
            events[len(phases) - 1]()
            phases.append(_Tally())
    seconds = time.perf_counter() - start
    report = {
        "tokens_per_second": round(done / seconds, 1),
        "tokens_per_step": whole.tokens_per_step(),
        "steps": whole.steps,
        "step_ms": round(1e3 * seconds / whole.steps, 2),
    }
    if requests[0].response:
        report["output_is_recorded"] = outputs == [request.response for request in requests]
    return report | ({"phases": [phase.tokens_per_step() for phase in phases]} if events else {})


def _add(
    engine: Any,
    number: int,
    request: Request,
    options: dict[str, Any],
    schema: str | None,
    extra_args: dict[str, Any],
) -> None:
    from vllm.sampling_params import RequestOutputKind, SamplingParams, StructuredOutputsParams

    sampling = SamplingParams(
        **{"temperature": 0} | options,
        seed=number if options.get("temperature") else None,
        max_tokens=request.most_tokens,
        trace_decode_token_ids=request.response,
        structured_outputs=StructuredOutputsParams(json=schema) if schema else None,
        detokenize=False,
        output_kind=RequestOutputKind.DELTA,
        extra_args=extra_args,
    )
    engine.add_request(str(number), {"prompt_token_ids": request.prompt}, sampling)
