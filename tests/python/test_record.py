"""draftd-record, with a real model, and training on what it records."""

import itertools
import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from conftest import BUILD, MODEL, ROOT, run, started
from google.protobuf import descriptor_pb2, message_factory
from transformers import AutoModelForCausalLM

QUESTIONS = ["Name three rivers.", "Count from one to twenty.", "Why is the sky blue?"]


def record(*arguments):
    command = sys.executable, "-c", "from draftd.tools.record import main; main()"
    arguments = (*arguments, f"--draftd={BUILD / 'bin/draftd'}")
    return subprocess.run([*command, *map(str, arguments)], capture_output=True, text=True)


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    folder = tmp_path_factory.mktemp("record")
    lines = [{"turns": [question]} for question in QUESTIONS] + [{"prompt": [504, 2428, 314]}]
    (folder / "prompts").write_text("".join(f"{json.dumps(line)}\n" for line in lines))
    flags = "--batch=3", "--max-draft=6", "--max-response=24", "--out", folder / "out"
    result = record(MODEL, folder / "prompts", *flags)
    assert result.returncode == 0, result.stderr
    assert result.stdout.startswith("4 answers")
    return folder / "out"


def test_every_forecast_is_the_models_after_its_own_path(recording):
    assert recording.stat().st_mode & 0o077 == 0
    schema = (ROOT / "client/python/src/draftd/schema.binpb").read_bytes()
    messages = message_factory.GetMessages(descriptor_pb2.FileDescriptorSet.FromString(schema).file)
    step = messages["draftd.v1.StepRequest"].FromString(recording.read_bytes())
    responses = np.split(np.array(step.appends.tokens), np.cumsum(step.appends.counts)[:-1])
    texts = {
        each.id: [*each.tokens, *response]
        for each, response in zip(step.opens, responses, strict=True)
    }
    passes, paths = step.forecasts, []
    nodes = zip(passes.tokens, passes.parents, strict=True)
    rows = passes.ids, passes.lengths, passes.counts
    for id, length, count in zip(*rows, strict=True):
        own = [texts[id][:length]]
        for token, parent in itertools.islice(nodes, count):
            own.append([*own[parent + 1], token])
        paths += own
    tops = np.reshape(passes.top_tokens, (-1, 8)), np.reshape(passes.top_logits, (-1, 8))
    assert len(paths) == len(tops[0]) > 100
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    for path, tokens, logits in list(zip(paths, *tops, strict=True))[::13]:
        expected = model(torch.tensor([path])).logits[0, -1].detach().numpy()
        # The recorder runs the model in its own 16 bits.
        assert logits - logits[0] == pytest.approx(expected[tokens] - expected[tokens[0]], abs=1)
        assert expected.argmax() in tokens


def test_only_weights_that_were_trained_on_a_recording_take_forecasts(recording, sample, tmp_path):
    for data, takes in ([sample], False), ([sample, "--recording", recording], True):
        result = run("draftd-train", *data, "--epochs=1", "--out", tmp_path / "weights")
        assert result.returncode == 0, result.stderr
        with started("--weights", tmp_path / "weights") as daemon:
            assert ("forecasts are ignored" not in daemon.log) == takes


def test_bad_files_are_refused_with_their_cause(recording, sample, tmp_path):
    (tmp_path / "cut").write_bytes(recording.read_bytes()[:-5])
    for path in tmp_path / "cut", sample:
        result = run("draftd-train", "--recording", path, "--out", tmp_path / "weights")
        assert "is not a recording from draftd-record" in result.stderr
    (tmp_path / "prompts").write_text('{"turns": ["Hello"]}\n{"prompt": [1, -1]}\n')
    result = record(MODEL, tmp_path / "prompts", "--out", tmp_path / "out")
    assert "prompts:2: it has no" in result.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["cut", "prompts"]
