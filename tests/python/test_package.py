"""The package as a user gets it."""

import os
import re
import shutil
import subprocess
import sys

from conftest import ROOT

PACKAGE = ROOT / "client/python"


def test_the_compiled_schema_is_that_of_the_protocol(tmp_path):
    subprocess.run([ROOT / "scripts/schema", tmp_path / "schema"], check=True)
    assert (tmp_path / "schema").read_bytes() == (PACKAGE / "src/draftd/schema.binpb").read_bytes()


def test_the_readmes_example_runs_in_a_clean_environment(daemon, tmp_path):
    def run(*command):
        environment = os.environ | {"DRAFTD_SERVER": daemon.address, "PYTHONPATH": ""}
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)

    for folder in "base", "client", "proto":
        ignored = shutil.ignore_patterns("__pycache__", "*.so")
        shutil.copytree(ROOT / folder, tmp_path / "repository" / folder, ignore=ignored)
    git = ["git", "-C", "repository", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in ["init", "--quiet"], ["add", "."], ["commit", "--quiet", "--message=all"]:
        run(*git, *command)
    run(sys.executable, "-m", "venv", "env")
    source = f"git+file://{tmp_path}/repository#subdirectory=client/python"
    run("env/bin/pip", "install", "--quiet", "--no-compile", source)
    example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    assert run("env/bin/python", "-c", example).strip() == example.rsplit("# ", 1)[1].strip()
