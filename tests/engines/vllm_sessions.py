"""Middleware that gives vLLM's streaming input a route, since it has none for text."""

import asyncio

from fastapi.responses import JSONResponse
from vllm import SamplingParams
from vllm.engine.protocol import StreamingInput
from vllm.sampling_params import RequestOutputKind


async def route(request, call_next):
    """Takes the prompt of each turn, and gives the output of each."""
    if request.url.path != "/session":
        return await call_next(request)
    prompts, outputs, turn_ended = await request.json(), [[]], asyncio.Semaphore(0)
    sampling = SamplingParams(temperature=0, max_tokens=6, output_kind=RequestOutputKind.DELTA)

    async def turns():
        for prompt in prompts:
            yield StreamingInput(prompt)
            await turn_ended.acquire()

    async for result in request.app.state.engine_client.generate(turns(), sampling, "session"):
        for output in result.outputs:
            outputs[-1] += output.token_ids
            if output.finish_reason:
                outputs.append([])
                turn_ended.release()
    return JSONResponse(outputs[: len(prompts)])
