"""How often the intervals cover the truth, and how often gates err, on simulated models whose truth is known.

python -m benchmarks.intervals [TRIALS]
"""

import sys
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor

from ic_tool.core.choices import Task
from ic_tool.core.predictions import Labelling, Predictions
from ic_tool.metrics.gates import parse_gate
from ic_tool.pipeline.measure import Entry
from ic_tool.report.report import Report
from tests.simulated import build_report

POPULATION = 400_000
BINS = 10


@dataclass(frozen=True)
class World:
    """A population of rows, with each row's true logits (or true mean), and what two models say of it."""

    task: Task
    truth: Tensor
    baseline: Tensor
    model: Tensor

    def report(self, rows: int, trial: int, gates: tuple[str, ...] = ()) -> Report:
        generator = torch.Generator().manual_seed(trial)
        sample = torch.randint(len(self.truth), (rows,), generator=generator)
        truth = self.truth[sample]
        if self.task is Task.MULTICLASS:
            targets = torch.multinomial(truth.softmax(dim=1), 1, generator=generator)[:, 0]
        elif self.task is Task.REGRESSION:
            targets = truth + torch.randn(truth.shape, generator=generator, dtype=torch.float64)
        else:
            targets = torch.bernoulli(truth.sigmoid(), generator=generator)
        entries = [
            Entry(role, role, Predictions(self.task, outputs[sample], targets))
            for role, outputs in (("baseline", self.baseline), ("model", self.model))
        ]
        labelling = Labelling(self.task, tuple(map(str, range(max(self.truth.shape[1], 2)))))
        return build_report("evaluate", entries, labelling, gates=[parse_gate(gate) for gate in gates])

    def true_figures(self, outputs: Tensor) -> dict[str, float]:
        """Expectations over the labels, written out here so that they owe nothing to the code under test."""
        if self.task is Task.REGRESSION:
            bias = self.truth - outputs
            distance = bias * torch.erf(bias / 2**0.5) + (2 / np.pi) ** 0.5 * torch.exp(-(bias**2) / 2)
            spread = torch.cov(torch.cat([outputs, self.truth], dim=1).T)
            figures = {"rmse": (bias.square().mean() + 1).sqrt(), "e_avg": bias.mean(), "mae": distance.mean()}
            return {name: float(value) for name, value in (figures | {"slope": spread[0, 1] / spread[0, 0]}).items()}
        if self.task is Task.MULTICLASS:
            return _true_classification(outputs, self.truth)
        pairs = [
            [torch.stack([0 * column, column], dim=1) for column in columns]
            for columns in zip(outputs.T, self.truth.T, strict=True)
        ]
        labels = [_true_classification(*pair) for pair in pairs]
        line = LogisticRegression(C=np.inf).fit(
            outputs.reshape(-1, 1).repeat(2, 1),
            np.repeat([1, 0], outputs.numel()),
            torch.cat([self.truth.flatten(), -self.truth.flatten()]).sigmoid(),
        )
        return {name: float(np.mean([label[name] for label in labels])) for name in labels[0]} | {
            "observed_expected": float(self.truth.sigmoid().mean() / outputs.sigmoid().mean()),
            "calibration_slope": float(line.coef_[0, 0]),
        }


def _true_classification(logits: Tensor, truth: Tensor) -> dict[str, float]:
    claimed, real = logits.softmax(dim=1), truth.softmax(dim=1)
    confidence, choice = claimed.max(dim=1)
    right = real.gather(1, choice[:, None])[:, 0]
    gaps = torch.bincount((confidence * BINS).long().clamp(max=BINS - 1), confidence - right)
    if logits.shape[1] == 2:
        gaps = torch.bincount((claimed[:, 1] * BINS).long().clamp(max=BINS - 1), claimed[:, 1] - real[:, 1])
    brier = (claimed.square() - 2 * claimed * real + real).sum(dim=1).mean() / (2 if logits.shape[1] == 2 else 1)
    return {
        "nll": float(-(real * logits.log_softmax(dim=1)).sum(dim=1).mean()),
        "accuracy": float(right.mean()),
        "ece": float(gaps.abs().sum() / len(logits)),
        "mean_confidence": float(confidence.mean()),
        "brier": float(brier),
    }


def world(task: Task, outputs: int, spread: float, scales: tuple[float, float], noises: tuple[float, float]) -> World:
    """The baseline and the model are the truth, with some noise added, times some scale."""
    generator = torch.Generator().manual_seed(0)
    truth, *noise = torch.randn(3, POPULATION, outputs, generator=generator, dtype=torch.float64)
    truth = truth * spread
    return World(task, truth, *((truth + noises[i] * noise[i]) * scales[i] for i in range(2)))


