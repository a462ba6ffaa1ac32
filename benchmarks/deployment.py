"""Groups, an estimated prior, and quantiles beside MAPIE.

    python -m benchmarks.deployment [groups] [prior] [quantiles]

The last two need logits/*.npz and housing.csv under ICTOOL_DATA_ROOT.
"""

import csv
import sys
from statistics import fmean

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

import ic_tool
from ic_tool.core.messages import Doubt
from ic_tool.data.sources.named_sets import data_root

FIGURES = ("nll", "accuracy", "ece", "brier")


def grouped_job(seed):
    """A group's rows share most of their input, and part of their labels' noise. Odd seeds are over-confident."""
    torch.manual_seed(seed)
    random = np.random.default_rng(seed)
    classes, size, groups = (int(random.choice(each)) for each in ([2, 3, 10], [3, 6, 20], [60, 150, 400]))
    truth = nn.Linear(16, classes, dtype=torch.float64).requires_grad_(False)
    truth.weight.normal_(0, random.uniform(0.3, 0.8))

    def draw(count, size):
        group = torch.arange(count).repeat_interleave(size)
        x = (0.8 * torch.randn(count, 16)[group] + 0.6 * torch.randn(len(group), 16)).double()
        shared = torch.rand(len(group), 1) < 0.8
        lots = torch.where(shared, torch.rand(count, classes)[group], torch.rand(len(group), classes))
        return {"x": x, "y": (truth(x) - (-lots.log()).log()).argmax(1), "patient": group}

    model = nn.Linear(16, classes, dtype=torch.float64).requires_grad_(False)
    model.load_state_dict({name: each * (1.6 if seed % 2 else 1) for name, each in truth.state_dict().items()})
    return model, truth, draw(groups, size), draw(200_000, 1)["x"]


def true_figures(logits, chances):
    probabilities = logits.softmax(1)
    confidence, choice = probabilities.max(1)
    right = chances.gather(1, choice[:, None])[:, 0]
    gaps = torch.bincount((confidence * 10).long().clamp(max=9), confidence - right)
    brier = ((probabilities * (probabilities - 2 * chances)).sum(1) + 1).mean() / (2 if logits.shape[1] == 2 else 1)
    values = F.cross_entropy(logits, chances), right.mean(), gaps.abs().sum() / len(right), brier
    return dict(zip(FIGURES, map(float, values), strict=True))


def groups(trials=200):
    print("| | Loss | Accuracy | ECE | Brier score | `auto` over 2 % worse |\n|---|--:|--:|--:|--:|--:|")
    for name, column in (("With `--group`", "patient"), ("Without", None)):
        held, harmed = {each: [] for each in FIGURES}, []
        for seed in range(trials):
            model, truth, rows, fresh = grouped_job(seed)
            report = ic_tool.calibrate(
                model, rows, ic_tool.Settings(group=column or "none", seed=seed, accept=tuple(Doubt))
            )
            before, after = (true_figures(each(fresh), truth(fresh).softmax(1)) for each in (model, report.model))
            for figure in FIGURES:
                low, high = report.results[-1].intervals[figure]
                held[figure].append(low <= after[figure] <= high)
            harmed.append(after["nll"] > 1.02 * before["nll"])
        print(f"| {name} | " + " | ".join(f"{fmean(each):.1%}" for each in (*held.values(), harmed)) + " |", flush=True)


def prior(trials=5):
    print("| Logits | Accuracy | No prior | True prior | Estimated | Worst ratio |\n|---|--:|--:|--:|--:|--:|")
    for path in sorted((data_root() / "logits").glob("*.npz")):
        saved = np.load(path)
        logits, labels = torch.from_numpy(saved["logits"]).double(), torch.from_numpy(saved["labels"]).long()
        logits = logits.reshape(len(labels), -1)
        logits = F.pad(logits, (1, 0)) if logits.shape[1] == 1 else logits
        if (accuracy := float((logits.argmax(1) == labels).double().mean())) > 0.8:
            losses = np.array([shifted_losses(logits, labels, seed) for seed in range(trials)])
            means = " | ".join(f"{each:.4f}" for each in losses.mean(0))
            print(f"| {path.stem} | {accuracy:.1%} | {means} | {max(losses[:, 2] / losses[:, 1]):.3f} |", flush=True)


