from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

from ic_tool.checkpoints.formats import open_checkpoint
from ic_tool.core.errors import InputError
from tests.command import save_rows
from tests.saved_forms import ARCH, FORMS, small_network


def state(value, prefix=""):
    return {f"{prefix}fc.weight": torch.full((2, 2), float(value)), f"{prefix}fc.bias": torch.zeros(2)}


def chosen(content, weights=None):
    Path("model.pt").unlink(missing_ok=True)
    torch.save(content, "model.pt")
    tensors = open_checkpoint(Path("model.pt"), weights=weights).tensors
    assert set(tensors) == {"fc.weight", "fc.bias"}
    return tensors["fc.weight"][0, 0]


@pytest.mark.parametrize(
    "content",
    [
        {"state_dict_ema": state(2), "state_dict": state(1)},
        {"model_ema": state(2, "module.") | {"n_averaged": torch.tensor(4)}, "model": state(1)},
        {"ema": {"module": state(2)}, "trained": state(1), "class_weights": torch.ones(2)},
        {"state_dict": state(2, "ema_model.module.") | state(1, "model.")},
        state(1, "net.") | state(2, "net_ema."),
    ],
)
def test_the_trained_copy_is_the_default_and_ema_picks_the_averaged_one(content):
    assert chosen(content) == 1
    assert chosen(content, "ema") == 2


def test_the_command_says_which_copy_it_used(ictool):
    FORMS["timm"](small_network(), Path("model.pt"))
    rows = save_rows("rows.npz", torch.randn(6, 5), [0, 1, 2] * 2)
    outcome = ictool("evaluate", "model.pt", "--data", rows, *ARCH)
    said = " ".join((outcome.stdout + outcome.stderr).split())
    assert '"state_dict" is used, not state_dict_ema. Name the one that you deploy with --weights' in said


def test_two_models_with_no_usual_name_need_a_choice():
    content = {"teacher": state(1), "student": state(2)}
    with pytest.raises(InputError, match=r"teacher, student.*--weights"):
        chosen(content)
    with pytest.raises(InputError, match='Did you mean "student"'):
        chosen(content, "studnet")
    assert chosen(content, "student") == 2


def test_a_prefix_picks_one_model_out_of_a_larger_one():
    content = state(1, "teacher.") | state(2, "student.")
    assert chosen({"state_dict": content}, "student") == 2
    save_file(content, "model.safetensors")
    assert open_checkpoint(Path("model.safetensors"), weights="teacher").tensors["fc.weight"][0, 0] == 1


def test_data_parallel_around_one_part_of_a_model_is_seen_through():
    assert chosen({"fc.module.weight": torch.ones(2, 2), "fc.module.bias": torch.ones(2)}) == 1
