"""What an end user can reach in a vLLM server whose operator has named one tenant and one corpus.

A subclass gives the fixture `server`, from `serve`."""

import random

import pytest
from conftest import started
from published import take_published
from small_model import LETTERS, SPOKEN, VOCABULARY
from vllm_server import CONTEXT, SmallEngine

from draftd import Connection

# The model speaks none of these tokens, so each would show in a corpus.
PROMPT = random.Random(0).choices(range(SPOKEN, VOCABULARY), k=25)
COUNT = 20


def serve(small, daemon, worker, *flags, **environment):
    names = {"DRAFTD_TENANT": "globex", "DRAFTD_CORPUS": "main"}
    speculation = {"method": "draftd", "num_speculative_tokens": 16}
    return small.serve(speculation, daemon, worker, *flags, **names | environment)


def row_errors(daemon):
    clients = Connection(daemon.address)._call("Drafter/Inspect", "Inspect").clients
    return sum(client.activity.row_errors for client in clients)


class EndUser:
    sees_stop_strings = True
    engines = 1

    @pytest.fixture(scope="class")
    @staticmethod
    def shared_daemon():
        with started(f"--max-request-tokens={CONTEXT}") as daemon:
            yield daemon

    @pytest.fixture(scope="class")
    @staticmethod
    def small(tmp_path_factory):
        return SmallEngine(tmp_path_factory.mktemp("model"))

    @pytest.fixture(scope="class")
    @staticmethod
    def answer(small):
        return small.model.greedy(PROMPT, COUNT + 16)

    @pytest.fixture
    def ask(self, server, shared_daemon):
        """Gives a request's output, and all that it added to the operator's corpus."""

        def call(count=COUNT, settings=None, **fields):
            take_published(shared_daemon, "main", "globex")
            errors = row_errors(shared_daemon)
            output = server.complete(PROMPT, count, vllm_xargs=settings, **fields)
            published = take_published(shared_daemon, "main", "globex")
            assert row_errors(shared_daemon) == errors
            return output, published

        return call

    def assert_only(self, published, output):
        """Without the stop strings, the last step's drafts are in doubt."""
        (passage,) = published
        assert passage == (output if self.sees_stop_strings else output[: len(passage)])

    def test_the_output_is_published_and_none_of_the_prompt(self, ask, answer):
        output, published = ask()
        assert output == answer[:COUNT]
        self.assert_only(published, output)

    def test_a_request_that_names_a_tenant_or_a_corpus_gets_none(self, ask, server, shared_daemon):
        """The daemon would refuse an open that reached these, since their tokenizer is another."""
        connection = Connection(shared_daemon.address)
        for tenant, name in ("acme", "main"), ("acme", "other"), ("globex", "other"):
            connection.load_corpus(name, [PROMPT], tenant=tenant, tokenizer_id="another")
        tenants = "acme", "globex", "new", ""
        take_published(shared_daemon, "main", "globex")
        before = list(map(connection.corpora, tenants))
        for settings in (
            {"draftd_tenant": "acme", "draftd_corpus": "other"},
            {"draftd_tenant": "acme"},
            {"draftd_tenant": "new"},
            {"draftd_corpus": "other"},
            {"draftd_corpus": "new"},
        ):
            assert ask(3, settings)[1] == []
        assert ask(3, {"draftd_corpus": "other"}, request_id="_warmup_0_")[1] == []
        assert list(map(connection.corpora, tenants)) == before
        assert server.log.count("DRAFTD_REQUEST_CORPUS=allow") in range(1, self.engines + 1)

    def test_a_request_is_found_by_the_id_of_its_response(self, server, shared_daemon):
        question = [{"role": "user", "content": LETTERS}]
        found = server.found_while_running(shared_daemon, messages=question)
        assert len(found["prompt"]) >= len(LETTERS)

    def test_a_salted_request_publishes_nothing(self, ask):
        for _ in range(self.engines):
            assert ask(3, {"draftd_publish": "running"}, cache_salt="mine")[1] == []

    def test_a_request_for_one_token_publishes_nothing(self, ask, answer):
        assert ask(1) == (answer[:1], [])

    def test_a_hint_is_cut_to_the_context_and_is_not_published(self, ask, answer):
        """The daemon would refuse a longer one."""
        output, published = ask(settings={"draftd_hint": [*PROMPT, *answer, *PROMPT * 4000]})
        self.assert_only(published, output)

    def test_nothing_after_a_stop_token_is_published(self, ask, answer):
        stop = max(set(answer[:COUNT]), key=answer.index)
        output, published = ask(30, {"draftd_hint": PROMPT + answer}, stop_token_ids=[stop])
        assert output == answer[: answer.index(stop) + 1]
        self.assert_only(published, output)

    def test_nothing_after_a_stop_string_is_published(self, ask, answer):
        text = "".join(LETTERS[token] for token in answer)
        end = text.index(stop := text[6:10]) + len(stop)
        _, published = ask(100, {"draftd_hint": PROMPT + answer}, stop=[stop])
        assert published == ([answer[:end]] if self.sees_stop_strings else [])
