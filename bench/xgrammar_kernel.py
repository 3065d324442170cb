"""Times xgrammar's CUDA mask kernel as bench_mask_kernel times ours. It compiles on first use."""

import statistics

import torch
from xgrammar.kernels.apply_token_bitmask_inplace_cuda import apply_token_bitmask_inplace_cuda

VOCAB_SIZE = 128_256
ALL_ROWS = 8192


def random_masks(percent: int) -> torch.Tensor:
    masks = torch.zeros(ALL_ROWS, VOCAB_SIZE // 32, dtype=torch.int32, device="cuda")
    for bit in range(32):
        masks |= (torch.rand(masks.shape, device="cuda") < percent / 100).int() << bit
    return masks


def microseconds(logits: torch.Tensor, masks: torch.Tensor, rows: int) -> float:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for first in range(0, ALL_ROWS, rows):
            part = slice(first, first + rows)
            apply_token_bitmask_inplace_cuda(logits[part], masks[part])
    times: list[float] = []
    for _ in range(11):
        start, stop = (torch.Event("cuda", enable_timing=True) for _ in range(2))
        start.record()
        graph.replay()
        stop.record()
        stop.synchronize()
        times.append(start.elapsed_time(stop))
    return statistics.median(times) * 1000 * rows / ALL_ROWS


def main() -> None:
    logits = torch.ones(ALL_ROWS, VOCAB_SIZE, dtype=torch.bfloat16, device="cuda")
    print("allowed   rows       us")
    for percent in (1, 50, 99, 100):
        masks = random_masks(percent)
        for rows in (1, 32, 256, 1024):
            print(f"{percent:6}% {rows:6} {microseconds(logits, masks, rows):8.2f}")


if __name__ == "__main__":
    main()
