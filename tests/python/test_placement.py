"""Where a private daemon runs."""

import pytest
import torch

from draftd.engines.gpu.placement import Host


@pytest.mark.parametrize(
    ("cores", "has_mps", "free_gib", "batch", "cause"),
    [
        (16, False, 6, 1024, None),
        (4, False, 6, 256, "4 cores are too few for 256 requests at once"),
        (4, False, 6, 8, None),
        (16, True, 6, 16, "the engine runs under MPS"),
        (16, True, 6, 1, None),
        (4, True, 1, 256, None),
    ],
)
def test_the_gpu_is_taken_where_it_wins_and_has_room(cores, has_mps, free_gib, batch, cause):
    assert Host(cores, has_mps, free_gib << 30).why_gpu(batch) == cause


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_host_is_read_from_the_driver():
    device = torch.device("cuda:0")
    before = Host.around(device)
    taken = torch.empty(1 << 30, dtype=torch.uint8, device=device)
    assert before.cores >= 1
    assert Host.around(device).free_gpu_bytes < torch.cuda.mem_get_info(device)[1] - taken.nbytes
