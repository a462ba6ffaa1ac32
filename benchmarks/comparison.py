"""Test loss of `auto` beside other libraries' calibrators, all given the same validation rows.

    python -m benchmarks.comparison [MODEL...]

Each result is kept in runs/comparison/, so a run that was stopped picks up. Delete the folder to measure afresh.
"""

import json
import math
import sys
import warnings
from collections import Counter
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
from torch import Tensor

from benchmarks.captured import MODELS, PUBLISHED_LOGITS, Captured, captured
from benchmarks.peers import PEERS
from ic_tool.core.features import Features
from ic_tool.core.head import Head
from ic_tool.fit.calibrate_head import calibrate_head
from ic_tool.fit.memorisation import training_rows_can_help
from ic_tool.fit.options import FitOptions
from ic_tool.tasks.table import TASKS

FOLDER = Path("runs/comparison")
SEEDS, SIZES = range(5), (200, 5000)
ALONE, WITH_TRAINING = "auto, validation rows only", "auto, with training rows"
_TRAINING_ROWS, _TRAINING_FEATURES = 50_000, 512 * 10_000  # at most, to keep the run short
_LEAST_PROBABILITY = 1e-15  # isotonic regression predicts exact zeros

Rows = tuple[Tensor, Tensor]


def split(model: Captured, size: int, seed: int) -> tuple[Rows, Rows]:
    """Half of the rows are kept for the test."""
    features, targets = model.held_out
    order = torch.randperm(len(features), generator=torch.Generator().manual_seed(seed))
    validation, test = order[: min(size, len(order) // 2)], order[len(order) // 2 :]
    return (features[validation], targets[validation]), (features[test], targets[test])


def _as_classes(head: Head, rows: Rows) -> tuple[Tensor, np.ndarray]:
    logits = head.logits(rows[0])
    return torch.nn.functional.pad(logits, (int(head.outputs == 1), 0)), rows[1].long().ravel().numpy()


def _log_loss(probabilities: np.ndarray, labels: np.ndarray) -> float:
    return float(-np.log(probabilities[np.arange(len(labels)), labels].clip(_LEAST_PROBABILITY)).mean())


def _head_loss(head: Head, test: Rows) -> float:
    logits, labels = _as_classes(head, test)
    return _log_loss(logits.softmax(1).numpy(), labels)


def _some_training_rows(model: Captured, count: int) -> Rows:
    rows = torch.randperm(len(model.train[0]), generator=torch.Generator().manual_seed(0))[:count]
    return model.train[0][rows], model.train[1][rows]


def run_original(model: Captured, validation: Rows, test: Rows) -> tuple[float, str]:
    return _head_loss(model.head, test), ""


def run_auto(with_training: bool, model: Captured, validation: Rows, test: Rows) -> tuple[float, str]:
    held_out, train = Features.of(*validation), None
    if with_training:  # as the command does: a sample first, and the rest only if it can help
        some = Features.of(*_some_training_rows(model, 2000))
        if training_rows_can_help(TASKS[model.labelling.task], model.head, some, held_out):
            train = Features.of(
                *_some_training_rows(model, min(_TRAINING_ROWS, _TRAINING_FEATURES // model.head.width))
            )
    fit = calibrate_head(model.labelling, model.head, train, held_out, FitOptions())
    return _head_loss(fit.stages[-1].head if fit.stages else model.head, test), fit.chosen


def run_peer(peer: str, model: Captured, validation: Rows, test: Rows) -> tuple[float, str]:
    if peer == "netcal logistic" and model.head.outputs > 10 and len(validation[0]) > 1000:
        return math.nan, "not run: too slow with this many classes and rows"
    if peer == "probmetrics affine" and model.head.outputs > 2:
        return math.nan, "not run: it is for two classes"
    (logits, labels), (test_logits, test_labels) = _as_classes(model.head, validation), _as_classes(model.head, test)
    try:
        with warnings.catch_warnings(), redirect_stdout(sys.stderr):
            warnings.simplefilter("ignore")
            return _log_loss(PEERS[peer](logits.numpy(), labels, test_logits.numpy()), test_labels), ""
    except (ValueError, IndexError, RuntimeError, AssertionError) as error:
        return math.nan, f"{type(error).__name__}: {error}"[:200]


METHODS: dict[str, Callable[[Captured, Rows, Rows], tuple[float, str]]] = {
    "original": run_original,
    **{peer: partial(run_peer, peer) for peer in PEERS},
    ALONE: partial(run_auto, False),
    WITH_TRAINING: partial(run_auto, True),
}


def measure(name: str, size: int, method: str) -> list[tuple[float, str]]:
    """For each split, the test loss and what was chosen or went wrong."""
    path = FOLDER / f"{name} {size} {method}.json"
    if not path.exists():
        print(f"{name}, {size} rows: {method}", file=sys.stderr)
        model = captured(name)
        results = [METHODS[method](model, *split(model, size, seed)) for seed in SEEDS]
        FOLDER.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(results))
    return [(loss, note) for loss, note in json.loads(path.read_text())]


def _row(*cells: object) -> str:
    return "| " + " | ".join(map(str, cells)) + " |"


def _table(names: list[str], size: int, close: dict[str, list[bool]]) -> str:
    autos = [ALONE] if names[0] in PUBLISHED_LOGITS else [ALONE, WITH_TRAINING]
    methods = ["original", *PEERS, *autos]
    results = {(name, method): measure(name, size, method) for name in names for method in methods}
    losses = {key: fmean(loss for loss, _ in splits) for key, splits in results.items()}
    kind = "Published logits" if names[0] in PUBLISHED_LOGITS else "Networks"
    lines = [
        f"### {kind}, up to {size:,} validation rows",
        "",
        _row("Mean test loss", *names),
        _row("---", *["--:"] * len(names)),
    ]
    for method in methods:
        figures = [losses[name, method] for name in names]
        lines.append(_row(method, *("" if math.isnan(loss) else f"{loss:.4f}" for loss in figures)))
    best = {name: min(losses[name, peer] for peer in PEERS if not math.isnan(losses[name, peer])) for name in names}
    for method in autos:
        close[method] += [losses[name, method] <= 1.01 * best[name] for name in names]
        changes = (f"{losses[name, method] / best[name] - 1:+.1%}".replace("-", "−") for name in names)
        lines.append(_row(f"**{method}, against the best peer**", *(f"**{change}**" for change in changes)))
    usual = (Counter(chosen for _, chosen in results[name, autos[-1]]).most_common(1)[0][0] for name in names)
    return "\n".join([*lines, _row("Chosen most often", *usual), ""])


def main(names: list[str]) -> None:
    if unknown := set(names) - {*MODELS, *PUBLISHED_LOGITS}:
        raise SystemExit(f"Unknown: {', '.join(unknown)}. Choose from {', '.join([*MODELS, *PUBLISHED_LOGITS])}.")
    close = {ALONE: [], WITH_TRAINING: []}
    for kind in (MODELS, PUBLISHED_LOGITS):
        for size in SIZES:
            if wanted := [name for name in kind if name in names or not names]:
                print(_table(wanted, size, close))
    for method, found in close.items():
        print(f"- {method}: within 1 % of the best peer, or ahead, in {sum(found)} of {len(found)} settings.")


if __name__ == "__main__":
    main(sys.argv[1:])
