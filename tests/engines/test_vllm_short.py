"""Short generations in vLLM's own server, which share one start. test_vllm.py has the long ones."""

import pytest
from conftest import eventually
from published import take_published
from small_model import LETTERS, PATTERN, allowed_by_pattern
from vllm_end_user import PROMPT, EndUser, row_errors, serve
from vllm_server import ACCEPTED, SIDE_BRANCHES


class TestWholeEngine(EndUser):
    @pytest.fixture(scope="class")
    @staticmethod
    def server(small, shared_daemon):
        settings = {"DRAFTD_SHAPE": "tree", "DRAFTD_DRAFT_COST": "1e-6"}
        sessions = "--middleware=vllm_sessions.route"
        with serve(small, shared_daemon, "AsyncTreeWorker", sessions, **settings) as server:
            yield server

    def test_it_verifies_trees_and_gives_the_models_own_text(self, server, small):
        assert "verified as trees" in server.log
        assert "share a step's tokens" in server.log
        assert small.answer(server) == small.expected
        assert server.metric(SIDE_BRANCHES) > 0

    def test_a_grammar_holds_with_masks_only_for_tokens_that_are_verified(self, server, small):
        names = "test_masks_total", "test_forward_tokens_total", ACCEPTED, SIDE_BRANCHES
        before = list(map(server.metric, names))
        output = server.complete(PROMPT, 40, structured_outputs={"regex": PATTERN})
        assert output == small.model.greedy(PROMPT, 40, allowed_by_pattern)
        changes = (server.metric(name) - old for name, old in zip(names, before, strict=True))
        masks, tokens, accepted, side_branches = changes
        assert accepted > 5
        assert side_branches > 0
        assert 40 <= masks < tokens - len(PROMPT)

    @pytest.mark.parametrize("grammar", [{}, {"structured_outputs": {"regex": PATTERN}}])
    def test_forecasts_have_the_penalties_and_never_the_masks(self, server, grammar):
        before = server.metric("test_penalized_forecasts_total")
        server.complete(PROMPT, 8, repetition_penalty=1e6, **grammar)
        assert (server.metric("test_penalized_forecasts_total") > before) == (not grammar)

    @pytest.mark.parametrize("salt", [{}, {"cache_salt": "mine"}], ids=["open", "salted"])
    def test_a_session_publishes_each_turns_output_unless_its_first_has_a_salt(
        self, server, shared_daemon, salt
    ):
        take_published(shared_daemon, "main", "globex")
        turns = [{"prompt_token_ids": PROMPT[:9]} | salt, {"prompt_token_ids": PROMPT[9:]}]
        outputs = server.http.post("/session", json=turns).json()
        assert list(map(len, outputs)) == [6, 6]
        assert take_published(shared_daemon, "main", "globex") == ([] if salt else outputs)

    def test_a_prediction_is_cut_to_the_context(self, server, shared_daemon):
        """The daemon would refuse a longer one."""
        errors = row_errors(shared_daemon)
        server.chat(
            messages=[{"role": "user", "content": LETTERS}],
            max_tokens=3,
            prediction={"type": "content", "content": LETTERS * 100_000},
        )
        eventually(lambda: shared_daemon.requests() == 0)
        assert row_errors(shared_daemon) == errors
