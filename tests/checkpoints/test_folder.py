import json
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from ic_tool.checkpoints.formats import open_checkpoint
from ic_tool.core.errors import InputError

STATE = {"body.weight": torch.ones(2, 2), "fc.weight": torch.full((2, 2), 2.0)}
CHANGE = {"fc.weight": torch.zeros(2, 2)}


@pytest.fixture
def folder():
    Path("model").mkdir()
    save_file(STATE, "model/model.safetensors")
    Path("model/README.md").write_text("A model card.")
    return Path("model")


def test_a_hub_snapshot_of_links_is_copied_as_files_and_its_blobs_stay(folder):
    (snapshot := Path("models--owner--name/snapshots/0a1b")).mkdir(parents=True)
    for file in folder.iterdir():
        (snapshot / file.name).symlink_to("../../.." / file)
    open_checkpoint(snapshot).write(CHANGE, Path("out"))
    assert not any(file.is_symlink() for file in Path("out").iterdir())
    assert Path("out/README.md").read_text() == "A model card."
    assert not load_file("out/model.safetensors")["fc.weight"].any()
    assert load_file("model/model.safetensors")["fc.weight"].all()


def test_the_same_weights_in_the_other_format_change_too(folder):
    torch.save(STATE, folder / "pytorch_model.bin")
    checkpoint = open_checkpoint(folder)
    checkpoint.write(CHANGE, Path("out"))
    assert not torch.load("out/pytorch_model.bin")["fc.weight"].any()
    assert checkpoint.messages == ()


def test_weights_that_cannot_be_changed_are_left_out(folder):
    torch.save({name: -tensor for name, tensor in STATE.items()}, folder / "pytorch_model.bin")
    (folder / "tf_model.h5").write_bytes(b"\x89HDF")
    checkpoint = open_checkpoint(folder)
    checkpoint.write(CHANGE, Path("out"))
    assert not {"pytorch_model.bin", "tf_model.h5"} & {each.name for each in Path("out").iterdir()}
    assert not load_file("out/model.safetensors")["fc.weight"].any()


def test_shards_of_torch_save_are_read_and_written():
    Path("model").mkdir()
    for index, name in enumerate(STATE):
        torch.save({name: STATE[name]}, f"model/pytorch_model-{index}.bin")
    shards = {name: f"pytorch_model-{index}.bin" for index, name in enumerate(STATE)}
    Path("model/pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": shards}))
    open_checkpoint(Path("model")).write(CHANGE, Path("out"))
    assert not torch.load("out/pytorch_model-1.bin")["fc.weight"].any()


@pytest.mark.parametrize(
    ("shard", "cause"), [("../outside.safetensors", "a file in this folder"), ("gone.safetensors", "no such file")]
)
def test_an_index_must_name_files_that_are_in_the_folder(folder, shard, cause):
    (folder / "model.safetensors").rename("outside.safetensors")
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": {"fc.weight": shard}}))
    with pytest.raises(InputError, match=cause):
        open_checkpoint(folder)


def test_a_clone_without_its_large_files_says_so(ictool, folder):
    (folder / "model.safetensors").write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "model.safetensors: is a Git LFS pointer" in ictool("inspect", folder).refusal


def test_an_output_inside_the_input_is_refused(folder):
    with pytest.raises(InputError, match="into the input"):
        open_checkpoint(folder).write(CHANGE, folder / "calibrated")


def test_a_folder_of_checkpoints_asks_for_one_of_them(ictool, folder):
    (folder / "model.safetensors").rename(folder / "epoch-3.safetensors")
    assert "epoch-3.safetensors" in ictool("inspect", folder).refusal
