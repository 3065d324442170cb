"""The package as a user gets it."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from conftest import ROOT, run

import draftd

PACKAGE = ROOT / "client/python"


def test_the_compiled_schema_is_that_of_the_protocol(tmp_path):
    subprocess.run([ROOT / "scripts/schema", tmp_path / "schema"], check=True)
    assert (tmp_path / "schema").read_bytes() == (PACKAGE / "src/draftd/schema.binpb").read_bytes()


def test_the_readmes_example_runs_in_a_clean_environment(daemon, tmp_path):
    def run(*command):
        environment = os.environ | {"DRAFTD_SERVER": daemon.address, "PYTHONPATH": ""}
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)

    for folder in "base", "client", "kernels", "proto":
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


def test_every_part_has_the_same_version():
    version = draftd.__version__
    for program in "draftd", "draftctl":
        assert run(program, "--version").stdout == f"{version}\n"
    for tool in "plot", "trace", "trial":
        program = Path(sys.executable).with_name(f"draftd-{tool}")
        assert subprocess.check_output([program, "--version"], text=True) == f"{version}\n"
    for project in PACKAGE, ROOT / "deploy/wheel":
        assert f'\nversion = "{version}"\n' in (project / "pyproject.toml").read_text()
    assert f"\nappVersion: {version}\n" in (ROOT / "deploy/helm/draftd/Chart.yaml").read_text()
