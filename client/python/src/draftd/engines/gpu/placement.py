"""Whether a private daemon should share the engine's GPU, by docs/design/measurements.md."""

import ctypes
from dataclasses import dataclass

import torch

from draftd import _native

# The CPU answers a small batch sooner. Without MPS, each step also pays for two switches between
# the processes, and enough cores then win at any batch.
_LARGE_BATCH = 16
_ENOUGH_CORES = 8
# Twice the daemon's budget and its CUDA context, since the engine's own use varies.
_LEAST_FREE_BYTES = 2 << 30
_MPS_ENABLED = 133  # Of CUdevice_attribute.


def is_nvidia(device: torch.device) -> bool:
    return device.type == "cuda" and not torch.version.hip


@dataclass(frozen=True)
class Host:
    """As an engine finds it, once it has taken all the memory that it wants."""

    cores: int
    has_mps: bool
    free_gpu_bytes: int

    @staticmethod
    def around(device: torch.device) -> "Host":
        has_mps = ctypes.c_int()
        # A driver that is too old to know the attribute leaves it at zero.
        ctypes.CDLL("libcuda.so.1").cuDeviceGetAttribute(
            ctypes.byref(has_mps), _MPS_ENABLED, device.index
        )
        return Host(_native.usable_cores(), bool(has_mps), torch.cuda.mem_get_info(device)[0])

    def why_gpu(self, largest_batch: int) -> str | None:
        """None if the daemon is better left on the CPU."""
        if self.free_gpu_bytes < _LEAST_FREE_BYTES or largest_batch < _LARGE_BATCH:
            return None
        if self.has_mps:
            return "the engine runs under MPS"
        if self.cores < _ENOUGH_CORES:
            return f"{self.cores} cores are too few for {largest_batch} requests at once"
        return None
