import gc
import json
import weakref

import numpy as np
import pytest
import torch
from conftest import MODEL, eventually

from draftd import DraftdError, Masker, _wire

DTYPES = [torch.float32, torch.float16, torch.bfloat16]


def random_case(seed, device="cpu"):
    """Logits inside a larger tensor, the arguments to mask them with, and the expected whole."""
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    rows, columns = int(rng.integers(1, 9)), int(rng.choice([37, 1000, 150_001]))
    whole = torch.randn(rows, 2 * columns + 9).to(DTYPES[seed % 3])
    part = np.s_[:, 1 : 1 + columns] if seed % 4 else np.s_[:, 3 : 3 + 2 * columns : 2]
    d2t = rng.integers(-2, 40, columns) if seed % 5 == 0 else None
    vocab_size = columns - 5 if seed % 2 else 0
    allowed = rng.random((3, columns // 32 * 32 + 32)) < rng.choice([0, 0.01, 0.5, 1], (3, 1))
    mask_of_row = rng.integers(-1, 3, rows)
    masks = np.packbits(allowed, axis=1, bitorder="little").view(np.int32)
    expected = whole.clone()
    tokens = np.arange(columns) + (0 if d2t is None else d2t)
    for row, index in enumerate(mask_of_row):
        if index >= 0:
            kept = np.isin(tokens, np.flatnonzero(allowed[index, : vocab_size or None]))
            expected[part][row, torch.from_numpy(~kept)] = -torch.inf
    options = {"vocab_size": vocab_size, "mask_of_row": mask_of_row, "d2t": d2t}
    return whole.to(device), part, masks, options, expected


def check(masked, part, expected):
    assert torch.equal(masked.logits.cpu(), expected[part])
    assert masked.empty_rows.tolist() == np.flatnonzero(expected[part].isinf().all(1)).tolist()


@pytest.mark.parametrize("alive", [True, False])
def test_the_daemon_and_the_fallback_both_match_the_definition(daemon, alive):
    if not alive:
        daemon.kill()
    masker = Masker(daemon.address, timeout=60)
    for seed in range(60):
        whole, part, masks, options, expected = random_case(seed)
        masked = masker.mask(whole[part], masks, **options)
        check(masked, part, expected)
        assert torch.equal(whole, expected)
        assert (masked.daemon_error is None) == alive


@pytest.mark.parametrize("alive", [True, False])
def test_logits_and_masks_may_be_transposed_reversed_unaligned_or_empty(daemon, alive):
    if not alive:
        daemon.kill()
    masker = Masker(daemon.address, timeout=60)
    allowed = np.random.default_rng(0).random((3, 64)) < 0.5
    masks = np.asfortranarray(np.packbits(allowed, axis=1, bitorder="little").view(np.int32))
    unaligned = np.frombuffer(bytearray(3 * 64 * 4 + 1), np.float32, offset=1).reshape(3, 64)
    for logits in np.zeros((64, 3), np.float16).T, np.zeros((3, 64), "f")[::-1, ::-1], unaligned:
        assert (masker.mask(logits, masks).daemon_error is None) == alive
        assert np.array_equal(logits, np.where(allowed, 0, -np.inf))
    assert masker.mask(unaligned[:0], masks[:0]).empty_rows.tolist() == []


def test_a_stopped_daemon_means_local_masking_or_an_error(daemon):
    masker, strict = (
        Masker(daemon.address, timeout=0.05),
        Masker(daemon.address, timeout=0.05, fall_back=False),
    )
    masks = np.broadcast_to(np.int32(2), (2, 1))
    eventually(lambda: masker.mask(np.ones((2, 3), np.float32), masks).daemon_error is None)
    daemon.stop()
    masked = masker.mask(np.ones((2, 3), np.float32), masks)
    assert masked.logits.tolist() == [[-np.inf, 1, -np.inf]] * 2
    assert masked.daemon_error.code == "DEADLINE_EXCEEDED"
    with pytest.raises(DraftdError):
        strict.mask(np.ones((2, 3), np.float32), masks)
    daemon.resume()
    strict.timeout = 60
    assert strict.mask(np.full((2, 3), 7, np.float16), masks).logits[0, 1] == 7


@pytest.mark.parametrize(
    ("logits", "options", "cause"),
    [
        (torch.ones(2, 64).double(), {}, "64 bits"),
        (torch.ones(2, 64).int(), {}, "not int32"),
        (torch.ones(2, 2, 64), {}, "3 dimensions"),
        (torch.ones(3, 64), {}, "2 rows of masks for 3"),
        (torch.ones(64).expand(2, 64), {}, "overlap"),
        (torch.ones(2, 64), {"vocab_size": 64}, "1 words"),
        (torch.ones(2, 64), {"mask_of_row": [0, 2]}, "names mask 2"),
        (torch.ones(2, 64), {"mask_of_row": [0, 1 << 40]}, "mask_of_row must be integers"),
        (torch.ones(2, 64), {"mask_of_row": []}, "mask_of_row has 0 values"),
        (torch.ones(2, 64), {"d2t": [0]}, "d2t"),
    ],
)
def test_a_wrong_call_is_refused_and_changes_nothing(daemon, logits, options, cause):
    with pytest.raises(ValueError, match=cause):
        Masker(daemon.address).mask(logits, np.zeros((2, 1), np.int32), **options)
    assert (logits == 1).all()


def test_the_garbage_collector_cannot_take_a_message_class_from_under_a_call():
    classes = [weakref.ref(_wire.message(name)) for name in ("MaskJob", "InPlaceRequest.Call")]
    gc.collect()
    assert all(reference() is not None for reference in classes)


def test_a_mask_with_an_integer_for_each_token_is_refused(daemon):
    with pytest.raises(ValueError, match="one bit for each token, so it should have 4"):
        Masker(daemon.address).mask(np.ones((1, 100), np.float32), np.ones((1, 100), np.int32))


@pytest.mark.parametrize("dtype", DTYPES)
def test_xgrammars_masks_give_xgrammars_logits(daemon, dtype):
    import xgrammar
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    info = xgrammar.TokenizerInfo.from_huggingface(tokenizer)
    properties = {
        "name": {"type": "string"},
        "age": {"type": "integer"},
        "role": {"enum": ["a", "b"]},
    }
    schema = json.dumps({"type": "object", "properties": properties, "required": list(properties)})
    matcher = xgrammar.GrammarMatcher(xgrammar.GrammarCompiler(info).compile_json_schema(schema))
    tokens = tokenizer.encode('{"name": "A name of some length", "age": 36, "role": "b"}')
    masks = xgrammar.allocate_token_bitmask(len(tokens), info.vocab_size)
    for row, token in enumerate(tokens):
        matcher.fill_next_token_bitmask(masks, row)
        assert matcher.accept_token(token)
    ours = torch.randn(len(tokens), info.vocab_size + 70).to(dtype)
    theirs = ours.clone()
    xgrammar.apply_token_bitmask_inplace(theirs, masks, vocab_size=info.vocab_size)
    Masker(daemon.address, timeout=60, fall_back=False).mask(
        ours, masks, vocab_size=info.vocab_size
    )
    assert torch.equal(ours[:, : info.vocab_size], theirs[:, : info.vocab_size])
    assert ours[:, info.vocab_size :].isinf().all()
    assert ours[range(len(tokens)), tokens].isfinite().all()
    assert ours.isfinite().sum(1).min() < 100


class TestInPlace:
    @pytest.fixture(autouse=True)
    def _set_up(self, gpu, daemon):
        from draftd.in_place import InPlaceMasker

        self.buffers = [torch.empty(12 << 20, dtype=torch.uint8, device=gpu) for _ in range(2)]
        self.masker = InPlaceMasker(daemon.address, self.buffers, timeout=60)

    def mask(self, index, seed=1):
        whole, part, masks, options, expected = random_case(seed, "cuda")
        target = self.buffers[index][: whole.nbytes].view(whole.dtype).view(whole.shape)
        torch.cuda._sleep(5_000_000)  # The logits are not there yet when the call arrives.
        target.copy_(whole)
        masked = self.masker.mask(target[part], masks, **options)
        check(masked, part, expected)
        return masked.daemon_error

    def test_the_daemon_masks_this_processs_tensors(self):
        assert [self.mask(seed % 2, seed) for seed in range(30)] == [None] * 30

    def test_a_buffer_is_held_until_a_stopped_daemon_answers_or_is_killed(self, daemon):
        for release in daemon.resume, daemon.start:
            daemon.stop()
            self.masker.timeout = 0.05
            assert self.mask(0).code == "DEADLINE_EXCEEDED"
            self.masker.timeout = 3600
            assert self.mask(1) is not None
            assert [self.masker.is_free(buffer) for buffer in self.buffers] == [False, True]
            with pytest.raises(DraftdError, match="may still write"):
                self.mask(0)
            release()
            eventually(lambda: self.masker.is_free(self.buffers[0]))
            eventually(lambda: self.mask(0) is None)
