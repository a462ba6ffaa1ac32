"""Seeded calibration jobs: a small network trained on simulated rows, with held-out rows and fresh ones."""

import inspect
import math
import random
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from pyarrow import csv
from torch import nn
from torch.nn import functional as F

import ic_tool
from benchmarks import populations
from ic_tool.checkpoints.calibration_file import read_calibration

TASKS = ("multiclass", "binary", "multilabel", "regression")
FORMS = ("arrays", "arrays", "arrays", "table", "table", "table", "scores", "scores", "images", "text")
TRAININGS = ("plain", "plain", "plain", "class weights", "label smoothing", "rare class")
CLASSES = ("ant", "bee", "cat", "dog", "eel", "fox", "gnu", "hen")
NORMALISATIONS = ((0.0, 1.0), (0.5, 0.5), (0.1307, 0.3081), (0.45, 0.18), (0.13, 0.6), (0.3, 0.8))
_FRESH_ROWS = 10_000


class Net(nn.Module):
    def __init__(self, width, outputs, hidden, depth, rate, norm):
        super().__init__()
        layers = []
        for inputs in (width, *[hidden] * (depth - 1)):
            layers += [nn.Linear(inputs, hidden), *[nn.BatchNorm1d(hidden)] * norm, nn.ReLU()]
            layers += [nn.Dropout(rate)] * (rate > 0)
        self.body, self.head = nn.Sequential(*layers), nn.Linear(hidden, outputs)

    def forward(self, x):
        return self.head(self.body(x))


class NetWithMeta(Net):
    def forward(self, x, meta=None):
        return super().forward(torch.cat([x, x.new_zeros(len(x), 3) if meta is None else meta], 1))


class ImageNet(Net):
    def __init__(self, width, *arguments, **named):
        super().__init__(8 * 9, *arguments, **named)
        self.stem = nn.Conv2d(3, 8, 3, stride=2)

    def forward(self, x):
        return super().forward(self.stem(x).relu().flatten(1))


class TextNet(Net):
    def __init__(self, width, *arguments, **named):
        super().__init__(16, *arguments, **named)
        self.words = nn.Embedding(width, 16)

    def forward(self, input_ids):
        return super().forward(self.words(input_ids).sum(1) / 4)


@dataclass
class Job:
    task: str
    form: str
    arguments: dict
    net: Net
    splits: dict  # by split, then by array
    seen: dict  # the rows that it was trained on
    fresh: dict
    normalisation: tuple  # of images, in training and in production
    settings: dict  # that the user gives
    is_named: bool = True  # a spec's keys say which rows are held out; else they are one file, data.*
    classes: list = field(default_factory=lambda: list(CLASSES))  # a table's words for the labels
    spell: object = str  # what happens to each text on its way into the file
    scores: object = None  # and to saved logits

    def outputs(self, net, arrays):
        rows = {name: torch.from_numpy(each) for name, each in arrays.items() if name in ("x", "meta")}
        if self.form == "images":
            rows["x"] = (rows["x"].movedim(-1, 1) / 255 - self.normalisation[0]) / self.normalisation[1]
        return net(*rows.values())


def sound_job(seed, tasks=TASKS, forms=FORMS, trainings=TRAININGS, *, meta=None, with_train=None, grouped=False):
    """What is left open is drawn. Columns differ in weight, and networks run from underfitted to overfitted."""
    chance = random.Random(seed)
    torch.manual_seed(seed)

    def between(low, high):
        return math.exp(chance.uniform(math.log(low), math.log(high)))

    task, form, training = chance.choice(tasks), chance.choice(forms), chance.choice(trainings)
    meta = form == "arrays" and (chance.random() < 0.3 if meta is None else meta)
    with_train = form != "scores" and (chance.random() < 0.5 if with_train is None else with_train)
    outputs = {"multiclass": chance.randint(2, 8), "multilabel": chance.randint(2, 5)}.get(task, 1)
    kind = {"images": populations.images, "text": populations.texts}.get(form, populations.columns)
    width = populations.WORDS if form == "text" else round(between(4, 24)) + populations.META * meta
    is_skewed = training in ("class weights", "rare class")
    draw = populations.labelled(kind(width), task, outputs, between(1.5, 5), meta=meta, is_skewed=is_skewed)
    arguments = {
        "width": width,
        "outputs": outputs,
        "hidden": chance.choice((32, 64)),
        "depth": chance.choice((1, 2)),
        "rate": chance.choice((0, 0, 0.1, 0.3, 0.5)),
        "norm": chance.random() < 0.3,
    }
    net = (NetWithMeta if meta else {"images": ImageNet, "text": TextNet}.get(form, Net))(**arguments)
    visits = chance.choice((5, 10, 20)) if grouped else 1
    train, normalisation = draw(round(between(1000, 6000)), visits), chance.choice(NORMALISATIONS)
    splits = {"train": dict(train)} if with_train else {}
    splits["test"] = draw(round(between(500, 5000)), visits)
    settings = {"normalize": "{}:{}".format(*normalisation)} if form == "images" else {}
    job = Job(
        task, form, arguments, net, splits, train, draw(_FRESH_ROWS, 1, of_people=grouped), normalisation, settings
    )
    _train(job, train, training, steps=round(between(300, 1000)))
    return job


