"""End users of a vLLM whose requests pass through several processes."""

import pytest
from vllm_end_user import EndUser, serve


class TestWholeEngineWithSeveralServersAndEngines(EndUser):
    engines = 2

    @pytest.fixture(scope="class")
    @staticmethod
    def server(small, shared_daemon):
        flags = (
            "--api-server-count=2",
            "--data-parallel-size=2",
            "--distributed-executor-backend=mp",
        )
        with serve(small, shared_daemon, "Worker", *flags, DRAFTD_LENGTHS="fixed") as server:
            yield server