WORLDS: dict[str, Callable[[], World]] = {
    "10 classes, calibrated": lambda: world(Task.MULTICLASS, 10, 4, (2, 1), (1, 0)),
    "10 classes, slightly over-confident": lambda: world(Task.MULTICLASS, 10, 4, (1, 1.1), (0.5, 0.5)),
    "10 classes, over-confident": lambda: world(Task.MULTICLASS, 10, 4, (1.5, 2), (1, 1)),
    "10 classes, under-confident": lambda: world(Task.MULTICLASS, 10, 4, (1, 0.5), (1, 0)),
    "10 classes, 90% accurate": lambda: world(Task.MULTICLASS, 10, 14, (2, 1.5), (1, 1)),
    "Binary": lambda: world(Task.BINARY, 1, 2, (2, 1.3), (0.5, 0.3)),
    "Multilabel, 5 labels": lambda: world(Task.MULTILABEL, 5, 2, (2, 1.3), (0.5, 0.3)),
    "Regression": lambda: world(Task.REGRESSION, 1, 2, (0.7, 0.9), (0.5, 0.3)),
}


def coverage(simulated: World, rows: int, trials: int) -> tuple[dict[str, float], dict[str, float]]:
    """For each figure, and each "change in" one: the share of intervals that hold the truth, and their mean width."""
    truth, before = simulated.true_figures(simulated.model), simulated.true_figures(simulated.baseline)
    truth |= {f"change in {name}": value - before[name] for name, value in truth.items()}
    covered, widths = defaultdict(float), defaultdict(float)
    for trial in range(trials):
        result = simulated.report(rows, trial).results[-1]
        changes = {f"change in {name}": interval for name, interval in result.comparison.intervals.items()}
        for name, (low, high) in {**result.intervals, **changes}.items():
            if name not in truth:
                continue
            covered[name] += (low - 1e-12 <= truth[name] <= high + 1e-12) / trials
            widths[name] += (high - low) / trials
    return covered, widths


def equally_good() -> World:
    return world(Task.MULTICLASS, 10, 4, (1.2, 1.2), (1, 1))


def three_points_worse() -> World:
    """Two noisy models, the second with just enough more noise to lose three points of accuracy."""
    low, high = 1.0, 3.0
    for _ in range(12):
        simulated = world(Task.MULTICLASS, 10, 4, (1, 1), (1, (low + high) / 2))
        right = [
            simulated.truth.softmax(1).gather(1, each.argmax(1, True)) for each in (simulated.baseline, simulated.model)
        ]
        low, high = ((low + high) / 2, high) if (right[0] - right[1]).mean() < 0.03 else (low, (low + high) / 2)
    return simulated


def failure_rates(simulated: World, rows: int, trials: int, gates: tuple[str, ...]) -> dict[str, float]:
    verdicts = [verdict for trial in range(trials) for verdict in simulated.report(rows, trial, gates).gates]
    return {gate: sum(each.gate == gate and each.status == "failed" for each in verdicts) / trials for gate in gates}


def main(trials: int) -> None:
    torch.set_num_threads(1)
    print("| Simulated model | True ECE | ECE | Change in ECE | Other figures | Their changes |\n|---|" + "--:|" * 5)
    for name, build in WORLDS.items():
        simulated, cells = build(), defaultdict(list)
        for rows in (100, 1000, 10_000):
            for key, share in coverage(simulated, rows, trials)[0].items():
                cells[key.split()[-1] != "ece", " " in key].append(100 * share)
        ece = simulated.true_figures(simulated.model).get("ece")
        shares = (cells[is_other, is_change] for is_other in (False, True) for is_change in (False, True))
        spans = " | ".join(f"{min(each):.1f} to {max(each):.1f}" if each else "" for each in shares)
        print(f"| {name} | {'' if ece is None else f'{ece:.3f}'} | {spans} |", flush=True)
    gates = ("nll<=baseline", "accuracy>=baseline", "ece<=baseline", "brier<=baseline")
    few, many = (failure_rates(equally_good(), rows, trials, gates) for rows in (200, 5000))
    print("\n| Gate | Models | Failed, 200 rows | Failed, 5,000 rows |\n|---|---|--:|--:|")
    for gate in gates:
        print(f"| `{gate}` | Equally good | {few[gate]:.1%} | {many[gate]:.1%} |")
    for gate, share in failure_rates(three_points_worse(), 5000, trials, ("accuracy>=baseline-0.005",)).items():
        print(f"| `{gate}` | Three points worse | | {share:.1%} |")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1000)
