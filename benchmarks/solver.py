"""The fit on cached features, side by side with what it is measured against.

    python -m benchmarks.solver [NAME...]

Each comparison runs in a process of its own. Peak memory is that process's, imports and features included, read
when ictool's fit ends and before any peer runs. Temperature peers that are not installed are left out.
"""

import math
import multiprocessing
import resource
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor

from benchmarks.captured import captured
from benchmarks.peers import PEERS
from ic_tool.core.choices import Solver, Task
from ic_tool.core.features import Chunk, Features
from ic_tool.core.head import Head
from ic_tool.core.predictions import Labelling
from ic_tool.fit.blocks import FeatureBlocks
from ic_tool.fit.calibrate_head import calibrate_head
from ic_tool.fit.options import FitOptions
from ic_tool.fit.result import Fit
from ic_tool.fit.temperature import fit_scale
from ic_tool.tasks.multiclass import Softmax

Result = TypeVar("Result")
PAPERS = FitOptions("O", l2=0.0, temperature=False)


def _timed(work: Callable[[], Result]) -> tuple[Result, float]:
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def _peak() -> str:
    unit = 1 if sys.platform == "darwin" else 1024
    return f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 2**30:.2f} GiB"


def _row(work: str, ours: float, beside: str, theirs: float, peak: str, check: str) -> str:
    ratio = f"{theirs / ours:.1f} × faster" if theirs >= ours else f"{ours / theirs:.1f} × as long"
    return f"| {work} | {ours:.2f} s | {beside} | {theirs:.2f} s | {ratio} | {peak} | {check} |"


def _fit(head: Head, train: Features | None, validation: Features | None, options: FitOptions) -> tuple[Fit, float]:
    labelling = Labelling(Task.MULTICLASS, tuple(map(str, range(head.outputs))))
    return _timed(lambda: calibrate_head(labelling, head, train, validation, options))


def _loss(head: Head, x: Tensor, y: Tensor) -> float:
    return float(torch.nn.functional.cross_entropy(head.logits(x), y))


def _logistic_regression(x: Tensor, y: Tensor, **settings: object) -> tuple[Head, float]:
    from sklearn.linear_model import LogisticRegression

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model, seconds = _timed(lambda: LogisticRegression(**settings).fit(x.numpy(), y.numpy()))
    return Head(torch.tensor(model.coef_).double(), torch.tensor(model.intercept_).double()), seconds


