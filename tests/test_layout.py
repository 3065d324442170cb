"""Dependencies point one way, and each header says what it is for."""

import graphlib
import re
from pathlib import Path

import pytest
from conftest import ROOT

RUNTIME = ["base", "kernels/common", "kernels/runtime"]
BATCH = [*RUNTIME, "kernels/batch"]
ALGORITHMS = [f"kernels/{name}" for name in ("automaton", "blend", "ngram", "token_budget")]
MASKS = [*RUNTIME, "kernels/mask", "kernels/matrix"]
CORE = [*BATCH, "server/core"]
SCHEDULE = [*CORE, "kernels/backend", "server/schedule"]
CORPUS = [*SCHEDULE, "server/corpus"]
REQUEST = [*CORPUS, "server/grammar", "server/request"]
WIRE = ["draftd/v1", "proto"]
SERVICE = [
    *CORPUS,
    *WIRE,
    "server/coordinator",
    "server/fleet/fleet.h",
    "server/service",
    "server/snapshot",
]

MAY_INCLUDE = {
    "base": [],
    "kernels/common": [],
    "kernels/runtime": RUNTIME,
    "kernels/batch": BATCH,
    **dict.fromkeys(ALGORITHMS, BATCH),
    "kernels/matrix": RUNTIME,
    "kernels/mask": MASKS,
    "kernels/backend": [*BATCH, *ALGORITHMS, *MASKS],
    "proto/lane": ["base"],
    "proto/parsing": ["base"],
    "proto/corpus_file": ["base", "draftd/v1", "proto/parsing"],
    "server/core": CORE,
    "server/schedule": SCHEDULE,
    "server/policy": [*CORE, *ALGORITHMS, "kernels/backend"],
    "server/mask": [*CORE, *MASKS, "kernels/backend"],
    "server/schema": CORE,
    "server/grammar": [*CORE, "server/schema"],
    "server/corpus": [*CORPUS, "kernels/blend/corpus_ring.h", "kernels/blend/count_table.h"],
    "server/request": [
        *REQUEST,
        "kernels/mask",
        "server/policy/policies.h",
        "server/policy/policy.h",
    ],
    "server/step": [*REQUEST, "kernels/token_budget"],
    "server/coordinator": [*REQUEST, "server/mask", "server/step"],
    "server/snapshot": [*CORPUS, *WIRE],
    "server/fleet": [*CORPUS, *WIRE, "draftd/fleet", "server/snapshot/messages.h"],
    "server/service": [*SERVICE, "server/mask"],
    "server/transport/lane": [
        *SERVICE,
        "server/transport/descriptors.h",
        "server/transport/polling.h",
    ],
    "server/transport/grpc": [*SERVICE, "server/transport"],
    "server/ops": [*CORE, "server/coordinator", "server/fleet/fleet.h", "server/policy/policies.h"],
    "client/core": ["base"],
    "client/relay": ["base", "client/core"],
    "client/trace": ["base"],
    "client/transport": [
        "base",
        "client/core",
        "draftd",
        "proto/lane",
    ],
    "client/python/native": [
        "base",
        "client/core",
        "client/relay",
        "client/transport/lane",
        "kernels/mask/rows_cpu.h",
        "kernels/mask/rules.h",
    ],
    "client/src": [*MASKS, "client/core", "client/transport", "draftd"],
}


def sources(folder, suffixes=(".h", ".cc", ".cu", ".cuh")):
    return [path for path in (ROOT / folder).rglob("*") if path.suffix in suffixes]


def includes(folder):
    for path in sources(folder):
        yield from re.findall(r'^#include ["<](.*)[">]', path.read_text(), re.MULTILINE)


@pytest.mark.parametrize("folder", MAY_INCLUDE)
def test_a_folder_includes_only_those_below_it(folder):
    ours = {name for name in includes(folder) if (ROOT / name).exists() or "draftd" in name}
    allowed = (folder, *MAY_INCLUDE[folder])
    assert {name for name in ours if not name.startswith(allowed)} == set()


def test_every_folder_has_its_place_in_an_order_with_no_cycle():
    tops = ROOT / "kernels", ROOT / "proto", ROOT / "server", ROOT / "server/transport"
    folders = {path.parent for top in tops for path in sources(top)} - set(tops)
    assert {str(folder.relative_to(ROOT)) for folder in folders} <= MAY_INCLUDE.keys()
    below = {
        folder: {str(Path(name).parent) for name in includes(folder)} - {folder}
        for folder in MAY_INCLUDE
    }
    graphlib.TopologicalSorter(below).prepare()


@pytest.mark.parametrize("folder", [name for name in MAY_INCLUDE if name.startswith(("k", "s"))])
def test_only_the_edges_of_the_server_know_grpc_protobuf_or_the_log(folder):
    allowed = {
        "server/service": {"google"},
        "server/transport/grpc": {"grpc", "grpcpp"},
        "server/ops": {"google", "grpc", "prometheus", "spdlog"},
    }.get(folder, set())
    libraries = {Path(name).parts[0] for name in includes(folder)}
    assert libraries & {"grpc", "grpcpp", "google", "spdlog", "prometheus"} <= allowed


def test_the_server_uses_only_the_public_api_of_grpc():
    """But for the one class that lets the daemon accept its own connections."""
    experimental = r"grpc::experimental(?!::ExternalConnectionAcceptor\b)"
    pattern = re.compile(rf"grpc::internal|{experimental}|grpcpp/impl")
    assert [path for path in sources("server") if pattern.search(path.read_text())] == []


@pytest.mark.parametrize("folder", ["base", "client", "kernels", "proto", "server", "tools"])
def test_each_header_opens_by_saying_what_it_is_for(folder):
    headers = sources(folder, (".h", ".cuh"))
    assert headers
    assert [path for path in headers if not path.read_text().startswith("// ")] == []
