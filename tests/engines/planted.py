"""Faults that make trees wrong in a Llama, each as a context manager. The engine's proof must see
them. Only the convolution changes what the model says without trees."""

import contextlib
from unittest import mock

import torch

from draftd.engines.common.boundary import wrapped


def convolution():
    """It is in no layer that vLLM knows of, and mixes each row with the one before."""
    from vllm.model_executor.layers.linear import RowParallelLinear

    def mix(forward, linear, hidden):
        before = torch.nn.functional.pad(hidden[..., :-1, :], (0, 0, 1, 0))
        return forward(linear, hidden + 0.25 * before)

    return wrapped(RowParallelLinear, "forward", mix)


def _attention(change):
    from draftd.engines.gpu.tree_attention import TreeAttention

    def bind(usual, attention, layer, scoring, *tables):
        return usual(attention, layer, change(attention, scoring), *tables)

    return wrapped(TreeAttention, "bind", bind)


def wrong_scale():
    return _attention(lambda attention, scoring: scoring._replace(scale=scoring.scale * 1.2))


def nodes_that_see_other_branches():
    def forget_trees(attention, scoring):
        attention._trees = torch.zeros_like(attention._trees[0]), attention._trees[1]
        return scoring

    return _attention(forget_trees)


def kernel_that_raises():
    return _attention(mock.Mock(side_effect=RuntimeError("out of shared memory")))


def paths_that_are_not_moved():
    from draftd.engines.gpu.cache_mover import CacheMover

    return mock.patch.object(CacheMover, "__call__")


# What the log must say of each.
CAUSES = {
    convolution: "a tree's nodes got other logits than their paths",
    wrong_scale: "their attention differed from vLLM's",
    nodes_that_see_other_branches: "a tree's nodes got other logits than their paths",
    kernel_that_raises: "of this RuntimeError: out of shared memory",
    paths_that_are_not_moved: "the tokens after a side branch got other logits",
}
PLANTED = {fault.__name__: fault for fault in CAUSES} | {"nothing": contextlib.nullcontext}
