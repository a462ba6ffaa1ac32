"""A softmax's logits under the one scale, and the offset for each class, that minimise the loss on the same rows."""

import torch
from torch import Tensor
from torch.nn import functional as F

from ic_tool.core.predictions import Predictions

_FEWEST_ROWS, _MOST_OFFSETS = 5, 256  # the offset of a rarer class would only learn which rows there are
_RIDGE = 0.1  # in rows: it only keeps the result finite where the classes are separable
_LOWEST_LOGIT = -1e4
_MOST_STEPS = 30
_TOLERANCE = 1e-7  # of a row's loss


def rescaled(rows: Predictions) -> Tensor:
    """By Newton's method. The scale stays above 0, so a reversed ranking earns nothing."""
    logits = rows.outputs.double().log_softmax(1).clamp(min=_LOWEST_LOGIT)
    if logits.sum().isnan():
        return logits
    truth = rows.targets if rows.targets.ndim > 1 else F.one_hot(rows.targets, logits.shape[1]).double()
    weights = torch.ones(len(rows)).double() if rows.relative_weights is None else torch.tensor(rows.relative_weights)
    counts, commonest = truth.sum(0).topk(min(logits.shape[1], _MOST_OFFSETS))
    free = commonest[counts >= _FEWEST_ROWS]

    def moved(point: Tensor) -> Tensor:
        return (logits * point[0]).index_add_(1, free, point[1:].expand(len(logits), -1)).log_softmax(1)

    def loss(logs: Tensor, point: Tensor) -> float:
        return float(_RIDGE / 2 * point.square().sum() - weights @ (truth * logs).sum(1))

    # Where the softmax is saturated, the curvature says nothing of the way down.
    point = F.pad(logits.std(1).mean().div(3).clamp(min=1).reciprocal()[None], (0, len(free)))
    current = loss(logs := moved(point), point)
    for _ in range(_MOST_STEPS):
        gradient, curvature = _derivatives(logits, logs.exp(), truth, weights, free)
        gradient += _RIDGE * point
        step = torch.linalg.solve(curvature + _RIDGE * torch.eye(len(point)), gradient)
        if step @ gradient < _TOLERANCE * len(rows):
            break
        if step[0] > 0.9 * point[0]:
            step[0] = 0.9 * point[0]
            step[1:] = torch.linalg.solve(
                curvature[1:, 1:] + _RIDGE * torch.eye(len(free)), gradient[1:] - curvature[1:, 0] * step[0]
            )
        for _ in range(12):
            if (tried := loss(tried_logs := moved(point - step), point - step)) < current:
                break
            step /= 4
        if not tried < current - _TOLERANCE * len(rows):
            break
        point, logs, current = point - step, tried_logs, tried
    return logs


def _derivatives(
    logits: Tensor, probabilities: Tensor, truth: Tensor, weights: Tensor, free: Tensor
) -> tuple[Tensor, Tensor]:
    """In the scale, and then the offsets of the `free` classes."""
    residuals, weighted = (probabilities - truth) * weights[:, None], probabilities * weights[:, None]
    centred = logits - (probabilities * logits).sum(1, keepdim=True)
    own = weighted[:, free]
    curvature = F.pad(own.sum(0).diag() - own.T @ probabilities[:, free], (1, 0, 1, 0))
    curvature[0, 1:] = curvature[1:, 0] = (own * centred[:, free]).sum(0)
    curvature[0, 0] = (weighted * centred.square()).sum()
    return torch.cat([(residuals * centred).sum()[None], residuals[:, free].sum(0)]), curvature