def calibrate(job, folder):
    """The report, and the written network's loss on the fresh rows as a multiple of the original's."""
    folder = Path(folder)
    data, settings = _save_data(job, folder)
    settings = {"task": job.task, "no_cache": True, **settings, **job.settings}
    with torch.no_grad():
        before = job.outputs(job.net, job.fresh)
    if job.form == "scores":
        report = ic_tool.calibrate(None, data, ic_tool.Settings(**settings), output=folder / "map.ictool")
        after = read_calibration(folder / "map.ictool").changes[0].new.logits(before).float()
    else:
        kinds = "\n\n".join(map(inspect.getsource, (Net, NetWithMeta, ImageNet, TextNet)))
        (folder / "net.py").write_text(f"import torch\nfrom torch import nn\n\n\n{kinds}")
        torch.save(job.net.state_dict(), folder / "model.pt")
        settings["arch"] = f"{folder / 'net.py'}:{type(job.net).__name__}"
        settings["arch_arg"] = [f"{name}={value}" for name, value in job.arguments.items()]
        report = ic_tool.calibrate(folder / "model.pt", data, ic_tool.Settings(**settings), output=folder / "new.pt")
        written = type(job.net)(**job.arguments).eval()
        written.load_state_dict(torch.load(folder / "new.pt"))
        with torch.no_grad():
            after = job.outputs(written, job.fresh)
    ratio = float(_loss(job.task, after, job.fresh["y"]) / _loss(job.task, before, job.fresh["y"]))
    return report, math.sqrt(ratio) if job.task == "regression" else ratio


def _loss(task, outputs, y, **options):
    loss = {"multiclass": F.cross_entropy, "regression": F.mse_loss}.get(task, F.binary_cross_entropy_with_logits)
    return loss(outputs, torch.as_tensor(y), **options)


def _train(job, arrays, training, steps):
    y, options = arrays["y"], {}
    if training == "class weights" and job.task == "multiclass":
        options["weight"] = 1 / (1 + torch.from_numpy(y).bincount(minlength=job.arguments["outputs"]))
    elif training == "class weights" and job.task != "regression":
        options["pos_weight"] = torch.from_numpy((1 + (1 - y).sum(0)) / (1 + y.sum(0)))
    elif training == "label smoothing" and job.task == "multiclass":
        options["label_smoothing"] = 0.1
    elif training == "label smoothing" and job.task != "regression":
        y = 0.9 * y + 0.05
    optimiser = torch.optim.Adam(job.net.parameters(), 5e-3, fused=True)
    for batch in torch.randint(len(y), (steps, 128)).numpy():
        optimiser.zero_grad()
        outputs = job.outputs(job.net, {name: each[batch] for name, each in arrays.items()})
        _loss(job.task, outputs, y[batch], **options).backward()
        optimiser.step()
    job.net.eval()


def _save_data(job, folder):
    """What to give as the data, and the settings that it needs."""
    splits = job.splits
    paths = {
        split: _save(job, arrays, folder / (split if job.is_named else "data")) for split, arrays in splits.items()
    }
    settings = {}
    if job.form == "scores":
        settings["scores"] = "values" if job.task == "regression" else "logits"
    if job.form in ("table", "text") and job.task == "multilabel":
        settings["target"] = [f"y{each}" for each in range(job.arguments["outputs"])]
    if job.form == "table" and "pt" in splits["test"]:
        settings["features"] = [f"x{each}" for each in range(job.arguments["width"])]
    if job.form == "text":
        settings["tokenizer"] = populations.save_tokenizer(folder / "tokenizer")
    if not job.is_named:
        return paths["test"], settings
    (folder / "spec.yaml").write_text("\n".join(f"{split}: {path.name}" for split, path in paths.items()))
    return folder / "spec.yaml", settings


def _save(job, arrays, stem):
    if job.form == "scores":
        with torch.no_grad():
            logits = job.outputs(job.net, arrays)
        others = {name: each for name, each in arrays.items() if name != "x"}
        arrays = {"scores": (job.scores(logits) if job.scores else logits).numpy(), **others}
    if job.form not in ("table", "text"):
        np.savez(path := stem.with_suffix(".npz"), **arrays)
        return path
    columns, y = {f"x{place}": column for place, column in enumerate(arrays["x"].T)}, arrays["y"]
    if job.form == "text":
        columns = {"text": [job.spell(" ".join(f"w{each}" for each in row)) for row in arrays["x"]]}
    if job.task == "multilabel":
        columns |= {f"y{place}": column for place, column in enumerate(y.T)}
    else:
        columns["y"] = y[:, 0] if job.task == "regression" else np.array(job.classes)[y.astype(int).ravel()]
    columns |= {"pt": arrays["pt"]} if "pt" in arrays else {}
    csv.write_csv(pa.table(columns), path := stem.with_suffix(".csv"))
    return path
