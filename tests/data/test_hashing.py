import hashlib
import struct
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from ic_tool.core.choices import Split
from ic_tool.core.hashing import hash_numbers, hash_rows, salt_repeats, shuffle_keys
from ic_tool.data.open_dataset import open_dataset

MASK = 2**64 - 1


def mix(z):
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 & MASK
    z = (z ^ z >> 27) * 0x94D049BB133111EB & MASK
    return z ^ z >> 31


def words(*values):
    return mix(sum(mix(value + j * 0x9E3779B97F4A7C15 & MASK) for j, value in enumerate(values, 1)) & MASK)


def number(value):
    return mix(int.from_bytes(struct.pack("<d", value), "little"))


def sha(content):
    return int.from_bytes(hashlib.sha256(content).digest()[:8], "little")


def ids(reference, labelled=True):
    return [each & MASK for each in open_dataset(reference).split(Split.TEST).ids(labelled=labelled).tolist()]


def array_ids(x, y, labelled=True):
    np.savez("rows.npz", x=x, y=y)
    return ids("rows.npz", labelled)


def test_mix_is_splitmix64():
    assert mix(0x9E3779B97F4A7C15) == 0xE220A8397B1DCDAF  # the generator's first output from seed 0


def test_an_array_rows_id_follows_the_documented_formula():
    packed = struct.unpack("<2Q", struct.pack("<3f4x", 1.5, -2, 3))
    assert array_ids(np.float32([[1.5, -2, 3]]), [7]) == [words(words(*packed), words(number(7)))]


def test_a_table_rows_id_follows_the_documented_formula():
    Path("rows.csv").write_text("size,kind,label\n1.5,Big,Cat\n")
    Path("data.yaml").write_text("test: rows.csv\ntable: {categories: {kind: [big, small]}}")
    assert ids("data.yaml") == [words(words(number(1.5), sha(b"big")), sha(b"cat"))]


def test_an_images_id_is_from_its_files_bytes():
    Path("images/cat").mkdir(parents=True)
    Image.new("RGB", (2, 2)).save("images/cat/1.png")
    assert ids("images") == [sha(Path("images/cat/1.png").read_bytes())]


def test_repeated_rows_are_salted_by_the_documented_formula():
    total = 5 + 9 + 5
    assert salt_repeats(np.uint64([5, 9, 5])).tolist() == [words(5, 0, total), 9, words(5, 1, total)]


def test_stored_ids_and_seeded_draws_never_change():
    assert array_ids(np.float32([[1.5, -2, 3]]), [7]) == [0xC15C05C771E8D6B9]
    assert sum(ids("poker")) == 0x186985A0EF7BFCDE54596
    assert ids("poker")[:2] == [0x12ED7F4A730B941E, 0xFD90A55248A9DA4E]
    assert np.argsort(shuffle_keys(8, 0, "halves")).tolist() == [3, 6, 5, 1, 4, 7, 2, 0]


def test_ids_survive_shuffling_appending_and_another_label_type():
    random = np.random.default_rng(0)
    x, y, order = random.normal(size=(50, 3)), random.integers(0, 3, 50), random.permutation(50)
    before = array_ids(x, y)
    assert array_ids(x[order], y[order].astype(np.float32)) == [before[place] for place in order]
    assert array_ids(np.vstack([x, x + 1]), np.tile(y, 2))[:50] == before
    assert not set(array_ids(x, y + 1)) & set(before)


def test_low_cardinality_rows_are_not_mistaken_for_those_of_another_file():
    random = np.random.default_rng(0)
    x, y = random.integers(0, 2, (2, 200, 2)).astype(np.float32), random.integers(0, 2, (2, 200))
    one, other = array_ids(x[0], y[0]), array_ids(x[1], y[1])
    assert len(set(one + other)) == 400
    assert set(array_ids(x[0][::-1], y[0][::-1])) == set(one)


@pytest.mark.parametrize("dtype", ["u1", "<i2", "<f4", "<f8"])
def test_every_bit_of_a_row_counts_and_byte_order_does_not(dtype):
    bits = 5 * 8 * np.dtype(dtype).itemsize
    rows = np.packbits(np.eye(bits + 1, bits, dtype=np.uint8), axis=1).view(dtype)
    assert len(set(hash_rows(rows).tolist())) == bits + 1
    assert (hash_rows(rows.astype(rows.dtype.newbyteorder(">"))) == hash_rows(rows)).all()


def test_there_is_one_zero_and_one_nan():
    assert len(set(hash_numbers(np.array([0.0, -0.0, np.nan, -np.nan])).tolist())) == 2


def test_an_id_without_the_label_is_the_inputs_hash():
    packed = struct.unpack("<2Q", struct.pack("<3f4x", 1.5, -2, 3))
    assert array_ids(np.float32([[1.5, -2, 3]]), [7], labelled=False) == [words(*packed)]


def test_rows_that_agree_by_chance_keep_such_ids_in_any_order():
    random = np.random.default_rng(0)
    x, y, order = random.integers(3, size=(200, 2)), random.integers(0, 3, 200), random.permutation(200)

    def with_contents(x, y):
        return {
            (id, *row, label) for id, row, label in zip(array_ids(x, y, labelled=False), x.tolist(), y, strict=True)
        }

    assert len(with_contents(x, y)) == 200
    assert with_contents(x[order], y[order]) == with_contents(x, y)
    assert set(array_ids(x, (y + 1) % 3, labelled=False)) == set(array_ids(x, y, labelled=False))
