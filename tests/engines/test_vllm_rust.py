"""vLLM's Rust front end, which runs none of the adapter's code."""

import pytest
from vllm_end_user import PROMPT, EndUser, serve


class TestWholeEngine(EndUser):
    sees_stop_strings = False

    @pytest.fixture(scope="class")
    @staticmethod
    def server(small, shared_daemon):
        with serve(small, shared_daemon, "AsyncWorker", VLLM_USE_RUST_FRONTEND="1") as server:
            yield server

    def test_the_log_says_once_that_predictions_are_dropped(self, server):
        server.complete(PROMPT, 2)
        assert server.log.count("hints from predictions are off, because this front end") == 1
