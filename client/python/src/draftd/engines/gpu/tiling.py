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
        return Tiling.for_gpu(gpu.multi_processor_count, head_size, cache_bytes)

    @staticmethod
    def for_gpu(cores: int, head_size: int, cache_bytes: int) -> "Tiling":
        """A block of keys and values has about 32 KiB, so that two programs fit in the shared
        memory of a Hopper's core, and one in that of an L40S. Only a Hopper has been timed."""
        programs, halving = (2 * cores, 8 * cores), 2 if cache_bytes == 4 else 1
        if head_size > 256:
            return Tiling(*programs, queries=16, keys=16, stages=3, merged_cells=2)
        if head_size > 128:
            return Tiling(*programs, keys=32 // halving, stages=3, merged_cells=4)
        return Tiling(*programs, keys=64 // halving, stages=7 if cache_bytes == 1 else 5)
