"""The Python package's imports point one way, and an engine's private names are in its table."""

import ast
import graphlib
import re
from collections import Counter

import pytest
from conftest import ROOT

SOURCE = ROOT / "client/python/src"
MODULES = {
    ".".join(path.relative_to(SOURCE).with_suffix("").parts).removesuffix(".__init__"): path
    for path in SOURCE.rglob("*.py*")
    if path.suffix in (".py", ".pyi")
}
ENGINES = ("llama_cpp", "sglang", "transformers", "vllm")
COMMON, GPU = "draftd.engines.common", "draftd.engines.gpu"
# By folder: the others that it may import, beside the client itself.
MAY_IMPORT = {
    "draftd": [],
    "draftd.grammar": [],
    "draftd.tools": ["transformers"],
    COMMON: [],
    GPU: [COMMON],
    "draftd.engines.vllm": [COMMON, GPU, "vllm"],
    **{f"draftd.engines.{name}": [COMMON, name] for name in ENGINES if name != "vllm"},
}
# What each engine documents for its users.
PUBLIC = {
    "llama_cpp": {"LlamaDraftModel"},
    "sglang": set(),
    "transformers": {
        "GenerationMixin",
        "LogitsProcessorList",
        "StopStringCriteria",
        "StoppingCriteriaList",
        "get_logger",
    },
    "vllm": {"CUDAGraphMode", "SamplingParams", "current_platform", "envs", "init_logger"},
}


def nodes(module, kind):
    return (each for each in ast.walk(ast.parse(MODULES[module].read_text())) if type(each) is kind)


def imports(module):
    """Those inside functions too."""
    yield from (alias.name for node in nodes(module, ast.Import) for alias in node.names)
    for node in nodes(module, ast.ImportFrom):
        for alias in node.names:
            whole = f"{node.module}.{alias.name}"
            yield whole if whole in MODULES or not node.module.startswith("draftd") else node.module


def folder_of(module):
    """The innermost that has a rule, or else the library's name."""
    folders = [folder for folder in MAY_IMPORT if f"{module}.".startswith(f"{folder}.")]
    return max(folders, key=len, default=module.partition(".")[0])


def test_no_import_leads_back_to_itself():
    graph = {module: MODULES.keys() & set(imports(module)) for module in MODULES}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(MODULES)


@pytest.mark.parametrize("module", MODULES)
def test_a_module_imports_only_folders_below_it_and_its_own_engine(module):
    own, used = folder_of(module), set(map(folder_of, imports(module)))
    assert used & {*MAY_IMPORT, *ENGINES} <= {"draftd", "draftd.grammar", own, *MAY_IMPORT[own]}


def test_every_folder_is_small_and_has_a_rule():
    assert max(Counter(path.parent for path in MODULES.values()).values()) <= 18
    assert [name for name in MODULES if name.count(".") > 1 and folder_of(name) == "draftd"] == []


@pytest.mark.parametrize("engine", ENGINES)
def test_what_an_adapter_takes_from_its_engine_is_in_its_table(engine):
    package = f"draftd.engines.{engine}"
    modules = [module for module in MODULES if folder_of(module) == package]
    imported = {name for module in modules for name in imports(module) if folder_of(name) == engine}
    attributes = [node for module in modules for node in nodes(module, ast.Attribute)]
    ours = {node.attr for node in attributes if type(node.ctx) is ast.Store and _is_own(node)}
    ours |= {node.name for module in modules for node in nodes(module, ast.FunctionDef)}
    private = {node.attr for node in attributes if re.match("_[a-z]", node.attr)} - ours
    used = {name.rpartition(".")[2] for name in imported} | private
    listed = set(re.findall(r"\w+", MODULES[f"{package}.names"].read_text()))
    assert used - listed - PUBLIC[engine] <= {"_replace"}  # Every named tuple has that.


def _is_own(attribute):
    return getattr(attribute.value, "id", None) == "self"
