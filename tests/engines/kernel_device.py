"""Where the tests run Triton's kernels: on a GPU, or else in its interpreter. Triton chooses as a
kernel is defined, so import this before any."""

import os

import torch

ON_GPU = torch.cuda.is_available()
if not ON_GPU:
    os.environ["TRITON_INTERPRET"] = "1"
DEVICE = torch.device("cuda" if ON_GPU else "cpu")


def on_device(values, dtype=torch.int32):
    return torch.tensor(values, dtype=dtype, device=DEVICE)
