import numpy as np
import pytest


@pytest.fixture
def mask(daemon, tmp_path):
    def run(logits, masks, *flags, call=daemon.json):
        for name, array in ("l", logits), ("m", masks):
            if isinstance(array, bytes):
                (tmp_path / f"{name}.npy").write_bytes(array)
            else:
                np.save(tmp_path / f"{name}.npy", array)
        files = ["--logits", tmp_path / "l.npy", "--bitmask", tmp_path / "m.npy"]
        return call("mask", *files, "--out", tmp_path / "out.npy", *flags)

    return run


def live(tmp_path):
    return [np.flatnonzero(np.isfinite(row)).tolist() for row in np.load(tmp_path / "out.npy")]


@pytest.mark.parametrize("dtype", ["<f4", ">f4", "<f2"])
@pytest.mark.parametrize("order", "CF")
def test_files_of_any_layout_are_masked_and_empty_rows_reported(mask, tmp_path, dtype, order):
    logits = np.arange(3 * 72).reshape(3, 72).astype(dtype, order=order)
    masks = np.array([[2, 0xFFFFFF00], [0, 0xFFFFFF00], [1, 0x80]], np.uint32, order=order)
    assert mask(logits, masks, "--vocab-size", 40)["empty_rows"] == [1]
    assert live(tmp_path) == [[1], [], [0, 39]]
    assert np.load(tmp_path / "out.npy")[2, 39] == logits[2, 39]


@pytest.mark.parametrize("dtype", ["V2", "u2", "i2"])
def test_bfloat16_is_any_other_two_byte_type_and_a_vector_stays_one(mask, tmp_path, dtype):
    assert mask(np.full(3, 0x3F80, np.uint16).view(dtype), np.int32([4]))["dtype"] == "bfloat16"
    out = np.load(tmp_path / "out.npy")
    assert out.dtype == np.dtype(dtype)
    assert out.view(np.uint16).tolist() == [0xFF80, 0xFF80, 0x3F80]


def test_a_row_map_and_d2t(mask, tmp_path):
    np.save(tmp_path / "d2t.npy", np.int32([0, 10, 20]))
    flags = "--mask-of-row=1,-1,0", "--d2t", tmp_path / "d2t.npy"
    mask(np.ones((3, 3), np.float32), np.int32([[1 << 11], [1 << 22]]), *flags)
    assert live(tmp_path) == [[2], [0, 1, 2], [1]]


@pytest.mark.parametrize(
    ("logits", "masks", "flags", "cause"),
    [
        (
            np.ones((1, 64)),
            np.int32([[1, 1]]),
            [],
            "l.npy: unsupported type <f8: it must be float32",
        ),
        (np.ones((1, 64), "f4"), np.ones((1, 64), "i4"), [], "one bit for each token"),
        (np.ones((1, 1024), "f4"), np.ones((1, 1000), "i4"), [], "one bit for each token"),
        (np.ones((2, 64), "f4"), np.int32([[1, 1]]), [], "1 rows of masks for 2"),
        (np.ones((1, 64), "f4"), np.int32([[1]]), ["--vocab-size=64"], "1 words do not cover"),
        (np.ones((1, 64), "f4"), np.ones((1, 2), "f4"), [], "masks must be int32"),
        (np.ones((1, 64), "f4"), np.int32([[1]]), ["--mask-of-row=4"], "names mask 4"),
        (np.ones((1, 1, 1, 2), "f4"), np.int32([[1]]), [], "not that of a matrix"),
        (b"1 2 3\n", np.int32([[1]]), [], "not a .npy file"),
        (b"\x93NUMPY\1\0\xff\xff{'descr': '<f4', 'shape'", np.int32([[1]]), [], "header"),
    ],
)
def test_wrong_input_is_named_and_nothing_is_written(
    daemon, mask, tmp_path, logits, masks, flags, cause
):
    assert cause in mask(logits, masks, *flags, call=daemon.error)
    assert not (tmp_path / "out.npy").exists()


def test_with_no_daemon_nothing_is_written(daemon, mask, tmp_path):
    daemon.kill()
    assert "no answer" in mask(np.ones(4, "f4"), np.int32([1]), call=daemon.error)
    assert not (tmp_path / "out.npy").exists()


def test_a_draft_obeys_masks_and_shows_its_origins(daemon, tmp_path):
    np.save(tmp_path / "m.npy", np.int32([[1 << 13], [1 << 14], [0]]))
    flags = "--tokens", "11,12,13,14,15,16,11,12", "--output-length", 5, "--explain"
    draft = daemon.json("draft", *flags, "--bitmask", tmp_path / "m.npy")
    assert (draft["tokens"], draft["logits_rows"], draft["dead_end"]) == ([13, 14], 3, True)
    assert draft["origins"] == [
        {"token": 13, "source": "prompt", "position": 2},
        {"token": 14, "source": "output", "position": 3},
    ]
