"""A wait on the GPU that has a deadline, as neither an event nor a stream's own waits have."""

import triton
import triton.language as tl
from triton.language.extra.cuda import globaltimer


@triton.jit  # type: ignore[untyped-decorator]
def await_flag(flag: tl.tensor, on_time: tl.tensor, nanoseconds: tl.tensor) -> None:
    end = globaltimer() + nanoseconds
    seen = tl.load(flag, volatile=True)
    while (seen == 0) & (globaltimer() < end):
        seen = tl.load(flag, volatile=True)
    tl.store(on_time, seen != 0)
