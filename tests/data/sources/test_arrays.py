import io
import random
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from ic_tool.core.choices import Split
from ic_tool.core.errors import InputError
from ic_tool.core.preprocessing import Preprocessing
from ic_tool.data.open_dataset import open_dataset
from ic_tool.data.sources import array_files, arrays
from tests.command import save_identity, save_rows

WRITERS = {
    "plain.npz": lambda path, x, y: np.savez(path, y=y.numpy(), x=x.numpy()),
    "packed.npz": lambda path, x, y: np.savez_compressed(path, x=x.numpy(), y=y.numpy()),
    "rows.safetensors": lambda path, x, y: save_file({"x": x, "y": y}, path),
    "rows.pt": lambda path, x, y: torch.save({"y": y, "x": torch.cat([x[:3], x])[3:]}, path),
}
WHOLE_WRITERS = {
    "fortran.npz": lambda path, x, y: np.savez(path, X=np.asfortranarray(x), Y=y.numpy()),
    "big-endian.npz": lambda path, x, y: np.savez(path, x=x.numpy().astype(x.numpy().dtype.newbyteorder()), y=y),
    "pair.pt": lambda path, x, y: torch.save((x.T.contiguous().T, y.tolist()), path),
    "legacy.pt": lambda path, x, y: torch.save({"x": x, "y": y}, path, _use_new_zipfile_serialization=False),
}


@pytest.fixture
def as_if_large(monkeypatch):
    monkeypatch.setattr(array_files, "HELD_BYTES", 0)
    monkeypatch.setattr(arrays, "_HASHED_BYTES", 2**15)


def read(rows):
    return torch.cat(list(rows.batches(64, Preprocessing())))


@pytest.mark.parametrize("large", [False, True])
@pytest.mark.parametrize("dtype", [torch.float16, torch.float64, torch.int64])
@pytest.mark.parametrize("name", [*WRITERS, *WHOLE_WRITERS])
def test_every_format_gives_its_rows_untouched_and_the_same_ids(name, dtype, large, request):
    x, y = (1000 * torch.randn(300, 200, dtype=torch.float64)).to(dtype), torch.arange(300) % 3
    np.savez("reference.npz", x=x.numpy(), y=y.numpy())
    ids = open_dataset("reference.npz").split(Split.TEST).ids()
    if large:
        request.getfixturevalue("as_if_large")
    (WRITERS | WHOLE_WRITERS)[name](name, x, y)
    dataset, picks = open_dataset(name), torch.tensor([299, 0, 1, 2, 150, 2, 7, 298])
    rows = dataset.split(Split.TEST)
    assert read(rows).dtype == dtype
    assert torch.equal(read(rows), x)
    assert torch.equal(read(rows.take(picks)), x[picks])
    assert torch.equal(rows.targets(dataset.labelling(outputs=3)), y)
    assert torch.equal(rows.ids(), ids)


@pytest.mark.parametrize("name", ["rows.safetensors", "rows.pt"])
def test_bfloat16_is_widened_exactly(name, as_if_large):
    x = torch.randn(5, 3).bfloat16()
    WRITERS[name](name, x, torch.zeros(5))
    assert torch.equal(read(open_dataset(name).split(Split.TEST)), x.float())


@pytest.mark.parametrize("name", WRITERS)
def test_a_large_array_is_never_held_whole(name, as_if_large):
    WRITERS[name](name, torch.ones(2000, 1024), torch.zeros(2000))
    tracemalloc.start()
    rows = open_dataset(name).split(Split.TEST)
    total = sum(batch.sum().item() for batch in rows.batches(32, Preprocessing()))
    rows.ids()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert total == 2000 * 1024
    assert peak < 2000 * 1024 * 4 / 2


def test_changing_a_batch_leaves_the_source_as_it_was():
    rows = open_dataset(str(save_rows("rows.npz", [[1.0]], [0]))).split(Split.TEST)
    next(rows.batches(1, Preprocessing())).zero_()
    assert read(rows).item() == 1


def test_a_nan_input_is_refused_by_row(ictool):
    rows = save_rows("rows.npz", [[1, 0], [0, 1], [0, np.nan]], [0, 1, 1])
    assert "rows.npz, row 2: an input is nan" in ictool("evaluate", save_identity("m.pt", 2), "--data", rows).refusal


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("sprung"),)


@pytest.mark.parametrize("name", ["rows.npz", "rows.pt"])
def test_pickled_objects_are_refused_and_never_run(name):
    np.savez("rows.npz", x=np.array([Trap()]), y=[0])
    torch.save({"x": Trap(), "y": torch.zeros(1)}, "rows.pt")
    with pytest.raises(InputError, match="could run code"):
        open_dataset(name).split(Split.TEST)
    assert not Path("sprung").exists()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ({"images": [[1.0]], "labels": [0]}, "but holds images, labels"),
        ({"x": [[1.0]], "y": [0, 1]}, r'"y" has the shape \(2,\)'),
        ({"x": np.zeros((0, 2)), "y": []}, "no rows"),
        ({"x": ["a"], "y": [0]}, "text belongs in a table"),
        ({"x": [[1.0]], "y": np.zeros((1, 4, 4))}, "one class, one number or one vector"),
    ],
)
def test_arrays_that_are_not_rows_are_refused(content, cause):
    np.savez("rows.npz", **content)
    with pytest.raises(InputError, match=cause):
        open_dataset("rows.npz").labelling(outputs=2)


def test_a_header_that_claims_terabytes_is_refused_at_once():
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": (10**12, 8)})
    with zipfile.ZipFile("rows.npz", "w") as archive:
        archive.writestr("x.npy", header.getvalue())
        archive.writestr("y.npy", header.getvalue())
    with pytest.raises(InputError, match="size that its header claims"):
        open_dataset("rows.npz").split(Split.TEST)


def test_a_small_file_that_expands_to_terabytes_is_refused_at_once():
    torch.save({"x": torch.ones(1, 8).expand(10**12, 8), "y": torch.zeros(1).expand(10**12)}, "rows.pt")
    with pytest.raises(InputError, match="limit of 4 GiB"):
        open_dataset("rows.pt").split(Split.TEST)


def test_another_array_slices_the_report():
    np.savez("rows.npz", x=np.ones((2, 1)), y=[0, 1], site=["a", "b"])
    assert open_dataset("rows.npz").split(Split.TEST).take(torch.tensor([1])).column("site") == ["b"]


@pytest.mark.parametrize("name", WRITERS)
def test_damaged_files_are_read_or_cleanly_refused(name):
    WRITERS[name](name, torch.ones(4, 2), torch.arange(4))
    whole, refused = Path(name).read_bytes(), 0
    for seed in range(60):
        chance, content = random.Random(seed), bytearray(whole)
        content[chance.randrange(len(whole))] = chance.randrange(256)
        Path(name).write_bytes(content if seed % 4 else whole[: chance.randrange(len(whole))])
        try:
            rows = open_dataset(name).split(Split.TEST)
            assert len(read(rows)) == len(rows.ids())
        except InputError:
            refused += 1
    assert refused >= 15
