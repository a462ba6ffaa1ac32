"""The same commands on made-up data and shrunken networks: a check of the machinery, whose figures mean nothing."""

import shutil
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from PIL import Image

from reproduce.runner import Runner

TOY_EXPERIMENTS = ("housing", "cifar10-shallow", "smallnet")  # one for each table
CLASSES = 3
IMAGES_OF_A_CLASS = {"train": 32, "test": 16}
ROWS = 2000
HOUSING_COLUMNS = (
    "longitude,latitude,housing_median_age,total_rooms,total_bedrooms,population,households,median_income,"
    "median_house_value"
)


def toy_runner(configs: Path, root: Path) -> Runner:
    """`root` gets the repository's layout, so that the specs' relative paths hold."""
    copies = root / "sample_configs" / "train"
    shutil.copytree(configs / "data", copies / "data", dirs_exist_ok=True)
    for name in (*TOY_EXPERIMENTS, "smallnet-concrete"):
        config = yaml.safe_load((configs / f"{name}.yaml").read_text(encoding="utf-8"))
        (copies / f"{name}.yaml").write_text(yaml.safe_dump(_shrunken(config)))
    return Runner([copies], root / "runs", members=2, passes=(1, 2), calibration_epochs=2)


def write_toy_data(root: Path) -> None:
    """Noisy images whose strongest colour is their class, most of the time; and a linear table."""
    random = np.random.default_rng(0)
    for dataset in ("cifar10", "cifar100"):
        for split, count in IMAGES_OF_A_CLASS.items():
            for label in range(CLASSES):
                folder = root / dataset / split / f"class{label}"
                folder.mkdir(parents=True, exist_ok=True)
                for index in range(count):
                    pixels = random.integers(0, 100, (32, 32, 3), dtype=np.uint8)
                    pixels[..., label if index % 8 else (label + 1) % CLASSES] += 150
                    Image.fromarray(pixels).save(folder / f"{index}.png")
    features = random.normal(size=(ROWS, 8))
    prices = 200_000 + 30_000 * features.sum(axis=1) + random.normal(0, 20_000, ROWS)
    np.savetxt(root / "housing.csv", np.c_[features, prices], "%.4f", ",", header=HOUSING_COLUMNS, comments="")


def _shrunken(config: dict[str, Any]) -> dict[str, Any]:
    if config["arch"] == "housing":
        return {**config, "epochs": 4, "learning_rate": 0.01}
    narrower = {"width": 4} if config["arch"] == "smallnet" else {}
    arguments = {**config.get("arch_args", {}), "num_classes": CLASSES, **narrower}
    return {**config, "arch_args": arguments, "epochs": 4, "batch_size": 8, "validation": 0.3}