def shifted_losses(logits, labels, seed):
    """Half of the rows calibrate. Of the rest, each class keeps between a tenth and all of its rows."""
    torch.manual_seed(seed)
    classes, order = logits.shape[1], torch.randperm(len(labels))[:40_000]
    own, rest = order.chunk(2)
    kept = torch.logspace(-1, 0, classes)[torch.randperm(classes)]
    rest = rest[torch.rand(len(rest)) < kept[labels[rest]]]
    counts = labels[rest].bincount(minlength=classes) + 0.5
    model = nn.Linear(classes, classes, dtype=torch.float64).requires_grad_(False)
    model.load_state_dict({"weight": torch.eye(classes), "bias": torch.zeros(classes)})
    data, losses = {"test": (logits[own], labels[own]), "unlabeled": logits[rest]}, []
    for shares in (None, tuple((counts / counts.sum()).tolist()), "estimate"):
        calibrated = ic_tool.calibrate(
            model, data, ic_tool.Settings(prior=shares, seed=seed, accept=tuple(Doubt))
        ).model
        losses.append(float(F.cross_entropy(calibrated(logits[rest]), labels[rest])))
    return losses


def quantile_network(x, y):
    network = nn.Sequential(nn.Linear(8, 128), nn.ReLU(), nn.Dropout(0.2), nn.Linear(128, 128), nn.ReLU())
    network.extend([nn.Dropout(0.2), nn.Linear(128, 3)])
    optimiser, levels = torch.optim.Adam(network.parameters(), 2e-3), torch.tensor([0.1, 0.5, 0.9])
    for _ in range(40):
        for batch in torch.randperm(len(x)).split(128):
            errors = y[batch, None] - network(x[batch])
            optimiser.zero_grad()
            torch.maximum(levels * errors, (levels - 1) * errors).mean().backward()
            optimiser.step()
    return network.eval().requires_grad_(False)


def by_mapie(network, validation, x):
    from mapie.regression import ConformalizedQuantileRegressor
    from sklearn.base import BaseEstimator, RegressorMixin

    class Output(RegressorMixin, BaseEstimator):
        def __init__(self, column):
            self.column, self.fitted_ = column, True

        def fit(self, x, y):
            return self

        def predict(self, x):
            return network(torch.as_tensor(x))[:, self.column].numpy()

    peer = ConformalizedQuantileRegressor([Output(0), Output(2), Output(1)], confidence_level=0.8, prefit=True)
    return torch.from_numpy(peer.conformalize(*(each.numpy() for each in validation)).predict_interval(x.numpy())[1])


def quantiles(trials=3):
    with (data_root() / "housing.csv").open() as file:
        table = torch.tensor([[*map(float, row[:9])] for row in list(csv.reader(file))[1:] if all(row)])
    print("| Seed | As trained | ictool | MAPIE |\n|--:|--:|--:|--:|")
    for seed in range(trials):
        torch.manual_seed(seed)
        train, *others = table[torch.randperm(len(table))].tensor_split([10_000, 15_000])
        mean, std = train.mean(0), train.std(0)
        train, validation, test = ((z[:, :8], z[:, 8]) for z in ((each - mean) / std for each in (train, *others)))
        network, (x, y) = quantile_network(*train), test
        data = {"train": train, "validation": validation, "test": test}
        calibrated = ic_tool.calibrate(network, data, ic_tool.Settings(loss="quantile:0.1,0.5,0.9")).model
        cells = []
        for low, high in (network(x)[:, ::2].T, calibrated(x)[:, ::2].T, by_mapie(network, validation, x)[..., 0].T):
            cells.append(f"{((low <= y) & (y <= high)).double().mean():.1%}, ${(high - low).mean() * std[8]:,.0f}")
        print(f"| {seed} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    for part in sys.argv[1:] or ("groups", "prior", "quantiles"):
        {"groups": groups, "prior": prior, "quantiles": quantiles}[part]()
