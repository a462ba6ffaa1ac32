import json
import random
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from ic_tool.checkpoints.calibration_file import (
    calibration_path,
    read_calibration,
    read_fold_source,
    write_calibration,
)
from ic_tool.core.calibration import Calibration, HeadChange
from ic_tool.core.choices import Task
from ic_tool.core.errors import InputError
from ic_tool.core.head import Head
from ic_tool.core.preprocessing import ImagePreprocessing
from tests.command import save_linear
from tests.saved_forms import mutated

VERSION_1 = Path(__file__).with_name("version-1.ictool")  # never write it again: it stands for users' files
PATH = Path("model.pt.ictool")


def version_1_calibration():
    old = Head(torch.tensor([[1.0, 2.0], [3.0, 4.0]]).double(), torch.tensor([0.5, -0.5]).double())
    scale, offset = torch.tensor([2.0, 0.5]).double(), torch.tensor([1.0, -1.0]).double()
    return Calibration(
        (HeadChange("fc.weight", old, old.after_affine(scale, offset).scaled(1 / 2), torch.float32),),
        Task.MULTICLASS,
        "A",
        temperature=2.0,
        penalty=0.001,
        feature_scale=scale,
        feature_offset=offset,
        images=ImagePreprocessing((0.5, 0.4, 0.3), (0.2, 0.2, 0.1), 256, (224, 200), "bicubic"),
        used_rows=torch.tensor([-(2**63), 7]),
        reported_rows=torch.tensor([2**63 - 1]),
        provenance={"data": "größe.csv", "seed": "0"},
    )


def plain(value):
    if isinstance(value, torch.Tensor):
        return value.dtype, value.tolist()
    if isinstance(value, Calibration | HeadChange | Head):
        return {name: plain(each) for name, each in vars(value).items()}
    return tuple(map(plain, value)) if isinstance(value, tuple) else value


def test_a_version_1_file_still_reads():
    assert plain(read_calibration(VERSION_1)) == plain(replace(version_1_calibration(), labelled_ids=True))


def test_a_version_1_file_still_folds(ictool):
    save_linear("model.pt", torch.tensor([[1.0, 2.0], [3.0, 4.0]]), torch.tensor([0.5, -0.5]))
    assert ictool("fold", "model.pt", VERSION_1, "-o", "out.pt").status == 0
    weight, bias = torch.jit.load("out.pt").state_dict().values()
    assert (weight.tolist(), bias.tolist()) == ([[1.0, 0.5], [3.0, 1.0]], [-0.25, -0.75])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize("is_exact", [True, False])
def test_nothing_is_lost_on_the_way_through_the_file(dtype, is_exact):
    def head(bias):
        weight = torch.randn(5, 3, dtype=torch.float64).T
        return Head(weight.to(dtype).double() if is_exact else weight, weight[:, 0] if bias else None)

    unchanged = head(True)
    changes = (HeadChange("a", unchanged, unchanged, dtype), HeadChange("b", head(False), head(False), dtype))
    bare = Calibration(changes, Task.REGRESSION, "none")
    for calibration in (bare, replace(version_1_calibration(), changes=changes, temperature=1 / 3)):
        write_calibration(calibration, PATH)
        assert plain(read_calibration(PATH)) == plain(calibration)


def test_the_same_calibration_gives_the_same_bytes():
    write_calibration(version_1_calibration(), PATH)
    write_calibration(version_1_calibration(), Path("again"))
    assert PATH.read_bytes() == Path("again").read_bytes()


def test_a_newer_version_asks_for_an_upgrade():
    with safe_open(VERSION_1, "pt") as file:
        description = json.loads(file.metadata()["ictool"]) | {"version": 4}
    save_file(load_file(VERSION_1), PATH, {"ictool": json.dumps(description)})
    with pytest.raises(InputError, match=r"version 4.*Upgrade"):
        read_calibration(PATH)


def test_a_damaged_file_is_refused_cleanly_and_never_misread():
    rng, sound, refused = random.Random(0), VERSION_1.read_bytes(), 0
    for _ in range(1500):
        PATH.unlink(missing_ok=True)
        PATH.write_bytes(mutated(sound, rng))
        try:
            assert plain(read_calibration(PATH)) == plain(version_1_calibration())
        except InputError:
            refused += 1
    assert refused > 1400


def test_a_plain_file_gives_d_and_perhaps_b():
    save_file({"d": torch.tensor([[2.0, 3.0]]).half(), "b": torch.tensor([1.0, 0.0])}, PATH)
    affine = read_fold_source(PATH)
    assert (plain(affine.scale), plain(affine.offset)) == ((torch.float64, [2, 3]), (torch.float64, [1, 0]))
    save_file({"d": torch.ones(2)}, "scale.safetensors")
    assert read_fold_source(Path("scale.safetensors")).offset is None


@pytest.mark.parametrize(
    ("tensors", "cause"),
    [
        ({"d": torch.ones(2), "b": torch.ones(3)}, "must be a vector"),
        ({"d": torch.ones(2, 2)}, "must be a vector"),
        ({"d": torch.tensor([1.0, torch.nan])}, "NaN"),
        ({"d": torch.ones(2), "bias": torch.ones(2)}, "only d"),
        ({"fc.weight": torch.ones(2, 2)}, "not a calibration"),
    ],
)
def test_a_plain_file_that_is_not_d_and_b_is_refused(tensors, cause):
    save_file(tensors, PATH)
    with pytest.raises(InputError, match=cause):
        read_fold_source(PATH)


def test_a_calibration_given_as_the_model_points_to_fold(ictool):
    assert "ictool fold" in ictool("evaluate", VERSION_1, "--data", "poker").refusal
    assert "ictool fold" in ictool("inspect", VERSION_1).stdout


def test_the_calibration_lies_beside_a_file_or_a_folder(tmp_path):
    assert calibration_path(Path("runs/model.pt")) == Path("runs/model.pt.ictool")
    assert calibration_path(Path("bert-v1.5/")) == Path("bert-v1.5.ictool")
    assert calibration_path(Path()) == tmp_path.with_name(f"{tmp_path.name}.ictool")
