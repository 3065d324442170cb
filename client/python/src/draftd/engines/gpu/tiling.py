"""How the kernels of TreeAttention divide their work, which changes their result only by rounding.
bench/tree_attention.py times them."""

import functools
from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class Tiling:
    programs: int  # For all heads of the cache together.
    merging_programs: int
    queries: int = 64  # In a tile: its rows times their heads.
    keys: int = 64
    set_up: int = 2  # Beginning a tile takes as long as this many blocks of keys.
    long_share: int = 0  # If not zero, tiles are doubled where a program would get more blocks.
    stages: int = 5
    warps: int = 4
    merged_cells: int = 8
    merged_shares: int = 16
    merging_warps: int = 4

    @staticmethod
    @functools.cache
    def best_for(device: torch.device, head_size: int, cache_bytes: int) -> "Tiling":
        if device.type != "cuda":  # Triton's interpreter takes its time by the number of tiles.
            return Tiling(1, 1, queries=128, keys=256, merged_cells=512, merged_shares=1)
        gpu = torch.cuda.get_device_properties(device)
        return Tiling.for_gpu(gpu.multi_processor_count, gpu.major, head_size, cache_bytes)

    @staticmethod
    def for_gpu(cores: int, generation: int, head_size: int, cache_bytes: int) -> "Tiling":
        programs = 2 * cores, 8 * cores
        if head_size > 256:
            return Tiling(*programs, queries=16, keys=16, merged_cells=2)
        if head_size > 128:
            return Tiling(*programs, keys=32 if generation == 9 else 16, merged_cells=4)
        return Tiling(*programs, long_share=16 if generation == 9 else 0)
