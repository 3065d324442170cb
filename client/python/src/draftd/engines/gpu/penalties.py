"""The sampling options that look at earlier tokens. For a tree's node those are the request's own
and then the node's path, and not the rows before it.

Both change `logits` in place, which must be contiguous and in 32 bits. Tables are by slot.
"""

from typing import NamedTuple

import torch

from draftd.engines.gpu.kernels import penalties as kernels
from draftd.engines.gpu.launcher import Launcher

_TOKENS_AT_ONCE = 4096
_penalize = Launcher(kernels.penalize, num_warps=8)
_ban_words = Launcher(kernels.ban_words, num_warps=1)


class Paths(NamedTuple):
    # By row of logits: its request's slot, and its place among that request's rows.
    slots: torch.Tensor
    places: torch.Tensor
    drafts: torch.Tensor
    parents: torch.Tensor  # As TreeBatch has laid them out.


class Penalties(NamedTuple):
    repetition: torch.Tensor  # A factor on each token of the prompt or the output.
    frequency: torch.Tensor  # Is subtracted for each time that a token is in the output.
    presence: torch.Tensor  # Is subtracted if it is there at all.
    in_prompt: torch.Tensor  # A bit for each token.
    in_output: torch.Tensor  # A count for each token.


class BadWords(NamedTuple):
    """A word's last token is banned where the output ends in the rest of it."""

    words: torch.Tensor  # Their tokens, end to end.
    starts: torch.Tensor  # Of each word among those, and then the end of the last.
    counts: torch.Tensor
    histories: torch.Tensor  # The prompt and the output, up to the root.
    prompt_lengths: torch.Tensor
    lengths: torch.Tensor


def penalize(logits: torch.Tensor, paths: Paths, penalties: Penalties) -> None:
    rows, vocabulary = logits.shape
    strides = penalties.in_prompt.stride(0), penalties.in_output.stride(0)
    _penalize(
        (rows, -(-vocabulary // _TOKENS_AT_ONCE), 1),
        (logits, *paths, *penalties),
        (vocabulary, paths.drafts.shape[1], *strides, _TOKENS_AT_ONCE),
    )


def ban_words(logits: torch.Tensor, paths: Paths, bad: BadWords, most_words: int) -> None:
    rows, vocabulary = logits.shape
    strides = bad.words.stride(0), bad.starts.stride(0), bad.histories.stride(0)
    _ban_words(
        (rows, most_words, 1), (logits, *paths, *bad), (vocabulary, paths.drafts.shape[1], *strides)
    )
