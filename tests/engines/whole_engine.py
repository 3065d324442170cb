"""What must hold in any engine's server.

A subclass gives the fixtures `server`, whose cache is too small for four requests and whose steps
are shorter than a prompt, and `plain`, the same engine without speculation. The server has
`GATEWAY` in its environment.
"""

import contextlib
import functools
import itertools

import pytest
import tasks
import tokenizers
from conftest import MODEL, eventually, started
from published import take_published

GATEWAY = {"DRAFTD_REQUEST_CORPUS": "allow"}
SCHEMA = {
    "type": "object",
    "properties": {"name": {"enum": ["def add_up(values):"]}, "test": {"enum": ["if value > 0:"]}},
    "required": ["name", "test"],
    "additionalProperties": False,
}


class WholeEngine:
    preemptions: str  # The names of the engine's own metrics.
    cached_tokens: str

    @pytest.fixture(scope="class")
    @staticmethod
    def shared_daemon():
        with started("--metrics-listen", "127.0.0.1:0") as daemon:
            yield daemon

    def settings(self, **settings):
        """The fields of a request that carry those settings."""
        raise NotImplementedError

    @contextlib.contextmanager
    def drafts_accepted(self, server, daemon):
        """Also checks that the daemon took every token, and that no request is left open."""
        names = ("draftd_client_accepted_tokens_total", "draftd_client_row_errors_total")
        accepted, errors = map(server.metric, names)
        yield
        eventually(lambda: server.metric(names[0]) > accepted + 5)
        assert server.metric(names[1]) == errors
        eventually(lambda: daemon.requests() == 0)

    def test_chunked_prefill_and_prefix_caching(self, server, plain, shared_daemon):
        for _ in range(2):
            cached = server.metric(self.cached_tokens)
            with self.drafts_accepted(server, shared_daemon):
                assert server.chat(0) == plain(0)
        assert server.metric(self.cached_tokens) > cached

    def test_the_models_own_forecasts_reach_the_daemon(self, server, plain, shared_daemon):
        """It would ignore any that were not those of the tokens that came."""
        before = shared_daemon.metric("forecasts_total", fate="kept")
        assert server.chat(max_tokens=16) == plain(max_tokens=16)
        eventually(lambda: shared_daemon.metric("forecasts_total", fate="kept") > before)
        assert shared_daemon.metric("forecasts_total", fate="ignored") == 0
        assert shared_daemon.metric("refusals_total", what="forecasts") == 0

    def test_preemption(self, server, plain, shared_daemon):
        before = server.metric(self.preemptions)
        with self.drafts_accepted(server, shared_daemon):
            assert server.chats(range(4)) == [plain(task) for task in range(4)]
        assert server.metric(self.preemptions) > before

    def test_preempted_requests_publish_their_output_once(self, server, shared_daemon):
        before, settings = server.metric(self.preemptions), self.settings(draftd_corpus="resumed")
        answers = server.chats(range(4), **settings)
        assert server.metric(self.preemptions) > before
        texts = map(_decode, take_published(shared_daemon, "resumed"))
        assert sorted(texts) == sorted(text for ((text, _),) in answers)

    def test_nothing_after_a_stop_is_published(self, server, plain, shared_daemon):
        """The hint has the engine accept tokens far past each."""
        ((text, _),) = plain(0)
        tokens = _tokenizer().encode(text).ids
        settings = self.settings(draftd_corpus="stopped", draftd_hint=tokens)
        end = next(end for end in range(12, 50) if tokens[end - 1] not in tokens[: end - 1])
        for stop in (
            {"max_tokens": end},
            {"stop_token_ids": [tokens[end - 1]]},
            {"stop": [_decode(tokens[end - 2 : end])]},
        ):
            server.chat(0, **stop, **settings)
            assert take_published(shared_daemon, "stopped") == [tokens[:end]], stop

    def test_an_abort_leaves_the_others_as_they_are(self, server, plain, shared_daemon):
        with self.drafts_accepted(server, shared_daemon):
            kept = server.stream(1)
            text = next(kept)
            with contextlib.closing(server.stream(2, max_tokens=100, ignore_eos=True)) as aborted:
                assert len(list(itertools.islice(aborted, 2))) == 2
            assert text + "".join(kept) == plain(1)[0][0]

    def test_a_request_is_found_by_the_id_of_its_response(self, server, shared_daemon):
        question = [{"role": "user", "content": "Why is the sea salty?"}]
        found = server.found_while_running(shared_daemon, messages=question)
        tokenizer = tokenizers.Tokenizer.from_pretrained(MODEL)
        assert question[0]["content"] in tokenizer.decode(found["prompt"])

    def test_several_choices(self, server, plain, shared_daemon):
        with self.drafts_accepted(server, shared_daemon):
            assert server.chat(0, n=2, temperature=0.01, seed=0) == plain(0) * 2

    def test_structured_output(self, server, plain, shared_daemon):
        form = {"type": "json_schema", "json_schema": {"name": "edit", "schema": SCHEMA}}
        settings = self.settings(draftd_corpus="structured")
        with self.drafts_accepted(server, shared_daemon):
            for _ in range(2):
                assert server.chat(response_format=form, **settings) == plain(response_format=form)

    def test_a_request_that_ends_at_its_prefill_is_closed(self, server, plain, shared_daemon):
        assert server.chat(max_tokens=1) == plain(max_tokens=1)
        eventually(lambda: shared_daemon.requests() == 0)

    def test_a_salted_request_publishes_nothing(self, server, shared_daemon):
        server.chat(max_tokens=20, cache_salt="mine", **self.settings(draftd_corpus="salted"))
        server.chat(max_tokens=20, **self.settings(draftd_corpus="open"))
        eventually(lambda: shared_daemon.requests() == 0)
        corpora = shared_daemon.json("corpus", "list")["corpora"]
        tokens = {corpus["name"]: corpus["tokens"] for corpus in corpora}
        assert tokens["open"] >= 20
        assert not tokens.get("salted")

    def test_a_wrong_setting_costs_only_its_requests_drafts(self, server, plain):
        assert server.chat(max_tokens=4, **self.settings(draftd_publish="all")) == plain(
            max_tokens=4
        )
        assert "draftd_publish must be one of" in server.log

    def test_a_daemon_that_is_killed_and_comes_back(self, server, plain, shared_daemon):
        pieces = server.stream(3)
        text = "".join(itertools.islice(pieces, 2))
        shared_daemon.kill()
        assert text + "".join(pieces) == plain(3)[0][0]
        shared_daemon.start()
        eventually(lambda: server.chat(max_tokens=2) and shared_daemon.json("inspect")["clients"])
        with self.drafts_accepted(server, shared_daemon):
            assert server.chat(0) == plain(0)


@functools.cache
def _tokenizer():
    return tokenizers.Tokenizer.from_pretrained(MODEL)


def _decode(tokens):
    return _tokenizer().decode(tokens)


def steps_for_schemas(server, plain, metric):
    """Each is asked for twice, since the first request may start before its grammar is ready."""
    before = server.metric(metric)
    for schema in tasks.SCHEMAS[:2] * 2:
        fields = {
            "messages": [{"role": "user", "content": "Describe Ada Lovelace in JSON."}],
            "response_format": {
                "type": "json_schema",
                "json_schema": {"name": "person", "schema": schema},
            },
        }
        assert server.chat(**fields) == plain(**fields)
    assert server.metric("draftd_client_row_errors_total") == 0
    return server.metric(metric) - before


def remembering(server):
    """`server.chat`, which asks only once."""
    answers = {}

    def chat(task=0, **fields):
        if (key := repr((task, fields))) not in answers:
            answers[key] = server.chat(task, **fields)
        return answers[key]

    chat.server = server
    return chat
