"""The Triton kernels behind ForecastBoard and HeadForecasts, which give their contracts."""

import triton
import triton.language as tl


@triton.jit(  # type: ignore[untyped-decorator]
    do_not_specialize_on_alignment=["inputs", "input_rows", "slots", "nodes"]
)
def post_forecasts(
    logits: tl.tensor,
    inputs: tl.tensor,
    input_rows: tl.tensor,
    slots: tl.tensor,
    nodes: tl.tensor,
    tree_parents: tl.tensor,
    tokens: tl.tensor,
    parents: tl.tensor,
    top_tokens: tl.tensor,
    top_logits: tl.tensor,
    width: tl.constexpr,
    row_stride: tl.constexpr,
    vocabulary: tl.constexpr,
    top: tl.constexpr,
    columns: tl.constexpr,
    lines: tl.constexpr,
) -> None:
    row, place = tl.program_id(0), tl.arange(0, top)
    own = logits + row.to(tl.int64) * row_stride
    found, found_logits = _top(own, vocabulary, top, columns, lines)
    tl.store(top_tokens + row * top + place, found)
    tl.store(top_logits + row * top + place, found_logits)

    node = tl.load(nodes + row) - 1
    parent = node - 1
    if width > 0:
        parent = tl.load(tree_parents + tl.load(slots + row) * width + node, node >= 0, parent)
    tl.store(parents + row, parent)
    tl.store(tokens + row, tl.load(inputs + tl.load(input_rows + row)))


@triton.jit(do_not_specialize_on_alignment=["passes"])  # type: ignore[untyped-decorator]
def keep_head_forecasts(
    logits: tl.tensor,
    passes: tl.tensor,
    drafted: tl.tensor,
    top_tokens: tl.tensor,
    top_logits: tl.tensor,
    at_once: tl.constexpr,
    most_passes: tl.constexpr,
    row_stride: tl.constexpr,
    vocabulary: tl.constexpr,
    top: tl.constexpr,
    columns: tl.constexpr,
    lines: tl.constexpr,
) -> None:
    row, place = tl.program_id(0), tl.arange(0, top)
    own = logits + row.to(tl.int64) * row_stride
    found, found_logits = _top(own, vocabulary, top, columns, lines)
    at = (row // at_once * most_passes + tl.load(passes + row % at_once)) * top + place
    tl.store(top_tokens + at, found)
    tl.store(top_logits + at, found_logits)
    tl.store(drafted + row + place, found, place == 0)


@triton.jit  # type: ignore[untyped-decorator]
def _top(
    own: tl.tensor,
    vocabulary: tl.constexpr,
    top: tl.constexpr,
    columns: tl.constexpr,
    lines: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """A row of logits is read once, as a matrix of that many `columns`, for each column's greatest.
    Each of the top tokens then takes one search of those, and one of its own column."""
    column, place = tl.arange(0, columns), tl.arange(0, top)
    greatest = tl.full([columns], -float("inf"), tl.float32)
    for first in tl.static_range(0, vocabulary, columns):
        greatest = tl.maximum(greatest, _load(own, first + column, vocabulary))

    found, found_logits = tl.full([top], -1, tl.int32), tl.zeros([top], tl.float32)
    for rank in range(top):
        best_column = tl.argmax(greatest, 0)
        candidates = tl.arange(0, lines) * columns + best_column
        is_taken = tl.sum((candidates[:, None] == found[None, :]).to(tl.int32), 1) > 0
        rest = tl.where(is_taken, -float("inf"), _load(own, candidates, vocabulary))
        logit, line = tl.max(rest, 0, return_indices=True)
        token = line * columns + best_column
        found = tl.where(place == rank, token, found)
        found_logits = tl.where(place == rank, logit, found_logits)
        following = tl.max(tl.where(candidates == token, -float("inf"), rest), 0)
        greatest = tl.where(column == best_column, following, greatest)
    return found, found_logits


@triton.jit  # type: ignore[untyped-decorator]
def _load(row: tl.tensor, tokens: tl.tensor, vocabulary: tl.constexpr) -> tl.tensor:
    """NaN and +inf count as -inf."""
    values = tl.load(row + tokens, tokens < vocabulary, -float("inf")).to(tl.float32)
    return tl.where(values < float("inf"), values, -float("inf"))
