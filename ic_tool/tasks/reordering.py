"""Finding an order of the classes under which a model is clearly better.

A weak or untrained model also gains from some reordering, by luck or by leaning to one class. So an order counts only
if the gain is beyond chance, given how many orders were tried, and it makes the model a good forecaster.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch.nn import functional as F

from ic_tool.core.choices import Task
from ic_tool.core.errors import listing
from ic_tool.core.predictions import Predictions
from ic_tool.metrics.evidence import standard_error
from ic_tool.metrics.outcomes import Floats, Integers
from ic_tool.tasks.rescaling import rescaled

_LOG_FALSE_ALARM = math.log(1e-4)
_MATCHED_ROWS = 0.8  # an untrained network sends several classes to one output, and leaves about a third unmatched
_MOST_REORDERED, _FEWEST_OF_A_CLASS, _LEAST_GAIN = 256, 10, 0.03
_MOST_COLUMNS = 4096  # every pair is compared


def misordered_classes(logits: torch.Tensor, labels: torch.Tensor, names: Sequence[str]) -> str | None:
    if (found := _better_class_order(logits, labels)) is None:
        return None
    order, accuracy = found
    present = float((logits.max(dim=1).indices == labels).double().mean())
    worse = " The model is worse than chance as it stands." if present < 1 / logits.shape[1] else ""
    return (
        f"{_describe(order, names, 'classes')}: reordering them raises accuracy from {present:.1%} to "
        f"{accuracy:.1%}.{worse} Check the label order, and give the model's own with --classes."
    )


def better_order(rows: Predictions, names: Sequence[str]) -> str | None:
    """A weak or biased model may seldom predict a class, and so hide a swap from its accuracy. Its loss shows it."""
    counts, classes = rows.targets.bincount(minlength=rows.outputs.shape[1]), rows.outputs.shape[1]
    if not 2 < classes <= _MOST_REORDERED or not rows.outputs.isfinite().all():
        return None
    logits = rows.outputs - rows.outputs.mean(1, keepdim=True)
    leanings = logits.new_zeros(classes, classes).index_add_(0, rows.targets, logits - logits.mean(0))
    known = (counts >= _FEWEST_OF_A_CLASS).nonzero()[:, 0]
    order, leanings = torch.arange(classes), leanings[known][:, known]
    if (leanings <= leanings.diagonal()[:, None]).all():
        return None
    from scipy.optimize import linear_sum_assignment  # slow to import, and most runs do without

    order[known] = known[linear_sum_assignment(leanings.numpy(), maximize=True)[1]]
    if not (moved := {label: output for label, output in enumerate(order.tolist()) if label != output}):
        return None
    before, after = (
        F.nll_loss(rescaled(each), rows.targets, reduction="none").numpy()
        for each in (rows, replace(rows, outputs=rows.outputs[:, order]))
    )
    # The order was chosen on these rows, among about so many.
    luck = 2 * len(moved) * math.log(classes) / rows.independent_rows
    gain = rows.mean(before - after)
    if gain < max(_LEAST_GAIN * rows.mean(before), luck, 3.5 * standard_error(rows, before - after)):
        return None
    return (
        f"{_describe(moved, names, 'classes')}: reordering them lowers the loss by {gain / rows.mean(before):.0%}. "
        "Give the model's own order with --classes."
    )


def misordered_columns(values: torch.Tensor, targets: torch.Tensor, names: Sequence[str]) -> str | None:
    if values.shape[1] < 2 or not (order := _better_column_order(values, targets)):
        return None
    return (
        f"{_describe(order, names, 'targets')}: each is predicted far better by another output than by its own. "
        "List the targets in the model's own order."
    )


def _describe(order: dict[int, int], names: Sequence[str], kind: str) -> str:
    pairs = [(names[label], names[output]) for label, output in order.items()]
    if len(pairs) == 2 and pairs[0] == pairs[1][::-1]:
        return f'The {kind} "{pairs[0][0]}" and "{pairs[0][1]}" look swapped against the model\'s order'
    moves = listing([f'"{label}" is predicted as "{output}"' for label, output in pairs], most=4)
    return f"{len(pairs):,} {kind} look out of the model's order ({moves})"


def _better_class_order(logits: torch.Tensor, labels: torch.Tensor) -> tuple[dict[int, int], float] | None:
    """The output that each misplaced label belongs to, and the accuracy under that order."""
    classes, truth, choice = logits.shape[1], labels.numpy(), logits.max(dim=1).indices.numpy()
    match = np.array([1, 0]) if classes == 2 else _mutual_matches(truth, choice, classes)
    usual = np.bincount(truth).argmax()
    if classes > 2 and match[usual] == usual and 2 * (truth == usual).sum() > len(truth):
        rest = (truth != usual) & (choice != usual)  # a rare class is often taken for the background, swapped or not
        match = _mutual_matches(truth[rest], choice[rest], classes)
        match[usual] = usual
    if (match[truth] >= 0).mean() < _MATCHED_ROWS:
        return None
    gained = np.bincount(truth[choice == match[truth]], minlength=classes)
    lost = np.bincount(truth[choice == truth], minlength=classes)
    moved = [
        label
        for cycle in _cycles(match)
        if _log_luck(gained[cycle].sum(), lost[cycle].sum()) + len(cycle) * math.log(classes) < _LOG_FALSE_ALARM
        for label in cycle
    ]
    if _is_scrambled(truth, choice, classes):
        moved = np.flatnonzero((match >= 0) & (match != np.arange(classes))).tolist()
    if not moved:
        return None
    order = np.arange(classes)
    order[moved] = match[moved]
    if _skill(logits, order[truth]) < 0.1 + 0.3 / classes:  # with few classes, luck goes further
        return None
    return {label: int(order[label]) for label in sorted(moved)}, float((choice == order[truth]).mean())


def _better_column_order(values: torch.Tensor, targets: torch.Tensor) -> dict[int, int]:
    """Multilabel probabilities or regression outputs: the output that each misplaced target column belongs to."""
    if len(values) < 30 or values.shape[1] > _MOST_COLUMNS:
        return {}
    values, targets = values - targets.mean(), targets - targets.mean()
    # (target, output): the mean squared error of that output as a forecast of that target.
    errors: Floats = (
        targets.square().mean(dim=0)[:, None] + values.square().mean(dim=0) - 2 * targets.T @ values / len(values)
    ).numpy()
    best, lowest = errors.argmin(axis=1), errors.min(axis=1)
    spread = targets.var(dim=0).numpy()
    seen = (targets != targets.median(dim=0).values).sum(dim=0).numpy() >= 10
    clear = seen & (lowest < 0.7 * spread) & (errors.diagonal() > 2 * lowest)
    return {column: int(best[column]) for cycle in _cycles(np.where(clear, best, -1)) for column in sorted(cycle)}


def _mutual_matches(truth: Integers, choice: Integers, classes: int) -> Integers:
    """For each label, the output that it mostly gets and that mostly means it; else -1. A tie goes to its own."""
    pairs, counts = np.unique(truth * classes + choice, return_counts=True)
    labels, outputs = np.divmod(pairs, classes)
    rising = np.lexsort((labels == outputs, counts))
    usual_output, usual_label = np.full(classes, -1), np.full(classes, -1)
    usual_output[labels[rising]] = outputs[rising]
    usual_label[outputs[rising]] = labels[rising]
    return np.where((usual_output >= 0) & (usual_label[usual_output] == np.arange(classes)), usual_output, -1)


def _cycles(match: Integers) -> list[list[int]]:
    cycles, seen = [], set()
    for start in range(len(match)):
        path, here = [], start
        while here >= 0 and here not in seen:
            seen.add(here)
            path.append(here)
            here = int(match[here])
        if here == start and len(path) > 1:
            cycles.append(path)
    return cycles


def _is_scrambled(truth: Integers, choice: Integers, classes: int) -> bool:
    """Most classes are out of place, in cycles too long to close: an order learnt on half the rows wins on the rest."""
    learn = np.random.default_rng(0).random(len(truth)) < 0.5
    match = _mutual_matches(truth[learn], choice[learn], classes)
    gained, lost = int((choice == match[truth])[~learn].sum()), int((choice == truth)[~learn].sum())
    return classes > 2 and gained > 2 * lost and _log_luck(gained, lost) < _LOG_FALSE_ALARM


def _log_luck(gained: int, lost: int) -> float:
    """Chernoff's bound on the log of the chance that fair coins split so unevenly."""
    if gained <= lost:
        return 0.0
    return -sum(count * math.log(2 * count / (gained + lost)) for count in (gained, lost) if count)


def _skill(logits: torch.Tensor, labels: Integers) -> float:
    """The share of the Brier score of always forecasting the class frequencies that the model saves."""
    sample = Predictions(Task.MULTICLASS, logits, torch.from_numpy(labels)).thinned()
    brier = float((sample.outputs.softmax(1) - F.one_hot(sample.targets, logits.shape[1])).square().sum(1).mean())
    guessing = 1 - float(np.square(np.bincount(labels) / len(labels)).sum())
    return 1 - brier / guessing if guessing > 0 else 0.0
