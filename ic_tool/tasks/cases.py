"""A classifier's predictions as a rule sees them, and the rule's figures on them."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from ic_tool.core.choices import Task
from ic_tool.core.predictions import Predictions
from ic_tool.metrics.catalogue import METRICS
from ic_tool.metrics.outcomes import Floats
from ic_tool.metrics.positive_class import ratio_influence
from ic_tool.rules.rule import Cases
from ic_tool.rules.table import RULES

_BLOCK_CELLS = 2**22


def class_probabilities(task: Task, logits: Tensor) -> Iterator[Floats]:
    """(cases, classes): once for a softmax, and as a no and a yes for each sigmoid."""
    if task is Task.MULTICLASS:
        yield logits.double().softmax(1).numpy()
    else:
        yield from (torch.stack([-each, each], 1).sigmoid().numpy() for each in logits.double().T)


def cases_of(rows: Predictions, subjects: Tensor | None = None) -> Iterator[Cases]:
    """As `class_probabilities` has them."""
    weights = np.ones(len(rows)) if rows.relative_weights is None else rows.relative_weights
    units = [np.arange(len(rows)) if each is None else each.numpy() for each in (rows.groups, subjects)]
    for label, probabilities in enumerate(class_probabilities(rows.task, rows.outputs)):
        if rows.task is Task.MULTICLASS:
            yield Cases(probabilities, rows.targets.numpy(), weights, *units)
        else:
            yes = rows.targets.double().reshape(len(rows), -1)[:, label].numpy()
            yield Cases(probabilities, np.nan_to_num(np.stack([1 - yes, yes], 1)), weights * ~np.isnan(yes), *units)


def rule_influence(rows: Predictions) -> tuple[dict[str, Floats], dict[str, int]]:
    """Each row's, with a model's labels pooled; and for a share, the number of rows that it is one of."""
    if (decision := rows.decision) is None:
        return {}, {}
    rule = RULES[decision.rule]
    if not decision.thresholds:
        return dict.fromkeys(rule.metrics, np.full(len(rows), math.nan)), {}
    sums, step = {name: np.zeros((2, len(rows))) for name in rule.metrics}, 1 + _BLOCK_CELLS // rows.outputs.shape[1]
    for block in (slice(start, start + step) for start in range(0, len(rows), step)):
        for label, cases in enumerate(cases_of(rows.take(block))):
            own = decision.for_label(label) if rows.task is Task.MULTILABEL else decision
            kept = rule.keeps(cases.probabilities, own.thresholds)
            for name, ratio in rule.figures(decision.level, kept, cases).items():
                sums[name][:, block] += np.array(ratio) * (cases.weights > 0)
    counts = {name: int(np.count_nonzero(among)) for name, (_, among) in sums.items() if METRICS[name].percent}
    return {name: ratio_influence(hits, among, rows) for name, (hits, among) in sums.items()}, counts
