"""Dependencies point one way."""

import re
from pathlib import Path

import pytest
from conftest import ROOT

MAY_INCLUDE = {
    "base": [],
    "kernels": ["base"],
    "proto": ["base", "draftd/v1"],
    "server/engine": ["base", "kernels"],
    "server/ops": ["base", "draftd/v1", "proto", "server/engine"],
    "server/rpc": ["base", "draftd/v1", "proto", "server/engine", "server/ops"],
    "client/src": ["base", "draftd", "kernels/mask", "kernels/device/cuda_"],
    "tools/trace": ["base"],
}


def includes(folder):
    for path in (ROOT / folder).rglob("*"):
        if path.suffix in (".h", ".cc", ".cu", ".cuh"):
            yield from re.findall(r'^#include ["<](.*)[">]', path.read_text(), re.MULTILINE)


@pytest.mark.parametrize("folder", MAY_INCLUDE)
def test_a_folder_includes_only_those_below_it(folder):
    ours = {name for name in includes(folder) if (ROOT / name).exists() or "draftd" in name}
    allowed = (folder, *MAY_INCLUDE[folder])
    assert {name for name in ours if not name.startswith(allowed)} == set()


@pytest.mark.parametrize("folder", ["kernels", "server/engine"])
def test_the_engine_needs_no_transport_and_no_log(folder):
    libraries = {Path(name).parts[0] for name in includes(folder)}
    assert "absl" in libraries
    assert not libraries & {"grpc", "grpcpp", "google", "spdlog", "prometheus"}
