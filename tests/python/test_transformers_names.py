"""The adapter's table holds for the installed transformers, and output survives changes to it."""

import importlib.metadata

import pytest
import torch
import transformers
from engine_changes import every_change

from draftd.engines.transformers import Speculator
from draftd.engines.transformers.names import TABLE

PROMPT = torch.tensor([[5, 6, 7, 8] * 4])


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1}
    config = transformers.LlamaConfig(
        vocab_size=16, num_attention_heads=2, eos_token_id=None, **sizes
    )
    return transformers.LlamaForCausalLM(config).eval()


def test_the_installed_transformers_has_each_name():
    assert [use.fault() for use in TABLE.uses if use.fault()] == []
    assert importlib.metadata.version("transformers") == TABLE.tested_with


@every_change(TABLE)
def test_a_changed_name_turns_drafts_off_and_leaves_the_output(
    use, change, model, caplog, monkeypatch
):
    """The name comes back before `generate`, which needs it as much as the adapter does."""
    mixin = transformers.GenerationMixin
    monkeypatch.setattr(mixin, "generate", mixin.generate)  # So that it is put back afterwards.
    with change as name:
        speculator = Speculator(server="unix:/nowhere")
    (line,) = caplog.messages
    assert line.startswith("draftd: drafts are off")
    assert name in line
    assert speculator.bridge is None
    drafted = model.generate(
        PROMPT, max_new_tokens=9, custom_generate=speculator, draftd_corpus="c"
    )
    assert drafted.tolist() == model.generate(PROMPT, max_new_tokens=9).tolist()
