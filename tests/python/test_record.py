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

from draftd.tools.eagle import Eagle

BUILT_IN, HEAD_NETWORK = ROOT / "kernels/blend/default.weights", 15_120  # Where that begins.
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


def step_in(recording):
    schema = (ROOT / "client/python/src/draftd/schema.binpb").read_bytes()
    messages = message_factory.GetMessages(descriptor_pb2.FileDescriptorSet.FromString(schema).file)
    return messages["draftd.v1.StepRequest"].FromString(recording.read_bytes())


def forecasts_in(recording, section):
    """Each one's text, top tokens and top logits."""
    step = step_in(recording)
    responses = np.split(np.array(step.appends.tokens), np.cumsum(step.appends.counts)[:-1])
    texts = {
        each.id: [*each.tokens, *response]
        for each, response in zip(step.opens, responses, strict=True)
    }
    passes, paths = getattr(step, section), []
    nodes = zip(passes.tokens, passes.parents, strict=True)
    rows = passes.ids, passes.lengths, passes.counts
    for id, length, count in zip(*rows, strict=True):
        own = [texts[id][:length]]
        for token, parent in itertools.islice(nodes, count):
            own.append([*own[parent + 1], token])
        paths += own
    tops = np.reshape(passes.top_tokens, (-1, 8)), np.reshape(passes.top_logits, (-1, 8))
    return list(zip(paths, *tops, strict=True))


def assert_is_forecast_of(expected, tokens, logits):
    """The recorder runs a model in its own 16 bits."""
    expected = expected.detach().numpy()
    assert logits - logits[0] == pytest.approx(expected[tokens] - expected[tokens[0]], abs=1)
    assert expected.argmax() in tokens


def test_the_kernels_benchmark_replays_it(recording, sample):
    flags = "--device=cpu", "--policy=blend", "--context=300", "--batch=3", "--corpus-tokens=9000"
    result = run("bench_kernels", "--recording", recording, "--tree", "--steps=40", *flags)
    assert float(result.stdout.splitlines()[1].split()[3]) > 0
    assert run("bench_kernels", "--recording", sample, *flags).returncode == 1


def test_every_forecast_is_the_models_after_its_own_path(recording):
    assert recording.stat().st_mode & 0o077 == 0
    forecasts = forecasts_in(recording, "forecasts")
    assert len(forecasts) > 100
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    for path, *top in forecasts[::13]:
        assert_is_forecast_of(model(torch.tensor([path])).logits[0, -1], *top)


@pytest.mark.parametrize("kind", ["eagle", "model"])
def test_a_heads_forecasts_are_its_own_and_train_only_its_network(recording, tmp_path, kind):
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    head = MODEL
    if kind == "eagle":
        torch.manual_seed(0)
        Eagle(model).save(head := tmp_path / "head")
    passes = 1 if kind == "eagle" else 3  # Its later ones read its own states.
    flags = "--batch=3", "--max-draft=6", "--max-response=10", f"--head-tokens={passes}"
    result = record(
        MODEL, recording.with_name("prompts"), *flags, "--head", head, "--out", tmp_path / "out"
    )
    assert result.returncode == 0, result.stderr
    forecasts = forecasts_in(tmp_path / "out", "head_forecasts")
    assert len(forecasts) > 15
    network = Eagle.load(model, head) if kind == "eagle" else None
    for path, *top in forecasts[::4]:
        text = torch.tensor([path])
        output = network(text[:, 1:], model.model(text[:, :-1])[0]) if network else model(text)
        assert_is_forecast_of(output.logits[0, -1], *top)

    data = "--head-recording", tmp_path / "out", "--head-recording", recording
    result = run("draftd-train", *data, "--epochs=1", "--out", tmp_path / "weights")
    assert result.returncode == 0, result.stderr
    new, built_in = (tmp_path / "weights").read_bytes(), BUILT_IN.read_bytes()
    assert new[16:HEAD_NETWORK] == built_in[16:HEAD_NETWORK]
    assert new[HEAD_NETWORK:] != built_in[HEAD_NETWORK:]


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
    step = step_in(recording)
    step.forecasts.top_logits[0] = np.nan
    (tmp_path / "nan").write_bytes(step.SerializeToString())
    result = run(
        "draftd-train", "--head-recording", tmp_path / "nan", "--out", tmp_path / "weights"
    )
    assert f"request {step.opens[0].id}: forecasts.top_logits holds NaN" in result.stderr
    (tmp_path / "prompts").write_text('{"turns": ["Hello"]}\n{"prompt": [1, -1]}\n')
    result = record(MODEL, tmp_path / "prompts", "--out", tmp_path / "out")
    assert "prompts:2: it has no" in result.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["cut", "nan", "prompts"]
