"""An engine's own server, in a process group of its own, and a client of its OpenAI API."""

import contextlib
import functools
import json
import os
import signal
import socket
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest
from conftest import MODEL, eventually
from huggingface_hub import snapshot_download
from prometheus_client.parser import text_string_to_metric_families
from tasks import edit

_START_SECONDS = 400


@functools.cache
def model_folder():
    """Given a name, an engine asks the hub for many files at each start."""
    return snapshot_download(MODEL, allow_patterns=["*.json", "merges.txt", "model.safetensors"])


def edited(*edits):
    """The environment of an engine whose source has those patterns replaced."""
    folder = Path(__file__).with_name("changed_engine")
    return {"PYTHONPATH": str(folder), "SOURCE_EDITS": json.dumps(edits)}


def renamed(name):
    return edited([rf"\b{name}\b", f"{name}_new"])


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def approximately(scored):
    return [[tokens, pytest.approx(logprobs, abs=1e-3)] for tokens, logprobs in scored]


class Server:
    def __init__(self, port, log):
        self._log = log
        self.http = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=400, trust_env=False)

    @property
    def log(self):
        return self._log.read_text()

    def _body(self, task, fields):
        return {"model": MODEL, "messages": edit(task), "temperature": 0, "max_tokens": 56} | fields

    def chat(self, task=0, **fields):
        """Each choice's text, and why it ended."""
        reply = self.http.post("/v1/chat/completions", json=self._body(task, fields))
        assert reply.is_success, reply.text
        choices = reply.json()["choices"]
        return [(choice["message"]["content"], choice["finish_reason"]) for choice in choices]

    def complete(self, tokens, count, **fields):
        """Greedily, from token ids to token ids."""
        body = {"model": MODEL, "prompt": tokens, "temperature": 0, "max_tokens": count}
        reply = self.http.post("/v1/completions", json=body | {"return_token_ids": True} | fields)
        assert reply.is_success, reply.text
        return reply.json()["choices"][0]["token_ids"]

    def scored(self, task=0, **fields):
        """For each token of the answer: it and the two likeliest, and their log-probabilities."""
        body = self._body(task, fields) | {"logprobs": True, "top_logprobs": 2}
        (choice,) = self.http.post("/v1/chat/completions", json=body).json()["choices"]
        rows = ([each, *each["top_logprobs"]] for each in choice["logprobs"]["content"])
        return [[[each[key] for each in row] for key in ("token", "logprob")] for row in rows]

    def chats(self, tasks, **fields):
        """All at once."""
        with ThreadPoolExecutor(len(tasks)) as pool:
            return list(pool.map(functools.partial(self.chat, **fields), tasks))

    def stream(self, task=0, **fields):
        """Yields pieces of text. Closing it aborts the request."""
        body = self._body(task, fields) | {"stream": True}
        with self.http.stream("POST", "/v1/chat/completions", json=body) as reply:
            for line in reply.iter_lines():
                if line.startswith("data: {"):
                    choices = json.loads(line.removeprefix("data: "))["choices"]
                    yield from filter(None, (choice["delta"].get("content") for choice in choices))

    def found_while_running(self, daemon, **fields):
        """What draftctl shows of a request, by the id that the engine's user sees."""
        body = self._body(0, {"max_tokens": 150, "ignore_eos": True} | fields) | {"stream": True}
        with self.http.stream("POST", "/v1/chat/completions", json=body) as reply:
            lines = reply.iter_lines()
            id = json.loads(next(lines).removeprefix("data: "))["id"]
            shown = eventually(lambda: daemon.ctl("--json", "request", id).stdout)
        eventually(lambda: daemon.requests() == 0)
        (found,) = json.loads(shown)["requests"]
        return found

    def metric(self, name):
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        samples = (sample for family in families for sample in family.samples)
        return sum(sample.value for sample in samples if sample.name == name)

    def is_up(self):
        with contextlib.suppress(httpx.TransportError):
            return self.http.get("/health", timeout=30).is_success


@contextlib.contextmanager
def serving(command, environment):
    """One that is --headless has no API, and is not waited for."""
    port = free_port()
    with tempfile.TemporaryDirectory() as folder, open(f"{folder}/log", "w") as log:
        environment = os.environ | environment
        paths = filter(None, [str(Path(__file__).parent), environment.get("PYTHONPATH")])
        environment |= {"PYTHONPATH": os.pathsep.join(paths), "PROMETHEUS_MULTIPROC_DIR": folder}
        process = subprocess.Popen(
            [*command, f"--served-model-name={MODEL}", "--host=127.0.0.1", f"--port={port}"],
            env=environment,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        server, deadline = Server(port, Path(log.name)), time.monotonic() + _START_SECONDS
        try:
            while "--headless" not in command and not server.is_up():
                if process.poll() is not None or time.monotonic() > deadline:
                    pytest.fail("the engine did not start")
                time.sleep(0.5)
            yield server
        finally:
            print(server.log[-12_000:])  # pytest shows it if a test has failed.
            server.http.close()
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
