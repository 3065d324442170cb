"""The package as a user gets it."""

import os
import re
import shutil
import subprocess
import sys

import pytest
from conftest import ROOT

PACKAGE = ROOT / "client/python"


def test_the_compiled_schema_is_that_of_the_protocol(tmp_path):
    subprocess.run([ROOT / "scripts/schema", tmp_path / "schema"], check=True)
    assert (tmp_path / "schema").read_bytes() == (PACKAGE / "src/draftd/schema.binpb").read_bytes()


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_readmes_example_runs_in_a_clean_environment(daemon, tmp_path, source):
    def run(*command):
        environment = os.environ | {"DRAFTD_SERVER": daemon.address, "PYTHONPATH": ""}
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)

    run(sys.executable, "-m", "venv", "env")
    if source == "wheel":
        run("env/bin/pip", "wheel", "--quiet", "--no-deps", PACKAGE)
        (target,) = tmp_path.glob("draftd-*-py3-none-any.whl")
    else:
        shutil.copytree(
            PACKAGE,
            tmp_path / "repository/client/python",
            ignore=shutil.ignore_patterns("__pycache__"),
        )
        git = [
            "git",
            "-C",
            "repository",
            "-c",
            "user.name=test",
            "-c",
            "user.email=test@example.com",
        ]
        for command in ["init", "--quiet"], ["add", "."], ["commit", "--quiet", "--message=all"]:
            run(*git, *command)
        target = f"git+file://{tmp_path}/repository#subdirectory=client/python"
    run("env/bin/pip", "install", "--quiet", "--no-compile", target)
    example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    assert run("env/bin/python", "-c", example).strip() == example.rsplit("# ", 1)[1].strip()
