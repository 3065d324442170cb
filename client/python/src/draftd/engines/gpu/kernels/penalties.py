"""The Triton kernels behind penalties.py, which gives their contracts."""

import triton
import triton.language as tl


@triton.jit(  # type: ignore[untyped-decorator]
    do_not_specialize_on_alignment=["slots", "places", "repetition", "frequency", "presence"]
)
def penalize(
    logits: tl.tensor,
    slots: tl.tensor,
    places: tl.tensor,
    drafts: tl.tensor,
    parents: tl.tensor,
    repetition: tl.tensor,
    frequency: tl.tensor,
    presence: tl.tensor,
    in_prompt: tl.tensor,
    in_output: tl.tensor,
    vocabulary: tl.constexpr,
    width: tl.constexpr,
    prompt_stride: tl.constexpr,
    output_stride: tl.constexpr,
    block: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    slot = tl.load(slots + row).to(tl.int64)
    factor = tl.load(repetition + slot)
    each_time, once = tl.load(frequency + slot), tl.load(presence + slot)
    if (factor != 1) | (each_time != 0) | (once != 0):
        token = tl.program_id(1) * block + tl.arange(0, block)
        real, own = token < vocabulary, logits + row * vocabulary + token
        value, count = tl.load(own, real), tl.load(in_output + slot * output_stride + token, real)
        prompted = tl.load(in_prompt + slot * prompt_stride + token // 32, real) >> token % 32 & 1
        node = tl.load(places + row) - 1
        while node >= 0:
            count += (token == tl.load(drafts + slot * width + node).to(tl.int32)).to(tl.int32)
            node = tl.load(parents + slot * width + node)
        scaled = value * tl.where(value > 0, 1.0 / factor, factor)
        value = tl.where(prompted + count > 0, scaled, value)
        tl.store(own, value - each_time * count - tl.where(count > 0, once, 0.0), real)


@triton.jit(  # type: ignore[untyped-decorator]
    do_not_specialize_on_alignment=["slots", "places", "counts", "prompt_lengths"]
)
def ban_words(
    logits: tl.tensor,
    slots: tl.tensor,
    places: tl.tensor,
    drafts: tl.tensor,
    parents: tl.tensor,
    words: tl.tensor,
    starts: tl.tensor,
    counts: tl.tensor,
    histories: tl.tensor,
    prompt_lengths: tl.tensor,
    lengths: tl.tensor,
    vocabulary: tl.constexpr,
    width: tl.constexpr,
    word_stride: tl.constexpr,
    start_stride: tl.constexpr,
    history_stride: tl.constexpr,
) -> None:
    row, word = tl.program_id(0).to(tl.int64), tl.program_id(1)
    slot = tl.load(slots + row).to(tl.int64)
    if word < tl.load(counts + slot):
        own, bounds = words + slot * word_stride, starts + slot * start_stride + word
        first, last = tl.load(bounds), tl.load(bounds + 1) - 1
        # It reads the word and the text backwards: up the path, and then through the output.
        node, at, index = tl.load(places + row) - 1, tl.load(lengths + slot), last
        output_start, fits = tl.load(prompt_lengths + slot), last >= first
        while fits & (index > first):
            if node >= 0:
                token = tl.load(drafts + slot * width + node).to(tl.int32)
                node = tl.load(parents + slot * width + node)
            else:
                at -= 1
                token = tl.load(histories + slot * history_stride + at, at >= output_start, -1)
            index -= 1
            fits = token == tl.load(own + index)
        tl.store(logits + row * vocabulary + tl.load(own + last), float("-inf"), fits)
