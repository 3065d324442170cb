"""Decides how much of a request may be published, from what only vLLM's scheduler knows.

Every front end's requests pass through the scheduler. It has a request's salt and its true output,
and the worker has neither. So they are added to the steps that it sends there. A request that comes
without them publishes nothing.
"""

import bisect
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

from draftd._log import warn
from draftd.engines.vllm.front_end import SEEN

_WINDOW_TOKENS = 256


class Finished(set[str]):
    """The ids of a step's finished requests, with their output."""

    outputs: dict[str, list[int]]
    aborted: set[str]


def add_to_step(
    requests: dict[str, Any],
    started: dict[str, Any],
    schedule: Callable[..., Any],
    *args: Any,
    **kwargs: Any,
) -> Any:
    """Takes the place of Scheduler.schedule. The scheduler forgets its `requests` as they finish,
    so `started` keeps them longer."""
    step = schedule(*args, **kwargs)
    if step.finished_req_ids:
        ended = {name: started.pop(name) for name in step.finished_req_ids if name in started}
        finished = step.finished_req_ids = Finished(step.finished_req_ids)
        finished.outputs = {name: each.output_token_ids[:] for name, each in ended.items()}
        finished.aborted = {
            name for name, each in ended.items() if each.status.name == "FINISHED_ABORTED"
        }
    for new in step.scheduled_new_reqs:
        request = started[new.req_id] = requests[new.req_id]
        new.draftd_salted = bool(request.cache_salt)
    return step


def is_salted(request: Any) -> bool | None:
    """Of a NewRequestData. None if the scheduler has not said."""
    return getattr(request, "draftd_salted", None)


@dataclasses.dataclass(frozen=True)
class Sharing:
    """What one request may publish, and when."""

    publish: str
    prompt_length: int
    # A front end finds these in the text, and aborts the request some steps later. None if it has
    # kept them to itself, as the Rust one does.
    stops: list[str] | None
    sampling: Any

    @classmethod
    def of(cls, request: Any) -> "Sharing":
        sampling = request.sampling_params
        stops = list(sampling.stop or ()) if SEEN in (sampling.extra_args or ()) else None
        publish = "running"
        # A lone token is often not output at all, as in beam search or a disaggregated prefill.
        if is_salted(request) is not False or sampling.max_tokens == 1:
            publish = "never"
        elif stops != [] or sampling.repetition_detection:  # The relay cannot see such an end.
            publish = "close"
        return cls(publish, request.prompt_len, stops, sampling)

    def final_length(self, name: str, finished: set[str], tokenizer: Any) -> int | None:
        """Of the prompt and the output that may be published. None for all that the relay has."""
        if not isinstance(finished, Finished) or name not in finished.outputs:
            return self.prompt_length if self.publish == "close" else None
        output = finished.outputs[name]
        if self.stops is None and name in finished.aborted:
            return self.prompt_length
        if not self.stops or self.publish == "never":
            return self.prompt_length + len(output)
        try:
            skip = self.sampling.skip_special_tokens
            decode = functools.partial(tokenizer.decode, skip_special_tokens=skip)
            return self.prompt_length + length_through_stop(output, self.stops, decode)
        except Exception as error:
            warn("a request with stop strings publishes nothing", type(error).__name__)
            return self.prompt_length


def length_through_stop(
    tokens: Sequence[int], stops: Sequence[str], decode: Callable[[Sequence[int]], str]
) -> int:
    """Up to the token that completes the first stop. It decodes each token about twice."""

    def has_stop(start: int, end: int) -> bool:
        # Some tokenizers drop a text's first space.
        text = decode(tokens[start:end])
        return any(stop in text or (start == 0 and stop in f" {text}") for stop in stops)

    # Windows overlap by more than any stop, since a token has at least one byte.
    stride = max(_WINDOW_TOKENS, *(4 * len(stop) + 1 for stop in stops))
    for start in range(0, len(tokens), stride):
        ends = range(start + 1, min(start + 2 * stride, len(tokens)) + 1)
        if has_stop(start, ends[-1]):
            return ends[bisect.bisect_left(ends, True, key=functools.partial(has_stop, start))]
    return len(tokens)
