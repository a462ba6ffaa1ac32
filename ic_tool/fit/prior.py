"""Moving a classifier to other class shares, and estimating those from rows with no labels.

Under label shift, each class's inputs look as before and only the shares change. Then adding the logarithm of the new
shares to logits that are right for equal shares gives logits that are right for the new ones. Predictions here have
an output for each class, and one class a row.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ic_tool.core.predictions import Pooled, Predictions
from ic_tool.fit.temperature import CAUTION
from ic_tool.metrics.intervals import few_groups, share_interval
from ic_tool.metrics.outcomes import Floats
from ic_tool.metrics.values import Interval, Prior
from ic_tool.tasks.table import task_of

_OFFSET_PRECISION = 0.1  # it only keeps the offsets finite where the classes are separable
_PSEUDO_ROWS = 0.5  # of each class (Jeffreys' prior), so that no share is estimated at 0
_MOST_STEPS = 3000


@dataclass(frozen=True, eq=False)
class Balanced:
    """`logits * factor + offsets` are right where the classes are equally common."""

    factor: float
    offsets: Tensor  # (classes,)

    def logits(self, logits: Tensor, shares: Tensor) -> Tensor:
        return logits * self.factor + self.offsets + shares.log()


def class_shares(rows: Predictions) -> Tensor:
    return torch.bincount(rows.targets, _weights(rows), rows.outputs.shape[1]) / len(rows)


def weighted_to(prior: Prior | None, predictions: Predictions) -> Predictions:
    """Of any task with one class a row."""
    if prior is None:
        return predictions
    if isinstance(predictions, Pooled) and predictions.sample:
        predictions = replace(predictions, sample=weighted_to(prior, predictions.sample))
    rows = task_of(predictions).by_class(predictions)
    own = torch.bincount(rows.targets, _weights(rows), len(prior.shares)) / len(rows)
    weights = (torch.tensor(prior.shares, dtype=torch.float64) / own)[rows.targets]
    return replace(predictions, weights=weights * _weights(rows), strata=rows.targets)


def balance(held_out: Predictions, *, rescale: bool) -> Balanced:
    """An offset for each class, and with `rescale` a temperature too, that minimise the loss on these rows.

    The offsets matter even for a calibrated model: the shares of these rows need not be those that it assumes.
    """
    from scipy.optimize import minimize  # slow to import, and many runs do without

    shares, weights = class_shares(held_out), _weights(held_out)
    steps = torch.cat([shares, shares.new_ones(1)]).mul(len(held_out)).add(1).rsqrt()  # so that all curve alike

    def objective(values: Floats) -> tuple[float, Floats]:
        parameters = torch.from_numpy(values) * steps
        offsets, log_factor = parameters[:-1], float(parameters[-1].clamp(-20, 20)) * rescale
        scaled = held_out.outputs * np.exp(log_factor)
        logs = (scaled + offsets).log_softmax(1)
        loss = F.nll_loss(logs, held_out.targets, reduction="none") @ weights
        residuals = _residuals(logs.exp_(), held_out.targets).mul_(weights[:, None])
        on_factor = rescale * (residuals.flatten() @ scaled.flatten() + CAUTION * max(log_factor, 0))
        gradient = torch.cat([residuals.sum(0) + _OFFSET_PRECISION * offsets, on_factor[None]])
        penalty = _OFFSET_PRECISION * offsets.square().sum() + CAUTION * max(log_factor, 0) ** 2
        return float(loss + penalty / 2), (gradient * steps).numpy()

    found = minimize(objective, np.zeros(len(steps)), jac=True, method="L-BFGS-B", options={"ftol": 1e-12})
    parameters = torch.from_numpy(found.x) * steps
    return Balanced(float(parameters[-1].exp()), parameters[:-1] - shares.log())


def estimate_shares(balanced: Balanced, unlabeled: Predictions) -> Tensor:
    """By expectation maximisation (Saerens et al., 2002), after calibration (Alexandari et al., 2020)."""
    classes, weights = unlabeled.outputs.shape[1], _weights(unlabeled)
    shares = torch.full((classes,), 1 / classes, dtype=torch.float64)
    likelihoods = balanced.logits(unlabeled.outputs, shares).softmax(1)
    for _ in range(_MOST_STEPS):
        counts = shares * ((weights / (likelihoods @ shares)) @ likelihoods) + _PSEUDO_ROWS
        shares, previous = counts / counts.sum(), shares
        if (shares / previous - 1).abs().max() < 1e-6:
            break
    return shares


def share_intervals(
    balanced: Balanced, held_out: Predictions, unlabeled: Predictions, shares: Tensor
) -> tuple[Interval, ...]:
    """By the delta method. Both sets of rows add noise: the labelled ones through the offsets and the temperature."""
    classes, own_shares = len(shares), class_shares(held_out)
    fitted = balanced.logits(held_out.outputs, own_shares).softmax(1)
    expected = balanced.logits(unlabeled.outputs, shares).softmax(1)

    residuals, curvature = -_residuals(fitted.clone(), held_out.targets), _curvature(fitted, held_out)
    curvature.diagonal().add_(_OFFSET_PRECISION / len(held_out))
    pulls = torch.cat([residuals, (residuals * held_out.outputs).sum(1, keepdim=True)], 1)
    moves = pulls @ torch.linalg.pinv(curvature, hermitian=True)  # each row's influence on the offsets and factor
    moves[torch.arange(len(held_out)), held_out.targets] -= 1 / own_shares[held_out.targets]

    response = _curvature(expected, unlabeled)[:classes]
    damping = 1 + classes * _PSEUDO_ROWS / len(unlabeled)
    feedback = torch.linalg.inv(damping * torch.eye(classes) - response[:, :classes] / shares)
    variances = _variances(moves @ (feedback @ response).T, held_out) + _variances(expected @ feedback.T, unlabeled)
    worth = (shares * (1 - shares) / variances).clamp(max=len(unlabeled))
    return tuple(map(share_interval, shares.tolist(), worth.tolist()))


def _weights(rows: Predictions) -> Tensor:
    return torch.from_numpy(np.ones(len(rows)) if rows.relative_weights is None else rows.relative_weights)


def _residuals(probabilities: Tensor, labels: Tensor) -> Tensor:
    probabilities[torch.arange(len(labels)), labels] -= 1
    return probabilities


def _curvature(probabilities: Tensor, rows: Predictions) -> Tensor:
    """The mean loss's Hessian in the offsets and, last, the factor."""
    weighted = probabilities * (_weights(rows) / len(rows))[:, None]
    centred = rows.outputs - (probabilities * rows.outputs).sum(1, keepdim=True)
    matrix = F.pad(weighted.sum(0).diag() - weighted.T @ probabilities, (0, 1, 0, 1))
    matrix[-1, :-1] = matrix[:-1, -1] = (weighted * centred).sum(0)
    matrix[-1, -1] = (weighted * centred.square()).sum()
    return matrix


def _variances(influence: Tensor, rows: Predictions) -> Tensor:
    weights = _weights(rows) / len(rows)
    sums = (influence - weights @ influence) * weights[:, None]
    if rows.groups is None:
        return sums.square().sum(0)
    distinct, group = rows.groups.unique(return_inverse=True)
    sums = sums.new_zeros(len(distinct), sums.shape[1]).index_add_(0, group, sums)
    return sums.square().sum(0) * few_groups(len(distinct)) ** 2
