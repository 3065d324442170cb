"""scripts/test-package runs this where only Python and the wheels are installed."""

import json
import shutil
import subprocess
from pathlib import Path

import draftd_server
import tasks
from transformers import AutoModelForCausalLM, AutoTokenizer

import draftd
from draftd.engines.transformers import Speculator


def draftctl(*arguments):
    address = speculator.bridge.connection.address
    return json.loads(
        subprocess.check_output(["draftctl", f"--server={address}", "--json", *arguments])
    )


assert not any(map(shutil.which, ["cc", "c++", "nvcc"]))
notices = Path(draftd_server.__file__).parent / "share/doc/draftd"
assert all((notices / name).stat().st_size for name in ("xgrammar.txt", "libgrpc++-dev.txt"))
tokenizer = AutoTokenizer.from_pretrained("/model")
model = AutoModelForCausalLM.from_pretrained("/model", dtype="float32")
inputs = tokenizer.apply_chat_template(
    tasks.edit(0), add_generation_prompt=True, return_tensors="pt"
)
plain = model.generate(**inputs, max_new_tokens=56)

speculator = Speculator(tokenizer, corpus="main", deadline_ms=1000)
assert model.generate(**inputs, max_new_tokens=56, custom_generate=speculator).equal(plain)
accepted = speculator.bridge.totals()["accepted_tokens"]
assert accepted > 20
assert draftctl("health")["version"] == draftd.__version__
assert [corpus["name"] for corpus in draftctl("corpus", "list")["corpora"]] == ["main"]
print(f"The output is the same, and {accepted} of its tokens were drafted.")
