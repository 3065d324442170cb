"""Runs a test's function on two ranks, each a process of its own."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor


def on_two_ranks(function, folder, *arguments):
    """`function(rank, init_method, *arguments)`; returns both results."""
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        calls = [
            pool.submit(function, rank, f"file://{folder}/ranks", *arguments) for rank in (0, 1)
        ]
        return [call.result(timeout=600) for call in calls]
