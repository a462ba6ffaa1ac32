"""The configurations and the checkpoint that the repository ships."""

import shutil
from pathlib import Path

import pytest
import torch
import yaml

from reproduce.regression_data import write_housing
from reproduce.toy import write_toy_data

ROOT = Path(__file__).parents[2]
CONFIGS = ROOT / "sample_configs" / "train"
FOR_IMAGES = [
    path for path in sorted(CONFIGS.rglob("*.yaml")) if "epochs" in (text := path.read_text()) and "cifar" in text
]


@pytest.fixture(scope="module")
def toy_data(tmp_path_factory):
    write_toy_data(folder := tmp_path_factory.mktemp("toy"))
    return folder


@pytest.mark.parametrize("path", FOR_IMAGES, ids=lambda path: str(path.relative_to(CONFIGS)))
def test_each_image_network_trains_for_a_few_steps(ictool, monkeypatch, toy_data, path):
    monkeypatch.setenv("ICTOOL_DATA_ROOT", str(toy_data))
    config = yaml.safe_load(path.read_text())
    config.pop("pretrained", None)
    if config["data"].endswith(".yaml"):
        config["data"] = str(path.parent / config["data"])
    config["arch_args"] = {**config.get("arch_args", {}), "num_classes": 3}
    if config["arch"] == "timm:vgg16":  # whole, it writes two gigabytes
        config |= {"data": "cifar10", "arch_args": {**config["arch_args"], "mlp_ratio": 0.02}}
    Path("short.yaml").write_text(yaml.safe_dump({**config, "epochs": 1, "limit": 5, "batch_size": 2}))

    (train, _) = ictool("train", "short.yaml", "--json").json["curves"]
    assert train["metrics"]["nll"][0] > 0
    assert all(tensor.isfinite().all() for tensor in torch.load("short.pt", mmap=True)["state_dict"].values())
    Path("short.pt").unlink()


def test_on_the_demos_network_refitting_the_head_beats_a_temperature_by_a_quarter(ictool):
    model = shutil.copy(ROOT / "demo" / "poker.pt", "poker.pt")
    output, temperature = (
        ictool("calibrate", model, "--data", "poker", "--mode", mode, "--limit", 100_000, "--dry-run", "--json").metrics
        for mode in "OT"
    )
    assert output["nll"] < 0.75 * temperature["nll"]


def test_a_housing_network_trained_with_dropout_loses_its_bias(ictool, real_data):
    configs = Path(shutil.copytree(CONFIGS, "sample_configs/train"))
    write_housing(real_data("housing.csv"), Path("runs/data"))
    config = yaml.safe_load((configs / "housing.yaml").read_text())
    (configs / "housing.yaml").write_text(yaml.safe_dump({**config, "epochs": 12}))
    assert ictool("train", configs / "housing.yaml", "--json").json["rows"] == 1548

    report = ictool("calibrate", "housing.pt", "--data", configs / "data/housing.yaml", "--mode", "O", "--json").json
    before, after = report["results"][0], report["results"][-1]
    assert min(before["intervals"]["e_avg"]) > 0
    assert min(after["intervals"]["e_avg"]) < 0 < max(after["intervals"]["e_avg"])
    assert after["metrics"]["rmse"] < 0.95 * before["metrics"]["rmse"]