class Simulation:
    """Correlated, non-negative features, as after a ReLU, and an over-confident head that is a little wrong."""

    def __init__(self, width: int, classes: int) -> None:
        torch.manual_seed(0)
        self._mixing = torch.randn(width // 4, width) * (2 / width**0.5)
        self._weight = torch.randn(classes, width) * (2 * math.log(classes) / width**0.5)
        self._bias = -0.42 * self._weight.sum(1)  # the features' mean
        error = 0.15 * self._weight.std() * torch.randn(classes, width)
        self.head = Head((self._weight + error).double(), (self._bias - 0.42 * error.sum(1)).double()).scaled(1.5)

    def rows(self, count: int) -> tuple[Tensor, Tensor]:
        x, y = torch.empty(count, self._mixing.shape[1]), torch.empty(count, dtype=torch.int64)
        for features, labels in zip(x.split(2048), y.split(2048), strict=True):
            features.normal_(std=0.3).addmm_(torch.randn(len(features), len(self._mixing)), self._mixing).relu_()
            totals = torch.addmm(self._bias, features, self._weight.T).softmax(1).cumsum(1)
            labels.copy_((totals[:, :-1] < torch.rand(len(labels), 1)).sum(1))
        return x, y


def poker() -> list[str]:
    model = captured("poker")
    (x, y), rows, work = model.train, Features.of(*model.train), "Exact IC-O, poker, 650,000 × 16 × 10"
    fit, seconds = _fit(model.head, rows, None, PAPERS)
    peak, loss = _peak(), _loss(fit.stages[-1].head, x, y)
    sgd, sgd_seconds = _fit(model.head, rows, None, replace(PAPERS, solver=Solver.SGD))
    others = {"100 SGD epochs": (_loss(sgd.stages[-1].head, x, y), sgd_seconds)}
    varying = x[:, x.std(0) > 0].double()
    standard = (varying - varying.mean(0)) / varying.std(0)
    for solver in ("newton-cholesky", "lbfgs"):
        head, theirs = _logistic_regression(standard, y, C=np.inf, solver=solver, tol=1e-4, max_iter=200)
        others[f"scikit-learn, {solver}"] = _loss(head, standard, y), theirs
    return [
        _row(work, seconds, name, theirs, peak, f"loss {loss:.5f} against {their_loss:.5f}")
        for name, (their_loss, theirs) in others.items()
    ]


def wide(rows: int = 45_000, penalty: float = 1e-3) -> list[str]:
    """Both start from zero on standardised features, so the two objectives are the same."""
    try:
        chosen = torch.randperm(50_000, generator=torch.Generator().manual_seed(0))[:rows]
        source, (x, y) = "SmallNet", (part[chosen] for part in captured("smallnet").train)
    except FileNotFoundError:  # `make reproduce` trains it
        source, (x, y) = "simulated", Simulation(512, 100).rows(rows)
    x = (x - x.mean(0)) / x.std(0, correction=0).clamp(min=1e-30)
    zero = Head(torch.zeros(100, 512, dtype=torch.float64), None)
    fit, seconds = _fit(zero, Features.of(x, y), None, replace(PAPERS, l2=penalty))
    peak = _peak()

    def objective(head: Head) -> float:
        return _loss(replace(head, bias=None), x, y) + penalty / 2 * float(head.weight.square().sum())

    ours = objective(fit.stages[-1].head)
    for tolerance in (1e-4, 1e-5, 1e-6):  # the loosest that comes within 0.01 % counts
        settings = {"C": 1 / (penalty * rows), "fit_intercept": False, "tol": tolerance, "max_iter": 1000}
        head, theirs = _logistic_regression(x, y, **settings)
        if objective(head) <= ours * 1.0001:
            break
    with threadpool_limits(1):  # its two thread pools can get in each other's way
        theirs = min(theirs, _logistic_regression(x, y, **settings)[1])
    check = f"objective {ours:.5f} against {objective(head):.5f}"
    return [
        _row(f"One penalised fit, {source}, {rows:,} × 512 × 100", seconds, "scikit-learn, lbfgs", theirs, peak, check)
    ]


def temperature(rows: int = 50_000) -> list[str]:
    torch.manual_seed(0)
    logits, labels = torch.randn(rows, 1000).mul_(4), torch.empty(rows, dtype=torch.int64)
    for part, drawn in zip(logits.split(2048), labels.split(2048), strict=True):
        drawn.copy_(((part / 1.7).softmax(1).cumsum(1)[:, :-1] < torch.rand(len(part), 1)).sum(1))
    scale, seconds = _timed(lambda: fit_scale(Softmax(), FeatureBlocks.of(logits, labels, 1000)))
    peak, probe, lines = _peak(), 4 * np.eye(2, 1000, dtype=np.float32), []
    peers = {"scikit-learn": PEERS["scikit-learn temperature"]}
    if find_spec("probmetrics"):
        peers["probmetrics"] = _probmetrics_on_logits
    if find_spec("netcal"):
        peers["netcal"] = _netcal_in_float64
    for name, peer in peers.items():
        peer(logits[:2000].numpy(), np.arange(2000) % 1000, probe)  # its imports are not timed
        probabilities, theirs = _timed(partial(peer, logits.numpy(), labels.numpy(), probe))
        check = f"T {1 / scale.factor:.4f} against {4 / math.log(probabilities[0, 0] / probabilities[0, 1]):.4f}"
        lines.append(_row(f"Temperature, {rows:,} × 1,000 logits", seconds, name, theirs, peak, check))
    return lines


def _netcal_in_float64(logits: np.ndarray, labels: np.ndarray, test: np.ndarray) -> np.ndarray:
    """On float32 input it leaves T at 1."""
    return PEERS["netcal temperature"](logits.astype(np.float64), labels, test.astype(np.float64))


def _probmetrics_on_logits(logits: np.ndarray, labels: np.ndarray, test: np.ndarray) -> np.ndarray:
    from probmetrics.calibrators import get_calibrator
    from probmetrics.distributions import CategoricalLogits

    calibrator = get_calibrator("temp-scaling")
    calibrator.fit_torch(CategoricalLogits(torch.from_numpy(logits)), torch.from_numpy(labels))
    return calibrator.predict_proba_torch(CategoricalLogits(torch.from_numpy(test))).get_probs().numpy()


def imagenet(rows: int = 25_000) -> list[str]:
    simulation = Simulation(2048, 1000)
    fit, seconds = _fit(simulation.head, None, Features.of(*simulation.rows(rows)), FitOptions())
    peak = _peak()

    from torchvision.models import resnet50

    network, images = resnet50().eval(), torch.randn(16, 3, 224, 224).to(memory_format=torch.channels_last)
    with torch.inference_mode():
        forward = min(_timed(lambda: network(images))[1] for _ in range(4)) * rows / len(images)
    beside = "ResNet-50's forward pass, timed on a sample"
    return [_row(f"`auto`, {rows:,} × 2,048 × 1,000", seconds, beside, forward, peak, f"chose {fit.chosen}")]


def ten_times() -> list[str]:
    model = captured("poker")
    x, y = model.train
    usual = _fit(model.head, Features.of(x, y), None, PAPERS)[1]
    fit, seconds = _fit(model.head, Features.of(x.repeat(10, 1), y.repeat(10)), None, PAPERS)
    peak, work = _peak(), "Exact IC-O, the poker rows ten times over"
    return [_row(work, seconds, "650,000 rows", usual, peak, f"loss {_loss(fit.stages[-1].head, x, y):.5f}")]


def on_disk(chunks: int = 260) -> list[str]:
    """A tenth of the chunks are written, and each is read under ten sets of positions."""
    simulation, rows = Simulation(512, 10), 8192
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{index}.pt") for index in range(chunks // 10)]
        for path in paths:
            torch.save(simulation.rows(rows), path)

        def read(index: int) -> Chunk:
            return Chunk(*torch.load(paths[index % len(paths)], mmap=True), torch.arange(rows) + index * rows)

        options, seconds = replace(PAPERS, l2=1e-5, memory=300 * 2**20), []
        for count in (len(paths), chunks):
            features = Features(tuple(partial(read, index) for index in range(count)), count * rows, 512)
            seconds.append(_fit(simulation.head, features, None, options)[1])
    work = f"One penalised fit, {chunks / 64:.1f} GiB of features read from files"
    return [_row(work, seconds[1], "A tenth of the rows", seconds[0], _peak(), "300 MiB for working copies")]


COMPARISONS = {
    each.__name__.replace("_", "-"): each for each in (poker, wide, temperature, imagenet, ten_times, on_disk)
}


def main(names: list[str]) -> None:
    if unknown := set(names) - set(COMPARISONS):
        raise SystemExit(f"Unknown: {', '.join(unknown)}. Choose from {', '.join(COMPARISONS)}.")
    print("| Work | ictool | Beside | Its time | Ratio | Peak memory | Check |\n|---|--:|---|--:|--:|--:|---|")
    for name in names or COMPARISONS:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            print(*process.submit(COMPARISONS[name]).result(), sep="\n", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
