"""The features of real models, captured once and kept under runs/features/.

The ResNets, the published logits and the data come from ICTOOL_DATA_ROOT; the other checkpoints from `make reproduce`.
"""

import csv
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from ic_tool.backends.scores import identity
from ic_tool.commands.prepare import prepare
from ic_tool.commands.run import start_run
from ic_tool.commands.settings import Settings
from ic_tool.core.choices import Split, Task
from ic_tool.core.head import Head
from ic_tool.core.messages import Messages
from ic_tool.core.model_facts import ModelFacts
from ic_tool.core.predictions import Labelling
from ic_tool.core.progress import silent
from ic_tool.data.splits import sample
from ic_tool.loading.load_model import ModelOptions, load_model

FOLDER = Path("runs/features")
HELD_OUT_ROWS = 10_000


@dataclass(frozen=True, eq=False)
class Captured:
    head: Head
    train: tuple[Tensor, Tensor] | None  # features and targets
    held_out: tuple[Tensor, Tensor]

    @property
    def labelling(self) -> Labelling:
        task = Task.BINARY if self.head.outputs == 1 else Task.MULTICLASS
        return Labelling(task, tuple(map(str, range(max(self.head.outputs, 2)))))


def _given(name: str) -> Path:
    return Path(os.environ.get("ICTOOL_DATA_ROOT", ".")) / name


def _from_checkpoint(path: Path, data: str, training_rows: int | None = None, normalize: str | None = None) -> Captured:
    if not path.exists():
        raise FileNotFoundError(f"{path} is missing")
    model = load_model(path, ModelOptions())
    with start_run(
        data, ModelFacts(model.signature), Settings(normalize=normalize, device="cpu"), silent, Messages()
    ) as run:
        train, test = run.dataset.split(Split.TRAIN), sample(run.dataset.split(Split.TEST), HELD_OUT_ROWS, 0)
        predictor = prepare(run, [model], [None], test, lambda: train, False)[0]
        splits = []
        for rows in (sample(train, training_rows, 0), test):
            chunks = list(predictor.features(rows, path.name))
            splits.append((torch.cat([each.features for each in chunks]), torch.cat([each.targets for each in chunks])))
        return Captured(predictor.backend.head, *splits)


def _districts(binary: bool) -> Captured:
    """A network with Dropout, trained here: is a district dearer than the median, or how near is it to the ocean?"""
    with _given("housing.csv").open() as file:
        rows = [row for row in list(csv.reader(file))[1:] if all(row)]
    places = sorted({row[9] for row in rows})
    torch.manual_seed(0)
    table = torch.tensor([[*map(float, row[:9]), places.index(row[9])] for row in rows])[torch.randperm(len(rows))]
    x, y = table[:, :8], (table[:, 8:9] > table[:, 8].median()).float() if binary else table[:, 9].long()
    x = (x - x[HELD_OUT_ROWS:].mean(0)) / x[HELD_OUT_ROWS:].std(0)
    loss = nn.functional.binary_cross_entropy_with_logits if binary else nn.functional.cross_entropy
    body = nn.Sequential(nn.Linear(8, 64), nn.ReLU(), nn.Dropout(), nn.Linear(64, 32), nn.ReLU(), nn.Dropout())
    head = nn.Linear(32, 1 if binary else len(places))
    optimiser = torch.optim.Adam([*body.parameters(), *head.parameters()], 3e-3)
    for _ in range(30):
        for batch in (torch.randperm(len(x) - HELD_OUT_ROWS) + HELD_OUT_ROWS).split(128):
            optimiser.zero_grad()
            loss(head(body(x[batch])), y[batch]).backward()
            optimiser.step()
    features, targets = body.eval()(x).detach(), y.double() if binary else y
    return Captured(
        Head(head.weight.detach().double(), head.bias.detach().double()),
        (features[HELD_OUT_ROWS:], targets[HELD_OUT_ROWS:]),
        (features[:HELD_OUT_ROWS], targets[:HELD_OUT_ROWS]),
    )


# The two ResNets have memorised their training rows, so `calibrate` only ever runs a sample of 2,000.
MODELS: dict[str, Callable[[], Captured]] = {
    "resnet20": lambda: _from_checkpoint(_given("resnet20-12fca82f.th"), "cifar10", 2000, "imagenet"),
    "resnet56": lambda: _from_checkpoint(_given("resnet56-4bfd9763.th"), "cifar10", 2000, "imagenet"),
    "poker": lambda: _from_checkpoint(Path("demo/poker.pt"), "poker"),
    "cifar10-shallow": lambda: _from_checkpoint(Path("runs/models/cifar10-shallow.pt"), "cifar10"),
    "smallnet": lambda: _from_checkpoint(Path("runs/models/smallnet-0.pt"), "cifar100"),
    "resnet18": lambda: _from_checkpoint(Path("runs/models/resnet18.pt"), "cifar10", 20_000),
    "housing-binary": lambda: _districts(binary=True),
    "housing-coast": lambda: _districts(binary=False),
}


# From Luciana Ferrer's expected_cost; the LeNet and the Wide ResNet from netcal.
PUBLISHED_LOGITS = (
    "adrenalmnist_resnet50",
    "agnews_gpt2",
    "fvcaus_plda",
    "iemocap_wav2vec_pt",
    "sst2_gpt2",
    "cifar10_resnet-20",
    "cifar100_resnet-20",
    "lenet-5-cifar-10",
    "wideresnet-16-4-cifar-100",
)


def _published(name: str) -> Captured:
    """As `--scores logits` takes them."""
    arrays = np.load(_given(f"logits/{name}.npz"))
    logits, labels = torch.from_numpy(arrays["logits"]), torch.from_numpy(arrays["labels"]).long()
    return Captured(identity(logits.shape[1]), None, (logits, labels))


def captured(name: str) -> Captured:
    if name in PUBLISHED_LOGITS:
        return _published(name)
    path = FOLDER / f"{name}.safetensors"
    if not path.exists():
        made = MODELS[name]()
        tensors = [made.head.weight, made.head.bias, *made.train, *made.held_out]
        FOLDER.mkdir(parents=True, exist_ok=True)
        save_file({str(index): tensor.clone() for index, tensor in enumerate(tensors)}, path)
    weight, bias, *rows = (tensor for _, tensor in sorted(load_file(path).items()))
    return Captured(Head(weight, bias), (rows[0], rows[1]), (rows[2], rows[3]))
