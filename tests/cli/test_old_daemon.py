"""A daemon that is too old gets one clear error from each client."""

import logging
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from conftest import LOOP, Daemon

from draftd import Drafter, _wire

TOO_OLD = "the daemon is too old for this client; upgrade it to the client's release"


@pytest.fixture
def old_daemon(tmp_path):
    """It answers as release 0.1 does: it knows no lanes and no grammars, and a step's reply has no
    limits."""
    daemon = Daemon(None)
    daemon.address, daemon.steps = f"unix:{tmp_path}/socket", []

    def answer(steps, _):
        for step in map(_wire.message("StepRequest").FromString, steps):
            daemon.steps.append(step)
            reply = _wire.message("StepReply")(instance_id=1, sequence=step.sequence)
            yield reply.SerializeToString()

    info = _wire.message("GetInfoReply")(version="0.1.0", limits={"max_step_rows": 64})
    drafter = {
        "StepStream": grpc.stream_stream_rpc_method_handler(answer),
        "GetInfo": grpc.unary_unary_rpc_method_handler(lambda *_: info.SerializeToString()),
    }
    serving = {"Check": grpc.unary_unary_rpc_method_handler(lambda *_: b"\x08\x01")}
    services = {"draftd.v1.Drafter": drafter, "grpc.health.v1.Health": serving}
    handlers = [grpc.method_handlers_generic_handler(*service) for service in services.items()]
    server = grpc.server(ThreadPoolExecutor(4), handlers)
    server.add_insecure_port(daemon.address)
    server.start()
    yield daemon
    server.stop(None).wait()


@pytest.mark.parametrize("command", ["health", "top", "corpus list", "draft --tokens 1,2"])
def test_draftctl_names_the_cause_and_the_remedy(old_daemon, command):
    assert old_daemon.error(*command.split()) == f"draftctl: {TOO_OLD}\n"
    assert old_daemon.steps == []


@pytest.mark.parametrize("way", ["auto", "lane", "grpc"])
def test_an_engine_goes_on_without_drafts_after_one_line(old_daemon, way, monkeypatch, caplog):
    monkeypatch.setenv("DRAFTD_TRANSPORT", way)
    with caplog.at_level(logging.INFO, "draftd"), Drafter(old_daemon.address) as drafter:
        assert not drafter.wait_ready(60)
        drafter.open(7, LOOP)
        give_up = time.monotonic() + 60
        while drafter.stats.faults < 3:
            assert time.monotonic() < give_up
            assert len(drafter.step([7], [1], [11])[0]) == 0
            time.sleep(0.01)
    (line,) = caplog.messages
    assert TOO_OLD in line
    assert not any(step.opens for step in old_daemon.steps)
