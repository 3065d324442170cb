"""Trains a small EAGLE head for a Llama on that model's own answers, as a fixture to measure with.

It writes a folder that vLLM takes as the `model` of the method `eagle`, and prints how often the
head names the model's likeliest token in answers that it has not seen. It uses a GPU if it can.
"""

import argparse
import json
import random
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForCausalLM

from draftd.tools.eagle import Eagle
from draftd.tools.record import read_prompts

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
TEMPERATURE = 0.7  # Several answers to a prompt must differ.
TOKENS_AT_ONCE = 400_000  # In the cache, while the model answers.
LEARNED_AT_ONCE, HELD_OUT = 16, 20  # One prompt in so many is held out.
LEARNING_RATE = 2e-3
DEPTH = 2  # In a draft the head reads its own output, so it learns from that too.


class Batch(NamedTuple):
    """The head reads the model's state at each place and the token after it, and gives the next."""

    tokens: torch.Tensor
    states: torch.Tensor
    counted: torch.Tensor  # The places whose state predicts a token of an answer, but its first.


@torch.no_grad()
def answered(model: Any, prompts: Sequence[list[int]], most_tokens: int) -> Iterator[Batch]:
    """Texts of about one length go together."""
    end, ordered = model.config.eos_token_id, sorted(prompts, key=len)
    while ordered:
        count = min(TOKENS_AT_ONCE // (len(ordered[-1]) + most_tokens), len(ordered))
        own = [torch.tensor(ordered.pop()) for _ in range(count)]
        padded = pad_sequence(own, True, -1, "left").to(DEVICE)
        whole = model.generate(
            padded.clamp(min=0),
            attention_mask=padded >= 0,
            do_sample=True,
            temperature=TEMPERATURE,
            max_new_tokens=most_tokens,
            pad_token_id=end,
        )
        texts = []
        for prompt, answer in zip(own, whole[:, padded.shape[1] :].cpu(), strict=True):
            texts.append((torch.cat([prompt, answer[(answer == end).cumsum(0) <= 1]]), len(prompt)))
        texts.sort(key=lambda text: len(text[0]))
        for start in range(0, len(texts), LEARNED_AT_ONCE):
            tokens, starts = zip(*texts[start : start + LEARNED_AT_ONCE], strict=True)
            rows = pad_sequence(list(tokens), True, -1).to(DEVICE)
            counted = torch.arange(rows.shape[1]) >= torch.tensor(starts)[:, None]
            states = model.model(rows.clamp(min=0), use_cache=False).last_hidden_state
            yield Batch(rows.clamp(min=0), states, counted.to(DEVICE) & (rows >= 0))


def losses(head: Eagle, model: Any, batch: Batch) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """For each depth of a draft: the loss, and whether each likeliest token is the model's."""
    states, true = batch.states, batch.states[batch.counted]
    wanted = model.lm_head(true).softmax(-1)
    for _ in range(DEPTH):
        with torch.autocast(DEVICE.type, torch.bfloat16, enabled=DEVICE.type == "cuda"):
            mixed = head.mixed(batch.tokens[:, 1:], states[:, :-1].detach())
            later = head.model(inputs_embeds=mixed, use_cache=False).last_hidden_state
            states = torch.cat([batch.states[:, :1], later], 1)
            logits = model.lm_head(guessed := states[batch.counted])
            loss = functional.cross_entropy(logits, wanted)
            loss += functional.smooth_l1_loss(guessed, true)
        yield loss, logits.argmax(-1) == wanted.argmax(-1)


def train(head: Eagle, model: Any, batches: list[Batch], epochs: int) -> None:
    weights = [weight for weight in head.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(weights, betas=(0.9, 0.95), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, LEARNING_RATE, epochs * len(batches), pct_start=0.05, cycle_momentum=False
    )
    for _ in range(epochs):
        for batch in random.sample(batches, len(batches)):
            for loss, _ in losses(head, model, batch):
                torch.autograd.backward(loss)
            torch.nn.utils.clip_grad_norm_(weights, 1)
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a name on the Hugging Face hub, or a folder")
    parser.add_argument("prompts", type=Path, help="as for draftd-record")
    parser.add_argument("out", type=Path)
    parser.add_argument("--answers", type=int, default=4, help="to each prompt")
    parser.add_argument("--epochs", type=int, default=8)
    parser.add_argument("--max-prompt", type=int, default=640, help="longer ones are cut")
    parser.add_argument("--max-response", type=int, default=256)
    flags = parser.parse_args()
    torch.backends.cuda.enable_cudnn_sdp(False)  # It would compile a kernel for each new length.
    random.seed(0)
    torch.manual_seed(0)
    if len(prompts := read_prompts(flags)) < 2:
        parser.error("it takes at least two prompts, since some are held out")
    dtype = torch.bfloat16 if DEVICE.type == "cuda" else torch.float32
    model: Any = AutoModelForCausalLM.from_pretrained(flags.model, dtype=dtype)
    head = Eagle(model.to(DEVICE).requires_grad_(False))
    seen = [prompt for number, prompt in enumerate(prompts) if number % HELD_OUT]
    batches = list(answered(model, seen * flags.answers, flags.max_response))
    train(head, model, batches, flags.epochs)
    head.save(flags.out)
    with torch.no_grad():
        unseen = answered(model, prompts[::HELD_OUT], flags.max_response)
        hits = [torch.stack([hit for _, hit in losses(head, model, each)]) for each in unseen]
    agreement = [round(share, 3) for share in torch.cat(hits, 1).float().mean(1).tolist()]
    tokens = sum(int(batch.counted.sum()) for batch in batches)
    print(json.dumps({"trained_on_tokens": tokens, "agreement_by_depth": agreement}))


if __name__ == "__main__":
    main()
