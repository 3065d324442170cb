"""Launches a Triton kernel in less of the host's time than Triton does."""

from collections.abc import Callable
from typing import Any

import torch

Grid = tuple[int, int, int]


class Launcher:
    """Triton takes longer to pick a kernel for its arguments than the GPU takes to run one of ours.
    So each choice is kept, by the kernel's `constants`, which are its last arguments, and by its
    tensors' types. The kernel must not be specialised on anything else that changes."""

    def __init__(self, kernel: Any, **options: int) -> None:
        self._kernel, self._options = kernel, options
        self._compiled: dict[object, Any] = {}

    def __call__(self, grid: Grid, values: tuple[Any, ...], constants: tuple[float, ...]) -> None:
        key = _key(values, constants)
        if (compiled := self._compiled.get(key)) is None:
            self._compiled[key] = self._kernel[grid](*values, *constants, **self._options)
        else:
            compiled[grid](*values, *constants)

    def bind(
        self,
        grid: Grid,
        first: tuple[torch.Tensor, ...],
        values: tuple[Any, ...],
        constants: tuple[float, ...],
    ) -> Callable[..., None]:
        """For many launches on this stream. Each takes tensors such as `first`, before `values`."""
        if (compiled := self._compiled.get(_key((*first, *values), constants))) is None:
            return lambda *tensors: self(grid, (*tensors, *values), constants)
        launch, stream = compiled[grid], torch.cuda.current_stream().cuda_stream
        # Triton would ask the driver about each tensor, and takes an address as it is.
        rest = (*(v.data_ptr() if isinstance(v, torch.Tensor) else v for v in values), *constants)

        def launch_bound(*tensors: torch.Tensor, _kept_alive: object = values) -> None:
            launch(*map(torch.Tensor.data_ptr, tensors), *rest, stream=stream)

        return launch_bound


def _key(values: tuple[Any, ...], constants: tuple[float, ...]) -> object:
    return constants, *[getattr(value, "dtype", None) for value in values]
