from pathlib import Path

import pytest
import torch

from ic_tool.backends.batches import input_tensors
from ic_tool.core.choices import Split
from ic_tool.core.errors import InputError
from ic_tool.core.preprocessing import ImagePreprocessing, Preprocessing
from ic_tool.data.open_dataset import open_dataset

PRELUDE = """
import torch
from PIL import Image
from torch.utils.data import *
X, Y = torch.arange(10.0)[:, None], torch.arange(10) % 2
ROWS = TensorDataset(X, Y)
class Stream(IterableDataset):
    def __iter__(self): return iter(ROWS)
class Noisy(TensorDataset):
    def __getitem__(self, row): return X[row] + torch.rand(1), Y[row]
def make(): return """


def dataset(expression):
    Path("own.py").write_text(PRELUDE + expression)
    return open_dataset("own.py:make")


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("ROWS", range(10)),
        ("DataLoader(ROWS, batch_size=4, shuffle=True, drop_last=True)", range(10)),
        ("DataLoader(ROWS, sampler=SubsetRandomSampler([7, 2, 5]))", [2, 5, 7]),
        ("DataLoader(ROWS, batch_sampler=[[3, 1], [4]])", [1, 3, 4]),
        ("DataLoader(range(10), collate_fn=lambda rows: (X[rows], Y[rows]))", range(10)),
        ("DataLoader(Stream(), batch_size=3)", range(10)),
        ("[{'image': x, 'label': int(y), 'name': 'a'} for x, y in ROWS]", range(10)),
        ("((x.numpy(), 'ab'[y]) for x, y in ROWS)", range(10)),
    ],
)
def test_every_row_is_read_once_in_order_beside_its_label(expression, expected):
    data = dataset(expression)
    rows = data.split(Split.TEST)
    inputs = [tensor for batch in rows.batches(4, Preprocessing()) for tensor in input_tensors(batch)]
    assert torch.cat(inputs).flatten().tolist() == list(expected)
    assert rows.targets(data.labelling(outputs=2)).tolist() == [number % 2 for number in expected]


def test_several_tensors_become_keyword_arguments():
    rows = dataset("[{'input_ids': y[None], 'attention_mask': y[None], 'labels': y} for y in Y]").split(Split.TEST)
    batch = next(rows.batches(3, Preprocessing()))
    assert {name: value.dtype for name, value in batch.items()} == dict.fromkeys(
        ("input_ids", "attention_mask"), torch.int64
    )


def test_pil_images_go_through_the_preprocessing():
    data = dataset("[(Image.new('L', (4, 6), 255), 0)]")
    rows = data.split(Split.TEST)
    assert (data.kind, rows.image_shape()) == ("images", (1, 6, 4))
    batch = next(rows.batches(1, Preprocessing(ImagePreprocessing((0.5,), (0.25,), crop=2))))
    assert torch.equal(batch, torch.full((1, 1, 2, 2), 2.0))


def test_ids_follow_the_tensors_not_the_code():
    before = dataset("ROWS").split(Split.TEST).ids()
    after = dataset("TensorDataset(X.where(X < 9, -1), Y)").split(Split.TEST).ids()
    assert (before == after).tolist() == 9 * [True] + [False]


def test_random_augmentation_draws_a_warning_and_is_never_cached():
    data = dataset("Noisy(X, Y)")
    assert data.split(Split.TEST).cache_scope() is None
    assert "augmentation" in data.messages.warnings[0]


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("1 / 0", "ZeroDivisionError"),
        ("None", "is a NoneType"),
        ("[]", "no rows"),
        ("[3, 4]", r"row 0.*each row is \(input, label\)"),
        ("TensorDataset(X / (X - 3), Y)", "row 3: an input is NaN or infinite"),
        ("DataLoader(ROWS, batch_size=None)", "batch_size=None"),
    ],
)
def test_code_that_gives_no_usable_rows_is_refused(expression, cause):
    with pytest.raises(InputError, match=cause):
        dataset(expression).labelling(outputs=2)
