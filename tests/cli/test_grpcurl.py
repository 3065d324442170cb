"""The examples for other languages, as a program that has no copy of the protocol runs them."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from conftest import ROOT

pytestmark = pytest.mark.skipif(not shutil.which("grpcurl"), reason="grpcurl is not installed")


def grpcurl(daemon, *arguments, options=()):
    command = ["grpcurl", "-plaintext", *options, daemon.address.replace(":", "://"), *arguments]
    return subprocess.check_output(command, text=True)


def values(text_format):
    """Each number, by the name of its field."""
    fields = {}
    for name, value in re.findall(r"(\w+): (\[.*?\]|\d+)", text_format):
        fields.setdefault(name, []).extend(re.findall(r"\d+", value))
    return fields


def test_the_manuals_example_prints_what_it_shows(host):
    manual = (ROOT / "docs/client.md").read_text()
    command, shown = re.search(r"\$ (grpcurl.*?)\n(\[.*?)```", manual, re.DOTALL).groups()
    host.daemon()
    path = f"{Path(shutil.which('grpcurl')).parent}:/usr/bin"
    assert host.shell(command, PATH=path) == shown


def test_the_example_at_the_top_of_the_protocol_is_true(daemon):
    protocol = (ROOT / "proto/draftd/v1/draftd.proto").read_text().replace("//", "")
    steps = re.findall(r"-> (.*?)<- (.*?)\n", protocol, re.DOTALL)
    assert len(steps) == 3
    for step, shown in steps:
        reply = grpcurl(daemon, "draftd.v1.Drafter/Step", options=["-format=text", "-d", step])
        assert not re.search("errors|refusal", reply)
        assert values(shown).items() <= values(reply).items()


def test_reflection_describes_every_service_that_it_lists(daemon):
    services = grpcurl(daemon, "list").split()
    assert {"draftd.v1.Drafter", "grpc.health.v1.Health"} < set(services)
    for service in services:
        assert "rpc " in grpcurl(daemon, "describe", service)
    assert json.loads(grpcurl(daemon, "grpc.health.v1.Health/Check")) == {"status": "SERVING"}
