"""Edits an engine's source as it is imported. SOURCE_EDITS is JSON: [[PATTERN, REPLACEMENT]...]."""

import json
import os
import re
from importlib.machinery import SourceFileLoader

EDITS = json.loads(os.environ["SOURCE_EDITS"])
get_code = SourceFileLoader.get_code


def get_edited_code(loader, name):
    if name.partition(".")[0] in ("sglang", "vllm", "vllm_cpu_worker"):
        edited = source = loader.get_source(name)
        for pattern, replacement in EDITS:
            edited = re.sub(pattern, replacement, edited)
        if edited != source:
            return compile(edited, loader.path, "exec")
    return get_code(loader, name)


SourceFileLoader.get_code = get_edited_code
