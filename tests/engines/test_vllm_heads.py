"""Trees beside each kind of head, in whole vLLM on the CPU."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from heads import METHODS
from vllm_server import ENVIRONMENT


@pytest.mark.parametrize("method", METHODS)
def test_after_a_side_branch_a_head_drafts_what_it_would_alone(daemon, tmp_path, method):
    command = sys.executable, Path(__file__).with_name("heads.py"), method, tmp_path, daemon.address
    result = subprocess.run(command, env=os.environ | ENVIRONMENT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
