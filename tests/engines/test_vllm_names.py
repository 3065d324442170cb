"""The adapter's table holds for the installed vLLM, and what needs a name turns off without it."""

import importlib.metadata

import pytest
from conftest import ROOT
from engine_changes import check_change, every_change

from draftd.engines.vllm.names import TABLE


@pytest.mark.parametrize("use", TABLE.uses, ids=lambda use: use.owner.rpartition(".")[2])
def test_the_installed_vllm_has_each_name(use):
    assert use.fault() is None


def test_it_is_the_release_that_the_table_and_the_package_name():
    assert importlib.metadata.version("vllm") == TABLE.tested_with
    assert f'"vllm>={TABLE.tested_with}"' in (ROOT / "client/python/pyproject.toml").read_text()


@every_change(TABLE)
def test_a_changed_name_turns_off_what_needs_it(use, change, caplog):
    check_change(TABLE, use, change, caplog)
