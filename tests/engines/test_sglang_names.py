"""The adapter's table holds for the installed SGLang, and a change turns off what needs it."""

import pytest
import sglang_cpu  # noqa: F401  It stands in for the kernels that SGLang imports.
from engine_changes import check_change, every_change

from draftd.engines.sglang.names import TABLE


@pytest.mark.parametrize("use", TABLE.uses, ids=lambda use: use.owner.rpartition(".")[2])
def test_the_installed_sglang_has_each_name(use):
    assert use.fault() is None


@every_change(TABLE)
def test_a_changed_name_turns_off_what_needs_it(use, change, caplog):
    check_change(TABLE, use, change, caplog)
